"""Applies the columns that say something about a reading: its quality, and its unit."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from verifier.core.spec.names import abridge
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.numbers import GAPS, truth, unwrapped
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.table import Table, doubt, role_doubt, setting
from verifier.core.trace.titles import ROLES, name_and_unit, simplified
from verifier.core.trace.units import check_unit

_GOOD = re.compile(r"good|(ok|valid|normal|gut|192|216)$")
"""The numbers are OPC DA's. 0 is not among them: it is good in OPC UA, and bad in OPC DA."""
_BAD = re.compile("bad|uncertain|questionable|invalid|suspect|stale|fault|error|schlecht|.*fail")
QUALITY, UNIT = f"{ROLES['quality']}|flag|qc", "units?|uom"


def with_companions(table: Table, quantities: Sequence[Quantity], layout: TraceSection) -> Table:
    """Checks each column of units, and makes the readings of bad quality unreadable.

    A column such as `vm_5 quality` is about one quantity. `Quality` alone is about the whole row.
    """
    stems = {
        simplified(name_and_unit(name)[0]): i
        for i in table.readings
        for name in (quantities[i].name, layout.title_of(quantities[i].name))
    }
    stems |= {re.sub("_(value|pv)$", "", stem): i for stem, i in stems.items()}
    for title, stem in companions_of(table, UNIT).items():
        if stem in stems:
            check_units(table, title, quantities[stems[stem]], np.arange(len(table)))
    companions, titles = companions_of(table, QUALITY), table.roles["quality"]
    about = {t: stems[stem] for t, stem in companions.items() if stem in stems and t not in table.declared}
    if layout.quality is None:
        titles = [*dict.fromkeys([*titles, *about])]
    for title in titles:
        cells = table.others[title]
        codes = [*map(_code, cells.coded[1])]
        bad = ~np.array([*map(_good_codes(codes, title, layout), codes)])[cells.coded[0]]
        table = table.distrusting(bad, title, cells, about.get(title))
    others = {simplified(name_and_unit(title)[0]) for title in table.others}
    of_others = [title for title, stem in companions.items() if stem in others]
    return replace(table, roles=table.roles | {"quality": titles}, declared=[*table.declared, *of_others])


def companions_of(table: Table, word: str) -> dict[str, str]:
    """Finds the titles that have this word at either end, and returns the rest of each."""
    pattern = re.compile(f"(?P<before>.+?)_?(?:{word})|(?:{word})_(?P<after>.+)")
    parts = {title: pattern.fullmatch(simplified(title)) for title in table.others}
    return {title: match["before"] or match["after"] for title, match in parts.items() if match}


def check_units(table: Table, title: str, quantity: Quantity, rows: np.ndarray) -> None:
    codes, texts = table.others[title].coded
    for code, first in zip(*np.unique(codes[rows], return_index=True), strict=True):
        check_unit(texts[code], quantity, int(table.lines[rows[first]]))


def refuse_unplaced_qualities(table: Table, layout: TraceSection) -> None:
    """Refuses a column without a role that says `Good` and `Bad`."""
    for title in table.unplaced if layout.quality is None else ():
        says_good = any(cell.lower().startswith("good") for cell in table.others[title].sample)
        if says_good and (bad := table.others[title].where(re.compile("(?i)bad").match)).any():
            raise role_doubt(title, "may give the readings' quality", "quality", table.lines[bad.argmax()])


def _code(text: str) -> str:
    return re.sub(r"(?<=[0-9])\.0*$", "", unwrapped(text))


def _good_codes(codes: list[str], title: str, layout: TraceSection) -> Callable[[str], bool]:
    """Returns the test of a column's codes. It refuses those that could be either, or a mode of operation."""
    if layout.good is not None:
        return {*map(_code, layout.good)}.__contains__
    name = simplified(title)
    if name.endswith("questionable"):
        return lambda code: not code or truth(code) is False
    if name.endswith(("valid", "validity", "good")):
        return lambda code: not code or bool(truth(code) or _GOOD.match(code))
    if any(re.match("good|192|216", code) for code in codes):  # Beside OPC's word for it, no other is good.
        return lambda code: not code or bool(_GOOD.match(code))
    if len(codes) > 1 and not all(code in GAPS or _GOOD.match(code) or _BAD.match(code) for code in codes):
        remedy = f"say which of {abridge(map(repr, codes), 6)} are good, as in {setting('good', 'CODE')}"
        raise doubt(title, "may give the readings' quality", remedy)
    return lambda code: not _BAD.match(code)
