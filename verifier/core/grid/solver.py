"""The high-voltage solution of a grid as a function of its feed, in the forms that `ir.PowerFlow` needs."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from verifier.core.grid.branch_flow import BranchFlow
from verifier.core.grid.enclosure import Enclosure, first_enclosure, tightened
from verifier.core.grid.existence import NoLoad
from verifier.core.grid.feed import Source
from verifier.core.grid.grid import Grid
from verifier.core.grid.unrolling import Unrolled, unroll
from verifier.core.network import build, ir
from verifier.core.network.intervals import Interval
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError

MAX_NODES = 1500
"""The matrices are dense."""

# Tuning: no verdict's soundness depends on these. But changing them invalidates certificates.
TOLERANCE = 6e-5
"""Of the squared voltages, so half as much in pu."""
_PADDING = 2.0**-30
"""Of the box, so that interval arithmetic can show a feed to be inside."""
_SHARES = [*(digits / 10**power for power in range(2, 8) for digits in range(99, 9, -1)), 0.0]
_WIDEST_AT_A_POINT = 1e-6
_MOST_ITERATIONS, _CONVERGED = 300, 2.0**-50


@dataclass(frozen=True, eq=False)
class GridSolver:
    """Its values are the unknowns of the branch-flow equations, followed by their terms."""

    flow: BranchFlow
    box: Interval
    """A solution exists for each of these feeds."""
    enclosure: Enclosure
    reason: str
    tolerance: float = TOLERANCE

    @property
    def size(self) -> int:
        return len(self.enclosure.unknowns[0]) + len(self.enclosure.terms[0])

    @cached_property
    def requirement(self) -> ir.Requirement:
        feed = ir.Input(size=len(self.box[0]))
        margins = build.add(feed, -self.box[0]), build.add(build.scale(feed, -1.0), self.box[1])
        return ir.Requirement(ir.Network(feed, build.concat(margins)), self.reason)

    @cached_property
    def unrolled(self) -> Unrolled:
        return unroll(self.flow, self.enclosure, self.box, self.tolerance)

    def enclose(self, feeds: Interval) -> Interval:
        low, high = np.fmax(feeds[0], self.box[0]), np.fmin(feeds[1], self.box[1])
        inside = np.minimum(low, self.box[1]), np.maximum(high, self.box[0])
        is_most = np.allclose(inside, self.box, rtol=0, atol=(self.box[1] - self.box[0]) / 64)
        unknowns, terms = self.enclosure if is_most else tightened(self.flow, self.enclosure, inside)
        return np.append(unknowns[0], terms[0]), np.append(unknowns[1], terms[1])

    def narrowed(self, feeds: Interval, share: float) -> "GridSolver":
        low, high = _padded(feeds)
        box = np.fmax(low, self.box[0]), np.fmin(high, self.box[1])
        if not (box[0] <= box[1]).all():
            return self
        enclosure = tightened(self.flow, self.enclosure, box)
        return replace(self, box=box, enclosure=enclosure, tolerance=share * self.tolerance)

    def solve(self, feeds: Floats) -> Floats:
        flow, (low, high) = self.flow, self.enclosure.terms
        fixed = flow.linear_drivers(feeds.clip(*self.box)) @ flow.matrix[:, : flow.first_term].T
        effects, unknowns = flow.matrix[:, flow.first_term :].T, fixed
        terms, limit = np.zeros((len(feeds), len(low))), _CONVERGED * np.maximum(-low, high).max(initial=0)
        for _ in range(_MOST_ITERATIONS):
            terms, before = flow.terms(unknowns).clip(low, high), terms
            unknowns = fixed + terms @ effects
            if not np.abs(terms - before).max(initial=0) > limit:
                break
        return np.concatenate([unknowns, terms], axis=1)


def solver_for(grid: Grid, sources: Sequence[Source], box: Interval) -> GridSolver:
    """Proves existence on the box. Failing that, it limits all factors to a share of their largest size."""
    if grid.node_count > MAX_NODES:
        raise BadInputError(f"the grid has {grid.node_count:,} buses; at most {MAX_NODES:,} are supported")
    if not (np.isfinite(box).all() and (box[0][: len(grid.slacks)] > 0.01).all()):
        raise BadInputError("the slack voltage must be positive, and every load and injection bounded")
    no_load, box = NoLoad(grid), _padded(box)
    flow = BranchFlow(grid, sources, no_load.reference_angles, no_load.typical_magnitudes(sources, box))
    sizes = np.maximum(-box[0], box[1])

    def proved(share: float) -> tuple[Interval, Enclosure] | None:
        limits = np.where(np.arange(len(sizes)) < len(grid.slacks), math.inf, share * sizes)
        inside = box[0].clip(-limits, limits), box[1].clip(-limits, limits)
        first = (rough := no_load.bounds(sources, inside)) and first_enclosure(flow, rough)
        return (inside, first) if first else None

    share, found = 1.0, proved(1.0)
    if not found:
        share = _SHARES[bisect_left(_SHARES, True, hi=len(_SHARES) - 1, key=lambda x: bool(proved(x)))]
        if not (found := proved(share)):
            remedy = "check the transformers' phase shifts, and the slacks' angles and voltages"
            raise BadInputError(f"the grid has no normal state even without load; {remedy}")
    inside, first = found
    solver = GridSolver(flow, inside, tightened(flow, first, inside), _reason(sources, sizes, share))
    _require_convergence(solver)
    return solver


def _require_convergence(solver: GridSolver) -> None:
    """Refuses a grid on which the iteration diverges even at the least load. `solve` would be wrong there."""
    feed = np.clip(0.0, *solver.box)
    low, high = tightened(solver.flow, solver.enclosure, (feed, feed)).unknowns
    if not (high - low)[solver.flow.unknowns.squares].max() < _WIDEST_AT_A_POINT:
        problem = "the grid's currents are too large to compute with, even at the least load"
        raise BadInputError(f"{problem}; check its shunts, taps and phase shifts, and the units of its loads")


def _padded(box: Interval) -> Interval:
    padding = _PADDING * (np.maximum(-box[0], box[1]) + 2.0**-10)
    return box[0] - padding, box[1] + padding


def _reason(sources: Sequence[Source], sizes: Floats, share: float) -> str:
    """Says where the solution is not known."""
    if share == 1:
        return "a load or an injection of the grid may leave its range"
    factors = sizes[len(sizes) - len(sources) :]
    largest = int(np.argmax(factors * [abs(source.power) for source in sources]))
    example = f"{sources[largest].name} up to {share * factors[largest]:.3g}"
    return (
        f"the power flow is only proved to have a solution up to {100 * share:.2g}% of the largest loads and "
        f"injections ({example}), so it may have none"
    )
