"""Combines the decisions about the parts of a property."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from verifier.core.query.query import Verdict
from verifier.prover.answers import Decision, Method
from verifier.runtime.budget import Budget
from verifier.runtime.time_scheduler import FIRST_TURN_SECONDS, TURN_GROWTH, share_time

Attempt = Callable[[Budget], Decision]
PASSES = Verdict.HOLDS, Verdict.VACUOUS


def is_cut_short(decision: Decision, budget: Budget) -> bool:
    return decision.verdict is Verdict.UNKNOWN and budget.spent


def unknown(method: Method, reason: str) -> Decision:
    """Returns an `unknown` with no part of the domain proved."""
    return Decision(Verdict.UNKNOWN, method, proved_share=0.0, reason=reason)


def out_of_time(budget: Budget, method: Method) -> Decision:
    return unknown(Method.BRANCH if method is Method.AUTO else method, budget.reason)


def worst(decisions: Sequence[Decision]) -> Decision:
    """Returns the decision about a conjunction. Its proved share is what the parts surely have in common."""
    verdict = Verdict.worst(decision.verdict for decision in decisions)
    first = next(part for part in decisions if part.verdict is verdict)
    return replace(first, proved_share=common_share(decisions))


def common_share(decisions: Iterable[Decision]) -> float:
    """Returns the least share on which all parts are proved. A marginal or violated one has none."""
    shares = (part.proved_share * (part.verdict in (*PASSES, Verdict.UNKNOWN)) for part in decisions)
    return max(1 - sum(1 - share for share in shares), 0.0)


def with_labels(exported: Decision, labelled: Decision) -> Decision:
    """Combines the decisions about a tree's float32 actions and about their labels. Both must pass."""
    if labelled.verdict in PASSES:
        return exported
    if exported.verdict not in PASSES:
        amounts = exported.loosen_by, labelled.loosen_by
        return replace(exported, loosen_by=max(filter(None, amounts)) if all(amounts) else None)
    if labelled.verdict is not Verdict.VIOLATED:
        return labelled
    reason = "it holds for the float32 actions that the exports give, but not for the actions as written"
    return Decision(Verdict.MARGINAL, labelled.method, reason=reason, loosen_by=labelled.loosen_by)


class ConjunctionSearch:
    """Decides the parts of a conjunction in turns, until one is violated. Settled parts are kept."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        self._waiting, self.decisions = dict(enumerate(attempts)), dict[int, Decision]()
        self._shares = [0.0] * len(attempts)

    def decide(self, budget: Budget) -> Decision:
        """Decides the whole. Unless a part is violated, each part then has an entry in `decisions`."""
        waiting = list(self._waiting.items())

        def report(number: int, task: str, share: float) -> None:
            self._shares[number] = share
            budget.progress(task, sum(self._shares) / len(self._shares))

        def attempt(turn: int, share: Budget) -> Decision:
            number, part = waiting[turn]
            if share.spent:
                return self.decisions.setdefault(number, out_of_time(share, Method.BRANCH))
            decision = self.decisions[number] = part(replace(share, progress=partial(report, number)))
            if decision.verdict is not Verdict.VIOLATED and not is_cut_short(decision, share):
                self._waiting.pop(number, None)
                report(number, "proving", 1.0)
            return decision

        share_time(
            [None] * len(waiting),
            attempt,
            lambda decision: decision.verdict is not Verdict.UNKNOWN,
            budget,
            FIRST_TURN_SECONDS,
            growth=TURN_GROWTH,
            resumes=True,
            is_decisive=lambda decision: decision.verdict is Verdict.VIOLATED,
        )
        decisions = list(self.decisions.values())
        violated = next((part for part in decisions if part.verdict is Verdict.VIOLATED), None)
        return violated or worst(decisions)
