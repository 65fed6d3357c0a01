"""Turns formulas into the kernels' search problem: is there a point of a domain that satisfies a circuit?"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial

import numpy as np

from verifier.core.network.ir import Input
from verifier.core.network.layers import ROUND_UP, ROUNDOFF, Layer, Layers
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.rationals import float_above, float_below
from verifier.core.query.circuit import Circuit, Gates, compile_circuit
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Formula
from verifier.core.query.simplify import simplify_exactly
from verifier.jit.simd import padded
from verifier.lp.affine_hull import interior_point
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.workspace import FLOOR, SplitOptions
from verifier.prover.falsification.points import PointBatch, new_point_batch, score_points
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import WeakCache, cached_property

SPARE_ROUNDINGS = 2**12
"""Soundness: every row is padded for this many more roundings, for clipping with it and adding up cuts."""
MAX_HALFSPACES = 1000
"""Soundness: further half-spaces would outrun that padding. Leaving them out only makes the domain larger."""

# Tuning: no verdict's soundness depends on these.
_SMALL_NETWORK = 2**16
"""Weights. Beyond these, the packed copies of recent problems would take more memory than they save time."""
_RECENT = 32

_NetArrays = dict[str, np.ndarray]
_PACKED = WeakCache[Layers, Net](_RECENT)
_PACKED_HIDDEN = WeakCache[Layer, dict[tuple[weakref.ref[Layer], ...], _NetArrays]](8)
"""Queries about a model share their hidden layers. The arrays are kept while the last of those is alive."""


@dataclass(frozen=True, eq=False)
class Problem:
    domain: Domain
    gates: Gates
    layers: Layers
    """Their outputs are the circuit's atoms."""
    splits_relus: bool = True
    """False leaves all splitting to the inputs, for comparison."""

    @cached_property
    def net(self) -> Net:
        is_small = sum(layer.pattern.count for layer in self.layers.hidden) <= _SMALL_NETWORK
        return _PACKED.get(self.layers, partial(_pack, self.layers)) if is_small else _pack(self.layers)

    @cached_property
    def split_options(self) -> SplitOptions:
        values = [self.domain.discrete.get(i, ()) for i in range(self.domain.size)]
        low, high = (np.array([end(x) for xs in values for x in xs]) for end in (float_below, float_above))
        return SplitOptions(np.cumsum([0, *map(len, values)]), low, high, by_relus=self.splits_relus)

    @cached_property
    def cuts(self) -> Floats:
        """[half-space, row]: rows that are zero or more on the whole domain."""
        domain = self.domain
        rows = np.zeros((min(len(domain.halfspaces), MAX_HALFSPACES), domain.size + 1))
        for row, halfspace in zip(rows, domain.halfspaces, strict=False):
            entries = (*halfspace.weights, halfspace.offset)
            largest = max(map(abs, entries)) or 1
            row[:] = [entry / largest for entry in entries]
        if len(rows):
            rows[:, -1] += np.abs(rows) @ np.append(domain.max_abs, 1) * (SPARE_ROUNDINGS * ROUNDOFF) + FLOOR
        return rows

    @cached_property
    def _batch(self) -> PointBatch:
        return new_point_batch(self.net, self.gates)

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the packed arrays, which are quicker to make again than to send."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def with_atoms_reduced(self, amounts: Floats) -> "Problem":
        """Makes a stricter problem, for finding points only: that it has none proves nothing."""
        output = self.layers.output.with_biases_reduced(amounts)
        return replace(self, layers=replace(self.layers, output=output))

    def scores(self, points: Floats) -> Floats:
        """Returns [2, points]: the condition's value and the goal's, in plain floating point."""
        scores = np.empty((2, len(points)))
        score_points(self.net, self.gates, self._batch, np.ascontiguousarray(points), scores)
        return scores


@lru_cache(maxsize=8)
def _compiler(input: Input) -> Callable[[Formula, Formula], Circuit]:
    """Caches circuits: queries about a model often differ in their boxes alone."""
    return lru_cache(maxsize=_RECENT)(compile_circuit)


