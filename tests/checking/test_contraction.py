"""Loops that settle by a contraction, held to closed forms and to simulations in plain numpy."""

import numpy as np
import pytest
from flint import arb, arb_mat

import verifier
from tests.dynamics import IDENTITY, backed, write
from tests.grids import feeder
from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.closed_loop.contraction.norm import is_positive_definite
from verifier.core.encodings.obligations import Obligations, encoding_for
from verifier.core.query.query import Verdict
from verifier.prover.answers import Method
from verifier.prover.decide import decide
from verifier.runtime.budget import Budget
from verifier.strategies.closed_loop.contraction import ContractionSearch
from verifier.strategies.closed_loop.goals import Goals

HALVING = {"disturbances": {"w": [-0.25, 0.25]}, "next": {"x": "x - 0.5*u + w"}}
"""With u = x, the first change is at most 0.75, and each later one is half of the one before."""
DEAD_BAND = [([[4], [-4]], [-0.5, -0.5]), ([[-1, 1]], [0])]
"""Before a tanh, a droop law whose slope is between -4 and 0."""
LAGGING = {
    "states": {"now": [-1.01, 1.01], "base": [0.5, 1.5]},
    "observe": {"x": "sqrt(base + 0.4*now) - 1"},
    "next": {"now": "now + 0.3*(u - now)"},
}


def settles(limit, name="x", after=10, **keys):
    return {"hold": True, "after": after, "invariant": f"abs(delta({name})) <= {limit}", **keys}


def loaded(folder, claim, plant, layers=IDENTITY, **keys):
    return verifier.load_spec(write(folder, layers, plant=plant, properties=[claim], **keys))


def plan_for(spec):
    search = ContractionSearch(Goals(encoding_for(spec, spec.properties[0]), Method.AUTO, "lp"))
    search.advance(Budget.start(60, 1))
    return search.plan


def is_accepted(spec, plan):
    try:
        obligations = [*Obligations(spec, spec.properties[0]).for_verdict(Verdict.HOLDS, plan)]
    except RejectedError:
        return False
    budget = Budget.start(60, 1)
    return all(decide(query(), budget, explain=False).verdict == "holds" for _, query in obligations)


def altered(plan, **changes):
    return plan.model_copy(update={"contraction": plan.contraction.model_copy(update=changes)})


@pytest.mark.parametrize("name", ["x", "u"])
def test_a_halving_loop_is_proved_close_to_its_true_limit(tmp_path, name):
    limit = 0.75 / 2**9
    result = backed(write(tmp_path, IDENTITY, plant=HALVING, properties=[settles(1.1 * limit, name)]))
    assert (result.verdict, result.plan.argument, result.plan_is_repeatable) == ("holds", "contraction", True)
    assert plan_for(loaded(tmp_path, settles(0.999 * limit, name), HALVING)) is None


def test_the_start_limits_the_first_change(tmp_path):
    start = {"from": "abs(x) <= 0.1"}
    assert plan_for(loaded(tmp_path, settles(0.33 / 2**9, **start), HALVING))
    assert not plan_for(loaded(tmp_path, settles(0.299 / 2**9, **start), HALVING))


def test_a_condition_on_the_state_is_proved_near_rest(tmp_path):
    """It rests at 2w, and by step 20 is within 1.5 / 2**20 of there."""
    for limit, is_proved in ((0.5001, True), (0.500001, False)):
        claim = {"hold": True, "after": 20, "steps": 90, "always": f"abs(x) <= {limit}"}
        assert bool(plan_for(loaded(tmp_path, claim, HALVING))) == is_proved


def test_values_that_are_drawn_anew_keep_it_moving(tmp_path):
    """From rest under one end of w, the other end moves it by 0.5."""
    for limit, is_proved in ((0.55, True), (0.499, False)):
        assert bool(plan_for(loaded(tmp_path, settles(limit, hold=False), HALVING))) == is_proved


@pytest.mark.parametrize(("pole", "slope"), [(0.95, 0), (-0.8, 0), (0.5, -0.3), (0, 0.6)])
def test_the_bound_on_a_shaken_loop_exceeds_what_simulations_reach(tmp_path, pole, slope):
    plant = {"disturbances": {"w": [-0.01, 0.01]}, "next": {"x": f"{pole}*x + {slope}*u + w"}}
    plan = plan_for(loaded(tmp_path, settles(0.5, after=400, hold=False), plant, final="Tanh"))
    random, path = np.random.default_rng(0), [np.zeros(500)]
    signs = np.cumprod(np.where(random.random((200, 500)) < np.linspace(0.01, 1, 500), -1, 1), axis=0)
    for w in 0.01 * signs:
        path.append(pole * path[-1] + slope * np.tanh(path[-1]) + w)
    assert 1 <= plan.contraction.last[-1] / np.abs(np.diff(path, axis=0)).max() < 5


