"""Checks an audit from its own files, without searching. docs/audit.md lists what this takes on trust."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from functools import lru_cache, partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from verifier.audit import documents
from verifier.audit.evidence import CertificateFile, Witness
from verifier.audit.folder import HTML, JSON, MANIFEST, PDF, Manifest, files_in, sha256_of, weights_of
from verifier.audit.obligations import Obligation, Obligations
from verifier.audit.record import FORMAT, Finding, Report
from verifier.audit.replaying import applies_at, breaks_at
from verifier.audit.scope import scope_of
from verifier.budget import Budget, Progress
from verifier.certificate import recheck as checker
from verifier.certificate.format import RejectedError, read_ratio
from verifier.clock import clock
from verifier.errors import BadInputError
from verifier.network.exact import IndefiniteError, evaluate_exactly
from verifier.query.question import Arithmetic, Verdict
from verifier.spec.kinds import Perturbation
from verifier.spec.load import PathLike, load_spec
from verifier.spec.spec import Spec
from verifier.work.cluster import ClusterLike, connected
from verifier.work.processes import Processes

_SAME_OUTPUT = 1e-3
"""How far a counterexample's outputs may be from the report's: runtimes round differently."""
_PART_CERTIFICATES, _MOST_PARTS = 4, 64
"""A property with many certificates is shared out in parts."""

Stored = TypeVar("Stored", bound=BaseModel)


class Status(StrEnum):
    """From best to worst."""

    CONFIRMED = "confirmed"
    NOT_COVERED = "not covered"
    REJECTED = "rejected"


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Status
    text: str
    verdict: Verdict | None = None
    """For a property: what the report says."""


@dataclass(frozen=True)
class RecheckResult:
    folder: Path
    properties: list[Outcome]
    files: list[Outcome]
    seconds: float
    unlisted: list[str] = field(default_factory=list)
    """Files in the folder that are no part of the audit."""

    @property
    def status(self) -> Status:
        return max((own.status for own in (*self.properties, *self.files)), key=list(Status).index)

    @property
    def exit_code(self) -> int:
        return {Status.CONFIRMED: 0, Status.REJECTED: 1, Status.NOT_COVERED: 3}[self.status]

    def __bool__(self) -> bool:
        """The report is right. It may well report a violation."""
        return self.status is Status.CONFIRMED

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "seconds": self.seconds,
            "properties": [vars(own) for own in self.properties],
            "files": [vars(own) for own in self.files],
            "unlisted": self.unlisted,
        }


def recheck(
    folder: PathLike,
    *,
    timeout: float | None = None,
    jobs: int | None = None,
    cluster: "ClusterLike | None" = None,
    progress: Progress | None = None,
) -> RecheckResult:
    """Verifies every hash and certificate, and replays every counterexample. `jobs` changes no outcome."""
    root, budget, started = Path(folder), Budget.start(timeout, jobs, 0, progress), clock.now()
    if not any((root / name).is_file() for name in (MANIFEST, JSON)):
        raise BadInputError(f"this is not an audit's folder: it has no {MANIFEST}", root)
    try:
        audit = _Audit(_Files(root))
    except RejectedError as error:
        return RecheckResult(
            root, [], [Outcome("folder", Status.REJECTED, str(error))], clock.now() - started
        )
    files, findings = audit.files, audit.report.properties
    with connected(cluster) as connection, budget.ending_on_interrupt():
        budget = replace(budget, cluster=connection)
        with Processes(audit, budget, partial(_Audit, files), if_idle=True) as processes:
            papers = processes.submit(_Audit.documents, budget)
            tasks = [
                [processes.submit(_Audit.examine, budget, place, part) for part in _parts(finding)]
                for place, finding in enumerate(findings)
            ]
            properties = [
                _outcome(finding, [*map(processes.result, own)])
                for finding, own in zip(findings, tasks, strict=True)
            ]
            hashes = Outcome("folder", Status.CONFIRMED, f"{len(files.hashes)} files match their hashes")
            others = [hashes, *processes.result(papers)]
    unlisted = [name for name in files_in(root) if name not in files.hashes]
    return RecheckResult(root, properties, others, clock.now() - started, unlisted)


class _Files:
    """Those that the manifest lists. No other file is read."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        with _reading(MANIFEST):
            self.hashes = _parsed(Manifest, self._inside(MANIFEST).read_bytes(), root / MANIFEST).sha256
        for name, expected in self.hashes.items():
            with _reading(name):
                if sha256_of(self._inside(name)) != expected:
                    raise RejectedError(f"{name} has changed: it does not match its hash in the manifest")

    def _inside(self, name: str) -> Path:
        path = self._root / name
        if not path.is_file() or not path.resolve().is_relative_to(self._root):
            raise RejectedError(f"{name} is missing from the folder")
        return path

    def path(self, name: str) -> Path:
        if name not in self.hashes:
            raise RejectedError(f"{name} is missing from the manifest")
        return self._inside(name)

    def read(self, name: str) -> bytes:
        with _reading(name):
            return self.path(name).read_bytes()


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInputError(f"cannot read {name}: {error.strerror}") from error


