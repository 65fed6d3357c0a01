"""Properties that follow from their `when` alone, and deep nests of abs, min and max."""

import random
from fractions import Fraction

import numpy as np
import pytest
import z3

import verifier
from tests.dynamics import backed, decided, write
from tests.onnx_models import save_dense
from tests.queries import is_satisfiable
from verifier.core.network.exact import evaluate_exactly
from verifier.core.query.contradictions import without_contradictions
from verifier.core.query.formula import FALSE, TRUE, all_of, negate

KEYS = {"inputs": {"a": [-1, 1], "b": [-1, 1]}, "outputs": ["y", "z"]}
LAYERS = [([[1, 0.3], [-0.7, 1]], [2, 0.1]), ([[5, 0], [0.1, -3]], [-10, 0.2])]
"""y = 5*a + 1.5*b, so that limits on it are met exactly."""


def backed_verdict(folder, layers, prop, **keys):
    return backed(write(folder, layers, properties=[prop], **keys)).verdict


@pytest.mark.parametrize(
    ("when", "then", "verdict"),
    [
        ("y <= 2", "y <= 2", "holds"),
        ("y <= 2", "y <= 3", "holds"),
        ("y <= 2", "y <= 2 + 1e-30", "holds"),
        ([], "y <= 2 or y > 2", "holds"),
        ("3*y <= 0.3", "0.05 >= y/2", "holds"),
        ("y == 0", "y <= 0", "holds"),
        ("abs(y) <= 2", "abs(y) <= 2", "holds"),
        ("abs(y) >= 2", "abs(y) >= 2", "holds"),
        ("y <= 2 and a >= -0.5", "abs(y) <= 9 and y <= 2 and z <= 1", "holds"),
        ("y <= 5 and a >= 0", "abs(y) <= 5", "holds"),
        ("y <= z and z <= 0.1", "y <= 0.1", "holds"),
        ("y <= a", "y <= 1", "holds"),
        ("abs(y) + abs(z) <= 1", "y <= 1", "holds"),
        ("y <= 2 or z <= 0", "z <= 0 or y <= 2", "holds"),
        ("y**2 <= 2", "y**2 <= 2", "holds"),
        ("y <= 2 and y > 2", "z <= 0", "vacuous"),
        ("y >= 20", "y >= 20", "vacuous"),
        ("y <= 2", "y <= 2 and z <= 0", "violated"),
        ("y <= 2", "y <= 1.99", "violated"),
        ("y <= 0 and a == 0", "y < 0", "violated"),
    ],
)
def test_a_property_that_repeats_its_condition(tmp_path, when, then, verdict):
    assert backed_verdict(tmp_path, LAYERS, {"when": when, "then": then}, **KEYS) == verdict


@pytest.mark.parametrize(
    ("prop", "outputs"),
    [
        ({"when": "y != 0", "then": "y >= 1"}, {"y": {"argmax": [0, 1]}}),
        ({"when": "y <= 0.3", "then": "y <= 0.3"}, {"y, z": {"squash": "tanh", "clip": 0.9}}),
        ({"when": "slope(y, a) <= 4", "then": "slope(y, a) <= 4"}, {"y, z": {"squash": "tanh"}}),
        ({"perturb": {"a": 0.1}, "when": "delta(y) <= 0.2", "then": "delta(y) <= 0.2"}, ["y", "z"]),
    ],
)
def test_other_kinds_of_output_and_property(tmp_path, prop, outputs):
    assert backed_verdict(tmp_path, LAYERS, prop, **{**KEYS, "outputs": outputs}) == "holds"


def bands(count, name="y"):
    return [f"{k}/100 <= {name} <= {k}.5/100" for k in range(count)]


@pytest.mark.parametrize("count", [8, 100])
def test_many_bands_that_repeat_their_condition(tmp_path, count):
    when, turned = " or ".join(bands(count)), " or ".join(reversed(bands(count, "(2*y)/2")))
    for prop in (
        {"when": when, "then": when},
        {"when": when, "then": f"z > 5 or {turned}"},
        {"when": [when, "z <= 0"], "then": [f"z > 5 or {turned}", "2*z <= 0"]},
        {"then": f"{when} or not ({turned})"},
    ):
        assert decided(tmp_path, LAYERS, prop, **KEYS).verdict == "holds"
        assert count > 8 or backed_verdict(tmp_path, LAYERS, prop, **KEYS) == "holds"
    one_less = {"when": when, "then": " or ".join(bands(count)[1:])}
    assert decided(tmp_path, LAYERS, one_less, **KEYS).verdict == "violated"


def test_two_outputs_that_are_equal_over_the_reals_are_two_numbers(tmp_path):
    save_dense(tmp_path / "policy.onnx", [([[0.3, 0.7], [0.3, 0.7]], [0, 0])], dtype=np.float16)
    assert decided(tmp_path, None, {"when": "y <= 0.1", "then": "z <= 0.1"}, **KEYS).verdict != "holds"


def _larger(x, y):
    return z3.If(x > y, x, y) if z3.is_expr(x) or z3.is_expr(y) else max(x, y)


FUNCTIONS = {"abs": lambda x: _larger(x, -x), "max": _larger, "min": lambda x, y: -_larger(-x, -y)}


