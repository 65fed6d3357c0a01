"""Writes the parts of a starter spec that come from a log."""

import json
import textwrap
from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import groupby

import numpy as np

from verifier.core.spec.names import abridge, as_runs
from verifier.core.spec.numbers import write_number
from verifier.spec.starter_yaml import quoted
from verifier.spec.trace_starter.fitting import Extent, Relation
from verifier.spec.trace_starter.starter import FromTrace

_WIDTH = 110
_KEPT_TOGETHER = "\N{NO-BREAK SPACE}"


def _comment(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="# ", subsequent_indent="# ")


def _number(value: Decimal | float) -> str:
    return write_number(Fraction(str(value)))


def _keys(*entries: str) -> str:
    return f"{{{', '.join(filter(None, entries))}}}"


def _unit(unit: str) -> str:
    return f"unit: {quoted(unit)}" if unit else ""


def _extent(extent: Extent) -> str:
    if len(extent.values) > 1:
        return f"values: [{', '.join(map(_number, extent.values))}]"
    return f"range: [{_number(extent.low)}, {_number(extent.high)}]"


def inputs_text(found: FromTrace, normalize: str) -> str:
    remark = (
        "In the model's order. Each range is that of the log, a little widened. Where you know an input's "
        "true limits, put them in and remove `from_data`."
    )
    if not normalize:
        remark += (
            " If the model was trained on normalised inputs, give each `normalize: {mean: 1.0, std: 0.05}`."
        )
    steps = f"normalize: {normalize}" if normalize else ""
    lines = (
        f"  {column.name}: {_keys(_extent(extent), _unit(column.unit), steps, 'from_data: true')}"
        for column, extent in zip(found.inputs, found.enclosure.extents, strict=True)
    )
    return "\n".join([_comment(remark), "inputs:", *lines])


def outputs_text(found: FromTrace) -> str:
    return "\n".join(
        f"  {column.name}: {_keys(_unit(column.unit), steps)}" for column, steps in found.outputs
    )


def domain_text(found: FromTrace, trace: str) -> str:
    """Writes the assumptions, a `near` to try, the layout and the guesses. `trace` is the log's path."""
    names, relations = [column.name for column in found.inputs], found.enclosure.relations
    remark = (
        f"The ranges and the assumptions marked `from_data` hold in all {found.rows:,} rows of the log. "
        f"Fitted without each fifth of the log in turn, they cover {found.coverage_in_words}. "
        "No verdict says anything about a state outside them."
    )
    lines = [_comment(remark), "assume:" if relations else f"# assume:\n#   - {_example(found)}"]
    for is_principal, group in groupby(relations, lambda relation: relation.is_principal):
        title = (
            "Principal directions in which the log is thinnest"
            if is_principal
            else "Inputs that a few others determine"
        )
        lines += [f"  # {title}", *(_assumption(relation, names) for relation in group)]
    remark = "With many inputs, it is far easier to prove the properties only around the logged states:"
    lines += ["", _comment(remark), "# near:", f"#   trace: {trace}", "#   within:", *_distances(found)]
    if found.layout:
        lines += ["", "# How to read the log.", "trace:"]
        for key, value in found.layout.items():
            if isinstance(value, dict):
                lines += [f"  {key}:", *(f"    {name}: {quoted(title)}" for name, title in value.items())]
            else:
                lines.append(f"  {key}: {json.dumps(value, ensure_ascii=False)}")
    if found.unconfirmed:
        lines += [
            "",
            "# Correct the spec where one of these guesses is wrong, and delete the list.",
            "unconfirmed:",
        ]
        lines += [f"  - {quoted(guess)}" for guess in found.unconfirmed]
    return "\n".join(lines)


def _example(found: FromTrace) -> str:
    return f"{found.inputs[0].name} <= {_number(found.enclosure.extents[0].high)}"


def middle_of(extent: Extent) -> str:
    return _number((extent.low + extent.high) / 2)


def _term(weight: float, name: str) -> str:
    factor = "" if abs(weight) == 1 else f"{_number(abs(weight))}*"
    return f"{'-' if weight < 0 else '+'}{_KEPT_TOGETHER}{factor}{name}"


def _assumption(relation: Relation, names: Sequence[str]) -> str:
    """Writes it with the input of weight 1 first. Lines are broken only between terms."""
    weights = relation.weights
    terms = [
        _term(weights[i], names[i])
        for i in sorted(np.flatnonzero(weights).tolist(), key=lambda i: weights[i] != 1)
    ]
    text = f"{_number(relation.low)} <= {' '.join(terms)[2:]} <={_KEPT_TOGETHER}{_number(relation.high)}"
    wrapped = textwrap.wrap(
        f"  - from_data: {text}",
        _WIDTH,
        subsequent_indent=" " * 8,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(wrapped).replace(_KEPT_TOGETHER, " ")


def _distances(found: FromTrace) -> Iterable[str]:
    """Suggests half a typical step for each input, but from 0.5 to 2% of its range."""
    by_distance: dict[str, list[str]] = {}
    for column, extent, move in zip(found.inputs, found.enclosure.extents, found.moves, strict=True):
        span = 0 if extent.values else float(extent.high - extent.low)
        distance = _number(float(f"{np.clip(move / 2, span / 200, span / 50):.1g}"))
        by_distance.setdefault(distance, []).append(column.name)
    for distance, names in by_distance.items():
        runs = as_runs(names)
        # YAML limits the length of a key.
        yield from (f"#     {abridge(runs[k : k + 8])}: {distance}" for k in range(0, len(runs), 8))
