"""The files of an audit's folder, and their binding by the hashes in its manifest."""

import hashlib
import json
import math
import shutil
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from verifier.core.audit.quoting import quoted
from verifier.core.audit.record import (
    FORMAT,
    Envelopes,
    Picture,
    Ranges,
    Regions,
    Report,
    Surrogate,
    Voltages,
)
from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.plan import Record
from verifier.core.query.query import Verdict
from verifier.runtime.errors import BadInputError

R = TypeVar("R", bound=Record)

MANIFEST, JSON, SCHEMA = "manifest.json", "report.json", "report.schema.json"
HTML, PDF, SURROGATE = "report.html", "report.pdf", "surrogate.json"
FEEDER = "figures/feeder.png"
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}
"""What file browsers leave behind."""
GIT_ATTRIBUTES, NO_CONVERSION = ".gitattributes", b"* -text\n"
"""Keeps git from changing line endings. The manifest leaves it out, since copies often lose hidden files."""
DATA = "data"
"""The folder of the files that the spec names, apart from the model."""


class Manifest(Record):
    format: Literal[1, 2]
    sha256: dict[str, str]
    """Of every other file, by its path within the folder."""


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path) -> list[str]:
    """Lists all but the manifest and the audit's own `.gitattributes`. A link counts as a file."""
    paths = (
        path for path in folder.rglob("*") if path.is_symlink() or not (path.is_dir() or path.name in _LITTER)
    )
    names, attributes = {path.relative_to(folder).as_posix() for path in paths}, folder / GIT_ATTRIBUTES
    if attributes.is_file() and attributes.read_bytes().split() == NO_CONVERSION.split():
        names.remove(GIT_ATTRIBUTES)
    return sorted(names - {MANIFEST})


def range_certificate(output: int, end: int) -> str:
    return f"certificates/range-{output + 1}-{('low', 'high')[end]}.cert"


def voltage_certificate(proof: int) -> str:
    return f"certificates/voltages-{proof + 1}.cert"


def envelope_certificate(envelope: int, piece: int) -> str:
    """Names the certificate of a piece, counting from 1. Piece 0 stands for the extent."""
    return f"certificates/envelope-{envelope + 1}-{piece}.cert"


def envelope_picture(envelope: int) -> str:
    return f"figures/envelope-{envelope + 1}.png"


def picture_file(position: int, verdict: Verdict) -> str:
    return f"figures/{'reachable-sets' if verdict is Verdict.HOLDS else 'counterexample'}-{position + 1}.png"


def files_of_report(report: Report) -> Iterator[str]:
    """Lists the files of its audit but the manifest. The names of figures and rules are fixed."""
    yield from (JSON, SCHEMA, HTML, PDF)
    yield from (file.path for file in report.identity.files)
    named: dict[str, Picture | Surrogate | None] = {}
    for position, finding in enumerate(report.properties):
        yield from (certificate.file for certificate in finding.evidence.certificates)
        named[picture_file(position, finding.verdict)] = finding.picture
    for i, span in enumerate(report.ranges.outputs if isinstance(report.ranges, Ranges) else ()):
        yield from (range_certificate(i, end) for end in (0, 1) if span.proved[end] is not None)
    if isinstance(report.voltages, Voltages):
        yield from map(voltage_certificate, range(len(report.voltages.proofs)))
        named[FEEDER] = report.voltages.picture
    for k, envelope in enumerate(report.envelopes.shown if isinstance(report.envelopes, Envelopes) else ()):
        yield from (envelope_certificate(k, piece) for piece in range(len(envelope.pieces) + 1))
        named[envelope_picture(k)] = envelope.picture
    if isinstance(report.regions, Regions):
        named |= {"figures/regions.png": report.regions.map, "figures/graph.png": report.regions.graph}
    if isinstance(report.surrogate, Surrogate):
        named[SURROGATE] = report.surrogate
    for name, entry in named.items():
        if entry and entry.file != name:
            raise RejectedError(f"the report has {quoted(entry.file)} in the place of {name}")
        yield from [name] * bool(entry)


class Files:
    """The files that the manifest lists, each found to have its hash. No other file is read."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        with _reading(MANIFEST):
            written = parse_json(self._inside(MANIFEST).read_bytes(), MANIFEST)
        if isinstance(number := written.get("format"), int) and not 1 <= number <= FORMAT:
            raise BadInputError(f"the audit has format {number}; this program reads up to {FORMAT}", root)
        manifest = validated(Manifest, written, MANIFEST)
        self.format, self.hashes = manifest.format, manifest.sha256
        with _reading("."):
            present = files_in(self.root)
        spellings = {_normalised(name): name for name in present}
        self._names = {
            name: name if name in present else spellings.get(_normalised(name), name) for name in self.hashes
        }
        """As the folder spells them. macOS may store an accent apart from its letter."""
        self.unlisted = sorted({*present} - {*self._names.values()})
        for name, expected in self.hashes.items():
            with _reading(name):
                if sha256_of(path := self.path(name)) != expected:
                    raise RejectedError(f"{quoted(name)} has changed: {_change(path, expected)}")

    def _inside(self, name: str) -> Path:
        path = self.root / name
        if "\0" in name or not path.is_file() or not path.resolve().is_relative_to(self.root):
            raise RejectedError(f"{quoted(name)} is missing from the folder")
        return path

    @contextmanager
    def as_listed(self) -> Iterator[None]:
        """Reads from a copy if a name is spelled otherwise, as a model finds its weights by their name."""
        if all(listed == found for listed, found in self._names.items()):
            yield
            return
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch).resolve()
            for name in self.hashes:
                if not (target := (root / name).resolve()).is_relative_to(root):
                    raise RejectedError(f"{quoted(name)} is missing from the folder")
                with _reading(name):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(self.path(name), target)
            self.root, self._names = root, {name: name for name in self.hashes}
            yield

    def path(self, name: str) -> Path:
        if name not in self.hashes:
            raise RejectedError(f"{quoted(name)} is missing from the manifest")
        return self._inside(self._names[name])

    def read(self, name: str) -> bytes:
        with _reading(name):
            return self.path(name).read_bytes()


def _normalised(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _change(path: Path, expected: str) -> str:
    """Says how a file differs from the one with this hash."""
    unix = path.read_bytes().replace(b"\r\n", b"\n")
    if expected in (hashlib.sha256(text).hexdigest() for text in (unix, unix.replace(b"\n", b"\r\n"))):
        return (
            "only its line endings differ, as after a git checkout with core.autocrlf. Copy the audit again "
            "without conversion, or commit it with a .gitattributes that says `* -text`"
        )
    return "it does not match its hash in the manifest"


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInputError(f"cannot read {quoted(name)}: {error.strerror}") from error


def parse_json(content: bytes, name: str) -> dict[str, Any]:
    """Reads a JSON object, and rejects what two readers could take differently."""

    def unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("an object has a key twice")
        return found

    def finite(text: str) -> float:
        if not math.isfinite(number := float(text)):
            raise ValueError("a number is not finite")
        return number

    try:
        return dict(
            **json.loads(content, object_pairs_hook=unambiguous, parse_float=finite, parse_constant=finite)
        )
    except (ValueError, TypeError, RecursionError) as error:
        raise RejectedError(f"{name} is malformed: {error}") from None


def validated(record: type[R], written: dict[str, Any], name: str) -> R:
    try:
        return record.model_validate_json(json.dumps(written), strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
    raise RejectedError(f"{name} is malformed at {quoted('.'.join(map(str, fault['loc'])))}: {fault['msg']}")
