"""Reads a stored audit's report, and makes sure that it is about the folder's own spec and model."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath

from verifier.core.audit import unchecked
from verifier.core.audit.files import (
    DATA,
    JSON,
    MANIFEST,
    Files,
    files_of_report,
    parse_json,
    validated,
)
from verifier.core.audit.quoting import quoted
from verifier.core.audit.record import Report, combined_sha256
from verifier.core.certificate.format import RejectedError
from verifier.core.onnx.files import weights_of
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Spec
from verifier.runtime.errors import BadInputError

_AUDIT_FOLDERS = {"model", "spec", DATA, "trace", "certificates", "figures"}
_PAPERS = re.compile(
    r"(?i)\.git(/.*|ignore|attributes)|.*\.(pdf|docx?|odt|txt|md|log|png|jpe?g|sig|asc|gpg|pgp|minisig|p7[sm])"
)
"""What may lie beside an audit: papers, signatures, and what git keeps there."""
_METADATA = re.compile(r"\._.*|.*[:\uf03a]Zone\.Identifier")
"""What macOS and Windows keep beside any file, on a file system that has no other place for it."""

SpecLoader = Callable[[Path, Path, Path], Spec]
"""Reads a spec with a given model and folder of data. It gives `read_spec`'s spec, guarded or not."""


class StoredAudit:
    """A report in the current format, with one entry for each property of the spec that its hashes name."""

    def __init__(self, files: Files, load_spec: SpecLoader) -> None:
        self.files, self.is_format1 = files, files.format == 1
        report = self.report = self._read_report()
        self.spec = _spec_of(report, files, load_spec)
        self.properties = self.spec.properties
        """As the audit's format means them."""
        if self.is_format1:
            from verifier.core.audit import format1

            if self.spec.near:  # The old meaning of `perturb` takes every reading to be in the domain.
                raise RejectedError("an audit of format 1 cannot have `near`")
            self.spec = replace(self.spec, domain=self.spec.stated_domain, unbounded={})
            self.properties = tuple(map(format1.as_meant, self.properties))
        names = [finding.name for finding in report.properties]
        if not names or names != [prop.name for prop in self.properties]:
            raise RejectedError("the report does not have one verdict for each property of the spec")
        if report.verdict is not Verdict.worst(finding.verdict for finding in report.properties):
            raise RejectedError("the report's overall verdict is not the worst of its properties'")
        if (report.voltages is None) != (self.spec.grid is None):
            raise RejectedError("the report and the spec differ in whether there is a grid")
        if (report.envelopes is None) != self.is_format1:
            raise RejectedError("the report says nothing of the envelopes, or has some in format 1")
        if report.unchecked != unchecked.fields(self.spec.grid is not None):
            raise RejectedError("the report does not list the fields that a recheck leaves unchecked")

    def _read_report(self) -> Report:
        written = parse_json(self.files.read(JSON), JSON)
        if written.get("format") != self.files.format:
            raise RejectedError(f"{JSON} and {MANIFEST} differ in their format")
        if self.is_format1:
            from verifier.core.audit import format1

            try:
                written = format1.migrated(written)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise RejectedError(f"{JSON} is malformed: {error!r}") from None
        return validated(Report, written, JSON)

    def check_files(self) -> None:
        """Checks that the folder holds what the report needs, and nothing that could pass for that."""
        needed = {*files_of_report(self.report)}
        if self.is_format1:
            from verifier.core.audit import format1

            needed = format1.files_among(needed, self.files.hashes)
        for name in sorted(needed ^ self.files.hashes.keys()):
            self.files.path(name)
            raise RejectedError(f"{quoted(name)} is in the manifest, but is no part of this audit")
        taken = {PurePosixPath(name).name for name in needed if name.startswith(("model/", "spec/"))}
        taken.add(PureWindowsPath(self.report.scope.model_in_spec).name)
        for name in self.files.unlisted:
            parts = PurePosixPath(name).parts
            is_paper = parts[0].lower() not in _AUDIT_FOLDERS and _PAPERS.fullmatch(name)
            if parts[-1] in taken or not (is_paper or _METADATA.fullmatch(parts[-1])):
                problem = f"{quoted(name)} is no part of the audit, and could be taken for one"
                raise RejectedError(f"{problem}; move it out of the folder")


def _spec_of(report: Report, files: Files, load_spec: SpecLoader) -> Spec:
    """Loads the spec and the model from the files whose hashes the report gives."""
    identity = report.identity
    for folder, file in (("spec", identity.spec), ("model", identity.model), ("trace", identity.trace)):
        if file and not re.fullmatch(f"{folder}/[^/]+", file.path):
            raise RejectedError(f"the report's {folder}, {quoted(file.path)}, is not in the folder {folder}")
    for file in identity.files:
        if files.path(file.path) and files.hashes[file.path] != file.sha256:
            raise RejectedError(f"{quoted(file.path)} is not the file whose hash the report gives")
    try:
        spec = load_spec(files.path(identity.spec.path), files.path(identity.model.path), files.root / DATA)
        weights = [f"model/{name}" for name in weights_of(spec.model.path)]
    except BadInputError as error:
        raise RejectedError(f"the folder's spec and model cannot be read: {error}") from None
    if weights != [file.path for file in identity.weights]:
        raise RejectedError("the report does not list the model's weight files")
    for named, listed in ((spec.data_files, identity.data), (spec.policy_files, identity.other_models)):
        if [f"{DATA}/{name}" for name in named] != [file.path for file in listed]:
            raise RejectedError("the report does not list the files that the spec names")
    if identity.combined_sha256 != combined_sha256(
        identity.model, [*identity.weights, *identity.other_models]
    ):
        raise RejectedError("the hash of the model and its weights is not the one that the report gives")
    return spec
