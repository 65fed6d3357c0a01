"""Loads the files that may become the result, and finds their verdicts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from verifier.checking.check import check, check_property
from verifier.checking.labelling import labelled
from verifier.core.encodings.closed_loop.encoding import ClosedLoopEncoding
from verifier.core.encodings.obligations import encoding_for
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Property, Spec
from verifier.network.onnx_io.inserting import as_repaired
from verifier.prover.answers import Method
from verifier.repairing.guards.guarding import Guard
from verifier.repairing.timing import PropertyTimes
from verifier.runtime.budget import Budget, Effort, Shortage
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.spec.load import load_spec
from verifier.strategies.results import CheckResult, PropertyResult

# Tuning: no verdict's soundness depends on these.
_SCREENING_WORK = 2 * 10**7
"""Subproblems times parameters for each property, which is about a second."""
_FEWEST_SUBPROBLEMS, _MOST_SUBPROBLEMS = 100, 5000
_SCREENING_TIME = 0.25
"""Of the time that is left. It only binds where a search counts no subproblems."""
_LOOP_SECONDS = 10.0
"""For a loop over many steps, whose reachable sets count none. What is left open goes to `check`."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A file and its verdicts."""

    content: bytes
    verdicts: CheckResult
    is_checked: bool
    """The verdicts are those of `check`. Otherwise they come from a short search, and decide nothing."""
    is_trained: bool = False
    guards: tuple[Guard, ...] = ()
    ramp: float | None = None

    @property
    def spec(self) -> Spec:
        return self.verdicts.spec

    @property
    def passes(self) -> bool:
        return self.is_checked and self.verdicts.verdict is Verdict.HOLDS

    @property
    def left(self) -> set[str]:
        """The properties that do not hold."""
        return {each.name for each in self.verdicts.properties if each.verdict is not Verdict.HOLDS}

    @property
    def refuted(self) -> set[str]:
        """Those of them that more time would not prove."""
        return {
            each.name
            for each in self.verdicts.properties
            if each.name in self.left and (each.verdict is not Verdict.UNKNOWN or not each.cut_short_by)
        }


class CandidateFiles:
    """Keeps the candidates for one policy in a folder."""

    def __init__(self, original: Spec, folder: Path, name: str) -> None:
        self._original, self._folder, self._name, self._count = original, folder, name, 0

    def screened(self, content: bytes, budget: Budget, label: str, skips_search: bool = False) -> Candidate:
        """Marks a file as repaired, loads it, and gives each property a short search.

        With `skips_search` all are left undecided, for a file that is as quick to check as to screen.
        """
        content = as_repaired(content, self._original.model)
        spec = self.loaded(content)
        verdicts = _undecided(spec) if skips_search else screen(spec, budget, label)
        return Candidate(content, verdicts, is_checked=False)

    def loaded(self, content: bytes) -> Spec:
        """Writes a file, and loads the spec with it. What the caller had narrowed or left out stays so."""
        self._count += 1
        path = self._folder / str(self._count) / self._name
        path.parent.mkdir()
        path.write_bytes(content)
        original = self._original
        with _without(original.warnings):
            spec = load_spec(original.path, path)
        wanted, stated = original.stated_domain, spec.stated_domain
        pairs = zip(spec.input_names, wanted.lower, wanted.upper, stated.lower, stated.upper, strict=True)
        if narrowed := {name: (low, high) for name, low, high, *ends in pairs if [low, high] != ends}:
            spec = spec.narrow(narrowed)
        loaded = {(prop.name, prop.text): prop for prop in spec.properties}
        for prop in original.properties:
            if (prop.name, prop.text) not in loaded:
                problem = f"the property {prop.name!r} has changed since the spec was loaded"
                raise BadInputError(f"{problem}; start the repair again", original.path)
        return replace(spec, properties=tuple(loaded[prop.name, prop.text] for prop in original.properties))


def screen(spec: Spec, budget: Budget, label: str, thoroughness: float = 1) -> CheckResult:
    """Gives each property a fixed number of subproblems on one core, so that timing shapes no verdict."""
    started, results = clock.now(), []
    for done, prop in enumerate(spec.properties):
        budget.progress(label, done / len(spec.properties))
        share = screening_budget(spec, budget, thoroughness)
        if _takes_many_steps(spec, prop):
            share = share.at_most(thoroughness * _LOOP_SECONDS)
        results.append(labelled(spec, prop, check_property(spec, prop, share)))
    return CheckResult(spec, tuple(results), clock.now() - started)


def screening_budget(spec: Spec, budget: Budget, thoroughness: float = 1) -> Budget:
    """Gives the budget for one property."""
    most = min(max(_SCREENING_WORK // max(spec.parameter_count, 1), _FEWEST_SUBPROBLEMS), _MOST_SUBPROBLEMS)
    return budget.single_core().share(_SCREENING_TIME).within(Effort(thoroughness * most))


def _takes_many_steps(spec: Spec, prop: Property) -> bool:
    encoding = encoding_for(spec, prop).whole
    return isinstance(encoding, ClosedLoopEncoding) and not encoding.one_step_decides


def _undecided(spec: Spec) -> CheckResult:
    results = (
        PropertyResult(p.name, p.line, p.text, Verdict.UNKNOWN, Method.AUTO, 0.0, cut_short_by=Shortage.TIME)
        for p in spec.properties
    )
    return CheckResult(spec, tuple(results), 0.0)


def checked(candidate: Candidate, budget: Budget, label: str, times: PropertyTimes) -> Candidate:
    """Runs `check` on the candidate's file. Nothing else can make it pass."""
    verdicts = check(
        candidate.spec,
        timeout=budget.seconds_left,
        jobs=budget.jobs,
        seed=budget.seed,
        progress=lambda task, share: budget.progress(f"{label}: {task}", share),
    )
    times.add_proofs(verdicts)
    if any(each.cut_short_by is Shortage.INTERRUPT for each in verdicts.properties):
        budget.stop.set()
    new = replace(candidate, verdicts=verdicts, is_checked=True)
    return new if new.refuted or len(new.left) <= len(candidate.left) else candidate


@contextmanager
def _without(warnings: tuple[str, ...]) -> Iterator[None]:
    """Keeps warnings that the user has seen from being logged again."""

    def is_new(record: logging.LogRecord) -> bool:
        return record.getMessage() not in warnings

    (logger := logging.getLogger("verifier")).addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)
