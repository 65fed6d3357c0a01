"""Runs the tasks of an audit. Each reads the folder's copies, and gives the same in any process."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from verifier.audit import sections
from verifier.audit.certifying import make_evidence
from verifier.audit.details import details_of
from verifier.audit.envelopes import CertifiedEnvelope, certified
from verifier.audit.folder import put
from verifier.audit.plots import property_figure
from verifier.audit.regions_section import regions
from verifier.audit.trace_summary import PolicyOnTrace
from verifier.checking.envelopes.pieces import Subject
from verifier.core.audit.files import DATA, picture_file
from verifier.core.audit.record import (
    REMARKS,
    Identity,
    Margin,
    Picture,
    PropertyEntry,
    Ranges,
    Regions,
    Skipped,
    Surrogate,
    Voltages,
)
from verifier.core.encodings.plan import Plan
from verifier.core.encodings.tree.policies import as_exported
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Property, Spec
from verifier.report.details import details
from verifier.report.style import render
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.spec.load import load_copied_spec
from verifier.strategies.results import PropertyResult, finite

if TYPE_CHECKING:
    from verifier.spec.trace import Trace

_IN_THE_CLAIM = "property", "requirement", "description"


class AuditContext:
    """One worker's copy of the spec and the trace. Its public methods are the tasks."""

    def __init__(self, folder: Path, identity: Identity, trace: "Trace | None" = None) -> None:
        self._folder = folder
        # The first load has logged the spec's warnings, so this thread does not repeat them.
        log = logging.getLogger("verifier")
        thread = threading.get_ident()
        log.addFilter(repeated := lambda record: threading.get_ident() != thread)
        try:
            self._spec = load_copied_spec(
                folder / identity.spec.path, folder / identity.model.path, folder / DATA
            )
        finally:
            log.removeFilter(repeated)
        if trace is None and identity.trace is not None:
            from verifier.spec.logged_outputs import read_with_outputs

            trace = read_with_outputs(folder / identity.trace.path, self._spec, identity.decimal)
        self._trace = trace
        self._on_trace = None if trace is None else PolicyOnTrace(as_exported(self._spec), trace)

    def _spec_with(self, *props: Property) -> Spec:
        """Returns the spec with only these properties. Its nodes stay the ones that a recheck will read."""
        return replace(self._spec, properties=props)

    def finding(self, budget: Budget, position: int, result: PropertyResult, is_last: bool) -> PropertyEntry:
        """Makes a property's entry in the report, and writes its certificates and its figure."""
        spec = self._spec_with(self._spec.properties[position])
        # Most take next to no time, so each may have half of what is left.
        share = budget.share(1 if is_last else 1 / 2)
        bundle = make_evidence(spec, spec.properties[0], result, f"certificates/{position + 1}", share)
        for name, content in bundle.files.items():
            put(self._folder, name, content)
        proof, found, exported = bundle.evidence.proof, result.counterexample, as_exported(spec)
        shown, rows = found.to_json() if found else None, []
        remarks = [row for row in details(spec, result) if row[0] not in _IN_THE_CLAIM]
        if bundle.evidence.missing_because is None:
            shown = bundle.counterexample and shown and bundle.counterexample | {"laws": shown["laws"]}
            rows = details_of(spec, spec.properties[0], result.verdict, shown, bundle.limits)
            remarks = [row for row in remarks if shown and row[0] in REMARKS]
        on_trace = self._on_trace
        return PropertyEntry(
            name=result.name,
            verdict=result.verdict,
            margin=Margin(
                proved=proof.margin if proof else None,
                found=finite(bundle.margin_found),
                limits=[*bundle.limits],
            ),
            evidence=bundle.evidence,
            counterexample=shown,
            details=rows,
            remarks=remarks,
            nearness=on_trace.nearness(exported, [*found.inputs.values()]) if found and on_trace else None,
            picture=self._picture(spec, position, result, proof, budget.share(1 if is_last else 1 / 2)),
            seconds=result.seconds,
        )

    def _picture(
        self, spec: Spec, position: int, result: PropertyResult, proof: Plan | None, budget: Budget
    ) -> Picture | None:
        if result.verdict is Verdict.HOLDS and proof is None:
            return None  # A picture would call something proved that has no certificate.
        # Which proof `check` found first is chance, so the picture is of the one that is certified.
        result = replace(result, plan=proof, reachable=result.reachable if result.plan == proof else None)
        if (drawn := property_figure(spec, result, self._on_trace, budget)) is None:
            return None
        name = put(self._folder, picture_file(position, result.verdict), render(drawn[0], "png"))
        return Picture(file=name, caption=drawn[1])

    def voltages(
        self, budget: Budget, seconds: float, findings: Sequence[PropertyEntry]
    ) -> Voltages | Skipped:
        with clock.paused():
            from verifier.audit.voltages import voltages_section
        make = partial(voltages_section, self._spec, findings, self._folder)
        return _run_section("bus voltages", make, budget, seconds)

    def envelope(self, budget: Budget, seconds: float, subject: Subject) -> CertifiedEnvelope | Skipped:
        make = partial(certified, self._spec, subject, self._trace)
        return _run_section(f"envelope of {subject.output}", make, budget, seconds)

    def ranges(self, budget: Budget, seconds: float) -> Ranges | Skipped:
        make = partial(sections.ranges, self._spec_with(), self._folder)
        return _run_section("ranges", make, budget, seconds)

    def regions(self, budget: Budget, seconds: float) -> Regions | Skipped:
        make = partial(regions, self._spec_with(), self._trace)
        return _run_section("regions", make, budget, seconds)

    def surrogate(self, budget: Budget, seconds: float) -> Surrogate | Skipped:
        make = partial(sections.surrogate, self._spec, self._folder)
        return _run_section("surrogate", make, budget, seconds)


def _run_section(
    name: str, make: Callable[[Budget], sections.Section], budget: Budget, seconds: float
) -> sections.Section | Skipped:
    """Makes a descriptive section within `seconds`, and within half of the time that is left."""
    budget.progress(name, 0.0)
    return sections.attempted(lambda: make(budget.at_most(min(seconds, budget.seconds_left / 2))), budget)
