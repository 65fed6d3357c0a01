"""Shares one time limit among several questions, so that a hard one cannot starve the others."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from verifier.runtime.budget import SLICE_SECONDS, Budget

if TYPE_CHECKING:
    from verifier.runtime.processes import ProcessPool

FIRST_LOOK_SHARE = 0.1
"""The most of a question's fair share that goes to the first look, if a second attempt repeats it."""
RETRY_GROWTH = 1.5
"""An attempt that starts from nothing is worth making only with clearly more time than the last."""
FIRST_TURN_SECONDS, TURN_GROWTH = 0.25, 4
"""Searches that compete for one answer take turns of this length, longer by this factor in each round."""
_POOL_SHARE = 0.9
"""Of the time, for the round in a pool. The other processes start late."""

Answer = TypeVar("Answer")
Context = TypeVar("Context")
Question = TypeVar("Question")


def turns(budget: Budget) -> Iterator[float]:
    """Yields ever longer turns, in seconds, until the budget is spent. There is at least one."""
    seconds = FIRST_TURN_SECONDS
    yield seconds
    while not budget.spent:
        seconds *= TURN_GROWTH
        yield seconds


def share_time(
    names: Sequence[str | None],
    attempt: Callable[[int, Budget], Answer],
    is_final: Callable[[Answer], bool],
    budget: Budget,
    first_look: float = math.inf,
    *,
    growth: float = math.inf,
    resumes: bool = False,
    is_decisive: Callable[[Answer], bool] = lambda _: False,
) -> list[Answer]:
    """Attempts each question by its number, in rounds, and returns the last answer to each.

    A question gets an equal share of the time that is left, so what one does not need goes to the others.
    A share is at least one slice, since with thousands of questions a smaller one would settle none. A
    question comes again in the next round if its time ran out before its answer was final. Even with no time
    left, each is attempted once. Progress is reported under the question's name, if it has one.

    In the first round no attempt takes more than `first_look` seconds, which settles the easy questions
    early. That limit rises by the factor `growth` in each round. With `resumes`, an attempt goes on where
    the last one stopped, and a question is only left unfinished once the budget is spent. A decisive answer
    ends all rounds, and the list may then be short.
    """
    answers: dict[int, Answer] = {}
    granted, waiting, longest = [0.0] * len(names), list(range(len(names))), first_look
    while waiting:
        unfinished: list[int] = []
        for turn, question in enumerate(waiting):
            rivals = len(waiting) - turn
            seconds = budget.seconds_left / rivals
            if longest < math.inf and (rivals > 1 or unfinished):
                fair = budget.seconds_left / (rivals + len(unfinished))
                seconds = min(longest, fair if resumes else FIRST_LOOK_SHARE * fair)
            seconds = max(seconds, SLICE_SECONDS)
            is_no_better = not resumes and seconds <= RETRY_GROWTH * granted[question]
            if question in answers and (budget.spent or is_no_better):
                continue
            granted[question], share = seconds, _named(budget.at_most(seconds), names[question])
            answer = answers[question] = attempt(question, share)
            if is_decisive(answer):
                return list(answers.values())
            if not is_final(answer) and share.spent and seconds < math.inf:
                unfinished.append(question)
        waiting, longest = unfinished, longest * growth
    return list(answers.values())


def share_time_in_pool(
    name: str,
    attempt: Callable[[Context, Budget, Question], Answer],
    questions: Sequence[Question],
    is_final: Callable[[Answer], bool],
    pool: "ProcessPool[Context]",
    budget: Budget,
) -> list[Answer]:
    """Does what `share_time` does, with the first round on all of a pool's processes."""
    answers: dict[int, Answer] = {}
    waiting, seconds = list(range(len(questions))), -math.inf
    if pool.size > 1 and len(questions) > 1:
        seconds = max(_POOL_SHARE * budget.seconds_left * min(pool.size / len(questions), 1), SLICE_SECONDS)
        tried = pool.map(name, partial(_attempt_within, attempt, seconds), budget, questions)
        answers = {number: answer for number, (answer, _) in enumerate(tried)}
        waiting = [number for number in waiting if tried[number][1] and not is_final(answers[number])]

    def attempt_here(turn: int, share: Budget) -> Answer:
        if share.seconds_left > seconds:
            answers[waiting[turn]] = attempt(pool.context, share, questions[waiting[turn]])
        return answers[waiting[turn]]

    share_time([name] * len(waiting), attempt_here, is_final, budget)
    return list(answers.values())


def _attempt_within(
    attempt: Callable[[Context, Budget, Question], Answer],
    seconds: float,
    context: Context,
    budget: Budget,
    question: Question,
) -> tuple[Answer, bool]:
    """Returns the answer, and whether its time ran out."""
    share = budget.at_most(seconds)
    return attempt(context, share, question), share.spent


def _named(budget: Budget, name: str | None) -> Budget:
    if name is None:
        return budget
    budget.progress(name, 0.0)
    return replace(budget, progress=lambda _, share: budget.progress(name, share))
