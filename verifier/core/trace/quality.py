"""Applies the columns that say something about a reading: its quality, and its unit."""

import re
from collections.abc import Mapping, Sequence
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
_GOOD = r"^(good|ok$|valid$|normal$|gut$|true$|(192|216)(\.0*)?$)"
"""The numbers are OPC DA's. 0 is not among them: it is good in OPC UA, and bad in OPC DA."""
_BAD = r"^(bad|uncertain|questionable|invalid|suspect|stale|fault|error|fail|schlecht|false$)"


def with_companions(table: Table, quantities: Sequence[Quantity], layout: TraceSection) -> Table:
    """Checks each column of units, and makes the readings of bad quality unreadable.

    A column such as `vm_5 quality` is about one quantity. `Quality` alone is about the whole row.
    """
    stems = {
        simplified(name_and_unit(name)[0]): i
        for i in table.readings
        for name in (quantities[i].name, layout.title_of(quantities[i].name))
    }
    stems |= {re.sub("_(value|pv)$", "", stem): i for stem, i in stems.items() if stem.count("_")}
    for title, i in _companions(table, stems, "units?|uom").items():
        check_units(table, title, quantities[i])
    found = _companions(table, stems, f"{ROLES['quality']}|flag|qc")
    for title in [*found] if layout.quality is not None else ():
        if title not in table.roles["quality"]:
            del found[title]
    readings, titles = dict(table.readings), [*dict.fromkeys([*table.roles["quality"], *found])]
    for title in titles:
        bad, reason = is_bad(table, title, layout), f"{title}: " + table.text(title)
        for i in [found[title]] if title in found else table.readings:
            readings[i] = overwritten(readings[i], bad, reason)
    return replace(table, readings=readings, roles=table.roles | {"quality": titles})


def _companions(table: Table, stems: Mapping[str, int], suffix: str) -> dict[str, int]:
    """Finds the titles that are a quantity's with this word before or after it."""
    pattern = re.compile(f"(?P<before>.+?)_?(?:{suffix})|(?:{suffix})_(?P<after>.+)")
    parts = {title: pattern.fullmatch(simplified(title)) for title in table.others}
    named = {title: match["before"] or match["after"] for title, match in parts.items() if match}
    return {title: stems[stem] for title, stem in named.items() if stem in stems}


def check_units(table: Table, title: str, quantity: Quantity) -> None:
    cells = table.text(title).fill_null("")
    for row in cells.arg_unique():
        check_unit(cells[row], quantity, int(table.lines[row]))


def is_bad(table: Table, title: str, layout: TraceSection) -> Flags:
    """Flags the rows that a column of qualities does not call good. It refuses codes that could be either."""
    cells = table.text(title)
    codes = unwrapped(cells.drop_nulls().unique(maintain_order=True)).alias("codes")
    if layout.good is not None:
        good = codes.str.replace(r"\.0*$", "").is_in([code.lower() for code in layout.good]).to_numpy()
    elif flag := re.search("(valid|good|questionable)$", simplified(title)):
        good = matches(codes, _FALSE if flag[1] == "questionable" else _TRUE) | (codes == "").to_numpy()
    else:
        good, bad, empty = matches(codes, _GOOD), matches(codes, _BAD), (codes == "").to_numpy()
        if not good.any() and len(codes) > 1 and not (bad | empty).all():
            raise BadInputError(
                f"the column {title!r} may give the readings' quality. Of {abridge(map(repr, codes), 6)}, "
                f"say in the spec which are good, as in {setting('good', 'CODE')}, or write "
                f"{setting('ignore', title)}"
            )
        good = good | empty if good.any() else ~bad
    refused: pl.Series = cells.drop_nulls().unique(maintain_order=True).filter(~good)
    return cells.is_in(refused.to_list()).fill_null(False).to_numpy()
