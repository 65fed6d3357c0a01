"""Writes small pandapower files without pandapower, and draws random ones.

    file = feeder(4).save(tmp_path / "grid.json")

    grid = GridFile()
    high, low = grid.bus(110), grid.bus(20)
    grid.add("ext_grid", bus=high)
    grid.add("trafo", hv_bus=high, lv_bus=low, tap_pos=2)
    grid.add("load", bus=low, p_mw=3)

`solved(file)` gives the net after pandapower's own power flow, which takes 2 s to import.
"""

import copy
import json
import warnings
from functools import cache, partial

from hypothesis import strategies as st

_ELEMENT = {"name": None, "in_service": True}
_POWER = _ELEMENT | {"p_mw": 0.0, "q_mvar": 0.0, "scaling": 1.0}
_TAP = {"tap_side": "hv", "tap_neutral": 0.0, "tap_pos": 0.0, "tap_step_percent": 1.5, "tap_step_degree": 0.0}
_WINDINGS = (
    _ELEMENT
    | _TAP
    | {"tap_changer_type": "Ratio", "tap_dependency_table": False, "pfe_kw": 14.0, "i0_percent": 0.1}
    | {"vn_hv_kv": 110.0}
)
DEFAULTS = {
    "bus": _ELEMENT | {"vn_kv": 20.0},
    "ext_grid": _ELEMENT | {"vm_pu": 1.0, "va_degree": 0.0, "slack_weight": 1.0},
    "load": _POWER | {f"const_{kind}_{part}_percent": 0.0 for kind in "zi" for part in "pq"},
    "sgen": _POWER,
    "storage": _POWER,
    "motor": _ELEMENT
    | {
        "pn_mech_mw": 0.1,
        "loading_percent": 80.0,
        "cos_phi": 0.85,
        "efficiency_percent": 93.0,
        "scaling": 1.0,
    },
    "ward": _ELEMENT | {"ps_mw": 0.0, "qs_mvar": 0.0, "pz_mw": 0.0, "qz_mvar": 0.0},
    "shunt": _ELEMENT | {"p_mw": 0.0, "q_mvar": 0.0, "vn_kv": None, "step": 1.0},
    "switch": {"name": None, "et": "b", "closed": True, "z_ohm": 0.0, "in_ka": None},
    "line": _ELEMENT
    | {"length_km": 1.0, "r_ohm_per_km": 0.5, "x_ohm_per_km": 0.4, "c_nf_per_km": 0.0, "g_us_per_km": 0.0}
    | {"max_i_ka": 0.2, "df": 1.0, "parallel": 1},
    "trafo": _WINDINGS
    | {"sn_mva": 25.0, "vn_lv_kv": 20.0, "vk_percent": 12.0, "vkr_percent": 0.4, "shift_degree": 0.0}
    | {"df": 1.0, "parallel": 1},
    "trafo3w": _WINDINGS
    | {"sn_hv_mva": 40.0, "sn_mv_mva": 25.0, "sn_lv_mva": 15.0, "vn_mv_kv": 20.0, "vn_lv_kv": 10.0}
    | {"vk_hv_percent": 10.0, "vk_mv_percent": 7.0, "vk_lv_percent": 11.0, "tap_at_star_point": False}
    | {"vkr_hv_percent": 0.3, "vkr_mv_percent": 0.32, "vkr_lv_percent": 0.35}
    | {"shift_mv_degree": 0.0, "shift_lv_degree": 0.0},
    "impedance": _ELEMENT
    | {"rft_pu": 0.01, "xft_pu": 0.02, "rtf_pu": 0.01, "xtf_pu": 0.02, "sn_mva": 10.0}
    | {"gf_pu": 0.0, "bf_pu": 0.0, "gt_pu": 0.0, "bt_pu": 0.0},
}


class GridFile:
    """`tables` holds the rows by table and index, and `entries` all else, such as `f_hz`."""

    def __init__(self, **entries):
        self.tables = {}
        self.entries = {"version": "3.5.0", "format_version": "3.3.0", "f_hz": 50.0, "sn_mva": 1.0} | entries

    def __repr__(self):
        return f"GridFile({self.entries}, {self.tables})"

    def add(self, table, index=None, **cells):
        """Adds a row with pandapower's column names, and returns its index."""
        rows = self.tables.setdefault(table, {})
        index = max(rows, default=-1) + 1 if index is None else index
        rows[index] = DEFAULTS.get(table, _ELEMENT) | cells
        return index

    def bus(self, vn_kv=20.0, **cells):
        return self.add("bus", vn_kv=float(vn_kv), **cells)

    def line(self, from_bus, to_bus, **cells):
        return self.add("line", from_bus=from_bus, to_bus=to_bus, **cells)

    def document(self):
        tables = {name: _frame(rows) for name, rows in self.tables.items()}
        return {
            "_module": "pandapower.auxiliary",
            "_class": "pandapowerNet",
            "_object": tables | self.entries,
        }

    def save(self, path):
        path.write_text(json.dumps(self.document()), "utf-8")
        return path


