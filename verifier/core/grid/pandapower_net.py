"""Picks out what the power flow depends on, in pandapower's present format, and refuses what has no model."""

import re
from pathlib import Path
from typing import Any

from verifier.core.grid.pandapower_json import (
    Net,
    Row,
    decode_table,
    is_number,
    is_table,
    read_entries,
    scalar,
    shown,
)
from verifier.runtime.errors import BadInputError

NEWEST_FORMAT = (3, 3)
"""That of pandapower 3.5, whose source this reader follows."""
MODELLED = (
    *("bus", "ext_grid", "switch", "line", "trafo", "trafo3w", "impedance"),
    *("load", "sgen", "storage", "motor", "ward", "shunt"),
)
_BY_POWER = "replace it with a load or an sgen of the power that it exchanges"
_REFUSED = {
    "gen": ("a voltage-controlled generator", "replace it with an sgen, or an ext_grid if it is the slack"),
    "xward": ("an extended ward, which controls a voltage", "replace it with a ward"),
    "controller": ("a controller", "save the grid with the taps and setpoints to be checked"),
    "asymmetric_load": ("an unbalanced load", "replace it with a load of the phases' sum"),
    "asymmetric_sgen": ("an unbalanced generator", "replace it with an sgen of the phases' sum"),
    "dcline": ("a DC line", _BY_POWER),
    "tcsc": ("a FACTS device", "replace it with an impedance"),
    **dict.fromkeys(("svc", "ssc"), ("a FACTS device", "replace it with a shunt or an sgen")),
    **dict.fromkeys(("vsc", "vsc_stacked", "vsc_bipolar", "b2b_vsc"), ("a converter", _BY_POWER)),
    **dict.fromkeys(("bus_dc", "line_dc", "load_dc", "source_dc"), ("part of a DC grid", _BY_POWER)),
}
_NO_PART_IN_THE_FLOW = re.compile(r"res_.*|_.*|.*_geodata|measurement|protection|output_writer")
_ELEMENT_COLUMN = re.compile(r"in_service|(.*_)?bus(_dc)?")

_ADDED_COLUMNS: dict[str, dict[str, Any]] = {
    "line": {"df": 1.0, "g_us_per_km": 0.0},
    "trafo": {"df": 1.0},
    "trafo3w": {"tap_at_star_point": False, "tap_step_degree": 0.0},
    "impedance": dict.fromkeys(("gf_pu", "bf_pu", "gt_pu", "bt_pu"), 0.0),
    "shunt": {"step": 1.0},
}
"""What pandapower adds to a file that is older than these columns."""
_WHERE_EMPTY: dict[str, dict[str, Any]] = {
    "switch": {"z_ohm": 0.0},
    "trafo": {"leakage_resistance_ratio_hv": 0.5, "leakage_reactance_ratio_hv": 0.5},
}

_CHOICES: dict[str, tuple[Any, ...]] = {
    "calculate_voltage_angles": (True, False, "auto"),
    "neglect_open_switch_branches": (False, True),
    "trafo_loading": ("current", "power"),
    "trafo_model": ("t", "pi"),
    "trafo3w_losses": ("hv", "mv", "lv"),
    "voltage_depend_loads": (True, False),
    **dict.fromkeys(("consider_line_temperature", "distributed_slack", "tdpf"), (False,)),
    **dict.fromkeys(("enforce_p_lims", "enforce_q_lims"), (False,)),
}
"""The values that are modelled for each option of `runpp`. The first is its default."""
_SOLVER_OPTIONS = {
    *("algorithm", "check_connectivity", "copy_constraints_to_ppc", "delta", "delta_q", "init"),
    *("init_results", "init_va_degree", "init_vm_pu", "lightsim2grid", "max_iteration", "numba"),
    *("only_v_results", "permc_spec", "recycle", "run_control", "tdpf_delay_s", "tdpf_update_r_theta"),
    *("tolerance_mva", "use_umfpack", "v_debug"),
}
"""These leave the equations as they are."""


def read_net(path: Path, warnings: list[str]) -> Net:
    """Reads the tables that the power flow needs from a pandapower file, and adds to `warnings`."""
    entries = read_entries(path)
    version = _format_of(entries, warnings)
    for name, entry in entries.items():
        if name not in MODELLED and not _NO_PART_IN_THE_FLOW.fullmatch(name):
            _refuse_elements(name, entry)
    tables = {name: decode_table(name, entries[name]) if name in entries else {} for name in MODELLED}
    if not is_number(frequency := entries.get("f_hz", 50)) or frequency <= 0:
        raise BadInputError(f"f_hz must be a number above 0, but it is {shown(frequency)}")
    net = Net(tables, float(frequency), _options(entries.get("user_pf_options") or {}))
    if version < (3, 0) and is_table(entries.get("bus_geodata")):
        for bus, cells in decode_table("bus_geodata", entries["bus_geodata"]).items():
            tables["bus"].get(bus, {})["geo"] = {"coordinates": [cells.get("x"), cells.get("y")]}
    for name in MODELLED:
        for row in net.rows(name):
            _upgrade(row, has_changer_types=version >= (3, 0))
            if name != "switch" and row.flag("in_service"):
                _refuse_dependence(row, net)
    return net


