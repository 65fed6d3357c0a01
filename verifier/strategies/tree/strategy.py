"""Decides a pointwise property of a tree leaf by leaf, each an affine law on a polytope."""

from dataclasses import replace

from verifier.core.encodings.plan import Plan
from verifier.core.encodings.tree.encoding import TreeEncoding
from verifier.core.encodings.tree.leaves import leaf_query
from verifier.core.network import ir
from verifier.core.network.tree import DecisionPath, Leaf
from verifier.core.query.definedness import reads_partial
from verifier.core.query.formula import FALSE, TRUE, nodes_of
from verifier.core.query.query import Query, Verdict
from verifier.core.query.restrict import restrict
from verifier.core.query.rewriting import rewrite_exactly
from verifier.core.spec.spec import Property, Spec
from verifier.lp.affine_hull import interior_point
from verifier.prover.answers import Decision, Method
from verifier.prover.decide import decide
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.budget import Budget
from verifier.runtime.errors import ContradictionError
from verifier.strategies.decisions import PASSES, unknown
from verifier.strategies.pointwise import PointwiseStrategy
from verifier.strategies.tree.leaf_domain import LeafDomain

_VACUOUS = Decision(Verdict.VACUOUS, Method.BRANCH)


def decide_leaf(
    spec: Spec, path: DecisionPath, leaf: Leaf, prop: Property, budget: Budget, explain: bool = True
) -> Decision:
    """Decides a property on all points that may take the path. A counterexample surely takes it.

    Without `explain`, a leaf that passes may simply hold, without a margin.
    """
    query, leaf_domain = leaf_query(spec, prop, leaf), LeafDomain(spec, path)
    if leaf_domain.outer is None:
        return _VACUOUS
    query = replace(query, domain=leaf_domain.outer)
    if decision := _without_search(query):
        return decision
    if not explain and (decision := decide(query, budget, explain=False)).verdict is Verdict.HOLDS:
        return decision
    decision = decide(query, budget)
    if decision.verdict is not Verdict.VIOLATED or leaf_domain.inner is leaf_domain.outer:
        return decision
    inside = (
        _VACUOUS if leaf_domain.inner is None else decide(replace(query, domain=leaf_domain.inner), budget)
    )
    if inside.verdict in PASSES:
        reason = "it fails only where rounding decides the side of an oblique split"
        return replace(decision, verdict=Verdict.MARGINAL, reason=reason)
    # A looser limit was proved without the bands, so it need not hold on them.
    return replace(inside, loosen_by=decision.loosen_by)


def _without_search(query: Query) -> Decision | None:
    """Passes a leaf that misses the `when`, or meets the limit by the same margin everywhere, as most do."""
    if reads_partial(query.when) or reads_partial(query.then):
        return None
    domain, rest = restrict(query.domain, query.when)
    if rest == FALSE:
        return _VACUOUS
    is_constant = query.input not in ir.ancestry(nodes_of(query.then), ir.value_args)
    if not is_constant or rewrite_exactly(query.then, query.deployed) != TRUE:
        return None
    if rest != TRUE or domain.near or (convex := next(iter(domain.slices()), None)) is None:
        return None
    centre = tuple((low + high) / 2 for low, high in zip(convex.lower, convex.upper, strict=True))
    if (point := centre if domain.contains(centre) else interior_point(convex)) is None:
        return None
    margin = WitnessChecker.for_query(replace(query, domain=domain, when=TRUE)).margin(point)
    return Decision(Verdict.HOLDS, Method.BRANCH, point, margin, example=point)


class TreeStrategy(PointwiseStrategy[TreeEncoding]):
    """Decides each leaf by itself, and keeps the settled ones between attempts.

    The region method takes the tree as it would a network.
    """

    def __init__(self, encoding: TreeEncoding, method: Method, backend: str) -> None:
        super().__init__(encoding, method, backend)
        self._decisions: dict[int, Decision] = {}

    def decide(self, budget: Budget) -> Decision:
        if self.method is Method.REGIONS:
            return super().decide(budget)
        decisions = self._decisions
        for number, (path, leaf) in enumerate(self.encoding.tree.leaves):
            if number not in decisions or decisions[number].verdict is Verdict.UNKNOWN:
                decisions[number] = decide_leaf(self.spec, path, leaf, self.encoding.prop, budget)
        met = [part for part in decisions.values() if part.verdict is not Verdict.VACUOUS] or [_VACUOUS]
        verdict = Verdict.worst(part.verdict for part in met)
        worst = min(
            (part for part in met if part.verdict is verdict),
            key=lambda part: (part.margin is None, part.margin or 0),
        )
        failing = [part for part in met if part.verdict is not Verdict.HOLDS]
        amounts = [part.loosen_by for part in failing if part.loosen_by]
        whole = replace(
            worst,
            proved_share=0.0 if verdict is Verdict.UNKNOWN else 1.0,
            holds_over_reals=worst.holds_over_reals if len(failing) == 1 else None,
            loosen_by=max(amounts) if amounts and len(amounts) == len(failing) else None,
        )
        return whole if verdict in (Verdict.UNKNOWN, Verdict.VACUOUS) else self._replayed(whole)

    def _replayed(self, decision: Decision) -> Decision:
        """Checks the decision's point against the whole tree, as it is exported."""
        checker, point = WitnessChecker.for_query(self.encoding.query()), decision.point
        if decision.verdict is Verdict.HOLDS:
            if point and checker.meets(point):
                raise ContradictionError(
                    f"a property of a tree was proved, but fails at {[*map(float, point)]}"
                )
            return decision
        if point and (point := checker.confirm(point) or (point if checker.meets(point) else None)):
            return replace(decision, verdict=Verdict.VIOLATED, point=point, reason="")
        if decision.verdict is Verdict.MARGINAL:
            return decision
        return unknown(Method.BRANCH, "a leaf's counterexample did not replay in the exported tree")

    def proved_plan(self, verdict: Verdict) -> Plan | None:
        return Plan(argument="direct") if self.method is Method.REGIONS else super().proved_plan(verdict)

    def is_repeatable(self, verdict: Verdict) -> bool:
        return self.method is not Method.REGIONS
