"""Lists a grid's equipment for the report. A recheck derives the same rows, so they are in the format."""

from collections.abc import Iterator

from verifier.core.grid.grid import Grid
from verifier.core.grid.pandapower_json import Row

_MOST_OF_A_SORT = 40
"""Of lines, transformers, loads or generators. The rest are only in the grid's file."""


def equipment_of(grid: Grid) -> list[tuple[str, str, str]]:
    """Returns rows of text: an element's name in a spec, its place, and its size."""
    assert grid.net is not None
    powers = {"load": grid.loads, "sgen": grid.sgens}
    rows = list[tuple[str, str, str]]()
    for table in ("trafo", "line", "load", "sgen"):
        elements = {each.number: each for each in powers.get(table, ())}
        listed = []
        for row in grid.net.rows(table):
            if (name := f"loading_{table}_{row.number}") in grid.ratings:
                place, size = _branch(grid, row)
                listed.append((name, place, size))
            elif element := elements.get(row.number):
                power = element.power if table == "sgen" else -element.power
                size = f"{power.real + 0:.4g} MW, {power.imag + 0:.4g} Mvar at a factor of 1"
                listed.append((f"{table}_{row.number}", f"bus {_cell(row, 'bus')}{_named(row)}", size))
        rest = len(listed) - _MOST_OF_A_SORT
        rows += listed[:_MOST_OF_A_SORT] + [(f"{rest:,} more", "see the grid's file", "")] * (rest > 0)
    return rows


def _cell(row: Row, column: str) -> str:
    value = row.cells.get(column)
    return f"{value:.7g}" if isinstance(value, int | float) else "none"


def _named(row: Row) -> str:
    return f" ({row.name})" if row.name else ""


def _branch(grid: Grid, row: Row) -> Iterator[str]:
    assert grid.net is not None
    is_line = row.table == "line"
    start, end = (_cell(row, key) for key in (("from_bus", "to_bus") if is_line else ("hv_bus", "lv_bus")))
    switches = (switch.cells for switch in grid.net.rows("switch"))
    opened = (row.table[0], row.number, False)
    is_open = any(
        (cells.get("et"), cells.get("element"), cells.get("closed")) == opened for cells in switches
    )
    yield f"bus {start} to {end}{_named(row)}" + ", open at one end" * is_open
    parallel = f", {_cell(row, 'parallel')} in parallel" * (row.cells.get("parallel") not in (None, 1))
    if is_line:
        bus = grid.details.get(row.whole("from_bus"))
        yield (f"{bus.kv:g} kV, " if bus else "") + f"rated {_cell(row, 'max_i_ka')} kA{parallel}"
    else:
        tap = f", tap at {_cell(row, 'tap_pos')}" * row.has("tap_pos")
        voltages = f"{_cell(row, 'vn_hv_kv')}/{_cell(row, 'vn_lv_kv')} kV"
        yield f"{voltages}, rated {_cell(row, 'sn_mva')} MVA{tap}{parallel}"
