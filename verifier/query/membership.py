"""Tests which logged points lie in a domain, in floating point. No verdict rests on this."""

import numpy as np

from verifier.core.network.evaluate import evaluate
from verifier.core.query.domain import Domain
from verifier.core.query.formula import And, Atom, Formula, nodes_of
from verifier.query.near import is_near
from verifier.runtime.arrays import Flags, Floats, Indices

LOG_TOLERANCE = 2.0**-22
"""A logged value this close to a limit, relative to its size, is on it: float32 moves it that far."""
_ROWS_AT_ONCE = 8192
"""A long log has a slack for each row and half-space, which would not stay in the cache."""


def domain_halfspaces(domain: Domain) -> Floats:
    """Returns rows `[weights, offset]` that are zero or more on the domain: floors, ceilings, the rest."""
    identity = np.eye(domain.size)
    floors = np.column_stack([identity, [-float(low) for low in domain.lower]])
    ceilings = np.column_stack([-identity, [float(high) for high in domain.upper]])
    return np.vstack([floors, ceilings, domain.float_halfspaces])


def slacks(domain: Domain, points: Floats) -> Floats:
    """Returns [points, half-spaces], zero or more where the point is inside to within the tolerance."""
    rows = domain_halfspaces(domain)
    tolerance = LOG_TOLERANCE * (np.abs(points) @ np.abs(rows[:, :-1]).T + np.abs(rows[:, -1]))
    return np.asarray(points @ rows[:, :-1].T + rows[:, -1] + tolerance)


def nearest_value(domain: Domain, i: int, values: Floats) -> Indices:
    """Returns, for each value, the index of the nearest one that the discrete input i takes."""
    options = np.array(domain.discrete[i], float)
    return np.searchsorted((options[1:] + options[:-1]) / 2, values)


def violations(domain: Domain, points: Floats) -> Flags:
    """Marks [points, inputs + 1]: each input out of its range, and last a broken assumption or `near`."""
    parts = np.split(points, range(_ROWS_AT_ONCE, len(points), _ROWS_AT_ONCE))
    wrong, size = np.concatenate([~(slacks(domain, part) >= 0) for part in parts]), domain.size
    result = np.column_stack([wrong[:, :size] | wrong[:, size : 2 * size], wrong[:, 2 * size :].any(axis=1)])
    if domain.near:
        result[:, -1] |= ~is_near(domain.near, points, LOG_TOLERANCE)
    for i, options in domain.discrete.items():
        nearest = np.array(options, float)[nearest_value(domain, i, points[:, i])]
        result[:, i] |= np.abs(points[:, i] - nearest) > LOG_TOLERANCE * np.abs(nearest)
    return result


def satisfies(formula: Formula, points: Floats) -> Flags:
    """Tests an assumption that a domain cannot express at each point, to within the tolerance."""
    nodes = nodes_of(formula)

    def is_met(part: Formula) -> Flags:
        if not isinstance(part, Atom):
            flags = np.reshape([*map(is_met, part.parts)], (len(part.parts), len(points))).astype(bool)
            return np.asarray(flags.all(axis=0) if isinstance(part, And) else flags.any(axis=0))
        terms = np.array([float(weight) * values[node][:, i] for (node, i), weight in part.terms])
        excess = terms.sum(axis=0) + float(part.offset) + LOG_TOLERANCE * np.abs(terms).sum(axis=0)
        return np.asarray(excess > 0 if part.strict else excess >= 0)

    with np.errstate(all="ignore"):
        values = dict(zip(nodes, evaluate(nodes, points), strict=True))
        return is_met(formula)


def in_domain(domain: Domain, points: Floats) -> Flags:
    return np.logical_not(violations(domain, points).any(axis=1))
