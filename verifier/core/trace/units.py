"""Compares the units that a log states with the spec's. Nothing is ever converted."""

import re
from collections.abc import Mapping, Sequence

from verifier.core.spec.names import canonical
from verifier.core.trace.numbers import GAPS
from verifier.core.trace.quantity import Quantity
from verifier.runtime.errors import BadInputError

UNIT_LABEL = re.compile(r"(?i)\W*((eng\w*|eu)\W*)?(units?|uom|einheit(en)?|unités?)(\b|_|abbr|name)|eu$")

_SYMBOL = (
    r"[GMkhdcmμn]?(m|s|g|V|A|Wh?|VA[Rr]?|var|J|N|Nm|Pa|bar|Hz|[lL]|rad|Ω)|°\s?[CFK]?|deg\s?[CFK]?|[CFK%h]|p\.?u\.?"
    r"|ft|feet|in|inch(es)?|yd|mi|mph|kph|kn|min|sec|rpm|psi|lbf?|gal|gpm|cfm|hp|BTU|(centi|milli|kilo)?met(re|er)s?"
    r"|(?i:ft|feet|fps|knots?|[cmk]m|[km](wh?|va?r?)|bar|celsius|fahrenheit|kelvin|degrees)"
)
_UNIT = re.compile(rf"[(\[].+[)\]]|(1/)?({_SYMBOL})(\^?-?\d)?([/*· ]({_SYMBOL})(\^?-?\d)?)*")


def same_unit(first: str, second: str) -> bool:
    """Compares two spellings of a unit: `p.u.` is `pu`, and `°C` is `degC`, but `mW` is not `MW`."""
    one, other = (
        re.sub(r"deg(rees?)?(?=.)|[\s.°*·^()\[\]]", "", canonical(u).casefold()) for u in (first, second)
    )
    milli_against_mega = any(
        re.match("m[A-Z]", a) and b[:1] == "M" for a, b in [(first, second), (second, first)]
    )
    return one == other and not milli_against_mega


def check_unit(unit: str, quantity: Quantity, line: int | None) -> None:
    unit = unit.strip("()[] ")
    if unit.strip("-") and quantity.unit and not same_unit(unit, quantity.unit):
        raise BadInputError(
            f"{quantity.name} is in {unit} here but in {quantity.unit} in the spec; convert the column, or "
            "spell the unit as the spec does if they are the same",
            line=line,
        )


def is_unit(word: str) -> bool:
    return bool(_UNIT.fullmatch(canonical(word)))


def states_units(cells: Sequence[str], quantities: Mapping[int, Quantity]) -> bool:
    """Tells whether a row says that it holds units, or has one under a quantity. The keys are columns."""
    under = [(cells[c], quantity.unit) for c, quantity in quantities.items() if c < len(cells) and cells[c]]
    return any(UNIT_LABEL.match(cell) for c, cell in enumerate(cells) if c not in quantities) or any(
        is_unit(cell) or (unit and same_unit(cell, unit)) for cell, unit in under
    )


def may_state_units(cells: Sequence[str], quantities: Mapping[int, Quantity]) -> bool:
    """Tells whether the row right below a header has only words that could be unknown units."""
    words = {c: cells[c] for c in quantities if c < len(cells) and cells[c].lower() not in GAPS}
    is_labelled = 0 not in quantities and re.match(r"(?i)desc|name|tag|type|comment|source", cells[0])
    is_short = all(re.fullmatch(r"(?i)(?!bad|#)\S{1,12}", word) for word in words.values())
    # One word under quantities with different units is a state, such as `Shutdown`.
    is_varied = len({*words.values()}) >= len({quantities[c].unit for c in words} - {""})
    return (bool(words) or "-" in cells) and is_short and is_varied and not is_labelled


def check_note(text: str, quantities: Sequence[Quantity], line: int) -> None:
    """Refuses a remark such as `position in ft`, or `Units: ft, ft/s` if the spec has no such unit."""
    text, with_units = canonical(text), [each for each in quantities if each.unit]
    for quantity in with_units:
        stated = rf"(?i)\b{re.escape(quantity.name)}(?:\W+(?:in|units?))*[\s:=(\[]+([^\s,;)\]]+)"
        for word in re.findall(stated, text):
            if word != "in" and is_unit(word):
                check_unit(word, quantity, line)
    if with_units and re.search(r"(?i)\bunits\b|\bunit\s*[:=,;]|\ball\b.*\bin\b", text):
        for word in re.findall(r"[^\s,;:=()\[\]]{2,}", text):
            if word != "in" and is_unit(word) and not any(same_unit(word, q.unit) for q in with_units):
                raise BadInputError(
                    f"this line names the unit {word}, which the spec does not use; convert the columns, or "
                    "delete the line if it is about others",
                    line=line,
                )
