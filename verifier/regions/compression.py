"""Tells whether regions have exactly the same law."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from verifier.arrays import Flags, Floats, Indices
from verifier.network.layers import Activation
from verifier.regions.chart import Chart
from verifier.regions.exact_rules import ExactRules
from verifier.regions.laws import Policy, outputs_of
from verifier.regions.patterns import Patterns
from verifier.regions.simplex import Row

_PROBE_ERROR = 2.0**-46
"""How far rounding may move a probe off its slice, relative to its size."""


def differ(
    policy: Policy, charts: list[Chart], patterns: Patterns, left: Indices, right: Indices, slices: Indices
) -> Flags:
    """For each pair of regions: their laws differ on their slice. A clipped tail counts as constant.

    Floats settle it if the laws differ by more than their error at one point, and patterns do if the same
    units reach the outputs. Exact arithmetic takes the rest.
    """
    layers, program = policy.layers, policy.program
    outputs = range(layers.output.start + layers.output.size)[-len(policy.tails) :]
    exact = lru_cache(maxsize=1)(lambda index: ExactRules(layers, charts[index]))

    @lru_cache(maxsize=2**12)
    def law(index: int, live: bytes) -> list[Row]:
        return exact(index).rules(np.frombuffer(live, bool), outputs)

    probes = np.array([_probe(chart) for chart in charts]).reshape(len(charts), layers.inputs)
    tolerance = 2 * _error(policy, np.abs(probes).max(axis=0, initial=0.0))
    links = [
        ((layer.rules != 0) | (layer.fold_error != 0))[:, :-1].astype(np.float32) for layer in program.stages
    ]
    result, size = np.zeros(len(left), bool), max(policy.batch_size(1), 256)
    for start in range(0, len(left), size):
        batch = slice(start, start + size)
        regions, first = np.unique(np.concatenate([left[batch], right[batch]]), return_index=True)
        a, b = np.searchsorted(regions, left[batch]), np.searchsorted(regions, right[batch])
        active = program.unpack(patterns[regions])
        values = _values(policy, active, probes[np.tile(slices[batch], 2)[first]])
        result[batch] = (np.abs(values[a] - values[b]) > tolerance).any(axis=1)
        close = np.flatnonzero(~result[batch])
        if len(close):
            live = _live(policy, links, active)
            for i in close[(live[a[close]] != live[b[close]]).any(axis=1)]:
                index = int(slices[start + i])
                result[start + i] = law(index, live[a[i]].tobytes()) != law(index, live[b[i]].tobytes())
    return result


def _probe(chart: Chart) -> Floats:
    """A point of the slice's affine hull on which no plane is likely to lie."""
    return chart.to_float_inputs(np.random.default_rng(0).uniform(-1, 1, chart.size))


def _error(policy: Policy, reach: Floats) -> Floats:
    """How far `_values` may be off for each output, whatever the pattern. Too little only misses a merge."""
    sizes, errors = reach, _PROBE_ERROR * reach
    for layer in policy.program.stages:
        size, error = np.append(sizes[layer.reads :], 1.0), np.append(errors[layer.reads :], 0.0)
        steps = layer.activations == Activation.STEP
        sizes = np.append(sizes, np.where(steps, 1.0, layer.magnitude @ size))
        errors = np.append(
            errors, np.where(steps, 0.0, layer.magnitude @ error + layer.doubt @ (size + error))
        )
    return errors[-len(policy.tails) :]


def _values(policy: Policy, active: Flags, points: Floats) -> Floats:
    """Each pattern's law at its point: [patterns, outputs]."""
    layers = policy.layers
    values = np.empty((layers.output.start + 1, len(active)))
    values[: layers.inputs] = points.T
    for layer in policy.program.stages:
        values[layer.start] = 1.0
        rules = layer.rules @ values[layer.reads : layer.start + 1]
        if layer is not layers.output:
            on = active.T[layer.start - layers.inputs :][: layer.size]
            values[layer.start :][: layer.size] = outputs_of(layer, rules, on, 1.0)
    return rules[-len(policy.tails) :].T


def _live(policy: Policy, links: list[NDArray[np.float32]], active: Flags) -> Flags:
    """The patterns without the units that are on but cannot reach an output."""
    layers = policy.layers
    reaches = np.zeros((len(active), layers.output.start + layers.output.size), bool)
    reaches[:, -len(policy.tails) :] = True
    for layer, used in zip(reversed(policy.program.stages), reversed(links), strict=True):
        own = reaches[:, layer.start :][:, : layer.size]
        if layer is not layers.output:
            own &= active[:, layer.start - layers.inputs :][:, : layer.size]
        passing = own & (layer.activations != Activation.STEP)
        if passing.any():
            reaches[:, layer.reads : layer.start] |= passing.astype(np.float32) @ used > 0
    return reaches[:, layers.inputs : layers.output.start]
