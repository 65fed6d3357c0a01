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
_UNKNOWN_UNIT = re.compile(r"(?i)(?!bad|#)[^\s0-9]{1,12}[0-9]?(/\S{1,12}| p[aeor]{2} \S{1,12})?")
"""A word, or a quotient of two, such as `Fuß pro Sekunde`. Tags such as `TI101` and descriptions are none."""
_UNITS_IN_WORDS = r"(?i)\bunits?\W+\w|\w\W+units?\b"


def same_unit(first: str, second: str) -> bool:
    """Compares two spellings of a unit: `p.u.` is `pu`, and `°C` is `degC`, but `mW` is not `MW`."""
    one, other = (
        re.sub(r"deg(rees?)?(?=.)|[\s.°*·^()\[\]]", "", canonical(u).casefold()) for u in (first, second)
    )
    milli_against_mega = any(
        re.match("m[A-Z]", a) and b[:1] == "M" for a, b in [(first, second), (second, first)]
    )
    return one == other and not milli_against_mega


def check_unit(unit: str, quantity: Quantity, line: int | None, remedy: str = "") -> None:
    unit = unit.strip("()[] ")
    if unit.strip("-") and quantity.unit and not same_unit(unit, quantity.unit):
        raise BadInputError(
            f"{quantity.name} is in {unit} here but in {quantity.unit} in the spec; convert the column, or "
            f"spell the unit as the spec does if they are the same{remedy}",
            line=line,
        )


def is_unit(word: str) -> bool:
    return bool(_UNIT.fullmatch(canonical(word)))


def unit_rows(
    remarks: Mapping[int, list[str]],
    quantities: Mapping[int, Quantity],
    titles: Sequence[str],
    header: int,
    is_heading: bool,
) -> list[int]:
    """Finds the lines of units among rows without readings, and checks all of these against the spec.

    `quantities` are by column, and `header` is the line of the titles. If these rows stand around it and none
    has a known unit, a row with a short word for each quantity is taken for units in another language.
    """
    under = quantities or {c: Quantity("") for c in range(1, len(titles))}

    def is_aligned(line: int, cells: list[str]) -> bool:
        """Tells a row with a cell for each column from a sentence, or from a setting above the header."""
        if len(cells) < 2 <= len(titles) or (0 in quantities and re.search(_UNITS_IN_WORDS, cells[0])):
            return False
        return line > header or not cells[0] or len(cells) == len(titles)

    aligned = {line: cells for line, cells in remarks.items() if is_aligned(line, cells)}
    found = [line for line, cells in aligned.items() if _states_units(cells, under)]
    unstated = {c: each for c, each in under.items() if not (each.unit and titles[c].endswith((")", "]")))}
    if is_heading and not found:
        near = [line for line in aligned if line > header or (quantities and line == header - 1)]
        found = [line for line in near if _may_state_units(aligned[line], unstated, line < header)][:1]
    for line, cells in remarks.items():
        if line not in found:
            _check_note(" ".join(cells), [*quantities.values()], line)
            continue
        for column, quantity in quantities.items():
            if column < len(cells) and not UNIT_LABEL.match(cells[column]):
                check_unit(cells[column], quantity, line, "; or delete this line if it gives no units")
    return found


def _states_units(cells: Sequence[str], quantities: Mapping[int, Quantity]) -> bool:
    """Tells whether a row says that it holds units, or has one under a quantity."""
    under = [(cells[c], quantity.unit) for c, quantity in quantities.items() if c < len(cells) and cells[c]]
    return any(UNIT_LABEL.match(cell) for c, cell in enumerate(cells) if c not in quantities) or any(
        is_unit(cell) or (unit and same_unit(cell, unit)) for cell, unit in under
    )


def _may_state_units(cells: Sequence[str], quantities: Mapping[int, Quantity], is_above: bool) -> bool:
    """Tells whether a row has only words that could be unknown units. Above the header it needs all."""
    words = {c: cells[c] for c in quantities if c < len(cells) and cells[c].lower() not in GAPS}
    is_labelled = 0 not in quantities and bool(
        re.match(r"(?i)desc|name|tag|type|comment|source|.*:$", cells[0])
    )
    is_labelled = is_labelled or any(word.lower() == quantities[c].name.lower() for c, word in words.items())
    is_short = all(map(_UNKNOWN_UNIT.fullmatch, words.values()))
    # One word under quantities with different units is a state, such as `Shutdown`.
    is_varied = len({*words.values()}) >= len({quantities[c].unit for c in words} - {""})
    is_whole = not is_above or all(
        c in words for c, each in quantities.items() if each.unit and each.required
    )
    return (bool(words) or "-" in cells) and is_short and is_varied and is_whole and not is_labelled


def _check_note(text: str, quantities: Sequence[Quantity], line: int) -> None:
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
