"""Says what the documents of format 1 leave out or overstate."""

from collections.abc import Iterator

from verifier.audit.wording import other_model
from verifier.core.audit import unchecked
from verifier.core.audit.record import Report, Surrogate

UNCHECKED = [text.partition(", except")[0] for text in unchecked.UNCHECKED]
"""A counterexample's margin was taken before its inputs were shortened, so it cannot be derived again."""


def notes_on(report: Report) -> Iterator[str]:
    yield f"This audit has format 1, whose report does not name the runtime. {report.scope.runtime}"
    if report.identity.weights:
        yield (
            "The hash on the page that is signed covers the model's graph, but not its weights. Compare the "
            "weights' hashes under Identity as well, or the SHA-256 of the model that is printed here."
        )
    if named := other_model(report):
        yield named
    if isinstance(report.surrogate, Surrogate):
        yield "The report calls the simplified rules' bounds proved. They have no certificate: not rechecked."
