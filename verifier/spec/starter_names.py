"""Names the inputs of a starter spec after the graph's own."""

import re
from collections.abc import Sequence

from verifier.core.onnx.runtime import GraphInput
from verifier.core.spec.names import as_name, canonical

_MADE_UP = re.compile(r"onnx::.*|[^A-Za-z]*|input\.\d+")
"""Names that an exporter gave for want of one."""


def numbered(stem: str, count: int) -> list[str]:
    separator = "" if len(stem) == 1 else "_"
    return [f"{stem}{separator}{i}" for i in range(count)]


def input_names(inputs: Sequence[GraphInput], reserved: Sequence[str]) -> list[list[str]]:
    """Names the numbers of each graph input after it. No name comes twice, or is among the reserved ones."""
    taken, groups = {*reserved}, []
    for each in inputs:
        stem = "x" if _MADE_UP.fullmatch(each.name) else as_name(each.name)
        names = [stem] if each.size == 1 and len(stem) > 1 else numbered(stem, each.size)
        while taken.intersection(map(canonical, names)):
            names = numbered(stem := f"{stem}_in", each.size)
        taken.update(map(canonical, names))
        groups.append(names)
    return groups