def random_condition(chance, terms, depth):
    """As text, and for Z3."""
    if not depth:
        factor, sign = chance.choice([1, 1, 2, -1]), chance.choice(["<", "<=", ">", ">=", "=="])
        text = f"{factor}*{chance.choice(terms)} {sign} {chance.choice([0, 1, 2, chance.choice(terms)])}"
        return text, eval(text, FUNCTIONS | {name: z3.Real(name) for name in "abyz"})
    (first, a), (second, b) = (random_condition(chance, terms, chance.randrange(depth)) for _ in "ab")
    return (
        (f"({first} and {second})", z3.And(a, b))
        if chance.random() < 0.5
        else (f"({first} or {second})", z3.Or(a, b))
    )


def test_only_what_z3_finds_impossible_is_dropped(tmp_path):
    chance, props, meanings = random.Random(0), [], []
    for k in range(300):
        terms = ["y", *chance.sample(["z", "a", "abs(y)", "(y + z)", "max(y, z)", "(abs(y) + min(z, a))"], 2)]
        (when, given), (then, claimed) = (random_condition(chance, terms, chance.randrange(3)) for _ in "wt")
        props.append({"name": str(k), "when": when, "then": then})
        meanings.append(z3.And(given, z3.Not(claimed), z3.Real("a") >= -1, z3.Real("a") <= 1))
    spec, refuted, pruned = verifier.load_spec(write(tmp_path, LAYERS, properties=props, **KEYS)), 0, 0

    def for_z3(formula):
        if hasattr(formula, "parts"):
            return (z3.And if type(formula) is type(TRUE) else z3.Or)([*map(for_z3, formula.parts)])
        total = sum((z3.RealVal(w) * entry(*read) for read, w in formula.terms), z3.RealVal(formula.offset))
        return total > 0 if formula.strict else total >= 0

    def entry(node, i):
        if node in (spec.input, spec.output):
            return z3.Real(("ab" if node is spec.input else "yz")[i])
        match type(node).__name__:
            case "Gather":
                return entry(*[(arg, j) for arg in node.args for j in range(arg.size)][node.index[i]])
            case "Linear":
                return sum(
                    z3.RealVal(w) * entry(node.args[0], j) for j, w in enumerate(node.weights.fractions[i])
                )
            case "Constant":
                return z3.RealVal(node.values.fractions[i])
            case name:
                operations = {
                    "Add": lambda x, y: x + y,
                    "Leaky": FUNCTIONS["abs"],
                    "Max": _larger,
                    "Min": FUNCTIONS["min"],
                }
                return operations[name](*(entry(arg, i) for arg in node.args))

    for prop, meaning in zip(spec.properties, meanings, strict=True):
        goal, condition = without_contradictions(spec.domain, negate(prop.then), prop.when, deployed=True)
        left = all_of([goal or negate(prop.then), condition or prop.when])
        assert not is_satisfiable(meaning, z3.Not(for_z3(left))), prop.text
        refuted, pruned = refuted + (FALSE in (goal, condition)), pruned + bool(goal or condition)
    assert 30 < refuted < pruned


def nest(operations, depth):
    text = "y"
    for level in range(depth):
        text = operations[level % len(operations)].format(text)
    return text


@pytest.mark.parametrize(
    ("operations", "depth"),
    [
        (["abs({})"], 47),
        (["abs({} - 0.01)"], 23),
        (["abs({} - abs(b))"], 12),
        (["abs({})"] * 5 + ["abs({} - 0.01)"], 40),
        (["abs({})"] * 3 + ["max({}, a)"], 46),
        (["abs({})", "min({}, 6.9)", "max({}, b)"], 46),
    ],
)
def test_deep_nests(tmp_path, operations, depth):
    term = nest(operations, depth)
    for then in (f"{term} <= 8", f"{term} + abs(a) <= 9", f"{term} >= -0.1"):
        assert backed_verdict(tmp_path, LAYERS, {"then": then}, **KEYS) == "holds"
    assert decided(tmp_path, LAYERS, {"then": f"{term} <= 4"}, **KEYS).verdict == "violated"


def test_a_nest_keeps_its_value_where_kinks_are_dropped(tmp_path):
    chance = random.Random(0)
    operations = [
        "abs({})",
        "abs(1 - {})",
        "-abs({})",
        "max({}, 1)",
        "min({}, 2)",
        "min(-1, {})",
        "max(a, {})",
        "min({}, abs(b))",
    ]
    texts = [nest(chance.choices(operations, k=14), 14) for _ in range(100)]
    props = [{"name": str(k), "then": f"{text} >= z"} for k, text in enumerate(texts)]
    spec = verifier.load_spec(write(tmp_path, LAYERS, properties=props, **KEYS))
    for text, prop in zip(texts, spec.properties, strict=True):
        for _ in range(4):
            a, b = (Fraction(chance.randint(-20, 20), 10) for _ in "ab")
            [y, z], *values = evaluate_exactly(
                [spec.output, *(read[0] for read, _ in prop.then.terms)], (a, b)
            )
            total = sum(w * vector[i] for ((_, i), w), vector in zip(prop.then.terms, values, strict=True))
            assert total + prop.then.offset == eval(text, {"a": a, "b": b, "y": y}) - z
