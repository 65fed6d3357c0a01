"""The grid that is read from a file, against the one that pandapower solves."""

import json
import pickle
import sys
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

from tests.grids import GridFile, every_element, feeder, grid_files, solved
from verifier.core.grid import pandapower_json
from verifier.core.grid.pandapower import read_grid
from verifier.runtime.errors import BadInputError


def flow_of(grid):
    """Solves a `Grid` by Gauss's iteration on its impedance matrix, and gives the quantities by name."""
    start, end, ratio, impedance, start_shunt, end_shunt = grid.branches
    rows, size = np.arange(len(start)), grid.node_count
    at_start, at_end = np.zeros((2, len(start), size), complex)
    at_start[rows, start] = (1 / impedance + start_shunt) / abs(ratio) ** 2
    at_start[rows, end] = -1 / impedance / ratio.conj()
    at_end[rows, start], at_end[rows, end] = -1 / impedance / ratio, 1 / impedance + end_shunt
    admittance, power, voltage = np.diag(grid.shunts), np.zeros(size, complex), np.zeros(size, complex)
    np.add.at(admittance, start, at_start)
    np.add.at(admittance, end, at_end)
    for element in (*grid.loads, *grid.sgens, *grid.fixed):
        power[element.node] += element.power
    slacks = [slack.node for slack in grid.slacks]
    voltage[slacks] = [slack.magnitude * np.exp(1j * slack.angle) for slack in grid.slacks]
    free = np.setdiff1d(np.arange(size), slacks)
    inverse = np.linalg.inv(admittance[np.ix_(free, free)])
    voltage[free] = unloaded = -inverse @ admittance[free] @ voltage
    for _ in range(60):
        voltage[free] = unloaded + inverse @ (power[free] / voltage[free]).conj()
    currents = abs(at_start @ voltage), abs(at_end @ voltage)
    return (
        {f"v_{bus}": voltage[node] for bus, node in grid.buses.items()}
        | {
            name: max(first * currents[0][branch], second * currents[1][branch])
            for name, (branch, first, second) in grid.ratings.items()
        }
        | {"slack": (voltage * (admittance @ voltage).conj() - power)[slacks].sum()}
    )


def assert_same_flow(path, net=None):
    grid, net = read_grid(path), net or solved(path)
    found, buses = flow_of(grid), net.res_bus.dropna(subset="vm_pu")
    voltages = buses.vm_pu * np.exp(1j * np.radians(buses.va_degree))
    assert set(grid.buses) == set(buses.index)
    assert [found[f"v_{bus}"] for bus in buses.index] == pytest.approx(list(voltages), abs=1e-8)
    assert found["slack"] == pytest.approx(complex(*net.res_ext_grid[["p_mw", "q_mvar"]].sum()), abs=1e-6)
    for table in ("line", "trafo", "trafo3w"):
        for number, loading in net[f"res_{table}"].loading_percent.items():
            name = f"loading_{table}_{number}"
            names = [f"{name}_{side}" for side in ("hv", "mv", "lv")] if table == "trafo3w" else [name]
            assert all((name in found) != (name in grid.missing) for name in names)
            if not np.isnan(loading):
                assert max(found.get(name, 0) for name in names) == pytest.approx(loading, abs=1e-5), name
    return grid


@settings(max_examples=6)
@given(grid_files())
def test_random_grids(tmp_path_factory, file):
    assert_same_flow(file.save(tmp_path_factory.mktemp("grid") / "grid.json"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "grid.json"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "trafo_model": "pi",
            "switch_rx_ratio": 0.5,
            "trafo3w_losses": "lv",
            "calculate_voltage_angles": False,
        },
        {"neglect_open_switch_branches": True, "calculate_voltage_angles": "auto", "init": "dc"},
    ],
)
def test_every_kind_of_element(path, options):
    grid = assert_same_flow(every_element(user_pf_options=options).save(path))
    assert [slack.number for slack in grid.slacks] == [0, 3]
    assert grid.missing["vm_7"] == "bus 7 is out of service"
    assert grid.missing["load_6"] == "load 6 has no connection to an ext_grid"
    assert grid.warnings == ("bus 8 has no connection to an ext_grid; what is there is left out",)


