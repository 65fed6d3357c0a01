"""Decides a spec's properties for another policy than its own: a tree, or an older model."""

from verifier.checking.check import check_property
from verifier.checking.labelling import labelled
from verifier.core.encodings.tree.leaves import with_tree
from verifier.core.network.tree import Tree
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Spec
from verifier.prover.answers import Method
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.runtime.processes import ProcessPool
from verifier.runtime.time_scheduler import share_time_in_pool
from verifier.strategies.results import CheckResult, PropertyResult


def check_tree(spec: Spec, tree: Tree, budget: Budget) -> CheckResult:
    """Checks the tree as `check` does a saved one. The verdicts say nothing about the spec's policy."""
    started, spec, indices = clock.now(), with_tree(spec, tree), range(len(spec.properties))
    with ProcessPool(spec, budget) as pool:
        results = share_time_in_pool("checking the tree", check_or_unknown, indices, is_decided, pool, budget)
    return CheckResult(spec, tuple(results), clock.now() - started)


def is_decided(result: PropertyResult) -> bool:
    return result.verdict is not Verdict.UNKNOWN


def check_or_unknown(spec: Spec, budget: Budget, index: int) -> PropertyResult:
    """Gives `unknown` for a property that does not suit the policy, such as the slope of one that jumps."""
    prop = spec.properties[index]
    try:
        return labelled(spec, prop, check_property(spec, prop, budget))
    except BadInputError as error:
        unknown = Verdict.UNKNOWN, Method.BRANCH
        return PropertyResult(prop.name, prop.line, prop.text, *unknown, seconds=0.0, reason=error.problem)
