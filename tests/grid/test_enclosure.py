"""The power flow's enclosures hold the solutions of pandapower, and many more of a plain Newton solver."""

import copy
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from flint import fmpq, fmpq_mat
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.grid.newton import newton_quantities
from tests.grids import GridFile, every_element, feeder, grid_files, solved
from verifier.core.grid import inverse, solver
from verifier.core.grid.existence import NoLoad
from verifier.core.grid.pandapower import read_grid
from verifier.core.grid.quantities import Source, names_of, quantity_network
from verifier.core.network import exact, ir
from verifier.core.network.evaluate import evaluate
from verifier.core.network.intervals import intervals
from verifier.runtime.errors import BadInputError

KINDS = {
    "radial": grid_files(meshed=False, transformer=False),
    "meshed": grid_files(meshed=True, transformer=False),
    "transformer": grid_files(transformer=True),
}
ACCURACY = 1e-7
"""Of the reference solvers, in every unit."""


class Flow:
    """A file's power flow, with the slacks within 0.02 pu and each factor from 0 to `most`."""

    def __init__(self, file, folder, most=1.0):
        self.file, self.path = file, folder / "grid.json"
        grid = self.grid = read_grid(file.save(self.path))
        self.sources = [Source("load", e.node, e.power) for e in (*grid.loads, *grid.sgens, *grid.fixed)]
        ranges = [(slack.magnitude - 0.02, slack.magnitude + 0.02) for slack in grid.slacks]
        ranges += [(0, most)] * len(grid.loads + grid.sgens) + [(1, 1)] * len(grid.fixed)
        self.network = quantity_network(grid, self.sources, tuple(np.array(ranges).T))
        [self.node] = (node for node in ir.ancestry([self.network.output]) if isinstance(node, ir.PowerFlow))
        self.solver = self.node.solver

    def feeds(self, count, seed=0):
        """Draws from the proved box: its two extreme corners, other corners and inner points."""
        (low, high), random = self.solver.box, np.random.default_rng(seed)
        shares = random.random((count, len(low)))
        shares[::2] = shares[::2].round()
        shares[:2] = [[1], [0]]
        shares[:2, : len(self.grid.slacks)] = [[0], [1]]
        return low + shares.clip(1e-5, 1 - 1e-5) * (high - low)

    def by_newton(self, feeds):
        return newton_quantities(self.grid, self.sources, feeds)

    def by_pandapower(self, feed):
        file, grid, values = copy.deepcopy(self.file), self.grid, iter(feed.tolist())
        for slack in grid.slacks:
            file.tables["ext_grid"][slack.number]["vm_pu"] = next(values)
        for table, elements in (("load", grid.loads), ("sgen", grid.sgens)):
            for each in elements:
                file.tables[table][each.number]["scaling"] *= next(values)
        net = solved(file.save(self.path))
        results = {f"vm_{bus}": value for bus, value in net.res_bus.vm_pu.items()}
        for table in ("line", "trafo"):
            results |= {f"loading_{table}_{k}": x for k, x in net[f"res_{table}"].loading_percent.items()}
        results |= {"p_slack": net.res_ext_grid.p_mw.sum(), "q_slack": net.res_ext_grid.q_mvar.sum()}
        return np.array([results[name] for name in names_of(grid)])

    def quantities_on(self, solutions):
        """Encloses the quantities, given an enclosure of the unknowns and terms."""
        [output] = ir.substitute([self.network.output], {self.node: ir.Input(size=self.node.size)})
        return intervals([output], solutions, deployed=False)[output]

    def balls_at(self, feed):
        [balls] = exact.enclose([self.network.output], [*map(Fraction, feed.tolist())])
        return np.array([[float(ball.lower()), float(ball.upper())] for ball in balls]).T

    def assert_encloses(self, feeds, expected):
        """Tests the intervals and the unrolled network, also on a smaller box, and the balls at a point."""
        assert_within(expected, self.quantities_on(self.solver.enclose(self.solver.box)))
        assert_within(expected[0], self.balls_at(feeds[0]))
        part = tuple((3 * feeds[0] + end) / 4 for end in self.solver.box)
        assert_within(expected[0], self.quantities_on(self.solver.enclose(part)))
        for each, count in ((self.solver, len(feeds)), (self.solver.narrowed(part, 0.1), 1)):
            network, error = each.unrolled
            [approximate], solutions = evaluate([network.output], feeds[:count]), each.solve(feeds[:count])
            assert (np.abs(approximate - solutions) <= error + 1e-9 * (1 + np.abs(solutions))).all()
            for values, quantities in zip(approximate[:4], expected, strict=False):
                assert_within(quantities, self.quantities_on((values - error, values + error)))
        assert evaluate([self.network.output], feeds)[0] == pytest.approx(expected, rel=1e-6, abs=1e-5)


