"""Strategies for the points and corners of a spec's domain."""

import numpy as np
from flint import fmpq
from hypothesis import strategies as st

from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.lp.affine_hull import chart_of
from verifier.lp.exact_simplex import maximize
from verifier.testing.states import MOST_DIGITS, State, States

_MOST_EXPONENT = 8
"""A corner is the farthest point in a direction whose entries are powers of 4, up to this exponent."""


def points(spec: Spec | PathLike, *, when: str | None = None) -> st.SearchStrategy[State]:
    """Draws states that meet the assumptions, and the `when` of the property of this name.

    Some are spread evenly and the rest favour short decimals and the ends of ranges. They shrink to short
    decimals near zero.
    """
    states = States(spec, when)
    domain, samples = states.domain, states.samples
    fallbacks = np.vstack([states.anchor.point, samples])

    @st.composite
    def state(draw: st.DrawFn) -> State:
        # Every example makes the same draws, so that an even one can shrink to a short decimal.
        digits, fallback = (
            draw(st.integers(0, MOST_DIGITS)),
            fallbacks[draw(st.sampled_from(range(len(fallbacks))))],
        )
        target = np.array([draw(strategy) for strategy in values], float)
        return states.towards(fallback if draw(st.booleans()) else target, digits, fallback)

    values = [
        st.sampled_from(sorted(map(float, domain.discrete[i]), key=abs))
        if i in domain.discrete
        else st.floats(float(low), float(high), allow_subnormal=False)
        for i, (low, high) in enumerate(zip(domain.lower, domain.upper, strict=True))
    ]
    return state()


def corners(spec: Spec | PathLike, *, when: str | None = None) -> st.SearchStrategy[State]:
    """Draws vertices of the polytope of the ranges and linear conditions. They shrink to the lowest one.

    A vertex that a strict or non-linear condition rules out gives way to a state further in. With `near`,
    each row has a polytope.
    """
    states = States(spec, when)
    domain, fallback = states.domain, states.anchor.point

    @st.composite
    def corner(draw: st.DrawFn) -> State:
        part = domain.near_row(draw(st.integers(0, domain.near.count - 1))) if domain.near else domain
        if part is None:
            return states.anchor
        convex = part.fix({i: draw(st.sampled_from(values)) for i, values in part.discrete.items()})
        if (chart := chart_of(convex)) is None:
            return states.anchor
        signs = [1 if draw(st.booleans()) else -1 for _ in chart.free]
        exponents = [draw(st.integers(0, _MOST_EXPONENT)) if domain.halfspaces else 0 for _ in chart.free]
        direction = [fmpq(sign * 4**exponent) for sign, exponent in zip(signs, exponents, strict=True)]
        optimum = maximize([fmpq(0), *direction], chart.halfspaces)
        vertex = chart.to_inputs(optimum.point if optimum else chart.centre)
        exact = states.near(vertex, MOST_DIGITS + 1, lambda state: state.exact == vertex)
        return exact or states.towards(np.array(vertex, float), MOST_DIGITS, fallback)

    return corner()
