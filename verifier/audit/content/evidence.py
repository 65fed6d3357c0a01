"""Words the appendix for an auditor: the evidence, the files, what the proofs assume, and the recheck."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PurePosixPath

from verifier.audit import blocks
from verifier.audit.blocks import Block, Cell, Link
from verifier.audit.content import coverage, results, summary
from verifier.audit.wording import NOT_RECHECKED, counted, in_runs
from verifier.core.audit import unchecked
from verifier.core.audit.record import File, Identity, PropertyEntry, Quantity, Report, Scope, Skipped
from verifier.core.query.query import Arithmetic, Verdict

_ARITHMETIC = {
    Arithmetic.DEPLOYED: "The proofs allow for the rounding of the model's own number types, in any order of "
    "summation. The spec's steps before and after the model, and any plant model, are taken as exact.",
    Arithmetic.REAL: "The proofs are about exact arithmetic. They do not allow for the rounding that the "
    "model meets when it runs.",
}
_PANDAPOWER = (
    "No code of pandapower is trusted, and no proof or recheck runs any. What is taken from it is the "
    "meaning of the file's tables: the equivalent circuits of lines, transformers and the other elements in "
    "pandapower 3.5. verifier computes their parameters itself and rounds each once to double precision, and "
    "the verdicts are about the grid with those parameters. It is assumed that the file is right, and that "
    "these circuits describe the equipment. Where pandapower is said to give the same voltages for a "
    "failing case, that is a further test and no part of a proof."
)
_RECOMPUTED = (
    " It lists the parts into which the start was split. The recheck computes each part's reachable sets "
    "again, with the same code that found the proof."
)
_ANNEX_IV = [
    ("1(a), 1(c)", "The version of the system, and of relevant software", "Files and software"),
    ("2(b)", "Design specifications: general logic, assumptions", "What is covered, in full{appendix}"),
    ("2(g)", "Validation and testing, with dated and signed reports", "Results; Each property; Sign-off"),
    (
        "3",
        "Capabilities and limitations; input data",
        "Not covered; Setpoint ranges; What is covered, in full",
    ),
]


def signed_hashes(report: Report) -> list[tuple[str, str]]:
    identity = report.identity
    model, spec = (PurePosixPath(file.path).name for file in (identity.model, identity.spec))
    policy = f"The policy, {model}" + ", and its weights combined (each is in Appendix B)" * bool(
        identity.weights
    )
    return [
        ("All models of the policies" if identity.other_models else policy, identity.signed_sha256),
        (
            f"The spec, {spec}"
            + ", and its data files combined (each is in Appendix B)" * bool(identity.data),
            identity.signed_spec_sha256,
        ),
    ]


def appendix(report: Report) -> Iterator[Block]:
    yield blocks.heading("Appendix B: for the auditor")
    yield from _evidence(report)
    yield from _running(report.scope)
    yield from _files(report)
    yield from _recheck(report)
    yield blocks.heading("Evidence for the EU AI Act", 2)
    yield blocks.paragraph(
        "Annex IV of Regulation (EU) 2024/1689 lists the technical documentation of a high-risk AI system. "
        "This report can supply evidence for parts of the points below. It does not show compliance, does "
        "not say whether the Act applies, and has nothing on training data, risk management or oversight."
    )
    is_empty = isinstance(report.regions, Skipped) and isinstance(report.surrogate, Skipped)
    rows = ([text.format(appendix="; Appendix A" * (not is_empty)) for text in row] for row in _ANNEX_IV)
    yield blocks.table([("Point", 13), ("Subject", 47), ("In this report", 40)], rows)


def _evidence(report: Report) -> Iterator[Block]:
    yield blocks.heading("Evidence for each verdict", 2)
    yield blocks.table(
        [("No.", 6), ("Line in the spec", 18), ("Evidence", 76)],
        (
            [Link(str(each.number), each.anchor), str(each.claim.line), _evidence_of(each.finding)]
            for each in results.numbered(report)
        ),
    )


def _evidence_of(finding: PropertyEntry) -> Cell:
    evidence, plan = finding.evidence, finding.evidence.proof
    if evidence.missing_because is not None:
        return f"No certificate: {evidence.missing_because}.", "open"
    if finding.verdict is Verdict.VIOLATED:
        return "The exact failing case is in report.json. The recheck runs it again."
    if not (files := evidence.certificates):
        if plan and plan.argument != "continuity":
            return "The recheck confirms that it follows from the spec."
        return "The recheck confirms from the model's operators that the setpoint has no jumps."
    parts = counted(sum(max(file.leaves, 1) for file in files), "part")
    names = " to ".join(dict.fromkeys((files[0].file, PurePosixPath(files[-1].file).name)[: len(files)]))
    text = f"{names}: a complete proof in {parts}, accepted by the checker."
    return text + _RECOMPUTED * bool(plan and plan.uses("reachability"))


def _running(scope: Scope) -> Iterator[Block]:
    yield blocks.heading("How the model must be run", 2)
    yield blocks.paragraph(
        "At commissioning, the supplier should confirm that the installed file has the signed SHA-256, and "
        "that it is run as this section says, with exactly the steps listed here before and after it."
    )
    yield blocks.paragraph(f"{scope.runtime} {_ARITHMETIC[scope.arithmetic]}")
    if scope.policies:
        yield blocks.paragraph(
            "All policies act at the same instants. Inputs with one name are one quantity."
        )
        yield blocks.table(
            [("Model", 30), ("Reads, after these steps", 58), ("Sets", 12)],
            (
                [
                    f"{policy.file}: {policy.model}",
                    "\n".join(
                        ", ".join(filter(None, (each.name, each.processing))) for each in policy.inputs
                    ),
                    in_runs(policy.outputs),
                ]
                for policy in scope.policies
            ),
        )
    else:
        yield from _processing("Input, in order", "Before the model", scope.readings or scope.inputs)
    yield from _processing("Setpoint, in order", "After the model", scope.outputs)
    if coverage.grid_of(scope):
        yield blocks.paragraph(_PANDAPOWER)


def _processing(kind: str, place: str, quantities: Sequence[Quantity]) -> Iterator[Block]:
    """Yields a table of what the spec does to values before or after the model."""
    groups = groupby(quantities, lambda each: (each.unit, each.processing))
    rows = (
        [in_runs(each.name for each in alike), unit, steps or "nothing"] for (unit, steps), alike in groups
    )
    yield blocks.table([(kind, 25), ("Unit", 12), (place, 63)], rows)


def _files(report: Report) -> Iterator[Block]:
    identity, scope = report.identity, report.scope
    yield blocks.heading("Files and software", 2)
    models = identity.model, *identity.weights, *identity.other_models
    files = filter(None, (*models, identity.spec, *identity.data, identity.trace))
    yield blocks.table([("File, and its SHA-256", 100)], ([(f"{f.path}\n{f.sha256}", "code")] for f in files))
    yield from _combined_hashes(identity)
    software = ", ".join(f"{name} {version}" for name, version in identity.versions.items())
    rows: list[tuple[str, Cell]] = [("Full title", scope.name)] * (len(scope.name) > summary.LONGEST_TITLE)
    rows += [("Model", scope.model)] * (not scope.policies)
    rows += [
        (f"Written{NOT_RECHECKED}", f"{identity.created:%Y-%m-%d %H:%M:%S} UTC, in {report.seconds:.0f} s"),
        (f"Command{NOT_RECHECKED}", (identity.command, "code")),
        (f"Software{NOT_RECHECKED}", software),
    ]
    yield blocks.labelled(rows)


def _combined_hashes(identity: Identity) -> Iterator[Block]:
    def command(folder: str, what: str, files: Sequence[File], prefix: str = "") -> Iterator[Block]:
        paths = shlex.join(file.path.removeprefix(prefix) for file in files)
        yield blocks.paragraph(f"In the {folder}'s folder, this prints the signed SHA-256 of {what}:")
        yield blocks.code(f"sha256sum -- {paths} | cut -c1-64 | sha256sum")

    models = identity.model, *identity.weights, *identity.other_models
    if identity.other_models:
        yield from command("audit", "all models", models)
    elif identity.weights:
        yield from command("model", "the model and its weights", models, "model/")
    if identity.data:
        yield from command("audit", "the spec and its data", (identity.spec, *identity.data))


def _recheck(report: Report) -> Iterator[Block]:
    yield blocks.heading("The recheck", 2)
    yield blocks.paragraph(
        "The command “verifier recheck DIR” reads the folder's own model, spec and log. It verifies the "
        "certificates of all that this report calls proved, runs the failing cases (counterexamples) again, "
        "derives what is covered, the warnings and the log's figures again, and compares this document with "
        "report.json. Of that file it does not confirm:"
    )
    yield blocks.bullets(unchecked.parts(report.voltages is not None))
