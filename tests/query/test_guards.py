"""The splitting of guards and masks, against evaluating the formulas."""

import json
from fractions import Fraction

import numpy as np
import pytest

import verifier
from tests.onnx_models import node, save_graph
from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.obligations import Obligations, encoding_for
from verifier.core.encodings.plan import Plan
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.evaluate import evaluate
from verifier.core.network.number_types import NumberType
from verifier.core.query.formula import And, Atom, all_of, any_of, atoms, comparison, nodes_of
from verifier.core.query.query import Verdict
from verifier.core.query.rewriting import Rewriter

X = ir.Input(size=4)
POINTS = np.random.default_rng(0).uniform(-2, 2, (500, 4))
IN_FILE = {"number_type": NumberType.FLOAT32}


def truth(formula):
    if isinstance(formula, Atom):
        total = sum(float(w) * evaluate([n], POINTS)[0][:, i] for (n, i), w in formula.terms) + float(
            formula.offset
        )
        return total > 0 if formula.strict else total >= 0
    parts = np.reshape([*map(truth, formula.parts)], (-1, len(POINTS))).astype(bool)
    return parts.all(axis=0) if isinstance(formula, And) else parts.any(axis=0)


def nest(random, depth):
    if not depth:
        return build.affine(X, random.normal(size=(1, 4)), random.normal(), **IN_FILE)
    extreme = (build.maximum, build.minimum)[random.integers(2)]
    return extreme(nest(random, depth - 1), nest(random, random.integers(depth)), **IN_FILE)


def processed(random, value):
    """Puts some of a spec's own steps behind a model's output, with factors of either sign."""
    steps = [
        lambda y: build.smooth(y, (Activation.TANH, Activation.SIGMOID)[random.integers(2)]),
        lambda y: build.clip(y, -0.7, 0.9),
        lambda y: build.absolute(build.subtract(y, build.entry(X, 0))),
    ]
    for step in steps:
        value = build.add(build.scale(value, random.choice([-1.5, 0.75])), random.normal() / 4)
        value = step(value) if random.integers(2) else value
    return value


@pytest.mark.parametrize("seed", range(40))
def test_a_split_is_equivalent_and_without_the_network_it_is_stronger(seed):
    random = np.random.default_rng(seed)
    value = processed(random, nest(random, 3))
    limit = Fraction(float(np.quantile(evaluate([value], POINTS)[0], 0.4))) + Fraction(1, 1000)
    sign = Fraction(int(random.choice([-1, 1])))
    atom = comparison([((value, 0), sign), ((X, 1), Fraction(1, 50))], -sign * limit)
    split, stronger = Rewriter(True).rewrite_wide(atom), Rewriter(True).by_guards(atom)
    assert not any(isinstance(each, ir.Max | ir.Min) for each in nodes_of(split))
    assert np.array_equal(truth(split), truth(atom))
    assert not (truth(stronger) & ~truth(atom)).any()
    assert len({*atoms(stronger)}) < len({*atoms(split)})


def test_a_tanh_that_rounds_is_not_taken_as_monotone():
    value = build.smooth(nest(np.random.default_rng(0), 2), Activation.TANH, **IN_FILE)
    atom = comparison([((value, 0), Fraction(1))], Fraction(0))
    assert Rewriter(True).rewrite_wide(atom) == Rewriter(True).by_guards(atom) == atom


@pytest.mark.parametrize("last_wins", [False, True])
def test_the_cases_of_a_masked_argmax_are_equivalent_at_ties_too(last_wins):
    scores = build.add(build.ceil(X), build.select(build.gather([X], [1, 2, 3, 0]), -8.0, 0.0))
    action = build.argmax(scores, [5, 1, 3, 1], last_wins)
    above, below = (comparison([((action, 0), Fraction(s))], Fraction(-3 * s), strict=True) for s in (1, -1))
    formula = any_of([above, all_of([below, comparison([((X, 0), Fraction(1))], Fraction(0))])])
    cases = Rewriter(True).by_masks(formula)
    assert action not in nodes_of(cases)
    assert np.array_equal(truth(cases), truth(formula))


def guarded(tmp_path, before, then, **keys):
    """A spec of `min(before(a), b)`."""
    nodes = [node("Split", "x", "a b", axis=1), *before, node("Min", "n b")]
    save_graph(tmp_path / "policy.onnx", nodes, {"x": [1, 2]}, {"huge": [3e38]})
    spec = {"model": "policy.onnx", "inputs": {"a": [-2, 2], "b": [-1, 1]}, "properties": [{"then": then}]}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec | keys))
    return verifier.load_spec(tmp_path / "spec.yaml")


@pytest.mark.parametrize(
    ("before", "then", "verdict", "argument"),
    [
        ([node("Abs", "a", "n")], "y0 <= b + 0.01", "holds", "guards"),
        ([node("Abs", "a", "n")], "y0 >= b - 1.01", "holds", "direct"),
        ([node("Abs", "a", "n")], "y0 <= b - 0.01", "violated", None),
    ],
)
def test_the_guards_are_tried_first_and_decide_only_a_holds(tmp_path, before, then, verdict, argument):
    spec = guarded(tmp_path, before, then, arithmetic="real")
    [result] = verifier.check(spec, jobs=1).properties
    assert result.verdict == verdict
    assert (result.plan and result.plan.argument) == argument