def _parsed(kind: type[Stored], content: bytes, path: Path) -> Stored:
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        fault = error.errors()[0]
    if fault["loc"] == ("format",) and isinstance(fault["input"], int):
        raise BadInputError(f"the audit has format {fault['input']}; this program reads {FORMAT}", path)
    raise RejectedError(f"{path.name} is malformed at {'.'.join(map(str, fault['loc']))}: {fault['msg']}")


def _spec_of(report: Report, files: _Files) -> Spec:
    """The folder's own spec and model, once the report is seen to be about them."""
    identity = report.identity
    for own in filter(None, (identity.spec, identity.model, identity.trace, *identity.weights)):
        if files.path(own.path) and files.hashes[own.path] != own.sha256:
            raise RejectedError(f"{own.path} is not the file whose hash the report gives")
    try:
        spec = load_spec(files.path(identity.spec.path), files.path(identity.model.path))
        weights = [
            (Path(identity.model.path).parent / name).as_posix() for name in weights_of(spec.model.path)
        ]
    except BadInputError as error:
        raise RejectedError(f"the folder's spec and model cannot be read: {error}") from None
    if weights != [own.path for own in identity.weights]:
        raise RejectedError("the report does not list the model's weight files")
    for part, expected in scope_of(spec):
        if getattr(report.scope, part) != expected:
            raise RejectedError(f"the report and the spec differ in their {part}")
    if not spec.properties or [own.name for own in report.properties] != [
        own.name for own in spec.properties
    ]:
        raise RejectedError("the report does not have one verdict for each property of the spec")
    if report.verdict is not Verdict.worst(own.verdict for own in report.properties):
        raise RejectedError("the report's overall verdict is not the worst of its properties'")
    return spec


class _Checked(NamedTuple):
    """Of a part of one property's evidence."""

    status: Status = Status.CONFIRMED
    text: str = ""
    leaves: int = 0