def _frame(rows):
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    data = [[cells.get(column) for column in columns] for cells in rows.values()]
    types = {column: _dtype(column, [row[i] for row in data]) for i, column in enumerate(columns)}
    content = json.dumps({"columns": columns, "index": list(rows), "data": data})
    frame = {"_module": "pandas.core.frame", "_class": "DataFrame", "_object": content}
    return frame | {"orient": "split", "dtype": types}


def _dtype(column, values):
    kinds = {type(value) for value in values}
    if str in kinds or column == "name" or column.endswith(("_type", "_side")):
        return "object"
    if kinds == {int} and column.endswith(("bus", "element", "parallel")):
        return "int64"
    return "bool" if bool in kinds else "float64"


def feeder(buses=4, p_mw=1.0, q_mvar=0.3, length_km=2.0):
    """A 20 kV line of buses. Bus 0 is the slack; line N and load N end at bus N + 1."""
    grid = GridFile()
    grid.add("ext_grid", bus=grid.bus())
    for bus in range(1, buses):
        grid.line(bus - 1, grid.bus(), length_km=length_km)
        grid.add("load", bus=bus, p_mw=p_mw, q_mvar=q_mvar)
    return grid


def every_element(**entries):
    """A meshed grid with all that the reader models, and a second island with a slack of its own."""
    grid = GridFile(**({"f_hz": 60.0, "sn_mva": 10.0} | entries))
    high, a, b, c, d, e, low = (grid.bus(kv) for kv in (110, 20, 20, 20, 20, 20, 10))
    off, alone = grid.bus(in_service=False), grid.bus()
    grid.add("ext_grid", bus=high, vm_pu=1.02, va_degree=10.0)
    grid.add("ext_grid", bus=high, vm_pu=1.02, va_degree=10.0)
    grid.add("ext_grid", bus=a, vm_pu=0.5, in_service=False)
    transformer = partial(grid.add, "trafo", hv_bus=high, shift_degree=150.0, **_SECOND_TAP, **_EVEN_LEAKAGE)
    transformer(lv_bus=a, vn_hv_kv=112.0, vn_lv_kv=20.5, tap_pos=-2.0, parallel=2, df=0.9, i0_percent=3.0)
    transformer(lv_bus=b, tap_side="lv", tap_pos=3.0, tap_neutral=1.0, tap_step_degree=40.0, tap2_pos=1.0)
    transformer(lv_bus=b, tap_changer_type="Ideal", tap_pos=2.0, i0_percent=0.0, vk_percent=20.0)
    transformer(lv_bus=c, tap_changer_type="Symmetrical", tap_pos=1.0, tap_step_degree=90.0, sn_mva=5.0)
    uneven = transformer(
        lv_bus=d, leakage_resistance_ratio_hv=0.2, leakage_reactance_ratio_hv=0.9, i0_percent=4.0
    )
    grid.add("switch", bus=high, element=uneven, et="t", closed=False)
    transformer(lv_bus=off)
    three = partial(
        grid.add, "trafo3w", hv_bus=high, mv_bus=c, lv_bus=low, shift_mv_degree=150.0, i0_percent=2.0
    )
    three(tap_pos=1.0, vn_hv_kv=111.0, shift_lv_degree=30.0)
    three(tap_pos=-2.0, tap_side="mv", tap_at_star_point=True, tap_step_degree=15.0, shift_lv_degree=30.0)
    half_open = three(tap_pos=1.0, tap_at_star_point=True, vn_lv_kv=10.5)
    grid.add("switch", bus=low, element=half_open, et="t3", closed=False)
    three(tap_pos=2.0, tap_side="lv", mv_bus=off, shift_lv_degree=30.0)
    cable = partial(grid.line, c_nf_per_km=250.0, g_us_per_km=3.0, length_km=4.0)
    for ends in ((b, a), (b, c), (c, d), (d, off), (d, e)):
        cable(*ends, parallel=2, df=0.7)
    cable(a, alone, in_service=False)
    grid.add("switch", bus=a, element=cable(a, d), et="l", closed=False)
    grid.add("switch", bus=d, element=e)
    grid.add("switch", bus=a, element=e, z_ohm=6.0)
    grid.add("switch", bus=e, element=alone, closed=False)
    grid.add("switch", bus=e, element=off)
    grid.add("impedance", from_bus=a, to_bus=c, gf_pu=0.001, bf_pu=0.02, gt_pu=0.002, bt_pu=-0.01)
    for bus in (high, a, c, e, low, off, alone):
        grid.add("load", bus=bus, p_mw=3.0, q_mvar=1.0, scaling=0.8)
    grid.add("load", bus=a, p_mw=99.0, in_service=False)
    grid.add("sgen", index=7, bus=d, p_mw=2.0, q_mvar=-0.5, scaling=0.5)
    grid.add("storage", bus=b, p_mw=0.7, q_mvar=0.1, scaling=2.0)
    grid.add("motor", bus=low, scaling=3.0)
    grid.add("ward", bus=d, ps_mw=0.3, qs_mvar=0.2, pz_mw=0.1, qz_mvar=-0.4)
    grid.add("shunt", bus=e, p_mw=0.01, q_mvar=-0.5, vn_kv=21.0, step=3.0)
    grid.add("shunt", bus=high, q_mvar=0.5)
    grid.add("ext_grid", bus=(island := grid.bus(index=40)), vm_pu=0.99)
    grid.add("load", bus=(end := grid.bus()), p_mw=1.0)
    cable(island, end)
    return grid