@pytest.mark.parametrize(
    "name", ["mv_oberrhein.json", "power_system_test_case_jsons/case33bw.json"], ids=["oberrhein", "33bw"]
)
def test_the_files_that_come_with_pandapower(name):
    grid = assert_same_flow(Path(find_spec("pandapower").origin).parent / "networks" / name)
    assert all(bus.position for bus in grid.details.values())


def with_transformer(cells, **entries):
    grid = feeder(2)
    grid.entries |= entries
    grid.tables["ext_grid"][0]["bus"] = grid.bus(110)
    grid.add("trafo", hv_bus=2, lv_bus=0, **cells)
    return grid


def of_pandapower_2(version="2.14.11", **cells):
    grid = with_transformer({"tap_pos": 2.0, "tap_phase_shifter": False} | cells, version=version)
    del grid.tables["trafo"][0]["tap_changer_type"], grid.tables["trafo"][0]["tap_dependency_table"]
    del grid.tables["line"][0]["g_us_per_km"]
    return grid


@pytest.mark.parametrize(
    ("file", "ratio"),
    [
        (of_pandapower_2(), 1.03),
        (of_pandapower_2("3.0.0.dev1"), 1.03),
        (of_pandapower_2(tap_step_degree=90.0), 1 + 0.03j),
        (of_pandapower_2(tap_step_degree=45.0, tap_step_percent=None, tap_phase_shifter=True), 1j),
        (with_transformer({"tap_pos": None}), 1),
    ],
)
def test_taps_in_older_files(path, file, ratio):
    assert read_grid(file.save(path)).branches.ratio[1] == pytest.approx(ratio, abs=1e-15)


def test_a_file_of_pandapower_2(path):
    file = of_pandapower_2()
    file.tables["bus_geodata"] = {1: {"x": 7.5, "y": 48.0, "coords": None}}
    assert read_grid(file.save(path)).details[1].position == (7.5, 48)
    del file.tables["bus_geodata"]
    assert_same_flow(file.save(path))


@pytest.mark.parametrize("cells", [{"tap_pos": 0.0}, {"tap_pos": 2.0, "in_service": False}])
def test_a_tap_that_could_not_act_needs_no_type(path, cells):
    file = with_transformer({})
    file.add("trafo", hv_bus=2, lv_bus=0, tap_changer_type=None, **cells)
    assert not read_grid(file.save(path)).warnings


def test_a_small_difference_of_large_numbers_is_rounded_once(path):
    total, resistive = 10.0, 10.0 - 2.0**-45
    file = with_transformer({"vk_percent": total, "vkr_percent": resistive, "pfe_kw": 0.0, "i0_percent": 0.0})
    file.add("shunt", bus=1, q_mvar=0.1, step=3.0)
    file.add("shunt", bus=1, q_mvar=-0.3)
    grid = read_grid(file.save(path))
    exact = (Fraction(total) ** 2 - Fraction(resistive) ** 2) / 2500**2
    assert abs(Fraction(grid.branches.impedance[1].imag) ** 2 / exact - 1) < 2.0**-51
    assert grid.shunts[1] == -1j * float(3 * Fraction(0.1) - Fraction(0.3))


def changed(table, index=0, **cells):
    grid = with_transformer({})
    grid.tables[table][index] |= cells
    return grid


