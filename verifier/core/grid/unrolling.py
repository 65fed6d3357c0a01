"""Writes the power flow as a network with a proved error: a few rounds of its fixed-point iteration.

The terms start at the middle of their enclosure. Each round computes the unknowns from them, and then some of
the terms anew. By the mean value theorem, a new term is off by at most its slopes times the errors of the
unknowns that it reads. Terms with too little effect on the voltages keep their value, and so their error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from verifier.core.grid.branch_flow import BranchFlow
from verifier.core.grid.enclosure import Enclosure, magnitude_products
from verifier.core.grid.feed import centre_and_radius
from verifier.core.grid.inverse import Matrix
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.intervals import Interval
from verifier.core.network.layers import ROUND_UP, ROUNDOFF, UNDERFLOW
from verifier.runtime.arrays import Flags, Floats, Indices

_ROUNDINGS = 16
"""Soundness: more roundoffs than `near_factors` is off by."""

# Tuning: no verdict's soundness depends on these. But changing them invalidates stored certificates.
_MOST_ROUNDS = 8
_LEAST_SPARE = 1 / 8
"""The share of the tolerance that is kept for the terms that are left out."""
_NEGLIGIBLE = 2.0**-16
"""A weight is dropped if its effect is below this share of the tolerance. Most are noise in place of zero."""
_THRESHOLDS = 2.0 ** -np.arange(0.25, 24, 0.5)
"""Shares of the tolerance. A term whose effect is below the chosen one is not computed."""


class Unrolled(NamedTuple):
    """The unrolled network, and a bound on the error of each of its outputs."""

    network: ir.Network
    """From the feed to the unknowns, followed by the terms."""
    error: Floats


def unroll(flow: BranchFlow, enclosure: Enclosure, box: Interval, tolerance: float) -> Unrolled:
    """Aims at an error of `tolerance` in the squared voltages. The one that it returns always holds."""
    feed, first, slacks = ir.Input(size=len(box[0])), flow.first_term, len(flow.grid.slacks)
    squared = build.smooth(build.gather([feed], np.arange(slacks)), Activation.SQUARE)
    inputs = build.concat([squared, build.gather([feed], np.arange(slacks, feed.size))])
    centre, errors = centre_and_radius(enclosure.terms)
    largest = np.append(flow.linear_drivers(np.maximum(-box[0], box[1])), np.abs(centre) + errors) * ROUND_UP
    is_kept = flow.sizes * largest > _NEGLIGIBLE * tolerance
    least_error = flow.error @ largest + np.where(is_kept, 0, flow.sizes) @ largest
    matrix, is_read = np.where(is_kept, flow.matrix, 0), is_kept[:, first:].any(axis=0)
    centre, errors = np.where(is_read, centre, 0), np.where(is_read, errors, largest[first:])
    terms, is_constant = build.constant(centre), np.ones(len(centre), bool)

    def unknowns_at(positions: Indices) -> ir.Node:
        """Builds them from the terms so far. `flow.error` covers the rounding of the biases."""
        rows, read = matrix[positions], np.flatnonzero(np.append(np.ones(inputs.size, bool), ~is_constant))
        biases = rows[:, 0] + rows[:, first:] @ (centre * is_constant)
        return build.affine(build.gather([inputs, terms], read), rows[:, 1 + read], biases)

    def unknown_errors() -> Floats:
        return np.asarray((least_error + flow.sizes[:, first:] @ errors) * ROUND_UP)

    for is_computed in _rounds(flow, enclosure, tolerance):
        new_errors = _term_errors(flow, enclosure.unknowns, unknown_errors())
        if len(chosen := np.flatnonzero(is_computed & (new_errors < errors))):
            index = np.arange(terms.size)
            index[chosen] = terms.size + np.arange(len(chosen))
            terms = build.gather([terms, _terms(flow, unknowns_at, chosen)], index)
            errors[chosen], is_constant[chosen] = new_errors[chosen], False
    outputs = build.concat([unknowns_at(np.arange(len(matrix))), terms])
    return Unrolled(ir.Network(feed, outputs), np.append(unknown_errors(), errors))


def _terms(flow: BranchFlow, unknowns_at: Callable[[Indices], ir.Node], chosen: Indices) -> ir.Node:
    """Builds these terms, whose numbers rise."""
    at, branches, parts = flow.unknowns, flow.grid.branches, []

    def of_voltages(activation: Activation, nodes: Indices) -> ir.Node:
        distinct, index = np.unique(nodes, return_inverse=True)
        return build.gather([build.smooth(unknowns_at(at.squares[distinct]), activation)], index)

    if len(losses := chosen[chosen < len(branches.start)]):
        flows = (unknowns_at(part[losses]) for part in (at.active, at.reactive))
        powers = build.add(*(build.smooth(part, Activation.SQUARE) for part in flows))
        quotients = build.product(powers, of_voltages(Activation.RECIPROCAL, branches.start[losses]))
        parts.append(build.scale(quotients, 1 / flow.near_factors[losses]))
    if len(angles := chosen[len(losses) :] - len(branches.start)):
        meshed, across = flow.meshed[angles], unknowns_at(at.across[angles])
        roots = of_voltages(Activation.SQRT, np.append(branches.start[meshed], branches.end[meshed]))
        ends = (build.gather([roots], half) for half in np.arange(roots.size).reshape(2, -1))
        products = build.scale(build.product(*ends), np.sqrt(flow.near_factors[meshed]))
        sines = build.product(products, build.smooth(across, Activation.SIN))
        parts.append(build.add(sines, build.scale(across, -flow.typical_products[angles])))
    return build.concat(parts)


@np.errstate(all="ignore")
def _term_slopes(flow: BranchFlow, unknowns: Interval) -> tuple[Any, Floats]:
    """Bounds in size each term's slopes, as a sparse [terms, unknowns], and the term itself, on a box."""
    at, branches, meshed, (low, high) = flow.unknowns, flow.grid.branches, flow.meshed, unknowns
    size, losses = np.maximum(-low, high), np.arange(len(at.active))
    angles = len(losses) + np.arange(len(meshed))
    slopes = Matrix(len(losses) + len(angles), len(low))
    near = low[branches.start] * flow.near_factors
    most_losses = (size[at.active] ** 2 + size[at.reactive] ** 2) / near
    slopes.add(losses, branches.start, most_losses / low[branches.start])
    for part in (at.active, at.reactive):
        slopes.add(losses, part, 2 * size[part] / near)
    (least, most), across = magnitude_products(flow, unknowns), size[at.across]
    # The slope along the angle is `k cos(a) - c`, and the cosine is at least `1 - a² / 2`.
    lowest_cosine = 1 - across**2 / 2 * ROUND_UP - 4 * ROUNDOFF
    lowest, typical = np.minimum(least * lowest_cosine, most * lowest_cosine), flow.typical_products
    slopes.add(angles, at.across, np.maximum(most - typical, typical - lowest) + _ROUNDINGS * ROUNDOFF * most)
    for nodes in (branches.start[meshed], branches.end[meshed]):
        slopes.add(angles, nodes, most * across / (2 * low[nodes]))
    return slopes.assembled()[0] * ROUND_UP, np.append(most_losses, most * across) * ROUND_UP


