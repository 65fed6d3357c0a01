"""Finds the activation pattern beyond a region's facet: in floats where they prove it, and else exactly."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from verifier.core.network.activations import Activation
from verifier.jit.decorators import kernel
from verifier.lp.affine_hull import to_floats
from verifier.lp.exact_simplex import ONE, ZERO, axis_row, negated, value_at
from verifier.polytopes.dual_simplex import Optima
from verifier.polytopes.exact_faces import Face, facet_on
from verifier.polytopes.halfspaces import evaluation_error, is_stable
from verifier.polytopes.region_set import Frame, PolytopeBatch
from verifier.regions.exact_preactivations import weights_of
from verifier.regions.kernels.packed_network import SIZE, START, PackedLayers
from verifier.regions.kernels.preactivations import compute_preactivations
from verifier.regions.kernels.workspace import CONSTANT, NORM, CellWorkspace, is_on, new_workspace, set_bit
from verifier.regions.patterns import Patterns
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.overrun import OverrunError, stopping_overruns


@dataclass(frozen=True)
class Crossings:
    """The activation patterns beyond some facets, each with a point."""

    sources: Indices
    """Positions in the list of rows that was asked about. After a jump, one may lead to several regions."""
    patterns: Patterns
    points: Floats
    """In the chart's coordinates."""
    finished: bool


def cross(batch: PolytopeBatch, members: Indices, rows: Indices, found: Optima, budget: Budget) -> Crossings:
    """Finds the patterns beyond one row of each member. `found` has the Chebyshev centres on those rows."""
    frame, policy, network = batch.frame, batch.frame.policy, batch.frame.policy.network
    workspace = new_workspace(network, frame.chart)
    patterns, proved = batch.patterns[members], found.has_interior
    workspace.proportional[network.positions] = weights_of(policy.layers).proportional()
    positions = network.positions[batch.neurons[members, rows] + policy.layers.inputs]
    _cross_in_floats(network.packed, workspace, positions, found.points, found.distances, patterns, proved)
    sources, points = [np.flatnonzero(proved)], [found.points[proved]]
    actives, undecided = [network.unpack(patterns[proved])], np.flatnonzero(~proved & ~found.is_empty)
    if len(undecided) and frame.has_cones:
        undecided = undecided[~_touches_only_apex(batch.subset(members[undecided]), rows[undecided])]
    # Exact pre-activations remember their last pattern, so each thread needs a frame of its own.
    frame, finished, has_interior = replace(frame), True, found.has_interior
    for i in undecided:
        parts = _exact_parts(frame, batch, members[i], rows[i], budget)
        if parts is None:
            finished = False
            break
        for face, beyond, is_whole in parts:
            sources.append(np.array([i]))
            actives.append(beyond[None])
            point = to_floats([[ZERO, *face.point]], frame.chart.size)[:, 1:]
            points.append(found.points[i : i + 1] if is_whole and has_interior[i] else point)
    active = np.concatenate(actives)
    packed = network.pack(active & policy.defining_neurons(active))
    return Crossings(np.concatenate(sources), packed, np.concatenate(points), finished)


def _exact_parts(
    frame: Frame, batch: PolytopeBatch, member: int, row: int, budget: Budget
) -> list[tuple[Face, Flags, bool]] | None:
    """Lists a facet's parts, each with the pattern beyond and whether it is whole. None without the time."""
    if budget.spent:
        return None
    active = batch.pattern(member)
    try:
        with stopping_overruns(budget):
            facet = facet_on(frame.exact_rows(active, batch.neurons[member]), int(row))
            parts = () if facet is None else _cross_exactly(frame, active, facet)
            return [(face, beyond, face is facet) for face, beyond in parts]
    except OverrunError:
        return None