def added(table, **cells):
    grid = with_transformer({})
    grid.add(table, **cells)
    return grid


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (
            added("gen", index=4, name="CHP", bus=1),
            r"gen 4 \('CHP'\): cannot model a voltage-controlled.*sgen",
        ),
        *((added(table), f"{table} 0: cannot model") for table in ("dcline", "xward", "svc", "controller")),
        (added("heat_pump", bus=1), "'heat_pump' 0: cannot model an unknown kind"),
        (added("asymmetric_load", bus=1), "unbalanced"),
        (changed("load", const_i_q_percent=5.0), "load 0: .*depends on the voltage; set const_i_q_percent"),
        (changed("load", const_z_percent=5.0), "depends on the voltage"),
        (changed("trafo", tap_dependency_table=True), "trafo 0: cannot model a characteristic"),
        (changed("trafo", tap_dependent_impedance=True), "characteristic"),
        (added("shunt", bus=1, step_dependency_table=True), "characteristic"),
        (added("impedance", from_bus=0, to_bus=1, rtf_pu=0.5), "depends on the direction"),
        (added("trafo3w", hv_bus=2, mv_bus=0, lv_bus=1, loss_side="star"), "loss_side 'star'"),
        (
            added(
                "trafo3w",
                hv_bus=2,
                mv_bus=0,
                lv_bus=1,
                tap_pos=1,
                tap_at_star_point=True,
                tap_step_degree=None,
            ),
            "does not apply this tap",
        ),
        (of_pandapower_2(tap_phase_shifter=True), "versions of pandapower differ"),
        (of_pandapower_2("3.1.0"), "versions of pandapower differ"),
        (
            changed("trafo", tap_pos=2.0, tap_changer_type=None),
            r"trafo 0: tap_pos is off neutral.*set tap_changer_type to 'Ratio'.*of tap_neutral",
        ),
        (changed("trafo", tap_pos=2.0, tap_changer_type="ratio"), "since tap_changer_type is 'ratio'"),
        (changed("trafo", tap_pos=2.0, tap_side=None), "set tap_side to 'hv' or 'lv'"),
        (changed("trafo", tap_pos=2.0, tap_neutral=None), "without a tap_neutral"),
        (changed("trafo", tap_pos=2.0, tap_step_percent=None, tap_step_degree=None), "size of one step"),
        (changed("trafo", tap_pos=-70.0), "too far"),
        (changed("trafo", tap_pos=1, tap_changer_type="Ideal", tap_step_degree=1.0), "not both"),
        (changed("trafo", vkr_percent=13.0), "must not exceed"),
        (changed("trafo", lv_bus=2), "two sides are joined"),
        (changed("line", length_km=0.0), "line 0: it has no impedance"),
        (changed("line", to_bus=9), "no such bus"),
        (changed("line", parallel=0), "parallel must be a whole number from 1"),
        (changed("load", p_mw=None), "p_mw must be a number.*no value"),
        (changed("load", p_mw=float("nan")), "p_mw must be a number.*no value"),
        (changed("load", p_mw=float("inf")), "it is inf"),
        (changed("load", p_mw=10**400), "it is 1000"),
        (changed("load", p_mw="1"), "it is '1'"),
        (
            changed("load", in_service="false", name="a\x1b"),
            r"load 0 \('a\\x1b'\): in_service must be true or",
        ),
        (changed("bus", vn_kv=0.0), "vn_kv must be above 0"),
        (changed("ext_grid", in_service=False), "no slack"),
        (added("ext_grid", bus=2, vm_pu=1.01), "sets another voltage"),
        (added("switch", bus=0, element=2), "vn_kv differ"),
        (added("switch", bus=2, element=0, et="l", closed=False), "no line 0 with an end at bus 2"),
        (added("switch", bus=0, element=1, et="x"), "et must be"),
        (added("load", index=-1, bus=1), "whole numbers from 0"),
        (with_transformer({}, user_pf_options={"enforce_q_lims": True}), "option 'enforce_q_lims' = True"),
        (with_transformer({}, user_pf_options={"new": 1}), "option 'new'"),
        (with_transformer({}, version="1.6.1"), "pandapower 2 and 3 are read"),
        (with_transformer({}, f_hz=None), "f_hz"),
        (with_transformer({}, gen=[{"bus": 1}]), "the table 'gen' is not as pandapower writes it"),
        (GridFile(), "not a pandapower grid"),
    ],
)
def test_refusals(path, file, message):
    with pytest.raises(BadInputError, match=message) as refusal:
        read_grid(file.save(path))
    assert refusal.value.file == path


