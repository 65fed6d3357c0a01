"""Applies the columns that say something about a reading: its quality, and its unit."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from verifier.core.spec.names import abridge
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.numbers import unwrapped
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.table import Table, matches, overwritten, setting
from verifier.core.trace.titles import ROLES, name_and_unit, simplified
from verifier.core.trace.units import check_unit
from verifier.runtime.arrays import Flags
from verifier.runtime.errors import BadInputError

_TRUE, _FALSE = r"^(true|yes|1(\.0*)?)$", r"^(false|no|0(\.0*)?)$"
_GOOD = r"^(good|(ok|valid|normal|gut|(192|216)(\.0*)?)$)"
"""The numbers are OPC DA's. 0 is not among them: it is good in OPC UA, and bad in OPC DA."""
_BAD = "^(bad|uncertain|questionable|invalid|suspect|stale|fault|error|schlecht)|fail"
_QUALITY = f"{ROLES['quality']}|flag|qc"
_SAMPLE = 1000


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
    for title, stem in _companions(table, "units?|uom").items():
        if stem in stems:
            check_units(table, title, quantities[stems[stem]])
    about = {title: stems[stem] for title, stem in _companions(table, _QUALITY).items() if stem in stems}
    titles = table.roles["quality"]
    if layout.quality is None:
        titles = [*dict.fromkeys([*titles, *about])]
    readings = dict(table.readings)
    for title in titles:
        bad = is_bad(table, title, layout)
        for i in [about[title]] if title in about else table.readings:
            readings[i] = overwritten(readings[i], bad, f"{title}: " + table.text(title))
    return replace(table, readings=readings, roles=table.roles | {"quality": titles})


def _companions(table: Table, word: str) -> dict[str, str]:
    """Finds the titles that have this word at either end, and returns the rest of each."""
    pattern = re.compile(f"(?P<before>.+?)_?(?:{word})|(?:{word})_(?P<after>.+)")
    parts = {title: pattern.fullmatch(simplified(title)) for title in table.others}
    return {title: match["before"] or match["after"] for title, match in parts.items() if match}


def check_units(table: Table, title: str, quantity: Quantity) -> None:
    cells = table.text(title).fill_null("")
    for row in cells.arg_unique():
        check_unit(cells[row], quantity, int(table.lines[row]))


def refuse_unplaced_qualities(table: Table, layout: TraceSection) -> None:
    """Refuses a column without a role that says `Good` and `Bad`, unless it is about another column."""
    if layout.quality is not None:
        return
    titles = {simplified(name_and_unit(title)[0]) for title in table.others}
    companions = _companions(table, _QUALITY)
    for title in table.unplaced:
        cells = table.others[title]
        if cells.dtype != pl.String or companions.get(title) in titles:
            continue
        if matches(cells.head(_SAMPLE), "(?i)^good").any() and (bad := matches(cells, "(?i)^bad")).any():
            raise BadInputError(
                f"the column {title!r} may give the readings' quality; write {setting('quality', title)} "
                f"or {setting('ignore', title)} in the spec",
                line=int(table.lines[bad][0]),
            )


def is_bad(table: Table, title: str, layout: TraceSection) -> Flags:
    """Flags the rows that a column of qualities does not call good."""
    cells = table.text(title)
    written = cells.drop_nulls().unique(maintain_order=True)
    is_good = _are_good(unwrapped(written), title, layout)
    return cells.is_in(written.filter(~is_good).to_list()).fill_null(False).to_numpy()


def _are_good(codes: pl.Series, title: str, layout: TraceSection) -> Flags:
    """Judges a column's distinct codes. It refuses those that could be either, or be a mode of operation."""
    if layout.good is not None:
        return codes.str.replace(r"\.0*$", "").is_in([code.lower() for code in layout.good]).to_numpy()
    name, is_empty = simplified(title), matches(codes, "^$")
    if name.endswith("questionable"):
        return matches(codes, _FALSE) | is_empty
    if name.endswith(("valid", "validity", "good")):
        return matches(codes, f"{_TRUE}|{_GOOD}") | is_empty
    good, bad = matches(codes, _GOOD), matches(codes, _BAD)
    if matches(codes, "^(good|192|216)").any():  # Beside OPC's own word for it, nothing else is good.
        return good | is_empty
    if len(codes) > 1 and not (good | bad | is_empty).all():
        raise BadInputError(
            f"the column {title!r} may give the readings' quality. Of {abridge(map(repr, codes), 6)}, "
            f"say in the spec which are good, as in {setting('good', 'CODE')}, or write "
            f"{setting('ignore', title)}"
        )
    return ~bad
