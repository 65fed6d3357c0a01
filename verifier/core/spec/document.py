"""Reads a YAML file as dictionaries, lists and text, with the line of every part.

Scalars stay the text that was typed. So `0.1` is never rounded, and `on`, `no` and `1e-6` need no quotes.
"""

import itertools
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from verifier.core.spec.numbers import DECIMAL_COMMA
from verifier.runtime.errors import BadInputError
from verifier.runtime.quiet import ignoring

MAX_BYTES = 500_000
MAX_DEPTH = 20
MAX_VALUES = 200_000
"""Counted with every alias written out, as is the next limit."""
MAX_CHARACTERS = 1_000_000

Place = tuple[str | int, ...]
"""The keys and positions that lead to a part of the file."""

_STANDARD_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, or an alias contains itself"
_SYNTAX_REMEDIES = {
    "'\\t'": "indent with spaces, not tabs",
    "mapping values are not allowed": "check the indentation, and put text that contains ': ' in quotes",
    "another document": "a spec is one document, so remove the '---'",
    "escape": "write paths with / or in single quotes",
    "undefined alias": "define it with &name further up",
}


@dataclass(frozen=True)
class Document:
    path: Path
    data: object
    lines: dict[Place, int]

    def line(self, *place: str | int) -> int:
        """Returns the line of this part, or of the nearest part around it that was written down."""
        return next(self.lines[place[:end]] for end in range(len(place), -1, -1) if place[:end] in self.lines)

    def warning(self, problem: str, *place: str | int) -> str:
        return f"{self.path}:{self.line(*place)}: warning: {problem}"

    def at(self, *place: str | int) -> AbstractContextManager[None]:
        return self.at_line(self.line(*place))

    @contextmanager
    def at_line(self, line: int) -> Iterator[None]:
        """Gives this file and line to each `BadInputError` that has no file."""
        try:
            yield
        except BadInputError as error:
            if error.file is not None:
                raise
            raise type(error)(error.problem, self.path, line) from None


def read_document(path: Path) -> Document:
    converter = _NodeConverter(path)
    return Document(path, converter.convert(_compose(path), (), 0), converter.lines)


def _compose(path: Path) -> Node:
    """Parses the file to YAML's node graph, without constructing any Python object from it."""
    if path.name.lower().endswith((".onnx", ".onnx.gz")):
        raise BadInputError("this is a model, not a spec; `verifier init MODEL` writes a spec for it", path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInputError(f"cannot read the spec: {error.strerror}", path) from None
    if len(content) > MAX_BYTES:
        raise BadInputError(f"a spec may have at most {MAX_BYTES:,} bytes", path)
    try:
        with ignoring(YAMLWarning):
            root: Node | None = YAML(typ="safe", pure=True).compose(content)
    except RecursionError:
        raise BadInputError(_TOO_DEEP, path) from None
    except ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise BadInputError(f"not readable as text ({error.reason}); save it as UTF-8", path, line) from None
    except MarkedYAMLError as error:
        raise _syntax_error(error, path, content) from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        # The scanner lets the built-in ones through for a bad escape or version directive.
        raise BadInputError(f"not valid YAML: {error}", path) from None
    if root is None:
        raise BadInputError("the spec is empty; `verifier init MODEL` writes one to start from", path)
    return root


def _syntax_error(error: MarkedYAMLError, path: Path, content: bytes) -> BadInputError:
    problem = str(error.problem)
    if error.context and error.context_mark:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    remedies = (remedy for sign, remedy in _SYNTAX_REMEDIES.items() if sign in problem)
    remedy = next(remedies, "check the brackets, quotes and indentation")
    if "\N{NO-BREAK SPACE}".encode() in content:
        remedy = f"replace the file's non-breaking spaces by plain ones, or {remedy}"
    line = error.problem_mark.line + 1 if error.problem_mark else None
    return BadInputError(f"not valid YAML: {problem}; {remedy}", path, line)


class _NodeConverter:
    def __init__(self, path: Path) -> None:
        self.lines: dict[Place, int] = {}
        self._path = path
        self._values = self._characters = 0

    def _error(self, problem: str, node: Node) -> BadInputError:
        return BadInputError(problem, self._path, node.start_mark.line + 1)

    def _check_node(self, node: Node, depth: int) -> None:
        """Counts the node against the limits, and refuses control characters and tags."""
        self._values += 1
        if isinstance(node, ScalarNode):
            self._characters += len(node.value)
            if re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", node.value):
                raise self._error("this text holds a control character; write paths with /", node)
        if depth > MAX_DEPTH:
            raise self._error(_TOO_DEEP, node)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values and {MAX_CHARACTERS:,} characters"
            raise self._error(f"with its aliases written out, a spec may have at most {limits}", node)
        # YAML drops a lone `!` as an empty tag, which would turn `! (q > 0)` into its opposite.
        first = node.start_mark.buffer[node.start_mark.pointer]
        if first == "!" or not str(node.tag).startswith(_STANDARD_TAG):
            raise self._error("YAML tags are not supported; to negate a condition, write `not`", node)

    def convert(self, node: Node, place: Place, depth: int) -> object:
        self._check_node(node, depth)
        self.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, SequenceNode):
            self._refuse_decimal_commas(node)
            return [self.convert(item, (*place, i), depth + 1) for i, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            entries = self._entries(node, depth)
            self.lines.update({(*place, name): key.start_mark.line + 1 for name, (key, _) in entries.items()})
            return {
                name: self.convert(item, (*place, name), depth + 1) for name, (_, item) in entries.items()
            }
        return None if node.tag == f"{_STANDARD_TAG}null" else node.value

    def _entries(self, mapping: Node, depth: int) -> dict[str, tuple[Node, Node]]:
        """Returns keys and values in the order written. Direct keys override those that `<<` merges in."""
        if not isinstance(mapping, MappingNode):
            raise self._error("`<<` merges a mapping, as in `<<: *defaults`", mapping)
        entries: dict[str, tuple[Node, Node]] = {}
        direct: dict[str, Node] = {}
        for key, value in mapping.value:
            self._check_node(key, depth)
            if not isinstance(key, ScalarNode):
                raise self._error("a key must be plain text", key)
            if key.value in direct:
                first = direct[key.value].start_mark.line + 1
                raise self._error(f"the key {key.value!r} is already on line {first}; keep one of them", key)
            direct[key.value] = key
            if key.tag != f"{_STANDARD_TAG}merge":
                entries[key.value] = key, value
                continue
            for source in value.value if isinstance(value, SequenceNode) else [value]:
                self._check_node(source, depth + 1)
                for name, entry in self._entries(source, depth + 1).items():
                    entries.setdefault(name, entry)
        return entries

    def _refuse_decimal_commas(self, sequence: SequenceNode) -> None:
        """Refuses `[0,5, 1,5]`, which is four numbers. Its uneven spacing shows that two were meant."""
        if not sequence.flow_style or not all(isinstance(item, ScalarNode) for item in sequence.value):
            return
        pairs = list(itertools.pairwise(sequence.value))
        tight = [(a, b) for a, b in pairs if b.start_mark.index == a.end_mark.index + 1]
        for a, b in tight if len(tight) < len(pairs) else []:
            if re.fullmatch(r"[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?", typed := f"{a.value},{b.value}"):
                remedy = f"{DECIMAL_COMMA}, or put a space after each comma"
                raise self._error(f"{typed} looks like a decimal comma; {remedy}", a)