def test_rounding_keeps_it_moving(tmp_path):
    """In float32 this loop ends in a cycle, as no float32 is a tenth."""
    plant, claim = {"next": {"x": "x - 0.5*u + 0.05"}}, settles(1e-10, after=200)
    assert plan_for(loaded(tmp_path, claim, plant, arithmetic="real"))
    assert not plan_for(loaded(tmp_path, claim, plant))


@pytest.mark.parametrize("delay", [{"x": 1}, {"u": 2}])
def test_a_delay_slows_it_down(tmp_path, delay):
    plant = {"next": {"x": "0.5*x - 0.25*u + w"}, "disturbances": {"w": [-0.2, 0.2]}, "delay": delay}
    [steps], largest = delay.values(), 0
    for start, w in ((1, 0.2), (1, -0.2)):
        path = [start] * (steps + 1)
        for _ in range(60):
            path.append(0.5 * path[-1] - 0.25 * path[-1 - steps] + w)
        largest = max(largest, np.abs(np.diff(path[steps + 11 :])).max())
    assert plan_for(loaded(tmp_path, settles(0.1, after=12), plant))
    assert not plan_for(loaded(tmp_path, settles(0.99 * largest, after=12), plant))


def test_a_loop_that_does_not_settle_is_violated(tmp_path):
    plant = {"disturbances": {"w": [-0.1, 0.1]}, "next": {"x": "0.8*u + w"}}
    path = write(tmp_path, [([[-3]], [0])], final="Tanh", plant=plant, properties=[settles(0.01)])
    assert backed(path).verdict == "violated"


@pytest.mark.parametrize(
    "following",
    [
        "0.5*u + (0.2 if x < 0 else -0.2)",
        "0.5*u + 0.1*floor(-2*x)",
        "0.5*u - 0.2*sqrt(abs(x))",
        "0.5*u + 0.6",
        "-u",
    ],
    ids=["a choice", "a floor", "no bound on the slope", "it leaves the domain", "it swings for ever"],
)
def test_these_loops_have_no_plan_and_take_none(tmp_path, following):
    honest = plan_for(loaded(tmp_path, settles(0.05), {"next": {"x": "0.5*u"}}))
    spec = loaded(tmp_path, settles(0.05), {"next": {"x": following}})
    assert plan_for(spec) is None
    assert not is_accepted(spec, honest)


def test_a_choice_by_a_held_value_is_no_jump(tmp_path):
    plant = {"states": {"mode": {"values": [0, 1]}}, "next": {"x": "0.5*u if mode > 0 else -0.25*u"}}
    assert plan_for(loaded(tmp_path, settles(0.01), plant))
    assert not plan_for(loaded(tmp_path, settles(0.499 / 2**9), plant))


def test_it_suits_no_rates_and_no_condition_from_the_start(tmp_path):
    plan = plan_for(loaded(tmp_path, settles(0.05), HALVING))
    assert not is_accepted(loaded(tmp_path, settles(0.05), {"period": 0.5, "rates": {"x": "-u"}}), plan)
    assert not is_accepted(loaded(tmp_path, settles(0.05, after=0), HALVING), plan)


@pytest.fixture(scope="module")
def lagging(tmp_path_factory):
    claim, keys = settles(0.002, "now", after=30), {"final": "Tanh", "inputs": {"x": {}}}
    spec = loaded(tmp_path_factory.mktemp("lagging"), claim, LAGGING, DEAD_BAND, **keys)
    return spec, plan_for(spec)


def with_slope(plan, **ends):
    return {"slopes": [plan.slopes[0].model_copy(update=ends)]}


FORGERIES = {
    "a lower rate": lambda plan: {"rate": 0.69},
    "no contraction": lambda plan: {"rate": 1.5},
    "a norm that is none": lambda plan: {"norm": [[-1.0]]},
    "a norm of zero": lambda plan: {"norm": [[0.0]]},
    "a norm of another size": lambda plan: {"norm": [[1.0], [0.0, 1.0]]},
    "no multipliers": lambda plan: {"multipliers": []},
    "multipliers of zero": lambda plan: {"multipliers": [0.0] * len(plan.multipliers)},
    "a smaller first change": lambda plan: {"first": [0.3]},
    "no first change": lambda plan: {"first": []},
    "a smaller last change": lambda plan: {"last": [plan.last[0], plan.last[1] / 2]},
    "a last change beyond the limit": lambda plan: {"last": [0.0021, 0.0021]},
    "fewer readings": lambda plan: {"readings": [(-0.1, 0.1)]},
    "a gentler slope": lambda plan: with_slope(plan, low=-3.9),
    "a slope that is never zero": lambda plan: with_slope(plan, high=-0.01),
    "no slopes": lambda plan: {"slopes": []},
}


