"""Recognises the files that this package writes by their content. Anything else is of no kind."""

import mmap
import re
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from verifier.runtime.errors import BadInputError

_HEAD_BYTES = 2**16
_PNG = b"\x89PNG"


class FileKind(StrEnum):
    """The kinds of result file. A picture's metadata holds these values, so they must stay as they are."""

    DECISION_TREE = "a distilled tree"
    REGION_TREE = "a tree of regions"
    GRAPH = "a neighbourhood graph"
    REGION_PICTURE = "a picture of regions"
    TRAJECTORY_PLOT = "a plot of trajectories"
    ENVELOPE_PLOT = "a plot of envelopes"
    JUNIT = "a JUnit report"
    SMTLIB = "an SMT-LIB script"
    STORE = "a counterexample store"
    CHECKPOINT = "a checkpoint"
    GRID = "a counterexample's grid"
    REPAIRED_POLICY = "a repaired policy"
    CHANGE_PLOT = "a picture of a repair"
    MONITOR = "a monitor"


@dataclass(frozen=True)
class Recognised:
    """What an existing file is, going by its content."""

    kind: FileKind
    complete: bool = True
    """False only if the file says that it is incomplete."""

    @property
    def description(self) -> str:
        """The text in a picture's metadata, by which it is recognised again."""
        return f"Written by verifier: {self.kind.value}{'' if self.complete else ', incomplete'}."


def _json(name: bytes) -> bytes:
    return rb'\{\s*"format":\s*"%b"' % name


_JSON_COMPLETE = rb'"complete":\s*(?:true|(?P<incomplete>false))'
_SUMMARY = rb"\d+ regions, \d+ nodes(?P<incomplete>, incomplete)?"
_XML = rb"<\?xml [^>]*>\s*"
_LEAF = rb"[^\n]{1,1000000}  \(leaf \d+\)\r?\n"
_PATTERNS = [
    (FileKind.DECISION_TREE, _json(b"verifier-decision-tree")),
    (FileKind.DECISION_TREE, rb"[/(]\* A decision tree from `?verifier distill"),
    (FileKind.REGION_TREE, _json(b"verifier-tree") + rb".*?" + _JSON_COMPLETE),
    (FileKind.REGION_TREE, rb"# " + _SUMMARY + rb"\r?\n"),
    (FileKind.REGION_TREE, rb'digraph tree \{\s*label="' + _SUMMARY + b'"'),
    (FileKind.GRAPH, _json(b"verifier-graph") + rb".*?" + _JSON_COMPLETE),
    (
        FileKind.GRAPH,
        _XML + rb'<graphml .*?<key id="(g\d+)" for="graph" attr.name="complete".*?'
        rb'<data key="g0">verifier-graph<.*?<data key="\1">(?:true|(?P<incomplete>false))',
    ),
    (
        FileKind.REGION_PICTURE,
        rb'<!doctype html>.{,16000}?<ol id="marks">.{,500}?<script type="application/json" id="data">'
        rb'\{"note": "(?P<incomplete>[^"]*?Incomplete: )?',
    ),
    (
        FileKind.JUNIT,
        _XML + rb"<testsuites [^>]*>\s*<testsuite [^>]*>\s*<properties>\s*"
        rb'<property name="model" [^>]*>\s*<property name="arithmetic" ',
    ),
    # ONNX's ir_version, producer_name and producer_version.
    (FileKind.REPAIRED_POLICY, rb"\x08.\x12\x0fverifier repair(?P<incomplete>\x1a\x0aincomplete)?"),
    (FileKind.MONITOR, rb"\x08.\x12\x10verifier monitor|[/(]\* A monitor from verifier monitor"),
    (FileKind.SMTLIB, rb"; Is any of these properties of "),
    (FileKind.GRID, rb'\{[^{]{,200}"pandapowerNet",\s*"_object":\s*\{\s*"written_by":\s*"verifier"'),
    (FileKind.STORE, _json(b"verifier counterexamples")),
    (FileKind.DECISION_TREE, rb"(?: *(?:else )?if [^\n]+:\r?\n| *else:\r?\n|%b)*%b\Z" % (_LEAF, _LEAF)),
]
"""Each matches from the first byte of a file."""


def recognise(path: Path) -> Recognised | None:
    """Finds the kind of a regular file that is not empty. It is mapped, as it may take gigabytes."""
    from verifier.runtime.checkpoint import is_checkpoint

    if is_checkpoint(path):
        return Recognised(FileKind.CHECKPOINT)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        head = content[:_HEAD_BYTES]
        if head.startswith((_PNG, b"%PDF")) or re.match(_XML + rb"<!DOCTYPE svg", head):
            return _picture(head + content[-_HEAD_BYTES:])
        if b"\x12\x10verifier distill" in head[:32]:  # ONNX's producer_name.
            return Recognised(FileKind.DECISION_TREE) if _is_exported_tree(path) else None
        for kind, pattern in _PATTERNS:
            if found := re.match(pattern, content, re.DOTALL):
                return Recognised(kind, not found.groupdict().get("incomplete"))
    return None


def _is_exported_tree(path: Path) -> bool:
    """Tells whether an ONNX file is a tree's export. One that was edited since is somebody's model."""
    from verifier.core.onnx.tree_models import tree_in

    with suppress(BadInputError):
        return tree_in(path) is not None
    return False


def _picture(ends: bytes) -> Recognised | None:
    """Recognises a picture by the description in its metadata, which a PDF has at its end."""
    candidates = (Recognised(kind, complete) for kind in FileKind for complete in (True, False))
    return next((candidate for candidate in candidates if candidate.description.encode() in ends), None)
