"""Runs an audit and writes its folder."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from verifier.audit import documents, sections, software
from verifier.audit.content.document import document_of
from verifier.audit.envelope_choice import choose_envelopes
from verifier.audit.envelope_pictures import pictures_of
from verifier.audit.envelopes import envelopes_section
from verifier.audit.folder import copy, drafting, put, write_manifest
from verifier.audit.scope import scope_of, warnings_of
from verifier.audit.tasks import AuditContext
from verifier.audit.trace_summary import trace_summary
from verifier.budget import OptionKeywords, Options, subjects_of
from verifier.checking.check import check
from verifier.core.audit import unchecked
from verifier.core.audit.files import DATA, HTML, JSON, PDF, SCHEMA, files_in, files_of_report
from verifier.core.audit.record import (
    FORMAT,
    Envelopes,
    Identity,
    PropertyEntry,
    Ranges,
    Regions,
    Report,
    Skipped,
    Surrogate,
    Voltages,
    combined_sha256,
    schema_text,
)
from verifier.core.onnx.files import weights_of
from verifier.core.query.query import Verdict
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.outputs.replacing import default_store, files_of
from verifier.runtime.budget import Budget, Shortage
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.runtime.processes import ProcessPool
from verifier.spec.load import load_spec

if TYPE_CHECKING:
    from verifier.spec.trace import Trace

DEFAULT_TIMEOUT = 600.0

# Tuning: no verdict's soundness depends on these.
_VERDICTS_SHARE, _EVIDENCE_SHARE = 0.4, 0.85
"""Of the time that is left."""
_SECTION_SHARE = 1 / 30
"""Of the time-out, for each descriptive section. With many inputs they could go on for days."""
_RANGES_WEIGHT = 2.5
"""The ranges get this many such shares, since they are found and then certified."""
_REGIONS_WEIGHT = 3
"""Likewise. A limit on their count normally comes first, and gives the same content on any machine."""
_ENVELOPES_WEIGHT = 4
"""Likewise, for all envelopes together, with a limit on effort."""
_VOLTAGES_WEIGHT = 6
"""Likewise, with a limit on effort. They come after the verdicts, so they take no time from those."""


@dataclass(frozen=True)
class AuditResult:
    """A written audit: its folder and its report."""

    folder: Path
    report: Report

    @property
    def verdict(self) -> Verdict:
        return self.report.verdict

    @property
    def exit_code(self) -> int:
        """That of the verdict, but that of `unknown` if all holds with a reservation."""
        return (Verdict.UNKNOWN if self.report.holds_with_reservation else self.verdict).exit_code

    def __bool__(self) -> bool:
        """True only if every property holds and is certified, and the spec lists no guess."""
        return self.exit_code == 0

    def to_json(self) -> dict[str, Any]:
        return self.report.model_dump(mode="json")


def write_audit(
    spec: PathLike,
    output: PathLike,
    *,
    model: PathLike | None = None,
    trace: PathLike | None = None,
    decimal: str | None = None,
    force: bool = False,
    **keywords: Unpack[OptionKeywords],
) -> AuditResult:
    """Audits a spec's policy and writes the folder `output`. `force` lets it replace an earlier audit."""
    options = Options(**keywords)
    timeout, seed = DEFAULT_TIMEOUT if options.timeout is None else options.timeout, options.seed
    if timeout == float("inf"):
        raise BadInputError("an audit needs a finite time-out, as some of its parts would never end")
    budget, started = replace(options, timeout=timeout).start(), clock.now()
    loaded, log = load_spec(spec, model), None
    if trace is not None:
        from verifier.spec.logged_outputs import read_with_outputs

        log = read_with_outputs(trace, loaded, decimal, budget)
    arguments = {"model": model, "trace": trace, "decimal": decimal, "timeout": f"{timeout:g}", "seed": seed}
    inputs = [*files_of(loaded), default_store(loaded.path), *([log.path] if log else [])]
    with (
        options.resources(subjects_of(loaded), budget) as budget,
        drafting(Path(output), inputs, force) as draft,
    ):
        identity = _copy_inputs(loaded, log, draft, _command(spec, arguments), timeout, seed, decimal)
        parts = _examine(loaded, log, draft, identity, budget)
        report = Report(
            format=FORMAT,
            verdict=Verdict.worst(finding.verdict for finding in parts.findings),
            seconds=clock.now() - started,
            identity=identity,
            scope=scope_of(loaded),
            properties=parts.findings,
            warnings=warnings_of(loaded, log),
            trace=trace_summary(loaded, log) if log else None,
            voltages=parts.voltages,
            envelopes=parts.envelopes,
            ranges=parts.ranges,
            regions=parts.regions,
            surrogate=parts.surrogate,
            unchecked=unchecked.fields(loaded.grid is not None),
        )
        budget.progress("writing", 0.0)
        if report.verdict is Verdict.VIOLATED:  # The envelopes were drawn before the verdicts were known.
            for name, picture in pictures_of(loaded, report, log).items():
                put(draft, name, picture)
        for name in {*files_in(draft)} - {*files_of_report(report)}:
            (draft / name).unlink()  # A section that failed, or a task that was done again, left it.
        write_reports(report.model_dump_json(indent=1).encode() + b"\n", draft)
    return AuditResult(Path(output), report)


