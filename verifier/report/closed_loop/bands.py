"""Finds the band of a picture: at each sample, a range of each value that holds for the whole start."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from verifier.core.encodings.closed_loop.encoding import ClosedLoopEncoding
from verifier.core.encodings.closed_loop.rows import UnsuitedError
from verifier.core.encodings.plan import Plan
from verifier.core.encodings.replay import robustness
from verifier.core.network import ir
from verifier.core.network.intervals import intervals
from verifier.core.query.formula import Atom
from verifier.core.query.rewriting import Rewriter
from verifier.core.reach.query import Propagator
from verifier.core.reach.workspace import GOES_ON, PROVED
from verifier.reach.worker import empty_hull, widen
from verifier.report.closed_loop.quantities import Quantities, Quantity
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.strategies.closed_loop.reachable_sets import ReachableSets

# Tuning
_MOST_PIECES = 32
_MOST_WORK, _MOST_WORK_IN_ONE_PIECE = 5e7, 2e8
"""Pieces times steps times the model's weights. Unlike a time, it gives the same band on any machine."""
_LEAST_WEIGHTS = 5000
"""A step of a smaller model takes about as long, because of the plant."""
_MOST_BLOCKS = 200
"""A nonlinear quantity is enclosed so many times at most. With more steps, neighbours share a range."""


def proved_hull(encoding: ClosedLoopEncoding, plan: Plan, budget: Budget) -> Floats | None:
    """Repeats the search that gave a plan by reachable sets, for `PropertyResult.reachable`."""
    sets = ReachableSets(encoding, encoding.horizon_of(plan))
    sets.advance(budget)
    return sets.hull if sets.plan else None


def quick_hull(encoding: ClosedLoopEncoding, steps: int, budget: Budget) -> Floats | None:
    """Encloses the rows from the whole start, cut into a few pieces, whatever becomes of the condition.

    Returns [step, row, low and high], up to the last step to which every piece could be followed. For
    `reach`, a piece ends once it is at the goal.
    """
    weights = max(encoding.spec.model.parameter_count, _LEAST_WEIGHTS)
    steps = min(steps, int(_MOST_WORK_IN_ONE_PIECE / weights))
    try:
        query = encoding.reach.directly(steps + 1)
    except UnsuitedError:
        return None
    query = query if encoding.reaches else replace(query, claim=query.claim._replace(after=steps + 2))
    propagator, hull, boxes = Propagator(query), empty_hull(query), [query.start.box]
    work = (steps + 1) * weights
    while 2 * len(boxes) <= min(_MOST_PIECES, _MOST_WORK / work) and len(query.start.wide):
        boxes = [
            half for box in boxes for half in query.start.halves(box, int(propagator.shares(box).argmax()))
        ]
    known = steps + 1
    for box in boxes:
        propagator.begin(box)
        status = GOES_ON
        while status == GOES_ON and propagator.step < known:
            if budget.spent:
                return None
            status = propagator.advance()
        # The box of a step that failed may lack some of the sets.
        finished = propagator.step + (status == PROVED)
        widen(hull, propagator.work.boxes[:finished])
        known = known if status == PROVED else min(known, finished)
    return hull[:known] if known else None


def ranges_in(
    hull: Floats, encoding: ClosedLoopEncoding, quantities: Quantities, shown: Sequence[Quantity]
) -> dict[str, Floats]:
    """Returns [step, low and high] by name for each quantity that is bounded, by interval arithmetic.

    A step that no trajectory gets to is left out, as are all after it.
    """
    hull = hull[: np.append(hull[:, 0, 0] > hull[:, 0, 1], True).argmax()]
    if not len(hull):
        return {}
    spec, rewriter = encoding.spec, Rewriter(deployed=True)

    @cache
    def range_of_node(node: ir.Node) -> Floats:
        if node is encoding.rows.input:
            return hull
        blocks = np.array_split(hull, min(len(hull), _MOST_BLOCKS))
        boxes = ((block[..., 0].min(axis=0), block[..., 1].max(axis=0)) for block in blocks)
        ends = [np.column_stack(intervals([node], box, spec.deployed)[node]) for box in boxes]
        return np.repeat(ends, [*map(len, blocks)], axis=0)

    def range_of_atom(atom: Atom) -> Floats:
        weights, offset = rewriter.expand(atom.terms)
        terms = (np.sort(float(weight) * range_of_node(node)[:, i]) for (node, i), weight in weights.items())
        return sum(terms, np.full((len(hull), 2), float(offset + atom.offset)))

    # A zonotope can reach beyond a clip, or beyond a range that its states are shown to stay in.
    reached = intervals([spec.output], spec.domain.outer_box, spec.deployed)[spec.output]
    outputs = dict(zip(spec.output_names, zip(*reached, strict=True), strict=True))
    ranges = {}
    for each, formula in zip(shown, quantities.over_rows(shown), strict=True):
        ends = robustness(formula, range_of_atom) + np.zeros((len(hull), 2))
        ranges[each.name] = np.clip(ends, *(each.ends or outputs.get(each.name, (-np.inf, np.inf))))
    return {name: ends for name, ends in ranges.items() if np.isfinite(ends).all()}
