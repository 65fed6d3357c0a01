"""Branch and bound on products, quotients, waves and ceilings, judged by onnxruntime and the checkers."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.certificate.proofs import proved, recheck_with_both
from tests.prover.nonlinear_graphs import STEPS, save_nonlinear
from tests.prover.test_deployed import highest_in_runtime
from tests.queries import at_least, at_most, box, cube, real_query
from verifier.certificate.recheck import recheck
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.query.formula import TRUE
from verifier.core.query.query import Arithmetic, Query, Verdict
from verifier.network.onnx_io.model import load_model
from verifier.prover.branching.kernel import CANDIDATE, FINISHED, PAUSED
from verifier.prover.branching.task_runner import TaskRunner, whole_tree
from verifier.prover.decide import decide
from verifier.prover.problem import proof_problem
from verifier.prover.ranges import bracket
from verifier.runtime.budget import Budget


def branch_alone(x, domain, goal, deployed, boxes=2000):
    """Returns whether branching closes all, with no falsifier to hide that, and the kinds that it split."""
    problem = proof_problem(x, domain, goal, TRUE, deployed)
    runner, kinds = TaskRunner(problem), set()
    runner.start_task(whole_tree(problem))
    while runner.status in (PAUSED, CANDIDATE) and runner.boxes < boxes:
        runner.advance(1 + runner.boxes // 8)
        kinds |= {*problem.net.kind[runner.stack.state["split_variable"][: runner.depth]]}
    return runner.status == FINISHED, kinds


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=3),
    st.sampled_from([1, 2, 5]),
    st.integers(0, 1000),
)
def test_no_holds_that_the_runtime_can_break(tmp_path_factory, steps, inputs, seed):
    model = load_model(save_nonlinear(tmp_path_factory.mktemp("m") / "m.onnx", steps, seed, inputs))
    reached = at_least(model.network.output, highest_in_runtime(model, inputs, seed))
    assert not branch_alone(model.network.input, cube(inputs), reached, deployed=True)[0]


@pytest.mark.parametrize("step", STEPS)
def test_a_limit_near_the_maximum_is_certified(tmp_path, step):
    model = load_model(save_nonlinear(tmp_path / "m.onnx", ["Relu", step], seed=1))
    limit = highest_in_runtime(model, 2, 0) + 0.01
    query = Query(model.network.input, cube(2), at_most(model.network.output, limit))
    assert recheck(query, proved(query)).leaves >= 1


def mean_of_many():
    """Halving one of so many inputs hardly narrows their mean, so a neuron on it has to be split."""
    x = ir.Input(size=40)
    return x, build.linear(x, np.full((1, 40), Fraction(1, 40)))


def _smooth(z, activation, gain=1, shift=0):
    return build.smooth(build.add(build.scale(z, gain), shift), activation)


@pytest.mark.parametrize(
    ("function", "maximum", "kind"),
    [
        (
            lambda z: build.add(_smooth(z, Activation.SIN, 4), _smooth(z, Activation.COS, 4)),
            2**0.5,
            "SIN COS",
        ),
        (lambda z: build.product(z, build.add(build.scale(z, -1), 0.5)), 1 / 16, "FACTOR PRODUCT"),
        (
            lambda z: build.subtract(_smooth(z, Activation.LOG, 1, 1.25), _smooth(z, Activation.EXP)),
            -0.77,
            "LOG EXP",
        ),
        (
            lambda z: build.subtract(
                build.ceil(build.scale(z, 3)), build.ceil(build.add(build.scale(z, 3), 0.5))
            ),
            0,
            "CEIL",
        ),
    ],
)
def test_a_neuron_behind_many_inputs_is_split(function, maximum, kind):
    x, z = mean_of_many()
    y = function(z)
    is_closed, kinds = branch_alone(x, cube(40), at_least(y, maximum + 0.01), deployed=False)
    assert is_closed
    assert kinds & {Activation[name] for name in kind.split()}
    assert not branch_alone(x, cube(40), at_least(y, maximum - 0.01), deployed=False, boxes=300)[0]
    query = real_query(x, cube(40), at_most(y, maximum + 0.01))
    recheck_with_both(query, proved(query))


def test_a_divisor_whose_bounds_straddle_zero_leads_to_splits():
    x = ir.Input(size=2)
    a, b = build.entry(x, 0), build.entry(x, 1)
    squares = build.add(build.product(a, a), build.product(b, b))
    divisor = build.add(build.subtract(squares, build.product(a, b)), 0.125)  # Least at the origin.
    y, domain = build.reciprocal(divisor), box([-3, -2], [2, 3])
    query = real_query(x, domain, at_most(y, 8.01))
    recheck_with_both(query, proved(query))
    assert (
        decide(real_query(x, domain, at_most(y, 7.99)), Budget.start(60, jobs=1)).verdict is Verdict.VIOLATED
    )


def test_an_exponential_whose_bounds_overflow_leads_to_splits():
    x = ir.Input(size=6)
    a = build.entry(x, 3)
    y = _smooth(build.product(a, build.add(build.scale(a, -1), 2)), Activation.EXP)  # Highest at a = 1.
    query = real_query(x, cube(6, 100), at_most(y, math.e + 0.01))
    assert recheck_with_both(query, proved(query)).leaves < 100


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("end", [240, 1000], ids=["beyond the prover", "beyond float64"])
def test_an_end_without_a_finite_bound_is_not_closed(end):
    x = ir.Input(size=1)
    y = _smooth(x, Activation.EXP)
    high = bracket(x, cube(1, end), TRUE, (y, 0), Arithmetic.REAL, 0.01, Budget.start(0.3, jobs=1)).high
    assert (high.proved, high.closed) == (math.inf, False)
    assert 1e100 < high.reached < math.inf


def test_an_exponential_that_does_overflow_is_not_proved():
    x = ir.Input(size=2)
    y = _smooth(build.entry(x, 0), Activation.EXP)
    decision = decide(
        real_query(x, cube(2, 500), at_least(build.product(y, y), -1)), Budget.start(60, jobs=1)
    )
    assert (decision.verdict, decision.reason) == (Verdict.UNKNOWN, "the network's values may exceed 1e+100")
