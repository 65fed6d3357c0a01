"""Decides every property of a spec."""

from verifier.budget import Budget, Progress
from verifier.checking.counterexample import describe
from verifier.checking.results import CheckResult, PropertyResult
from verifier.checking.sharing import share_time
from verifier.clock import clock
from verifier.errors import BadInputError
from verifier.prover.answers import Decision, Method
from verifier.prover.decide import decide
from verifier.query.question import Verdict
from verifier.spec.load import PathLike, as_spec
from verifier.spec.loosen import loosened
from verifier.spec.names import suggest
from verifier.spec.spec import Property, Spec

FIRST_LOOK_SECONDS = 0.5
"""Most properties take far less, so they are decided before a hard one takes up the time."""


def check(
    spec: Spec | PathLike,
    *,
    model: PathLike | None = None,
    method: Method | str = Method.AUTO,
    backend: str = "lp",
    timeout: float | None = None,
    jobs: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> CheckResult:
    """`timeout` is for all properties together. It and Ctrl-C keep the verdicts reached so far."""
    if method not in list(Method):
        raise BadInputError(
            f"unknown method {method!r}; {suggest(method, [known.value for known in Method])}"
        )
    loaded = as_spec(spec, model)
    if not loaded.properties:
        remedy = f"add `properties:` with an entry such as `- then: {loaded.output_names[0]} <= 1`"
        raise BadInputError(f"the spec has no properties to check; {remedy}", loaded.path, 1)
    budget, started = Budget.start(timeout, jobs, seed, progress), clock.now()
    seconds = [0.0] * len(loaded.properties)

    def attempt(position: int, own: Budget) -> Decision:
        before = clock.now()
        decision = decide(loaded.query(loaded.properties[position]), own, Method(method), backend)
        seconds[position] += clock.now() - before
        return decision

    names = [claim.name for claim in loaded.properties]
    with budget.ending_on_interrupt():
        decisions = share_time(names, attempt, _is_final, budget, FIRST_LOOK_SECONDS)
        results = [_result(loaded, *own) for own in zip(loaded.properties, decisions, seconds, strict=True)]
    return CheckResult(loaded, tuple(results), clock.now() - started)


def _is_final(decision: Decision) -> bool:
    return decision.verdict is not Verdict.UNKNOWN


def _result(spec: Spec, claim: Property, decision: Decision, seconds: float) -> PropertyResult:
    point = decision.point if decision.verdict is Verdict.VIOLATED else None
    return PropertyResult(
        name=claim.name,
        line=claim.line,
        text=claim.text,
        verdict=decision.verdict,
        method=decision.method,
        seconds=seconds,
        margin=decision.margin,
        margin_is_least=bool(decision.margin_is_least),
        counterexample=None if point is None else describe(spec, spec.query(claim), point),
        proved_share=float(decision.proved_share) if decision.verdict is Verdict.UNKNOWN else None,
        reason=decision.reason,
        holds_over_reals=decision.holds_over_reals,
        loosen_by=decision.loosen_by,
        holds_instead=loosened(claim.then_text, decision.loosen_by) if decision.loosen_by else None,
    )