def _touches_only_apex(batch: PolytopeBatch, rows: Indices) -> Flags:
    """Proves that a cone's face on a row is just the origin: a ray would leave a small box around it."""
    chart = batch.frame.chart
    # No boundary of the domain that misses the origin comes nearer than this, in any coordinate.
    reach = min(row[0] / sum(map(abs, row), ZERO) for row in chart.halfspaces if row[0])
    sides = (axis_row(chart.size, axis, sign, -reach) for axis in range(chart.size) for sign in (ONE, -ONE))
    misses = [batch.cut_by_exact([side]).chebyshev_centres(tight_rows=rows).is_empty for side in sides]
    return np.asarray(np.all(misses, axis=0))


@kernel
def _cross_in_floats(
    packed: PackedLayers,
    workspace: CellWorkspace,
    positions: Indices,
    points: Floats,
    distances: Floats,
    patterns: Patterns,
    proved: Flags,
) -> None:
    """Replaces each pattern by the one just beyond its point on a facet, or clears `proved`.

    The facet's neuron flips with its exact multiples. Any other must have one sign, beyond its error, on all
    points within the distance of `Optima`, since the true point on the facet is among those.
    """
    d, forms, first = points.shape[1], workspace.forms, packed.table[0, START]
    for i in range(len(positions)):
        for byte in range(patterns.shape[1]):
            workspace.pattern[(first >> 3) + byte] = patterns[i, byte]
        family, jumped = abs(workspace.proportional[positions[i]]), False
        for layer in range(len(packed.table) - 1):
            if not proved[i]:
                break
            compute_preactivations(packed, workspace, layer, d)
            start, after_jump = packed.table[layer, START], jumped
            for position in range(start, start + packed.table[layer, SIZE]):
                value, was_on = forms[CONSTANT, position], is_on(workspace.pattern, position)
                for j in range(d):
                    value += forms[CONSTANT + 1 + j, position] * points[i, j]
                on = value > 0
                if packed.kinds[position] == Activation.IDENTITY:
                    on = was_on
                elif position == positions[i] or (
                    family != 0 and abs(workspace.proportional[position]) == family
                ):
                    on = not was_on
                elif not is_stable(forms, position, d):
                    # After a jump, the neuron's hyperplane may cut the facet in two.
                    error = evaluation_error(forms, position, d)
                    error += 2 * distances[i] * forms[NORM, position]
                    proved[i] &= abs(value) > error and not after_jump
                jumped |= on != was_on and packed.kinds[position] == Activation.STEP
                set_bit(workspace.pattern, position, on)
        for byte in range(patterns.shape[1]):
            patterns[i, byte] = workspace.pattern[(first >> 3) + byte]


def _cross_exactly(frame: Frame, active: Flags, facet: Face) -> Iterator[tuple[Face, Flags]]:
    """Yields the parts of a facet, each with the pattern beyond it. A tie is broken by the outward slope."""
    layers, exact = frame.policy.layers, frame.exact
    kinds, layer_of = exact.weights.kinds[layers.inputs :], exact.weights.layer_of[layers.inputs :]
    outwards = [-rate for rate in facet.hyperplane[1:]]
    waiting = [(facet, active.copy(), 0, len(layers.hidden))]
    while waiting:
        face, beyond, start, jump_layer = waiting.pop()
        point = face.point
        for neuron in range(start, layers.neuron_count):
            if kinds[neuron] == Activation.IDENTITY:
                continue
            (preactivation,) = exact.preactivations(beyond, [layers.inputs + neuron])
            if layer_of[neuron] > jump_layer and any((along := face.restricted(preactivation))[1:]):
                below, above = face.where_positive(negated(along)), face.where_positive(along)
                if below and above:
                    waiting += [(side, beyond.copy(), neuron, jump_layer) for side in (below, above)]
                    break
            value = value_at(preactivation, point) or value_at([ZERO, *preactivation[1:]], outwards)
            beyond[neuron] = value > 0
            if beyond[neuron] != active[neuron] and kinds[neuron] == Activation.STEP:
                jump_layer = min(jump_layer, layer_of[neuron])
        else:
            yield face, beyond