@pytest.mark.parametrize("before", [[node("Mul", "a huge", "n")], [node("Sqrt", "a", "n")]])
def test_the_query_on_the_guards_still_reads_a_network_that_may_give_no_number(tmp_path, before):
    spec = guarded(tmp_path, before, "y0 <= b + 0.01")
    query = encoding_for(spec, spec.properties[0]).guards_query()
    assert spec.output in ir.ancestry(nodes_of(query.then))
    assert verifier.check(spec, jobs=1).verdict is not Verdict.HOLDS


@pytest.mark.parametrize(("order", "argument"), [("n ceiling", "guards"), ("ceiling n", "direct")])
def test_the_guards_are_not_tried_if_their_query_keeps_the_network(tmp_path, order, argument):
    nodes = [node("MatMul", "x w", "z"), node("Tanh", "z", "h"), node("MatMul", "h v", "n")]
    nodes += [node("MatMul", "x first", "ceiling"), node("Min", order)]
    constants = {"w": [[1.0] * 128] * 2, "v": [[0.01]] * 128, "first": [[1.0], [0.0]]}
    save_graph(tmp_path / "policy.onnx", nodes, {"x": [1, 2]}, constants)
    spec = {"model": "policy.onnx", "inputs": {"a": [-2, 2], "b": [-1, 1]}, "properties": ["y0 <= 2.5"]}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    [result] = verifier.check(tmp_path / "spec.yaml", jobs=1).properties
    assert (result.verdict, result.plan.argument) == ("holds", argument)


def test_a_float16_limit_may_be_rounded_in_the_guard_and_not_in_another_output(tmp_path):
    nodes = [node("Mul", "x factor", "z"), node("Split", "z", "p q", axis=1), node("Min", "q p", "guarded")]
    nodes += [node("Cast", "guarded", "u", to=1), node("Cast", "p", "v", to=1), node("Concat", "u v", axis=1)]
    save_graph(tmp_path / "policy.onnx", nodes, {"x": [1, 2]}, {"factor": 1.337}, dtype=np.float16)
    spec = {"model": "policy.onnx", "inputs": {"a": [-2, 2], "b": [-2, 2]}, "properties": ["y0 <= y1"]}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    assert verifier.check(tmp_path / "spec.yaml", jobs=1).verdict in ("violated", "marginal")


@pytest.mark.parametrize(
    ("offset", "penalty", "verdict"), [(0.0, -5.0, "holds"), (0.0, -1.0, "violated"), (1e9, -5.0, "violated")]
)
def test_a_mask_fails_if_its_penalty_is_small_or_is_lost_in_rounding(tmp_path, offset, penalty, verdict):
    nodes = [
        node("Split", "x", "a b", axis=1),
        node("Greater", "a edge", "bans"),
        node("Add", "x shift", "own"),
    ]
    nodes += [node("Where", "bans mask none", "m"), node("Add", "own m", "s"), node("ArgMax", "s", axis=1)]
    constants = {"edge": 0.49, "shift": offset, "mask": [penalty, 0.0], "none": [0.0, 0.0]}
    save_graph(tmp_path / "policy.onnx", nodes, {"x": [1, 2]}, constants)
    ban = {"when": "a >= 0.5", "then": "y0 != 0"}
    spec = {"model": "policy.onnx", "inputs": {"a": [-2, 2], "b": [-2, 2]}, "properties": [ban]}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    assert verifier.check(tmp_path / "spec.yaml", jobs=1).verdict == verdict


def test_a_plan_by_guards_is_rejected_for_a_policy_without_any(tmp_path):
    spec = guarded(tmp_path, [node("Abs", "a", "n")], "a <= 3")
    with pytest.raises(RejectedError, match="no guards"):
        [*Obligations(spec, spec.properties[0]).for_verdict(Verdict.HOLDS, Plan(argument="guards"))]


@pytest.mark.parametrize(("weight", "verdict"), [(-1.0, "holds"), (1.0, "violated")])
def test_the_sign_of_a_slope_is_that_of_the_network_where_no_limit_acts(tmp_path, weight, verdict):
    nodes = [
        node("Mul", "x weight", "z"),
        node("Tanh", "z", "own"),
        node("Relu", "x", "hinge"),
        node("Mul", "hinge steep", "ceiling"),
        node("Min", "own ceiling"),
    ]
    save_graph(tmp_path / "policy.onnx", nodes, {"x": [1, 1]}, {"weight": [weight], "steep": [-3.0]})
    spec = {"model": "policy.onnx", "inputs": {"a": [-2, 2]}, "properties": [{"then": "slope(y0, a) <= 0"}]}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    assert verifier.check(tmp_path / "spec.yaml", jobs=1, timeout=60).verdict == verdict
