"""Guards against a misread model: every result of the runtime must lie within our rounding envelope.

This is differential testing, not a part of any proof. If it fails, proofs would be about another function.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from verifier.core.network import ir
from verifier.core.network.envelope import enclose_points
from verifier.core.network.evaluate import evaluate
from verifier.core.network.intervals import intervals
from verifier.core.network.layers import Layers
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.magnitudes import first_overflow
from verifier.core.network.number_types import NumberType
from verifier.network.probing import probe_points
from verifier.network.wide_argmax import is_wide_argmax
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import RuntimeMismatchError, UnsupportedModelError

# Tuning: no verdict's soundness depends on these.
_SHOWN_INPUTS = 8
_EXPONENT_SPACING = 4
"""Points share a lowering of a network with a Select if their sizes agree to within 2**4."""


@dataclass(frozen=True, eq=False)
class GuardedRuntime:
    """A runtime that raises where its result contradicts the network that was parsed from its model."""

    runtime: ir.Runtime
    parsed: ir.Network
    path: Path | None = None
    is_thorough: bool = False
    """More neurons are probed, as an unusual graph deserves."""
    further_test: Callable[[], None] | None = None
    """Runs after the probes, and raises like them."""
    requirements: tuple[ir.Requirement, ...] = ()
    """Where one is not met, the model does not run, and its outputs are NaN."""

    @property
    def input_types(self) -> tuple[NumberType, ...]:
        return self.runtime.input_types

    def run(self, inputs: Floats) -> Floats:
        points = self.rounded(inputs)
        if self.requirements and not (is_met := self._meets_requirements(points)).all():
            outputs = np.full((len(points), self.parsed.output.size), np.nan)
            if is_met.any():
                outputs[is_met] = self.run(points[is_met])
            return outputs
        observed = self.runtime.run(points)
        result = points.tobytes() + observed.tobytes() if len(points) == 1 else None
        if result is None or result not in self._last_passed:
            if mismatch := self.first_mismatch(points, observed):
                raise RuntimeMismatchError(
                    f"{mismatch}. Nothing can be proved about this file; please report it", self.path
                )
            self._last_passed[:] = [result]
        return observed

    def probes(self, seen: Floats) -> Floats:
        """Returns points that exercise the whole graph, given some that the model receives in the domain."""
        layers = self._envelope.layers(np.abs(seen).max(axis=0))
        points = self.rounded(probe_points(layers, seen, self.is_thorough))
        # An index beyond its table stops the runtime, even in a branch that the output does not need.
        is_whole = [kind is NumberType.EXACT for kind in self.input_types]
        points = np.where(is_whole, np.clip(points, seen.min(axis=0), seen.max(axis=0)), points)
        return points[self._meets_requirements(points)]

    def rounded(self, points: Floats) -> Floats:
        """Rounds [points, inputs] to the types in which the model receives them."""
        rounded = np.array(points, np.float64)
        with np.errstate(over="ignore"):
            for kind, columns in self._columns_by_type.items():
                rounded[:, columns] = rounded[:, columns].astype(kind.value)
        return rounded

    def first_mismatch(self, points: Floats, observed: Floats) -> str | None:
        """Describes the smallest point at which an observed output lies outside the envelope, if any does."""
        centres, radii = self._enclosure(points, observed)
        with np.errstate(invalid="ignore"):
            outside = (np.abs(observed - centres) > radii) | ~np.isfinite(observed)
        rows = np.flatnonzero(outside.any(axis=1))
        for row in sorted(rows, key=lambda row: np.abs(points[row]).max()):
            if self._is_claimed(points[row]):
                output, shown = outside[row].argmax(), [f"{x:.9g}" for x in points[row, : _SHOWN_INPUTS + 1]]
                shown[_SHOWN_INPUTS:] = ["..."] * (len(shown) > _SHOWN_INPUTS)
                return (
                    f"onnxruntime gives {observed[row, output]:.17g} for output {output} at "
                    f"[{', '.join(shown)}], but the graph as we read it gives {centres[row, output]:.17g} "
                    f"within {radii[row, output]:.2g}"
                )
        return None

    def _is_claimed(self, point: Floats) -> bool:
        """Tells whether a proof could cover the point: nothing may overflow or leave its domain there."""
        result, box = self.parsed.output, (point, point)
        if first_overflow([result], box) is not None:
            return False
        ranges = intervals([result], box, deployed=True)
        functions = (node for node in ranges if isinstance(node, ir.Smooth))
        return all(node.activation.traits.is_defined(*ranges[node.args[0]]).all() for node in functions)

    def _meets_requirements(self, points: Floats) -> Flags:
        """Tells at which points each margin is defined and positive, over the reals."""
        margins = [need.margin.output for need in self.requirements]
        functions = [node for node in ir.ancestry(margins) if isinstance(node, ir.Smooth)]
        with np.errstate(all="ignore"):
            values = evaluate([*margins, *(node.args[0] for node in functions)], points)
        tests = [margin > 0 for margin in values[: len(margins)]]
        arguments = zip(functions, values[len(margins) :], strict=True)
        tests += [node.activation.traits.is_defined(x, x) for node, x in arguments]
        return np.asarray(np.hstack([np.ones((len(points), 1), bool), *tests]).all(axis=1))

    @cached_property
    def _last_passed(self) -> list[bytes | None]:
        """The last single point with its outputs. A witness is run several times, and compared once."""
        return []

    @cached_property
    def _columns_by_type(self) -> dict[NumberType, Flags]:
        kinds = set(self.input_types) - {NumberType.EXACT}
        return {kind: np.array([other is kind for other in self.input_types]) for kind in kinds}

    @cached_property
    def _envelope(self) -> "_Envelope":
        """That of the output, or of its scores if it is an argmax that is too wide to lower."""
        result = self.parsed.output
        is_wide = isinstance(result, ir.ArgMax) and is_wide_argmax(result)
        return _Envelope(
            self.parsed.input, result.scores if isinstance(result, ir.ArgMax) and is_wide else result
        )

    def _enclosure(self, points: Floats, observed: Floats) -> tuple[Floats, Floats]:
        """Returns the centres and radii of the rounding envelope, each [points, outputs]."""
        centres, radii = self._envelope.at(points)
        result = self.parsed.output
        if result is self._envelope.result or not isinstance(result, ir.ArgMax):
            return centres, radii
        # Of the actions whose score may be the highest, the one nearest to the runtime's.
        with np.errstate(invalid="ignore"):
            loses = centres + radii < (centres - radii).max(axis=1, keepdims=True)
        actions = result.values.nearest
        nearest = np.where(loses, np.inf, np.abs(actions - observed)).argmin(axis=1)[:, None]
        return actions[nearest], result.values.error[nearest]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class _Envelope:
    """Encloses a node's values as deployed, at points of any size."""

    input: ir.Input
    result: ir.Node

    def layers(self, max_abs: Floats) -> Layers:
        return self._layers_everywhere or self._lower(max_abs)

    def at(self, points: Floats) -> tuple[Floats, Floats]:
        """Returns centres and radii, each [points, entries]."""
        if self._layers_everywhere:
            return enclose_points(self._layers_everywhere, points)
        centres, radii = np.full((2, len(points), self.result.size), np.inf)
        sizes = np.maximum(np.abs(points).max(axis=1), 1)
        exponents = np.ceil(np.log2(sizes) / _EXPONENT_SPACING) * _EXPONENT_SPACING
        for exponent in np.unique(exponents[np.isfinite(exponents)]):
            rows, max_abs = exponents == exponent, np.full(points.shape[1], np.exp2(exponent))
            with suppress(UnsupportedModelError):  # That far out, a Select's values are too large to lower.
                centres[rows], radii[rows] = enclose_points(self._lower(max_abs), points[rows])
        return centres, radii

    @cached_property
    def _layers_everywhere(self) -> Layers | None:
        """The layers for inputs of any size. None if they depend on that size, as those of a Select do."""
        if any(isinstance(node, ir.Select) for node in ir.ancestry([self.result])):
            return None
        return self._lower(np.ones(self.input.size))

    def _lower(self, max_abs: Floats) -> Layers:
        """Lowers the network, keeping neurons without effect as parsed: they may have one as it runs."""
        return lower_to_layers(self.result, self.input, max_abs, deployed=True, keep=[self.result])


def guard_of(call: ir.ModelCall) -> GuardedRuntime:
    """Returns the call's guard, or a new one for a model that is not guarded on every run, such as a tree."""
    if isinstance(call.runtime, GuardedRuntime):
        return call.runtime
    result, feed = call.args
    free = ir.Input(size=feed.size)
    return GuardedRuntime(
        call.runtime,
        ir.Network(free, ir.substitute([result], {feed: free})[0]),
        requirements=call.requirements,
    )


def compare_with_runtime(network: ir.Network, points: Floats) -> list[Floats]:
    """Probes each model in the network, given some points of the domain, and raises on a mismatch.

    Returns the points at which each model ran.
    """
    probes = []
    for node in ir.ancestry([network.output], ir.replay_args):
        if isinstance(node, ir.ModelCall):
            with np.errstate(over="ignore", invalid="ignore"):
                [seen] = evaluate([node.args[1]], points)
            guard = guard_of(node)
            probes.append(guard.probes(seen))
            guard.run(probes[-1])
            if guard.further_test:
                guard.further_test()
    return probes
