"""Tells whether regions have exactly the same law."""

from functools import lru_cache

import numpy as np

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
    """For each pair of regions: their laws differ somewhere on their slice. A clipped tail counts as constant.

    Floats settle it if the laws differ by more than their error at one point, and the patterns do if the same
    units reach the outputs. Exact arithmetic takes the rest.
    """
    layers, program = policy.layers, policy.program
    outputs = range(layers.output.start + layers.output.size)[-len(policy.tails) :]
    exact = lru_cache(maxsize=1)(lambda index: ExactRules(layers, charts[index]))

    @lru_cache(maxsize=2**12)
    def law(index: int, live: bytes) -> list[Row]:
        return exact(index).rules(np.frombuffer(live, bool), outputs)

    probes = np.array([_probe(chart) for chart in charts]).reshape(len(charts), layers.inputs)
    result, size = np.zeros(len(left), bool), 4 * policy.batch_size(1)
    for start in range(0, len(left), size):
        batch = slice(start, start + size)
        regions, first = np.unique(np.concatenate([left[batch], right[batch]]), return_index=True)
        a, b = np.searchsorted(regions, left[batch]), np.searchsorted(regions, right[batch])
        active = program.unpack(patterns[regions])
        values, errors = _values(policy, active, probes[np.tile(slices[batch], 2)[first]])
        result[batch] = (np.abs(values[a] - values[b]) > errors[a] + errors[b]).any(axis=1)
        close = np.flatnonzero(~result[batch])
        live_a, live_b = _live(policy, active[a[close]]), _live(policy, active[b[close]])
        for i in np.flatnonzero((live_a != live_b).any(axis=1)):
            index = int(slices[start + close[i]])
            result[start + close[i]] = law(index, live_a[i].tobytes()) != law(index, live_b[i].tobytes())
    return result


def _probe(chart: Chart) -> Floats:
    """A point of the slice's affine hull on which no plane is likely to lie."""
    return chart.to_float_inputs(np.random.default_rng(0).uniform(-1, 1, chart.size))


def _values(policy: Policy, active: Flags, points: Floats) -> tuple[Floats, Floats]:
    """Each pattern's law at its point, and a bound on the error: both [patterns, outputs]."""
    layers = policy.layers
    values, errors = np.empty((2, layers.output.start + 1, len(active)))
    values[: layers.inputs] = points.T
    errors[: layers.inputs] = _PROBE_ERROR * np.abs(points.T)
    for layer in policy.program.stages:
        read = slice(layer.reads, layer.start + 1)
        values[layer.start], errors[layer.start] = 1.0, 0.0
        rules = layer.rules @ values[read]
        doubts = (layer.magnitude + layer.doubt) @ errors[read] + layer.doubt @ np.abs(values[read])
        if layer is not layers.output:
            on = active.T[layer.start - layers.inputs :][: layer.size]
            values[layer.start :][: layer.size] = outputs_of(layer, rules, on, 1.0)
            errors[layer.start :][: layer.size] = outputs_of(layer, doubts, on, 0.0)
    return rules[-len(policy.tails) :].T, doubts[-len(policy.tails) :].T


def _live(policy: Policy, active: Flags) -> Flags:
    """The patterns without the units that are on but cannot reach an output."""
    layers = policy.layers
    reaches = np.zeros((len(active), layers.output.start + layers.output.size), bool)
    reaches[:, -len(policy.tails) :] = True
    for layer in reversed(policy.program.stages):
        own = reaches[:, layer.start :][:, : layer.size]
        if layer is not layers.output:
            own &= active[:, layer.start - layers.inputs :][:, : layer.size]
        used = ((layer.rules != 0) | (layer.fold_error != 0))[:, :-1].astype(np.float32)
        passing = own & (layer.activations != Activation.STEP)
        reaches[:, layer.reads : layer.start] |= passing.astype(np.float32) @ used > 0
    return reaches[:, layers.inputs : layers.output.start]