def _term_errors(flow: BranchFlow, unknowns: Interval, errors: Floats) -> Floats:
    """Bounds the errors of terms that are computed from unknowns with these errors."""
    low, high = np.nextafter(unknowns[0] - errors, -np.inf), np.nextafter(unknowns[1] + errors, np.inf)
    if not (low[flow.unknowns.squares] > 0).all():
        return np.full(flow.matrix.shape[1] - flow.first_term, np.inf)
    slopes, sizes = _term_slopes(flow, (low, high))
    return np.asarray((slopes @ errors + _ROUNDINGS * ROUNDOFF * sizes) * ROUND_UP + UNDERFLOW)


def _rounds(flow: BranchFlow, enclosure: Enclosure, tolerance: float) -> list[Flags]:
    """Chooses the terms of each round, from the last round backwards, by an estimate of their effect.

    It takes the fewest rounds that would do with all terms. They share what that leaves of the tolerance.
    The choice goes by fixed thresholds, so that neither a tie nor a machine's rounding is likely to alter it.
    """
    effects, slopes = flow.sizes[:, flow.first_term :], _term_slopes(flow, enclosure.unknowns)[0]
    radii, on_voltages = centre_and_radius(enclosure.terms)[1], effects[flow.unknowns.squares]
    count, remaining = 0, radii
    while count < _MOST_ROUNDS and (on_voltages @ remaining).max() > (1 - _LEAST_SPARE) * tolerance:
        count, remaining = count + 1, np.minimum(remaining, slopes @ (effects @ remaining))
    spare = np.maximum(tolerance - on_voltages @ remaining, _LEAST_SPARE * tolerance)
    rounds, passed_on = list[Flags](), slopes @ effects
    for sharing in range(count, 0, -1):
        errors = on_voltages * radii
        largest = errors.max(axis=0)
        for threshold in _THRESHOLDS:
            left_out = errors @ (is_left_out := largest < threshold * tolerance)
            if (left_out <= spare / sharing).all():
                break
        rounds.append(~is_left_out)
        spare, on_voltages = spare - left_out, on_voltages[:, ~is_left_out] @ passed_on[~is_left_out]
    return rounds[::-1]
