"""Takes out of a question all that fractions can settle without a search."""

from verifier.query.domain import Domain
from verifier.query.formula import FALSE, Formula, all_of
from verifier.query.pushback import push_back
from verifier.query.restrict import restrict, settle


def simplify_exactly(
    domain: Domain, goal: Formula, condition: Formula, deployed: bool, through_argmax: bool = True
) -> tuple[Domain, Formula, Formula] | None:
    """A domain, goal and condition that allow the same points; None if plainly no point is left."""
    domain, condition = restrict(domain, push_back(condition, deployed, through_argmax))
    domain, goal = restrict(domain, push_back(goal, deployed, through_argmax))
    goal, condition = settle(domain, goal), settle(domain, condition)
    return None if all_of([goal, condition]) == FALSE else (domain, goal, condition)
