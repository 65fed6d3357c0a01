"""Writes the power flow as a network with a proved error: a few rounds of its fixed-point iteration.

The terms start at the middle of their enclosure. Each round computes the unknowns from them, and then some of
the terms anew. By the mean value theorem, a new term is off by at most its slopes times the errors of the
unknowns that it reads. Terms with too little effect on the voltages keep their value, and so their error.
"""

from typing import NamedTuple

import numpy as np

from verifier.core.grid.branch_flow import BranchFlow
from verifier.core.grid.enclosure import Enclosure, magnitude_products
from verifier.core.grid.feed import centre_and_radius
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.intervals import Interval
from verifier.core.network.layers import ROUND_UP, ROUNDOFF
from verifier.runtime.arrays import Flags, Floats, Indices

_ROUNDINGS = 16
"""Soundness: more roundoffs than `near_factors` is off by."""

# Tuning: no verdict's soundness depends on these. But changing them invalidates stored certificates.
_MOST_ROUNDS = 8
_NEGLIGIBLE = 2.0**-16
"""A weight is dropped if its effect is below this share of the tolerance. Most are noise in place of zero."""
_THRESHOLDS = 2.0 ** -np.arange(0.25, 24, 0.5)
"""Shares of the tolerance. A term whose effect is below the chosen one is not computed."""


class Unrolled(NamedTuple):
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
    matrix, least_error = flow.matrix * is_kept, (flow.error + flow.sizes * ~is_kept) @ largest

    def unknowns_from(terms: ir.Node, errors: Floats) -> tuple[ir.Node, Floats]:
        unknowns = build.affine(build.concat([inputs, terms]), matrix[:, 1:], matrix[:, 0])
        return unknowns, (least_error + flow.sizes[:, first:] @ errors) * ROUND_UP

    terms = build.constant(centre)
    for is_computed in _rounds(flow, enclosure, tolerance):
        unknowns, unknown_errors = unknowns_from(terms, errors)
        new_errors = _term_errors(flow, enclosure.unknowns, unknown_errors)
        chosen = np.flatnonzero(is_computed & (new_errors < errors))
        if len(chosen):
            index = np.arange(terms.size)
            index[chosen], errors[chosen] = terms.size + np.arange(len(chosen)), new_errors[chosen]
            terms = build.gather([terms, _terms(flow, unknowns, chosen)], index)
    unknowns, unknown_errors = unknowns_from(terms, errors)
    return Unrolled(ir.Network(feed, build.concat([unknowns, terms])), np.append(unknown_errors, errors))


def _terms(flow: BranchFlow, unknowns: ir.Node, chosen: Indices) -> ir.Node:
    """Builds these terms, whose numbers rise."""
    at, branches, parts = flow.unknowns, flow.grid.branches, []

    def applied(activation: Activation, positions: Indices) -> ir.Node:
        return build.smooth(build.gather([unknowns], positions), activation)

    def of_voltages(activation: Activation, nodes: Indices) -> ir.Node:
        distinct, index = np.unique(nodes, return_inverse=True)
        return build.gather([applied(activation, at.squares[distinct])], index)

    if len(losses := chosen[chosen < len(branches.start)]):
        powers = build.add(*(applied(Activation.SQUARE, part[losses]) for part in (at.active, at.reactive)))
        quotients = build.product(powers, of_voltages(Activation.RECIPROCAL, branches.start[losses]))
        parts.append(build.scale(quotients, 1 / flow.near_factors[losses]))
    if len(angles := chosen[len(losses) :] - len(branches.start)):
        meshed = flow.meshed[angles]
        ends = (of_voltages(Activation.SQRT, nodes[meshed]) for nodes in (branches.start, branches.end))
        products = build.scale(build.product(*ends), np.sqrt(flow.near_factors[meshed]))
        sines = build.product(products, applied(Activation.SIN, at.across[angles]))
        parts.append(build.subtract(sines, build.gather([unknowns], at.across[angles])))
    return build.concat(parts)


@np.errstate(all="ignore")
def term_slopes(flow: BranchFlow, unknowns: Interval) -> tuple[Floats, Floats]:
    """Bounds in size each term's slopes, [terms, unknowns], and the term itself, on a box of unknowns."""
    at, branches, meshed, (low, high) = flow.unknowns, flow.grid.branches, flow.meshed, unknowns
    size, losses, angles = (
        np.maximum(-low, high),
        np.arange(len(at.active)),
        len(at.active) + np.arange(len(meshed)),
    )
    slopes = np.zeros((len(losses) + len(angles), len(low)))
    near = low[branches.start] * flow.near_factors
    most_losses = (size[at.active] ** 2 + size[at.reactive] ** 2) / near
    slopes[losses, branches.start] = most_losses / low[branches.start]
    for part in (at.active, at.reactive):
        slopes[losses, part] = 2 * size[part] / near
    (least, most), across = magnitude_products(flow, unknowns), size[at.across]
    # The slope along the angle is `k cos(a) - 1`, and the cosine is at least `1 - a² / 2`.
    lowest_cosine = 1 - across**2 / 2 * ROUND_UP - 4 * ROUNDOFF
    slopes[angles, at.across] = np.maximum(
        most - 1, 1 - np.minimum(least * lowest_cosine, most * lowest_cosine)
    )
    slopes[angles, at.across] += _ROUNDINGS * ROUNDOFF * most
    for nodes in (branches.start[meshed], branches.end[meshed]):
        slopes[angles, nodes] = most * across / (2 * low[nodes])
    return slopes * ROUND_UP, np.append(most_losses, most * across) * ROUND_UP


def _term_errors(flow: BranchFlow, unknowns: Interval, errors: Floats) -> Floats:
    """Bounds the errors of terms that are computed from unknowns with these errors."""
    low, high = np.nextafter(unknowns[0] - errors, -np.inf), np.nextafter(unknowns[1] + errors, np.inf)
    if not (low[flow.unknowns.squares] > 0).all():
        return np.full(flow.matrix.shape[1] - flow.first_term, np.inf)
    slopes, sizes = term_slopes(flow, (low, high))
    return (slopes @ errors + _ROUNDINGS * ROUNDOFF * sizes) * ROUND_UP


def _rounds(flow: BranchFlow, enclosure: Enclosure, tolerance: float) -> list[Flags]:
    """Chooses the terms of each round, from the last round backwards, by an estimate of their effect.

    The choice goes by fixed thresholds, so that neither a tie nor a machine's rounding is likely to alter it.
    """
    effects = flow.sizes[:, flow.first_term :]
    passed_on = term_slopes(flow, enclosure.unknowns)[0] @ effects
    radii, on_voltages = centre_and_radius(enclosure.terms)[1], effects[flow.unknowns.squares]
    rounds, left_out = list[Flags](), np.zeros(len(on_voltages))
    while len(rounds) < _MOST_ROUNDS:
        errors = on_voltages * radii
        if (left_out + errors.sum(axis=1)).max() <= tolerance:
            break
        allowed = left_out + (tolerance - left_out) / 2
        choices = (errors.max(axis=0) >= threshold * tolerance for threshold in _THRESHOLDS)
        fits = (choice for choice in choices if (left_out + errors @ ~choice <= allowed).all())
        rounds.append(is_computed := next(fits, radii > 0))
        left_out, on_voltages = left_out + errors @ ~is_computed, (on_voltages * is_computed) @ passed_on
    return rounds[::-1]