def write_reports(content: bytes, folder: Path) -> None:
    """Writes `report.json`, the documents made from those bytes as in a recheck, and last the manifest."""
    document = document_of(Report.model_validate_json(content))
    put(folder, JSON, content)
    put(folder, SCHEMA, schema_text().encode())
    for name, write in ((HTML, documents.html), (PDF, documents.pdf)):
        put(folder, name, write(document, lambda name: (folder / name).read_bytes()))
    write_manifest(folder)


def _command(spec: PathLike, options: Mapping[str, object]) -> str:
    """Returns the command that repeats the audit. It says DIR, so that the folder can be renamed."""
    words = (word for key, value in options.items() if value is not None for word in (f"--{key}", str(value)))
    return shlex.join(["verifier", "audit", str(spec), "-o", "DIR", *words])


def _copy_inputs(
    spec: Spec, trace: "Trace | None", folder: Path, command: str, timeout: float, seed: int, decimal: Any
) -> Identity:
    source = spec.model.path
    model = copy(source, folder, f"model/{source.name}")
    weights = [copy(source.parent / name, folder, f"model/{name}") for name in weights_of(source)]
    others = [copy(path, folder, f"{DATA}/{name}") for name, path in spec.policy_files.items()]
    return Identity(
        created=datetime.now(UTC).replace(microsecond=0),
        command=command,
        seed=seed,
        timeout=timeout,
        decimal=decimal if trace else None,
        spec=copy(spec.path, folder, f"spec/{spec.path.name}"),
        model=model,
        weights=weights,
        other_models=others,
        combined_sha256=combined_sha256(model, [*weights, *others]),
        data=[copy(path, folder, f"{DATA}/{name}") for name, path in spec.data_files.items()],
        trace=copy(trace.path, folder, f"trace/{trace.path.name}") if trace else None,
        versions=software.versions(),
    )


class _Parts(NamedTuple):
    findings: list[PropertyEntry]
    voltages: Voltages | Skipped | None
    envelopes: Envelopes | Skipped
    ranges: Ranges | Skipped
    regions: Regions | Skipped
    surrogate: Surrogate | Skipped


def _examine(spec: Spec, trace: "Trace | None", folder: Path, identity: Identity, budget: Budget) -> _Parts:
    """Finds the verdicts with their evidence, while other processes begin the descriptive sections."""
    context, seconds = AuditContext(folder, identity, trace), identity.timeout * _SECTION_SHARE
    with ProcessPool(context, budget, partial(AuditContext, folder, identity)) as pool:
        regions = pool.submit(AuditContext.regions, budget, seconds * _REGIONS_WEIGHT)
        tree = pool.submit(AuditContext.surrogate, budget, seconds)
        ranges = pool.submit(AuditContext.ranges, budget, seconds * _RANGES_WEIGHT)
        choice = sections.attempted(partial(choose_envelopes, spec, budget.seed), budget)
        subjects = [] if isinstance(choice, Skipped) else [*choice.subjects]
        each = seconds * _ENVELOPES_WEIGHT / max(len(subjects), 1)
        bands = [pool.submit(AuditContext.envelope, budget, each, subject) for subject in subjects]
        results = check(
            spec,
            diagnose=False,
            timeout=budget.seconds_left * _VERDICTS_SHARE,
            jobs=budget.jobs,
            cluster=budget.cluster,
            checkpoint=budget.checkpoint,
            seed=budget.seed,
            progress=budget.progress,
        ).properties
        if any(result.cut_short_by is Shortage.INTERRUPT for result in results):
            raise KeyboardInterrupt
        evidence_budget = budget.share(_EVIDENCE_SHARE)
        # Easy ones go first, in case time runs out. With several processes, one begins on the hardest.
        order = sorted(range(len(results)), key=lambda position: results[position].seconds)
        # The first proof is made here, so that this clock stands still while the checker compiles.
        first = next((position for position in order if results[position].verdict is Verdict.HOLDS), order[0])
        order.remove(first)
        done = {first: context.finding(evidence_budget, first, results[first], not order)}
        order = order[-1:] + order[:-1] if pool.size > 1 else order
        tasks = {
            k: pool.submit(AuditContext.finding, evidence_budget, k, results[k], k == order[-1])
            for k in order
        }
        done |= {position: pool.result(task) for position, task in tasks.items()}
        findings = [done[position] for position in range(len(results))]
        voltages = context.voltages(budget, seconds * _VOLTAGES_WEIGHT, findings) if spec.grid else None
        made = [*map(pool.result, bands)]
        envelopes = choice if isinstance(choice, Skipped) else envelopes_section(choice, made, folder)
        return _Parts(
            findings, voltages, envelopes, pool.result(ranges), pool.result(regions), pool.result(tree)
        )
