"""Decides a spec's properties for a tree, leaf by leaf."""

from collections.abc import Sequence
from dataclasses import replace

from verifier.budget import Budget
from verifier.checking.check import check_property
from verifier.checking.counterexample import describe
from verifier.checking.results import CheckResult, PropertyResult
from verifier.checking.sharing import share_time
from verifier.clock import clock
from verifier.errors import BadInputError
from verifier.network.tree import Leaf, Route, Tree
from verifier.prover.answers import Decision, Method
from verifier.prover.decide import decide
from verifier.prover.judge import Judge
from verifier.query.formula import FALSE, negate
from verifier.query.question import Arithmetic, Verdict
from verifier.query.restrict import restrict
from verifier.spec.loosen import loosened
from verifier.spec.spec import Property, Spec
from verifier.surrogate.leaves import Territory, leaf_node, with_policy, with_tree

PASSES = Verdict.HOLDS, Verdict.VACUOUS
_VACUOUS = Decision(Verdict.VACUOUS, Method.BRANCH)


def decide_leaf(spec: Spec, route: Route, leaf: Leaf, position: int, budget: Budget) -> Decision:
    """One property on all points that may take the route. A counterexample surely takes it."""
    own, territory = with_policy(spec, leaf_node(spec.input, leaf)), Territory(spec, route)
    query = own.query(own.properties[position])
    if territory.outer is None or restrict(territory.outer, query.when)[1] == FALSE:
        return _VACUOUS
    decision = decide(replace(query, domain=territory.outer), budget)
    if decision.verdict is not Verdict.VIOLATED or territory.inner is territory.outer:
        return decision
    inside = _VACUOUS if territory.inner is None else decide(replace(query, domain=territory.inner), budget)
    if inside.verdict in PASSES:
        reason = "it fails only where rounding decides the side of an oblique split"
        return replace(decision, verdict=Verdict.MARGINAL, reason=reason)
    # A looser limit was proved without the bands, so it need not hold on them.
    return replace(inside, loosen_by=decision.loosen_by)


def check_tree(spec: Spec, tree: Tree, budget: Budget) -> CheckResult:
    """The verdicts are the tree's own, and say nothing about the spec's policy."""
    started, whole = clock.now(), with_tree(spec, tree)
    known: list[dict[int, Decision]] = [{} for _ in spec.properties]
    seconds = [0.0] * len(known)
    wholes: dict[int, PropertyResult] = {}

    def attempt(position: int, own: Budget) -> bool:
        if whole.properties[position].kind is not None:
            wholes[position] = _check_whole(whole, whole.properties[position], own)
            return wholes[position].verdict is not Verdict.UNKNOWN
        before, decisions = clock.now(), known[position]
        for number, (route, leaf) in enumerate(tree.leaves):
            if number not in decisions or decisions[number].verdict is Verdict.UNKNOWN:
                decisions[number] = decide_leaf(spec, route, leaf, position, own)
        seconds[position] += clock.now() - before
        return Verdict.worst(decision.verdict for decision in decisions.values()) is not Verdict.UNKNOWN

    share_time([claim.name for claim in spec.properties], attempt, bool, budget)
    results = (
        wholes.get(position) or _result(whole, position, list(known[position].values()), seconds[position])
        for position in range(len(known))
    )
    return CheckResult(whole, tuple(results), clock.now() - started)


def _check_whole(whole: Spec, claim: Property, budget: Budget) -> PropertyResult:
    """A property about several points, which may lie in different leaves. A tree that jumps has no slopes."""
    try:
        return check_property(whole, claim, budget)
    except BadInputError as error:
        return PropertyResult(
            claim.name, claim.line, claim.text, Verdict.UNKNOWN, Method.BRANCH, 0.0, reason=error.problem
        )


def _result(whole: Spec, position: int, decisions: Sequence[Decision], seconds: float) -> PropertyResult:
    claim = whole.properties[position]
    query, met = (
        whole.query(claim),
        [own for own in decisions if own.verdict is not Verdict.VACUOUS] or [_VACUOUS],
    )
    verdict = Verdict.worst(own.verdict for own in met)
    worst = min(
        (own for own in met if own.verdict is verdict), key=lambda own: (own.margin is None, own.margin)
    )
    failing = [own for own in met if own.verdict is not Verdict.HOLDS]
    counterexample, reason = None, worst.reason
    if verdict in (Verdict.VIOLATED, Verdict.MARGINAL) and worst.point is not None:
        # The exported tree, in onnxruntime, has the last word.
        judge = Judge(query.domain, negate(query.then), query.when, query.arithmetic is Arithmetic.DEPLOYED)
        if point := judge.confirm(worst.point) or (
            worst.point if judge.meets(worst.point, judge.deployed) else None
        ):
            verdict, reason, counterexample = Verdict.VIOLATED, "", describe(whole, query, point)
        elif verdict is Verdict.VIOLATED:
            verdict, reason = Verdict.UNKNOWN, "a leaf's counterexample did not replay in the exported tree"
    amounts = [own.loosen_by for own in failing if own.loosen_by]
    loosen_by = max(amounts) if amounts and len(amounts) == len(failing) else None
    return PropertyResult(
        name=claim.name,
        line=claim.line,
        text=claim.text,
        verdict=verdict,
        method=Method.BRANCH,
        seconds=seconds,
        margin=worst.margin,
        counterexample=counterexample,
        proved_share=0.0 if verdict is Verdict.UNKNOWN else None,
        reason=reason,
        holds_over_reals=worst.holds_over_reals if len(failing) == 1 else None,
        loosen_by=loosen_by,
        holds_instead=loosened(claim.then_text, loosen_by) if loosen_by else None,
    )
