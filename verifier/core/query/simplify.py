"""Simplifies a query in fractions, without a search. The prover and the checker both start from this."""

from functools import partial

from verifier.core.query.contradictions import without_contradictions
from verifier.core.query.definedness import with_undefined_points
from verifier.core.query.domain import Domain
from verifier.core.query.formula import FALSE, And, Formula, all_of
from verifier.core.query.restrict import restrict, specialise
from verifier.core.query.rewriting import rewrite_exactly
from verifier.core.query.ties import without_ties


def simplify_exactly(
    domain: Domain,
    goal: Formula,
    condition: Formula,
    deployed: bool,
    through_argmax: bool = True,
    format1: bool = False,
) -> tuple[Domain, Formula, Formula] | None:
    """Returns a domain, goal and condition that allow the same points; None if plainly no point is left.

    They also allow each point at which the condition may hold and either formula is undefined.
    `format1` gives the formulas that certificates of format 1 are about.
    """
    goal, condition = with_undefined_points(domain, goal, condition, deployed)
    if not format1:
        domain, goal, condition = without_ties(domain, goal, condition)
    written = goal, condition
    rewritten = partial(rewrite_exactly, deployed=deployed, through_argmax=through_argmax, wide=not format1)
    domain, condition = restrict(domain, rewritten(condition))
    domain, goal = restrict(domain, rewritten(goal))
    goal, condition = specialise(domain, goal), specialise(domain, condition)
    if all_of([goal, condition]) == FALSE:
        return None

    def with_pruned(formula: Formula, pruned: Formula | None) -> Formula:
        """Joins both. The pruned one would do, but version 1 of certificates numbers the atoms of both."""
        if pruned is None:
            return formula
        return And((formula, specialise(domain, rewritten(pruned))))

    pruned_goal, pruned_condition = without_contradictions(domain, *written, deployed)
    return domain, with_pruned(goal, pruned_goal), with_pruned(condition, pruned_condition)