def test_what_takes_no_part_in_the_flow_may_stay(path):
    file = changed("load", const_z_p_percent=50.0)
    file.entries |= {"user_pf_options": {"voltage_depend_loads": False, "trafo_loading": "power"}}
    file.add("gen", bus=1, in_service=False)
    file.add("line", from_bus=0, to_bus=99, length_km=None, in_service=False)
    file.tables |= {"substation": {0: {"name": "North"}}, "res_bus": {0: {"bus": 1}}}
    file.tables["line"][0]["max_i_ka"] = None
    grid = read_grid(file.save(path))
    assert (grid.node_count, grid.ratings) == (3, {})
    assert "max_i_ka" in grid.missing["loading_line_0"]
    assert "by power" in grid.missing["loading_trafo_0"]


GOOD = json.dumps(feeder().document())


def with_load_table(**keys):
    document = json.loads(GOOD)
    document["_object"]["load"] |= keys
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"bus": 1}), "a pickle"),
        (b"PK\x03\x04", "Excel"),
        (b"", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (GOOD[:500].encode(), "cut off"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[1]", "not a pandapower grid"),
        (with_load_table(_object="/tmp/load.json"), "the table 'load' is cut off or is not JSON"),
        (with_load_table(_object='{"columns": ["a"], "index": [0], "data": [[1, 2]]}'), "not as pandapower"),
        (with_load_table(_object='{"columns": ["a", "a"], "index": [0], "data": [[1, 2]]}'), "not as panda"),
        (with_load_table(_object='{"columns": ["a"], "index": [0, 0], "data": [[1], [2]]}'), "distinct"),
        (with_load_table(dtype={"q_mvar": "int64"}), "is 0.3, but its column has the type int64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(path, content, message):
    path.write_bytes(content)
    with pytest.raises(BadInputError, match=message):
        read_grid(path)


@pytest.mark.parametrize(("limit", "message"), [("MAX_BYTES", "at most"), ("MAX_ROWS", "more than 3 rows")])
def test_limits(path, monkeypatch, limit, message):
    monkeypatch.setattr(pandapower_json, limit, 3)
    with pytest.raises(BadInputError, match=message):
        read_grid(feeder().save(path))


def by_columns():
    document = json.loads(GOOD)
    for table in filter(pandapower_json.is_table, document["_object"].values()):
        columns, index, data = json.loads(table["_object"]).values()
        cells = {
            c: {str(n): row[i] for n, row in zip(index, data, strict=True)} for i, c in enumerate(columns)
        }
        table |= {"_object": json.dumps(cells), "orient": "columns"}
    document["_object"]["f_hz"] = {"_module": "numpy", "_class": "int64", "_object": 50}
    return json.dumps(document | {"_object": json.dumps(document["_object"])}).encode()


@pytest.mark.parametrize(
    "content", [GOOD.encode("utf-8-sig"), GOOD.encode("utf-16"), by_columns()], ids=range(3)
)
def test_other_ways_to_save_give_the_same_grid(path, content):
    expected = flow_of(read_grid(feeder().save(path)))
    path.write_bytes(content)
    assert flow_of(read_grid(path)) == expected


def test_nothing_that_the_file_names_is_imported(path, monkeypatch):
    (path.parent / "named_by_the_grid.py").write_text("class Thing: ...")
    monkeypatch.syspath_prepend(path.parent)
    call = {"_module": "named_by_the_grid", "_class": "Thing", "_object": ""}
    file = feeder()
    file.entries["extra"] = call
    document = json.dumps(file.document()).replace("null", json.dumps(json.dumps(call))[1:-1])
    path.write_text(document)
    assert read_grid(path).node_count == 4
    assert "named_by_the_grid" not in sys.modules
