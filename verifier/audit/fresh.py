"""Makes a stored audit's documents again, for a reader who does not trust how the stored ones look."""

import os
from pathlib import Path

from verifier.audit import documents
from verifier.audit.envelope_pictures import pictures_of
from verifier.audit.loading import LoadedAudit
from verifier.audit.outcomes import RecheckResult, Status
from verifier.audit.restating import document_of
from verifier.core.audit.files import HTML, PDF
from verifier.core.certificate.format import RejectedError
from verifier.outputs.atomic import reporting
from verifier.runtime.errors import BadInputError


def check_target(target: Path, audit: Path) -> None:
    """Checks that the folder is new or empty, and outside the audit."""
    with reporting(target):
        if Path(os.path.realpath(target)).is_relative_to(audit.resolve()):
            raise BadInputError("this is within the audit; choose another folder for the documents", target)
        if os.path.lexists(target) and (not target.is_dir() or any(target.iterdir())):
            raise BadInputError("this exists and was left as it is; the documents need a new folder", target)


def is_confirmed(audit: LoadedAudit, result: RecheckResult) -> bool:
    """Tells whether all is confirmed but the stored documents and the verdicts marked as uncertified."""
    uncovered = {finding.name for finding in audit.report.uncovered}
    return all(
        item.status is Status.CONFIRMED for item in result.files if item.name not in (HTML, PDF)
    ) and all(
        item.status is (Status.NOT_COVERED if item.name in uncovered else Status.CONFIRMED)
        for item in result.properties
    )


def write(audit: LoadedAudit, target: Path) -> Path | None:
    """Writes the documents, or returns None if the report gives none and so has been rejected.

    The envelopes are drawn again from their confirmed numbers. The other pictures are the stored ones.
    """
    try:
        document, redrawn = document_of(audit), pictures_of(audit.spec, audit.report, audit.trace)

        def read(name: str) -> bytes:
            return redrawn.get(name) or audit.files.read(name)

        contents = {HTML: documents.html(document, read), PDF: documents.pdf(document, read)}
    except RejectedError:
        return None
    with reporting(target):
        target.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            with (target / name).open("xb") as file:
                file.write(content)
    return target