def _format_of(entries: dict[str, Any], warnings: list[str]) -> tuple[int, int]:
    """Finds the format that `convert_format` takes the file to have: at most the program's version."""
    version, is_final = _version(entries.get("version"))
    stated, stated_is_final = _version(entries.get("format_version", entries.get("version")))
    if stated <= version:
        version, is_final = stated, stated_is_final
    if not 2 <= version[0] <= NEWEST_FORMAT[0]:
        remedy = "open it in pandapower 3 and save it again"
        raise BadInputError(f"files of pandapower 2 and 3 are read, and this is of {version[0]}; {remedy}")
    if version[:2] > NEWEST_FORMAT:
        warnings.append(
            "the file's format is {}.{}, and columns that were added after {}.{} are not read".format(
                *version[:2], *NEWEST_FORMAT
            )
        )
    return (2, 99) if version == (3, 0, 0) and not is_final else (version[0], version[1])


def _version(value: object) -> tuple[tuple[int, ...], bool]:
    """Reads a version's three numbers, and tells whether it is no pre-release."""
    text = str(value) if isinstance(value, str | float) else ""
    if not (found := re.match(r"(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?(\.?(?:dev|a|b|rc))?", text)):
        raise BadInputError(
            f"the file's version must be pandapower's, such as 3.1.2, but it is {shown(value)}"
        )
    return tuple(int(part or 0) for part in found.groups()[:3]), not found[4]


def _refuse_elements(name: str, entry: Any) -> None:
    """Refuses what is in service in a table that has no model. Tables of other data may stay."""
    if name in _REFUSED:
        table, (what, remedy) = decode_table(name, entry), _REFUSED[name]
    elif is_table(entry) and _holds_elements(entry):
        table, what, remedy = decode_table(name, entry), "an unknown kind of element", "delete the table"
        name = shown(name)
    else:
        return
    rows = [Row(name, number, cells) for number, cells in table.items()]
    if active := [row for row in rows if row.flag("in_service", default=True)]:
        others = f" Of this table, {len(active)} are in service." if len(active) > 1 else ""
        raise active[0].refusal(f"cannot model {what}; take it out of service, or {remedy}.{others}")


def _holds_elements(entry: dict[str, Any]) -> bool:
    """Tells by the columns that pandapower lists beside a table. It lists none if they are not text."""
    columns = entry.get("dtype")
    return isinstance(columns, dict) and any(_ELEMENT_COLUMN.fullmatch(column) for column in columns)


def _options(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise BadInputError(f"user_pf_options must be a mapping, but it is {shown(given)}")
    options = {name: choices[0] for name, choices in _CHOICES.items()} | {"switch_rx_ratio": 2}
    for name, value in ((name, scalar(value)) for name, value in given.items()):
        if name in _SOLVER_OPTIONS or (name, value) in (("mode", "pf"), ("ac", True)):
            continue
        if not (is_number(value) if name == "switch_rx_ratio" else value in _CHOICES.get(name, ())):
            option = f"the option {shown(name)} = {shown(value)}"
            raise BadInputError(f"cannot model {option}; remove it from the file's user_pf_options")
        options[name] = True if value == "auto" else value  # From a file, `runpp` takes it so.
    return options


def _upgrade(row: Row, has_changer_types: bool) -> None:
    cells = row.cells
    for column, value in _ADDED_COLUMNS.get(row.table, {}).items():
        cells.setdefault(column, value)
    cells.update({column: v for column, v in _WHERE_EMPTY.get(row.table, {}).items() if not row.has(column)})
    if row.table in ("trafo", "trafo3w"):
        for tap in ("tap", "tap2"):
            if not has_changer_types and f"{tap}_pos" in cells:
                cells[f"{tap}_changer_type"] = _changer_type(row, tap)
            _drop_phase_shifter(row, tap, has_changer_types)


def _changer_type(row: Row, tap: str) -> str | None:
    """Infers the type from the steps, as pandapower 3 does for an older file."""
    percent, degree = row.exact(f"{tap}_step_percent", 0), row.exact(f"{tap}_step_degree", 0)
    if percent:
        return "Symmetrical" if degree == 90 else "Ratio"
    return "Ideal" if degree else None


def _drop_phase_shifter(row: Row, tap: str, has_changer_types: bool) -> None:
    """Removes pandapower 2's flag, unless the versions disagree on what the tap changer does."""
    column, kind = f"{tap}_phase_shifter", f"{tap}_changer_type"
    if column not in row.cells:
        return
    is_ideal, found = row.flag(column, default=False), row.cells.get(kind)
    del row.cells[column]
    agree = kind in row.cells if has_changer_types else found is None or is_ideal == (found == "Ideal")
    if not agree and row.flag("in_service") and tap_steps(row, tap):
        problem = f"versions of pandapower differ on what its {column} means"
        raise row.refusal(f"{problem}; open the file in pandapower 3, set {kind}, and save it again")


def tap_steps(row: Row, tap: str) -> Any:
    """Counts the steps from the neutral position. Without either position there are none."""
    if not (row.has(f"{tap}_pos") and row.has(f"{tap}_neutral")):
        return 0
    return row.exact(f"{tap}_pos") - row.exact(f"{tap}_neutral")


def _refuse_dependence(row: Row, net: Net) -> None:
    """Refuses an element whose parameters depend on the voltage, or are looked up in a characteristic."""
    if row.table == "load" and net.options["voltage_depend_loads"]:
        for column in row.cells:
            if re.fullmatch(r"const_[zi]_([pq]_)?percent", column) and row.exact(column, 0):
                remedy = f"set {column} to 0, and give a constant impedance as a shunt"
                raise row.refusal(f"cannot model a load that depends on the voltage; {remedy}")
    tables = (
        "tap_dependency_table",
        "tap2_dependency_table",
        "tap_dependent_impedance",
        "step_dependency_table",
    )
    for column in tables:
        if row.flag(column, default=False):
            remedy = f"enter the values at its present position, and set {column} to false"
            raise row.refusal(f"cannot model a characteristic; {remedy}")
