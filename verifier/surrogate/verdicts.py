"""Decides a spec's properties for a tree, exactly as `check` does for a saved one."""

from verifier.budget import Budget
from verifier.checking.check import check_property
from verifier.checking.results import CheckResult, PropertyResult
from verifier.checking.sharing import share_time
from verifier.checking.trees.leaves import with_tree
from verifier.clock import clock
from verifier.errors import BadInputError
from verifier.network.tree import Tree
from verifier.prover.answers import Method
from verifier.query.question import Verdict
from verifier.spec.spec import Spec


def check_tree(spec: Spec, tree: Tree, budget: Budget) -> CheckResult:
    """The verdicts are the tree's own, and say nothing about the spec's policy."""
    started, whole = clock.now(), with_tree(spec, tree)

    def attempt(position: int, own: Budget) -> PropertyResult:
        claim = whole.properties[position]
        try:
            return check_property(whole, claim, own)
        except BadInputError as error:
            # The spec is fine for the teacher, but a tree that jumps has no slopes.
            return PropertyResult(
                claim.name, claim.line, claim.text, Verdict.UNKNOWN, Method.BRANCH, 0.0, reason=error.problem
            )

    names = [claim.name for claim in whole.properties]
    results = share_time(names, attempt, lambda result: result.verdict is not Verdict.UNKNOWN, budget)
    return CheckResult(whole, tuple(results), clock.now() - started)