def test_an_honest_plan_is_accepted(lagging):
    spec, plan = lagging
    assert is_accepted(spec, plan)
    assert not is_accepted(spec, plan.model_copy(update={"contraction": None}))


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forged_plan_is_not(lagging, forgery):
    spec, plan = lagging
    assert not is_accepted(spec, altered(plan, **FORGERIES[forgery](plan.contraction)))


def assert_shrinks(plan, step, starts):
    """Each simulated change shrinks by the plan's rate in its norm."""
    size = starts.shape[1]
    matrix = np.array([[plan.norm[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)])
    path = [starts]
    for _ in range(8):
        path.append(step(path[-1]))
    changes = np.diff(path, axis=0)
    norms = np.sqrt(np.einsum("sri,ij,srj->sr", changes, matrix, changes))
    assert (norms[1:] <= plan.rate * norms[:-1] + 1e-12).all()
    assert (np.abs(changes[0]) <= plan.first).all()


@pytest.mark.parametrize(
    "term",
    ["sin(2*s)", "x*s", "abs(x - s)", "max(x, -s)", "min(x, s*s)", "1/(2 + s)", "exp(-s)*w", "log(2 + s*w)"],
)
def test_the_rate_holds_in_simulations_of_nonlinear_plants(tmp_path, term):
    following = {"x": f"0.3*x - 0.3*u + 0.25*{term}", "s": "0.5*x + 0.4*s"}
    plant = {"states": {"s": [-1, 1], "w": [-0.5, 0.5]}, "next": following}
    plan = plan_for(loaded(tmp_path, settles(0.1, after=60), plant, final="Tanh", arithmetic="real"))
    random = np.random.default_rng(0)
    w = random.uniform(-0.5, 0.5, 2000)
    names = vars(np) | {"max": np.maximum, "min": np.minimum, "w": w}

    def step(states):
        values = names | {"x": states[:, 0], "s": states[:, 1], "u": np.tanh(states[:, 0])}
        return np.stack([eval(text, values) for text in following.values()], axis=1)

    assert_shrinks(plan.contraction, step, random.uniform(-1, 1, (len(w), 2)))


def test_droops_on_one_feeder_need_no_diagonal_dominance(tmp_path):
    """No weighted maximum norm shrinks here."""
    count = 6
    shared = (np.minimum.outer(np.arange(count), np.arange(count)) + 1) / 8
    assert np.abs(np.linalg.eigvals(np.abs(0.7 * np.eye(count) - 0.3 * shared))).max() > 1
    voltages = {
        f"x{i}": " + ".join(["w", *(f"{s}*q{j}" for j, s in enumerate(row))]) for i, row in enumerate(shared)
    }
    plant = {
        "states": {"q0..q5": [-1.01, 1.01], "w": [-1, 1]},
        "observe": voltages,
        "next": {f"q{i}": f"0.7*q{i} + 0.3*u{i}" for i in range(count)},
    }
    keys = {"final": "Tanh", "inputs": {"x0..x5": {}}, "outputs": {"u0..u5": {}}, "arithmetic": "real"}
    layers = [(-np.eye(count), np.zeros(count))]
    plan = plan_for(loaded(tmp_path, settles(0.002, "q5", after=40), plant, layers, **keys))
    random = np.random.default_rng(0)
    w, starts = random.uniform(-1, 1, (2000, 1)), random.uniform(-1, 1, (2000, count))
    assert_shrinks(plan.contraction, lambda q: 0.7 * q - 0.3 * np.tanh(w + q @ shared), starts)


def test_inverters_on_a_grid_settle_unless_their_gain_is_too_high(tmp_path):
    """Per Mvar, the line raises its last voltage by 0.006 pu. With a gain of 2,000 the loop swings."""
    feeder(4).save(tmp_path / "grid.json")
    plant = {
        "grid": {"file": "grid.json", "loads": [0, 1], "inject": {"3": {"q": "now"}}},
        "states": {"now": [-1.01, 1.01]},
        "next": {"now": "0.7*now + 0.3*u"},
    }

    def with_gain(gain):
        keys = {"final": "Tanh", "inputs": {"vm_3": {"normalize": {"mean": 0.99, "std": 1 / gain}}}}
        return loaded(tmp_path, settles(0.002, "now", after=30), plant, [([[-1]], [0])], **keys)

    spec = with_gain(50)
    assert is_accepted(spec, plan := plan_for(spec))
    steep = with_gain(2000)
    assert plan_for(steep) is None
    assert not is_accepted(steep, altered(plan, **with_slope(plan.contraction, low=-2001.0)))


def test_only_a_surely_definite_matrix_passes():
    assert is_positive_definite(arb_mat([[1e-12, 1], [1, 1.001e12]]))
    assert not is_positive_definite(arb_mat([[0.1, 0.2], [0.2, 0.4]]))
    assert not is_positive_definite(arb_mat([[1, arb(0, 1.01)], [arb(0, 1.01), 1]]))
