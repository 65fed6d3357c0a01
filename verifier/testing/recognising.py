"""Tells specs from other YAML files without parsing them, so that a broken spec is an error, not a gap.

Other tools use the keys `model`, `inputs` and `properties` too, and a spec may have any of them wrong. So a
key counts for little, and what stands under it for more: a model file, numeric ranges, and comparisons.
"""

import json
import re
from collections.abc import Iterator
from difflib import get_close_matches
from enum import Enum, auto
from itertools import islice, pairwise
from pathlib import Path

_KEYS = "name", "model", "arithmetic", "inputs", "outputs", "assume", "plant", "properties"
_MOST_BYTES = 1_000_000
"""Twice the largest spec."""
_MOST_KEYS = 100
_LIKENESS = 0.8
"""One slip in a key still leaves it this close."""

_NUMBER = r"[-+\N{MINUS SIGN}]?\.?\d[\d._eE+/-]*+"
_COMPARISON = r"[\w)] *+(?:[<>]=?|==|[\N{LESS-THAN OR EQUAL TO}\N{GREATER-THAN OR EQUAL TO}]) *+[-+.(\w]"
_FILE = r"""\s*+(?:[^\n]{,200}?\s*+\bfile["']?:)?[^\n:]{,500}?(?::[\\/][^\n:]{,500}?)?\.%s\b"""
_ONNX_FILE, _MODEL_FILE = (re.compile(_FILE % end, re.IGNORECASE) for end in ("onnx", "(?:onnx|json)"))
_RANGE = re.compile(
    rf"""[:\s]\s?\[\s*+{_NUMBER}\s*+,\s*+{_NUMBER}\s*+\]|\b(?:range|values)["']?:\s*+(?:-\s|\[)\s*+{_NUMBER}"""
)
_CLAIM = re.compile(
    rf"""\b(?:then|invariant|reach|always|at_rest)["']?:"""
    rf"""\s*+[^\n:]{{,300}}?(?:\n\s*+[^\n:]{{,300}}?)?{_COMPARISON}"""
    r"""|\bmax_(?:jump|cosine_distance)["']?:""",
    re.IGNORECASE,
)
_MODEL_KEY = re.compile(r"""\bmodel["']?:""", re.IGNORECASE)
_BLOCK_KEY = re.compile(r"""(?m)^([^\S\n]*+)["']?(\w[\w -]{,50}+)["']?[^\S\n]*+(?::|$)""")
_FLOW_TOKEN = re.compile(r"""(?<!\w)["']?(\w++)["']?\s*+:|([\[{])|([\]}])""")


class Likeness(Enum):
    OTHER = auto()
    DOUBTFUL = auto()
    """It names a model file and inputs but claims nothing. It is a spec if it loads as one."""
    SPEC = auto()


def is_spec(path: Path, is_named: bool) -> bool:
    return likeness(path, is_named) is Likeness.SPEC


def likeness(path: Path, is_named: bool) -> Likeness:
    """Tells whether a file is a spec. If it is named on the command line, two main keys are enough."""
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES)
    except OSError:
        return Likeness.SPEC if is_named else Likeness.OTHER
    text = content.decode(json.detect_encoding(content), "replace").replace("\r\n", "\n").replace("\r", "\n")
    text = re.sub(r"(?m)^(?:%.*|---|[<=>|]{7}.*)|(?<!\S)#.*", "", text)
    known, unknown = dict[str, str](), list[str]()
    for key, value in _sections(text):
        word = key[:50].strip().lower()
        model = _MODEL_KEY.search(value) if get_close_matches(word, ["policies"], 1, _LIKENESS) else None
        if model and _ONNX_FILE.match(value, model.end()):
            known |= {"model": value[model.end() :], "inputs": value, "outputs": value}
        elif close := get_close_matches(word, _KEYS, 1, _LIKENESS):
            known[close[0]] = known.get(close[0], "") + value
        else:
            unknown.append(value)
    if is_named and len(known.keys() & {"model", "inputs", "properties"}) >= 2:
        return Likeness.SPEC
    return _classify(known, unknown)


def _classify(known: dict[str, str], unknown: list[str]) -> Likeness:
    """Weighs the text under each of a spec's keys, `known`, and that under the other keys."""

    def under(key: str) -> list[str]:
        """Gives the key's section or, as a missing one may stand under another name, all unknown ones."""
        return [known[key]] if key in known else unknown

    has_file = bool(_MODEL_FILE.match(known.get("model", ""))) or any(map(_ONNX_FILE.match, under("model")))
    has_ranges = any(map(_RANGE.search, under("inputs")))
    has_model, has_inputs = has_file or "model" in known, has_ranges or "inputs" in known
    properties = known.get("properties", "")
    # After a slip in the indentation, the claims stand under whichever key comes before them.
    if any(map(_CLAIM.search, [*known.values(), *unknown])):
        parts = has_model + has_inputs + bool(_CLAIM.search(properties))
        if parts >= 2 and (has_file or has_ranges):
            return Likeness.SPEC
    comparisons = [
        line
        for section in under("properties")
        for line in section.splitlines()
        if re.search(_COMPARISON, line)
    ]
    if comparisons and has_model and has_inputs and (has_file or has_ranges):
        # A package's version is a comparison too, but not of an output.
        outputs = {"y0", *re.findall(r"[^\W\d]\w*", known.get("outputs", ""))}
        is_about_outputs = not outputs.isdisjoint(re.findall(r"\w+", " ".join(comparisons)))
        if is_about_outputs or (properties and has_file and has_ranges):
            return Likeness.SPEC
    if not (has_file and has_inputs) or len(unknown) > 1:
        return Likeness.OTHER
    if has_ranges and any(map(_is_empty, under("properties"))):
        return Likeness.SPEC
    has_numbers = has_ranges or re.search(rf":\s*+\[?{_NUMBER}", known["inputs"])
    is_list = _is_empty(properties) or properties.lstrip().startswith(("-", "["))
    return Likeness.DOUBTFUL if has_numbers and is_list else Likeness.OTHER


def _is_empty(value: str) -> bool:
    return "".join(value.split()).rstrip(",}") in ("", "[]", "{", "~", "null", "-")


def _sections(text: str) -> Iterator[tuple[str, str]]:
    """Yields the first top-level keys, each with the text up to the next."""
    if text.lstrip().startswith("{") and not text.lstrip().startswith("{{"):
        keys = [(key[1], key.start(), key.end()) for key in islice(_flow_keys(text), _MOST_KEYS)]
    else:
        found = [*_BLOCK_KEY.finditer(text)]
        indent = min((len(key[1]) for key in found), default=0)
        # The first key may be indented by mistake, and so may another, by one space.
        top = (key for key in found if key is found[0] or len(key[1]) <= indent + 1)
        keys = [(key[2], key.start(), key.end()) for key in islice(top, _MOST_KEYS)]
    for (key, _, start), (_, end, _) in pairwise([*keys, ("", len(text), 0)]):
        yield key, text[start:end]


def _flow_keys(text: str) -> Iterator[re.Match[str]]:
    depth = 0
    for token in _FLOW_TOKEN.finditer(text):
        depth += bool(token[2]) - bool(token[3])
        if token[1] and depth == 1:
            yield token