def literal_problem(input: Input, domain: Domain, goal: Formula, when: Formula, deployed: bool) -> Problem:
    """Makes the problem of the formulas as they stand, so that scores are in the formulas' units."""
    circuit = _compiler(input)(goal, when)
    return Problem(domain, circuit.gates, lower_to_layers(circuit.values, input, domain.max_abs, deployed))


def simplify(
    domain: Domain, goal: Formula, when: Formula, deployed: bool, through_argmax: bool = True
) -> tuple[Domain, Formula, Formula] | None:
    """Rewrites the formulas as far as exact arithmetic can. Returns None if no point is left."""
    simplified = simplify_exactly(domain, goal, when, deployed, through_argmax)
    if simplified is None or (simplified[0].halfspaces and interior_point(simplified[0]) is None):
        return None
    return simplified


def proof_problem(
    input: Input, domain: Domain, goal: Formula, when: Formula, deployed: bool
) -> Problem | None:
    """Makes a problem that is easy to refute and satisfied wherever the formulas are; None if nowhere."""
    if (simplified := simplify(domain, goal, when, deployed)) is None:
        return None
    domain, circuit = simplified[0], _compiler(input)(*simplified[1:])
    layers = lower_to_layers(circuit.values, input, domain.max_abs, deployed, signs_only=True)
    return Problem(domain, circuit.gates, layers)


def _pack(layers: Layers) -> Net:
    """Packs up to about a million neurons, which is what the padding of intercepts allows for."""
    inputs, hidden, first_atom = layers.inputs, layers.hidden, layers.output.start
    known = _PACKED_HIDDEN.get(hidden[-1], dict) if hidden else {}
    if (key := tuple(map(weakref.ref, hidden))) not in known:
        arrays: _NetArrays = {"starts": np.array([0, inputs]), "first_read": np.zeros(1, np.int64)}
        arrays |= dict.fromkeys(("weights", "weight_error"), np.zeros(0))
        arrays |= dict.fromkeys(("bias", "bias_error", "roundoff"), np.zeros(inputs))
        arrays |= dict.fromkeys(("row_at", "kind"), np.zeros(inputs, np.int64))
        arrays["partner"] = np.full(inputs, -1)
        known[key] = _append(arrays, hidden, first_atom)
    arrays = _append(known[key], [layers.output], first_atom)
    every = np.arange(len(arrays["bias"]))
    return Net(inputs=inputs, atom_layer=len(hidden) + 1, first_atom=first_atom, every=every, **arrays)


def _append(arrays: _NetArrays, layers: Sequence[Layer], variables: int) -> _NetArrays:
    # Soundness: a bound adds up fewer than four terms per variable, each rounded a few times at most.
    prover_error = (4 * variables + SPARE_ROUNDINGS) * ROUNDOFF
    parts = {name: [array] for name, array in arrays.items()}
    starts, offset = arrays["starts"].tolist(), len(arrays["weights"])
    for layer in layers:
        first = min(int(np.searchsorted(starts, layer.first_read, side="right")), len(starts) - 1) - 1
        skipped, width = layer.first_read - starts[first], padded(layer.start - starts[first])
        size = layer.abs_coefficients + layer.preactivation_error
        error = (layer.preactivation_error + prover_error * size) * ROUND_UP
        for name, matrix in (("weights", layer.coefficients), ("weight_error", error)):
            rows = np.zeros((layer.size, width))
            rows[:, skipped : layer.start - starts[first]] = matrix[:, :-1]
            parts[name].append(rows.ravel())
        parts["row_at"].append(offset + width * np.arange(layer.size) - starts[first])
        parts["bias"].append(layer.coefficients[:, -1])
        parts["bias_error"].append(error[:, -1] + FLOOR)
        parts["kind"].append(layer.activations)
        parts["roundoff"].append(layer.roundoff)
        parts["partner"].append(layer.partners)
        parts["first_read"].append(np.array([first]))
        offset += width * layer.size
        starts.append(layer.start + layer.size)
    return {name: np.concatenate(pieces) for name, pieces in parts.items()} | {"starts": np.array(starts)}