_SECOND_TAP = {"tap2_side": "hv", "tap2_changer_type": "Ideal", "tap2_step_degree": 0.5} | dict.fromkeys(
    ("tap2_pos", "tap2_neutral", "tap2_step_percent"), 0.0
)
_EVEN_LEAKAGE = {"leakage_resistance_ratio_hv": 0.5, "leakage_reactance_ratio_hv": 0.5}


def _between(low, high):
    return st.integers(0, 100).map(lambda step: low + (high - low) * step / 100)


_LINES = st.fixed_dictionaries(
    {
        "length_km": _between(0.2, 3),
        "r_ohm_per_km": _between(0.1, 0.8),
        "x_ohm_per_km": _between(0.1, 0.4),
        "c_nf_per_km": st.sampled_from([0.0, 10.0, 280.0]),
        "g_us_per_km": st.sampled_from([0.0, 2.0]),
        "df": st.sampled_from([1.0, 0.8]),
        "parallel": st.integers(1, 2),
    }
)
_TRANSFORMERS = st.fixed_dictionaries(
    {
        "vn_hv_kv": st.sampled_from([110.0, 112.0]),
        "vn_lv_kv": st.sampled_from([20.0, 20.5]),
        "vk_percent": _between(6, 16),
        "i0_percent": st.sampled_from([0.0, 0.1, 0.5]),
        "tap_side": st.sampled_from(["hv", "lv"]),
        "tap_pos": st.integers(-2, 2).map(float),
        "tap_step_degree": st.sampled_from([0.0, 0.0, 30.0]),
        "parallel": st.integers(1, 2),
    }
)


@st.composite
def grid_files(draw, meshed=None, transformer=None, most_buses=7):
    """Draws a 20 kV grid with one slack, whose voltages stay near 1 pu. What is None is drawn too.

    The 20 kV buses are numbered from 0, and each but the first has a load. A transformer's other bus is last.
    """
    meshed, transformer = (draw(st.booleans()) if given is None else given for given in (meshed, transformer))
    grid = GridFile(f_hz=draw(st.sampled_from([50.0, 60.0])), sn_mva=draw(st.sampled_from([1.0, 100.0])))
    buses = [grid.bus() for _ in range(draw(st.integers(3, most_buses)))]
    for bus in buses[1:]:
        ends = draw(st.permutations([draw(st.integers(0, bus - 1)), bus]))
        grid.line(*ends, **draw(_LINES))
        grid.add("load", bus=bus, p_mw=draw(_between(0.05, 1)), q_mvar=draw(_between(-0.1, 0.4)))
    for _ in range(draw(st.integers(0, 2))):
        grid.add("sgen", bus=draw(st.sampled_from(buses)), p_mw=draw(_between(0.05, 1.5)))
    if draw(st.booleans()):
        grid.add("shunt", bus=draw(st.sampled_from(buses)), q_mvar=draw(_between(-0.5, 0.5)), p_mw=0.002)
    for _ in range(draw(st.integers(int(meshed), 2))):
        ends = draw(st.permutations(buses))[:2]
        line = grid.line(*ends, **draw(_LINES))
        if not meshed:
            grid.add("switch", bus=draw(st.sampled_from(ends)), element=line, et="l", closed=False)
    slack = 0
    if transformer:
        slack, shift = grid.bus(110), draw(st.sampled_from([0.0, 150.0]))
        for bus in buses[: 1 + (meshed and draw(st.booleans()))]:
            grid.add("trafo", hv_bus=slack, lv_bus=bus, shift_degree=shift, **draw(_TRANSFORMERS))
    grid.add(
        "ext_grid", bus=slack, vm_pu=draw(_between(0.98, 1.04)), va_degree=draw(st.sampled_from([0.0, 20.0]))
    )
    return grid


@cache
def _empty_net():
    import pandapower

    return pandapower.create_empty_network()


def solved(path):
    """Opens a file that a test wrote with pandapower's own loader, and runs its power flow."""
    import pandapower

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        net = pandapower.from_json(str(path), empty_dict_like_object=copy.deepcopy(_empty_net()))
        pandapower.runpp(net, numba=False, tolerance_mva=1e-10)
    return net