def assert_within(values, ends):
    slack = ACCURACY * (1 + np.abs(values))
    assert (ends[0] - slack <= values).all()
    assert (values <= ends[1] + slack).all()


@pytest.mark.parametrize("kind", KINDS)
def test_no_solution_of_pandapower_lies_outside(tmp_path, kind):
    @settings(max_examples=2, phases=[Phase.generate])
    @given(KINDS[kind], st.sampled_from([1.0, 1000.0]))
    def check(file, most):
        flow = Flow(file, tmp_path, most)
        [feed] = feeds = flow.feeds(2)[:1]
        flow.assert_encloses(feeds, expected := flow.by_pandapower(feed)[None])
        assert flow.by_newton(feeds) == pytest.approx(expected, abs=1e-6)

    check()


@pytest.mark.parametrize("kind", KINDS)
def test_no_solution_by_newtons_method_lies_outside(tmp_path, kind):
    """A factor of 1,000 is cut to the largest that is proved, which is near the collapse of the voltage."""

    @settings(max_examples=8, phases=[Phase.generate])
    @given(KINDS[kind], st.sampled_from([1.0, 5.0, 1000.0]))
    def check(file, most):
        flow = Flow(file, tmp_path, most)
        flow.assert_encloses(feeds := flow.feeds(40), flow.by_newton(feeds))

    check()


def with_rows(file, *rows):
    for table, cells in rows:
        file.add(table, **cells)
    return file


def phase_shifter(degrees):
    """A loop that a transformer with this shift closes."""
    cells = {"hv_bus": 0, "lv_bus": 3, "vn_hv_kv": 20.0, "shift_degree": degrees, "vk_percent": 20.0}
    return with_rows(feeder(), ("trafo", cells))


