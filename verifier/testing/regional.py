"""Strategies that follow a piecewise-linear policy's regions, however small, and not their volume."""

from collections.abc import Callable
from functools import cache

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from verifier.adjacency.build import build_graph
from verifier.adjacency.outward import grow_graph, start_if_too_large
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.regions.laws import Polytope
from verifier.regions.tree import build_tree
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError
from verifier.testing.states import MOST_DIGITS, State, States

MAX_REGIONS = 5000
_INSIDE = 0.98
"""A point goes at most this share of the way to a facet, so that rounding seldom takes it across."""
_CLOSENESS = (1e-2, 1e-3, 1e-4, 1e-5)
"""Each point of a pair lies such a share of the way from the facet to its region's centre."""


class _RegionMap:
    """All regions or, if there are too many, those of evenly spread points and their neighbours."""

    def __init__(self, spec: Spec | PathLike, when: str | None, max_regions: int) -> None:
        self.states = states = States(spec, when)
        if states.domain.near:
            problem = "regions reach beyond the states that are `near` a trace"
            raise BadInputError(f"{problem}; draw from points() or corners()", states.spec.path)
        policy, domain, budget = states.spec.policy, states.domain, Budget.start(jobs=1)
        is_large = start_if_too_large(policy, domain, max_regions) is not None
        tree = None if is_large else build_tree(policy, domain, budget, max_regions=max_regions)
        if tree is not None and tree.complete:
            self.graph = build_graph(tree, budget)
        else:
            seeds = np.vstack([states.anchor.point, states.samples[: max_regions // 4]])
            self.graph = grow_graph(policy, domain, seeds, budget, max_regions)
        self.centres, self.radii = self.graph.geometry.chebyshev(scaled=True)
        self.polytope: Callable[[int], Polytope] = cache(self.graph.geometry.facets)
        self.ranges = np.diff(domain.outer_box, axis=0)[0]

    def directions(self, region: int) -> Floats:
        """Gives the directions that keep fixed inputs and equalities, as [inputs, free inputs]."""
        cells = self.graph.region_set
        return cells.frames[int(cells.slices[region])].chart.float_inputs[:, 1:]

    def max_step(self, region: int, start: Floats, step: Floats, ignored: int | None = None) -> float:
        """Gives the largest multiple of `step` that stays in the region."""
        polytope = self.polytope(region)
        rates, slack = polytope.matrix @ step, np.maximum(polytope.bounds - polytope.matrix @ start, 0)
        limiting = (rates > 0) & (np.arange(len(rates)) != ignored)
        return float((slack[limiting] / rates[limiting]).min()) if limiting.any() else 0.0

    def state(
        self, region: int, target: Floats, digits: int, within: Floats | float = np.inf
    ) -> State | None:
        """Rounds the target to a state in the region, if it can to one that stays there in float32."""
        polytope = self.polytope(region)

        def is_inside(point: Floats) -> bool:
            return bool(
                np.all(polytope.matrix @ point < polytope.bounds) and np.all(abs(point - target) <= within)
            )

        def stays_inside(state: State) -> bool:
            return is_inside(state.point) and is_inside(state.point.astype(np.float32))

        with np.errstate(over="ignore"):
            robust = self.states.near(target.tolist(), digits, stays_inside)
        return robust or self.states.near(target.tolist(), digits, lambda state: is_inside(state.point))


@st.composite
def _variations(draw: st.DrawFn) -> tuple[int, np.random.Generator | None]:
    """Draws a number that shrinks to zero, and a random generator that shrinks to None.

    They come from one draw of bytes. Given several draws of integers, Hypothesis would spend most examples
    on copying one into another, all in the same region.
    """
    first, *rest = draw(st.binary(min_size=4, max_size=4))
    return first, np.random.default_rng(rest) if any(rest) else None


def region_points(
    spec: Spec | PathLike, *, when: str | None = None, max_regions: int = MAX_REGIONS
) -> st.SearchStrategy[State]:
    """Draws states so that every region is about as likely as any other.

    They shrink to short decimals near the centre of the widest region that still fails.
    """
    region_map = _RegionMap(spec, when, max_regions)
    widest_first = np.argsort(-region_map.radii, kind="stable").tolist()

    @st.composite
    def state(draw: st.DrawFn) -> State:
        region = draw(st.sampled_from(widest_first))
        target, moves, (detail, random) = (
            region_map.centres[region],
            region_map.directions(region),
            draw(_variations()),
        )
        if random is not None:
            step = moves @ random.normal(size=moves.shape[1])
            target = target + _INSIDE * random.random() * region_map.max_step(region, target, step) * step
        return region_map.state(region, target, detail * MOST_DIGITS // 256) or reject()

    return state()


def facet_pairs(
    spec: Spec | PathLike, *, when: str | None = None, max_regions: int = MAX_REGIONS
) -> st.SearchStrategy[tuple[State, State]]:
    """Draws two close states on either side of a facet between regions. Every facet is about as likely.

    They shrink to short decimals around the centre of the widest facet that still fails.
    """
    region_map = _RegionMap(spec, when, max_regions)
    graph = region_map.graph
    if not graph.edges:
        raise BadInputError(
            "the policy has no two regions that share a facet here", region_map.states.spec.path
        )
    widest_first = np.argsort(-graph.radii, kind="stable").tolist()

    @st.composite
    def pair(draw: st.DrawFn) -> tuple[State, State]:
        edge = draw(st.sampled_from(widest_first))
        regions, place, (detail, random) = graph.pairs[edge].tolist(), graph.points[edge], draw(_variations())
        closeness, moves = _CLOSENESS[detail * len(_CLOSENESS) // 256], region_map.directions(regions[0])
        if random is not None:
            sides = [region_map.polytope(region) for region in regions]
            shared = [int(abs(polytope.bounds - polytope.matrix @ place).argmin()) for polytope in sides]
            normal, wanted = sides[0].matrix[shared[0]] @ moves, random.normal(size=moves.shape[1])
            step = moves @ (wanted - normal * (normal @ wanted) / (normal @ normal))
            length = min(
                region_map.max_step(region, place, step, row)
                for region, row in zip(regions, shared, strict=True)
            )
            if np.any(abs(step) > 1e-6 * region_map.ranges):
                place = place + _INSIDE * random.random() * length * step
        ends = []
        for region in regions:
            offset = (region_map.centres[region] - place) * closeness
            distance = np.max(abs(offset) / np.where(region_map.ranges > 0, region_map.ranges, np.inf))
            within = (distance + np.finfo(float).eps) * region_map.ranges
            ends.append(region_map.state(region, place + offset, 0, within) or reject())
        return ends[0], ends[1]

    return pair()