def _parts(finding: Finding) -> list[range]:
    """Places among its certificates. The last part reaches beyond them, where there must be no query."""
    places = range(len(finding.evidence.certificates) + 1)
    size = max(_PART_CERTIFICATES, len(places) // _MOST_PARTS)
    return [places[first : first + size] for first in places[::size]]


def _outcome(finding: Finding, parts: Sequence[_Checked]) -> Outcome:
    """The first of the worst parts speaks for the property."""
    status, text, _ = max(parts, key=lambda own: list(Status).index(own.status))
    if status is Status.CONFIRMED and not text:
        margin = f", margin at least {finding.margin.proved}" if finding.margin.proved else ""
        leaves = sum(own.leaves for own in parts)
        text = f"{len(finding.evidence.certificates)} certificate(s), {leaves:,} leaves{margin}"
    return Outcome(finding.name, status, text, finding.verdict)


class _Audit:
    def __init__(self, files: _Files) -> None:
        self.files, self.report = files, _parsed(Report, files.read(JSON), files.path(JSON))
        self._spec = _spec_of(self.report, files)
        self._queries = lru_cache(4)(
            lambda place, margin: Obligations(self._spec, self._spec.properties[place], margin)
        )

    def documents(self, budget: Budget) -> list[Outcome]:
        return [*_documents(self.report, self.files)]

    def examine(self, budget: Budget, place: int, part: range) -> _Checked:
        finding = self.report.properties[place]
        evidence = finding.evidence
        try:
            if finding.margin.proved != (evidence.proof.margin if evidence.proof else None):
                raise RejectedError("its margin is not the one that its certificates are about")
            if evidence.missing_because is not None:
                return _Checked(Status.NOT_COVERED, f"no certificate: {evidence.missing_because}")
            if finding.verdict is Verdict.VIOLATED:
                return _Checked(text=_replay(self._queries(place, None), finding))
            obligations = self._obligations(place, is_first=part.start == 0)
            pairs = islice(zip_longest(obligations, evidence.certificates), part.start, part.stop)
            return _Checked(leaves=sum(self._verify(*pair, budget) for pair in pairs))
        except (RejectedError, BadInputError) as error:
            return _Checked(Status.REJECTED, str(error))
        except checker.UnfinishedError as error:
            return _Checked(Status.NOT_COVERED, f"not finished: {error}")

    def _obligations(self, place: int, is_first: bool) -> Iterator[Obligation]:
        finding = self.report.properties[place]
        proof, witness = finding.evidence.proof, finding.evidence.witness
        if proof is None or finding.verdict not in (Verdict.HOLDS, Verdict.VACUOUS):
            raise RejectedError(f"nothing in the folder shows that it is {finding.verdict.value}")
        if finding.verdict is Verdict.VACUOUS:
            return self._queries(place, None).for_vacuous(proof)
        if is_first and (witness is None or not applies_at(self._queries(place, None), witness)):
            raise RejectedError("it has no point to show that it is not vacuous")
        return self._queries(place, proof.margin).for_holds(proof)

    def _verify(self, obligation: Obligation | None, own: CertificateFile | None, budget: Budget) -> int:
        """The number of leaves."""
        if obligation is None:
            raise RejectedError(f"{own and own.file} belongs to no part of the proof")
        if own is None:
            raise RejectedError(f"the certificate for {obligation[0]} is missing")
        query, content = obligation[1](), self.files.read(own.file)
        try:
            return checker.recheck(query, content, budget, may_be_vacuous=True).leaves
        except RejectedError as error:
            raise RejectedError(f"{own.file} ({obligation[0]}): {error}") from None


def _replay(queries: Obligations, finding: Finding) -> str:
    witness = finding.evidence.witness
    if witness is None or finding.evidence.proof or not breaks_at(queries, witness):
        raise RejectedError("its counterexample is missing, or does not break the property")
    try:
        is_as_shown = _is_as_shown(queries, witness, finding.counterexample or {})
    except (KeyError, TypeError, ValueError, OverflowError):
        is_as_shown = False
    if not is_as_shown:
        raise RejectedError("the counterexample in the report is not the one that replays")
    return "the counterexample replays"


def _is_as_shown(queries: Obligations, witness: Witness, shown: dict[str, Any]) -> bool:
    spec, kind, point = queries.spec, queries.claim.kind, [*map(read_ratio, witness.point)]
    first, errors = point[: len(spec.inputs)], point[len(spec.inputs) :]
    if isinstance(kind, Perturbation):
        moves = dict(zip(kind.errors, errors, strict=True))
        if not _is_point(spec, [x + moves.get(i, 0) for i, x in enumerate(first)], shown["perturbed"]):
            return False
    return _is_point(spec, first, shown)


def _is_point(spec: Spec, point: Sequence[Fraction], shown: dict[str, Any]) -> bool:
    named = dict(zip(spec.input_names, point, strict=True))
    for key, write in (("inputs", float), ("exact_inputs", str)):
        if shown[key] != {name: write(value) for name, value in named.items()}:
            return False
    try:
        [values] = evaluate_exactly([spec.output], point, spec.arithmetic is Arithmetic.DEPLOYED)
        outputs = dict(zip(spec.output_names, map(float, values), strict=True))
    except (IndefiniteError, OverflowError):
        return not shown["outputs"]
    return all(
        math.isclose(value, shown["outputs"][name], rel_tol=_SAME_OUTPUT, abs_tol=_SAME_OUTPUT)
        for name, value in outputs.items()
    )


def _documents(report: Report, files: _Files) -> Iterator[Outcome]:
    """People sign these and not the JSON, so they must say what it says."""
    changed = [
        f"{name} {report.identity.versions.get(name)}"
        for name, version in documents.versions().items()
        if report.identity.versions.get(name) != version
    ]
    for name, render in ((HTML, documents.html), (PDF, documents.pdf)):
        try:
            if files.read(name) == render(report, files.read):
                yield Outcome(name, Status.CONFIRMED, f"it is what {JSON} gives")
            elif changed:
                yield Outcome(
                    name, Status.NOT_COVERED, f"comparing it with {JSON} needs {', '.join(changed)}"
                )
            else:
                yield Outcome(name, Status.REJECTED, f"it is not what {JSON} gives")
        except RejectedError as error:
            yield Outcome(name, Status.REJECTED, str(error))