UNUSUAL = {
    "one bus": feeder(1),
    "one bus with a load": with_rows(feeder(1), ("load", {"bus": 0, "p_mw": 1.0})),
    "no load": with_rows(
        feeder(1), ("bus", {}), ("line", {"from_bus": 0, "to_bus": 1, "c_nf_per_km": 200.0})
    ),
    "no current": with_rows(feeder(1), ("bus", {}), ("line", {"from_bus": 0, "to_bus": 1})),
    "a load at the slack": with_rows(feeder(), ("load", {"bus": 0, "p_mw": 500.0})),
    "parallel lines": with_rows(feeder(), ("line", {"from_bus": 2, "to_bus": 1, "r_ohm_per_km": 0.05})),
    "a very short line": with_rows(feeder(), ("line", {"from_bus": 3, "to_bus": 1, "length_km": 0.001})),
    "a series capacitor": with_rows(feeder(), ("line", {"from_bus": 3, "to_bus": 0, "x_ohm_per_km": -1.0})),
    "only slacks": with_rows(feeder(2), ("ext_grid", {"bus": 1, "va_degree": 1.0})),
    "two slacks": with_rows(feeder(5), ("ext_grid", {"bus": 4, "vm_pu": 1.03, "va_degree": -364.0})),
    "a phase shifter": phase_shifter(20.0),
    "a large capacitor": with_rows(feeder(), ("shunt", {"bus": 3, "q_mvar": -20.0})),
    "every element": every_element(),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_grids(tmp_path, name):
    flow = Flow(UNUSUAL[name], tmp_path)
    flow.assert_encloses(feeds := flow.feeds(6), flow.by_newton(feeds))


def test_the_enclosures_are_tight(tmp_path):
    flow = Flow(with_rows(feeder(6), ("line", {"from_bus": 2, "to_bus": 5})), tmp_path)
    voltages = flow.by_newton(feeds := flow.feeds(2))[:, :6]
    assert np.array(flow.quantities_on(flow.solver.enclose(flow.solver.box)))[:, :6] == pytest.approx(
        voltages, abs=2e-3
    )
    assert np.ptp(flow.balls_at(feeds[0]), axis=0).max() < 1e-8
    assert flow.solver.unrolled.error[:6].max() < 1.2 * solver.TOLERANCE
    assert flow.solver.narrowed(flow.solver.box, 0.1).unrolled.error[:6].max() < 0.12 * solver.TOLERANCE


def test_existence_is_proved_almost_up_to_the_collapse_and_no_further(tmp_path):
    """A load with the angle of the line's impedance z can draw `V² / (4 z)`, which is 48.02 MW here."""
    file = feeder(2, q_mvar=0.0, length_km=4.0)
    file.tables["line"][0]["x_ohm_per_km"] = 0.0
    flow = Flow(file, tmp_path, most=50.0)
    assert 47 < flow.solver.box[1][1] < 0.98**2 / (4 * 0.005)
    assert np.isnan(flow.balls_at(np.array([1.0, 49.0]))).all()


def test_existence_is_proved_where_a_load_and_a_generator_cancel(tmp_path):
    """Together they are 60 MW behind the first line, which can carry 48 MW. But they never add up."""
    file = feeder(3, p_mw=0.0, q_mvar=0.0, length_km=4.0)
    file.tables["line"][0]["x_ohm_per_km"], file.tables["line"][1]["length_km"] = 0.0, 0.1
    file.tables["load"][0]["p_mw"] = 30.0
    file.add("sgen", bus=2, p_mw=30.0)
    flow = Flow(file, tmp_path)
    assert (flow.solver.box[1][1:] >= 1).all()
    flow.assert_encloses(feeds := flow.feeds(40), flow.by_newton(feeds))


def test_the_map_of_the_proof_of_existence_takes_its_set_into_itself(tmp_path, monkeypatch):
    """Generators cancel loads, and some boxes are narrow. Each voltage takes its worst direction."""
    found, cancelling, deviations = [], 0, NoLoad._deviations
    monkeypatch.setattr(NoLoad, "_deviations", lambda *given: found.append(deviations(*given)) or found[-1])
    random = np.random.default_rng(0)
    # Between slacks that are far apart, a change in their magnitudes mostly turns the voltage.
    apart = with_rows(feeder(4), ("ext_grid", {"bus": 3, "va_degree": 130.0}))
    for file in (
        UNUSUAL["parallel lines"],
        UNUSUAL["two slacks"],
        phase_shifter(20.0),
        every_element(),
        apart,
    ):
        grid = read_grid(file.save(tmp_path / "grid.json"))
        no_load, slacks = NoLoad(grid), [slack.node for slack in grid.slacks]
        free, impedances = np.setdiff1d(np.arange(grid.node_count), slacks), no_load._impedances
        for _ in range(60):
            powers = random.normal(size=(len(free), 2)) @ [1, 1j] * random.choice([0.01, 1, 5])
            sources = [Source("", node, power) for node, power in zip(free, powers, strict=True)]
            radii = np.repeat(random.choice([0, 0.1], 2), [len(slacks), len(free)])
            if no_load.bounds(sources, (1 - radii, 1 + radii)) is None:
                continue
            feeds = 1 + radii * random.choice([-1, 1], (40, len(radii)))
            unloaded = (feeds[:, : len(slacks)] @ impedances[:, slacks].T)[:, None, free]
            terms = (
                impedances[np.ix_(free, free)] * (feeds[:, None, len(slacks) :] * powers / unloaded).conj()
            )
            # The reciprocals of the numbers within r of 1 fill the disc of r / (1 - r²) around 1 / (1 - r²).
            shrunk = 1 - (r := found[-1][free]) ** 2
            farthest = np.abs(terms @ (1 / shrunk)) + np.abs(terms) @ (r / shrunk)
            allowed = r * np.abs(unloaded[:, 0])
            assert (farthest <= allowed).all()
            cancelling += (np.abs(terms).sum(axis=2) > allowed).any()
    assert cancelling > 100


def test_loads_in_the_wrong_unit_still_get_a_limit(tmp_path):
    flow = Flow(feeder(2, p_mw=1e4, q_mvar=3e3, length_km=8.0), tmp_path)
    assert "up to 0.17% of the largest loads" in flow.solver.reason


def test_a_narrowed_solver_is_undefined_outside_its_box(tmp_path):
    narrowed = Flow(feeder(2), tmp_path).solver.narrowed((np.array([0.5, 0.2]), np.array([1.5, 0.4])), 1.0)
    [margins] = evaluate([narrowed.requirement.margin.output], np.array([[1, 0.4], [1, 0.41], [0.97, 0.3]]))
    assert (margins > 0).all(axis=1).tolist() == [True, False, False]


def test_the_machines_rounding_does_not_shape_the_unrolled_network(tmp_path):
    """Certificates name its neurons. A change in the last bits of the grid stands for another machine."""
    flow = Flow(every_element(), tmp_path)
    shapes, branches = set(), flow.grid.branches
    for factor in (1, 1 + 2.0**-50, 1 - 2.0**-49):
        grid = replace(flow.grid, branches=branches._replace(impedance=branches.impedance * factor))
        nodes = ir.ancestry([solver.solver_for(grid, flow.sources, flow.solver.box).unrolled.network.output])
        gathered = (node.index.tobytes() for node in nodes if isinstance(node, ir.Gather))
        read = ((node.weights.nearest != 0).tobytes() for node in nodes if isinstance(node, ir.Linear))
        shapes.add((*gathered, *read))
    assert len(shapes) == 1


def in_resonance():
    file = GridFile()
    file.add("ext_grid", bus=file.bus())
    file.line(0, file.bus(), r_ohm_per_km=0.0, x_ohm_per_km=4.0)
    return with_rows(file, ("shunt", {"bus": 1, "q_mvar": -100.0}))


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (in_resonance(), "in resonance"),
        (with_rows(feeder(), ("shunt", {"bus": 3, "q_mvar": -60.0})), "too large to compute with"),
        (phase_shifter(150.0), "no normal state"),
    ],
)
def test_a_grid_without_a_normal_state_is_refused(tmp_path, file, message):
    with pytest.raises(BadInputError, match=message):
        Flow(file, tmp_path)


def test_too_many_buses_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(solver, "MAX_NODES", 3)
    with pytest.raises(BadInputError, match="4 buses; at most 3"):
        Flow(feeder(4), tmp_path)


@pytest.mark.parametrize("groups", [[0], [0, 3], range(7)])
def test_the_error_of_an_ill_conditioned_system_is_bounded(groups):
    """The true entries of Hilbert's matrix are fractions, of which the solver only sees roundings."""
    (rows, columns), left, right = (
        np.indices((7, 7)).reshape(2, -1),
        inverse.Matrix(7, 7),
        inverse.Matrix(7, 7),
    )
    left.add(rows, columns, 1 / (1 + rows + columns))
    right.add(np.arange(7), np.arange(7), 1.0)
    solution, error = inverse.solve(left, right, [*groups])
    hilbert = fmpq_mat(7, 7, [fmpq(1, 1 + k) for k in (rows + columns).tolist()])
    true = np.array(hilbert.inv().tolist()).astype(float)
    assert (np.abs(solution - true) <= error).all()
    assert 1e-12 < np.abs(solution / true - 1).max() < (error / np.abs(true)).max() < 1e-3
