"""Tells specs from other YAML files without parsing them, so that a broken spec is an error, not a gap."""

import json
import re
from difflib import get_close_matches
from pathlib import Path

_KEYS = ("model", "inputs", "properties")
_MOST_BYTES = 1_000_000
_LIKENESS = 0.8
"""One slip in a key still leaves it this close."""
_KEY = r"""(?<!\w)["']?(\w+)["']?\s*:"""
_TELLTALE = re.compile(r"\.(onnx|json)\b|\b(then|invariant|reach|always):", re.IGNORECASE)


def is_spec(path: Path, is_named: bool) -> bool:
    """It has a spec's three keys, and a model file or a claim. On the command line, two keys will do."""
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES)
    except OSError:
        return is_named
    text = re.sub(r"(?m)^[ \t]*(#|%|---).*", "", content.decode(json.detect_encoding(content), "replace"))
    first = re.search(r"(?m)^([ \t]*)(\S)", text)
    if first is None or not (is_named or _TELLTALE.search(text)):
        return False
    found = re.findall(_KEY if first[2] == "{" else f"(?m)^{first[1]}{_KEY}", text)
    keys = {key.lower() for key in found}
    close = sum(bool(get_close_matches(key, keys, 1, _LIKENESS)) for key in _KEYS)
    return close >= len(_KEYS) - is_named and len(keys.intersection(_KEYS)) >= close - 1
