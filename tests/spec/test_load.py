"""Spec files as people write them: the right result, or the line and the remedy."""

import json
import math
from fractions import Fraction
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.onnx_models import random_layers, save_dense
from tests.spec_files import HEAD
from verifier import BadInputError, load_spec
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import TRUE
from verifier.core.query.query import Arithmetic
from verifier.core.spec.document import MAX_BYTES
from verifier.core.spec.schema import SpecFile

MODEL = "model: policy.onnx\n"
PLAIN = MODEL + "inputs: {a: [-1, 1], b: [0, 2]}\n"


def outputs_at(spec, *point):
    return evaluate([spec.output], np.array([point], float), replay=True)[0][0].tolist()


def test_only_the_model_and_the_inputs_are_needed(write_spec, monkeypatch, tmp_path):
    path = write_spec(head=PLAIN)
    monkeypatch.chdir(tmp_path.parent)
    spec = load_spec(path.relative_to(tmp_path.parent))
    assert (spec.name, spec.output_names, spec.arithmetic) == ("spec", ("y0", "y1"), Arithmetic.DEPLOYED)
    assert outputs_at(spec, -0.5, 2) == [0.5, -2]


def test_processing_applies_in_the_documented_order(write_spec):
    text = """
        inputs:
          a: {range: [0, 20], normalize: {mean: 10, std: 4, clip: 1.5}}
          b: {values: [2, 0, 1.5]}
        outputs:
          p: {clip: [0, 2.75], offset: 1, scale: 2, squash: tanh}
          q: {scale: -3}
    """
    spec = load_spec(write_spec(text, head=MODEL))
    assert outputs_at(spec, 12, 2) == pytest.approx([1 + 2 * math.tanh(0.5), 4.5])
    assert outputs_at(spec, 20, 0) == pytest.approx([2.75, -4.5])
    assert spec.domain.discrete == {1: (0, 1.5, 2)}


def test_an_argmax_takes_its_scores_from_among_other_outputs(write_spec, tmp_path):
    save_dense(tmp_path / "policy.onnx", [([[1, 1], [1, 0], [0, 1], [1, -1]], [0] * 4)])
    spec = load_spec(write_spec("outputs: {p: {scale: 2}, mode: {argmax: [0.5, -1]}, q: }", head=PLAIN))
    assert [variable.values for variable in spec.outputs] == [None, (-1, 0.5), None]
    assert [outputs_at(spec, 1, b) for b in (0, 1, 2)] == [[2, 0.5, 1], [4, 0.5, 0], [6, -1, -1]]


def test_linear_assumptions_move_into_the_domain(write_spec):
    spec = load_spec(write_spec("assume: [abs(a - b) <= 0.1, a >= 0.3]"))
    assert (spec.domain.lower[0], len(spec.domain.halfspaces), spec.assumption) == (Fraction("0.3"), 2, TRUE)


def test_properties_keep_their_line_and_text(write_spec):
    text = """\
        properties:
          - name: 2024
            when: [a > 0 or b > 1, b < 2]
            then: p <= 1
          - q <= 1
    """
    assert [(prop.name, prop.line, prop.text) for prop in load_spec(write_spec(text)).properties] == [
        ("2024", 9, "when (a > 0 or b > 1) and b < 2 then p <= 1"),
        ("q <= 1", 12, "q <= 1"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("names", [("on", "no"), ("température", "温度"), ("µ", "null"), ("min", "true")])
def test_any_editor_and_any_script(write_spec, encoding, newline, names):
    first, second = names
    path = write_spec()
    text = f"{MODEL}inputs:\n  {first}: [1e-6, '0.1']\n  {second}: 2\nassume: 0.05 >= {first}\n"
    path.write_text(text, encoding, newline=newline)
    spec = load_spec(path)
    assert spec.input_names == names
    assert (spec.domain.lower, spec.domain.upper) == ((Fraction("1e-6"), 2), (Fraction("0.05"), 2))


def test_many_inputs_without_repetition(write_spec, tmp_path):
    (tmp_path / "my models").mkdir()
    save_dense(tmp_path / "my models" / "wide one.onnx", random_layers([36, 2]))
    text = """
        model: my models\\wide one.onnx
        inputs:
          vm_02..vm_33: &voltage {range: [0.9, 1.1], unit: pu}
          slack: {<<: *voltage, range: [1, 1.05]}
          p, q: [0, 1]
          last: *voltage
        outputs: [u, v]
    """
    spec = load_spec(write_spec(text, head=""))
    assert spec.input_names == (*(f"vm_{n:02}" for n in range(2, 34)), "slack", "p", "q", "last")
    assert (spec.inputs[32].unit, spec.domain.upper[32]) == ("pu", Fraction("1.05"))
    assert spec.output_names == ("u", "v")


def test_another_model_can_stand_in(write_spec, tmp_path):
    other = save_dense(tmp_path / "other.onnx", [([[1, 0], [0, 1]], [0, 5])])
    assert outputs_at(load_spec(write_spec(), model=other), -1, 2) == [-1, 7]


def test_fixing_and_narrowing_inputs(write_spec):
    spec = load_spec(write_spec("inputs: {a: [-1, 1], b: {values: [0, 1, 2]}}", head=MODEL))
    assert spec.fix({"a": 0.1}).domain.upper == (Fraction(1, 10), 2)
    assert spec.narrow({"b": (0.5, 9)}).domain.discrete == {1: (1, 2)}
    for values, message in [({"a": 2}, "outside"), ({"b": 0.5}, "none of its"), ({"A": 0}, "mean 'a'")]:
        with pytest.raises(BadInputError, match=message):
            spec.fix(values)


def first_input(text):
    return f"{MODEL}inputs:\n  b: [0, 2]\n  {text}\n"


BOMB = "".join(f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]\n" for n in range(12))
FAULTS = [
    ("", None, "empty"),
    ("- a", 1, "expected keys"),
    (MODEL, 1, "'inputs' is missing"),
    (PLAIN.replace("policy", "absent"), 1, "no model file"),
    (HEAD + "propertys: []", 8, "did you mean 'properties'"),
    (HEAD + "inputs: {}", 8, "already on line 2"),
    (HEAD + "arithmetic: exact", 8, "'deployed' or 'real'"),
    (HEAD + "plant: {next: {p: a}}", 8, "not an input or a state"),
    (HEAD + "---\nname: x", 8, "one document"),
    (HEAD + "name:\u00a0x\nassume: []", 9, "non-breaking"),
    (HEAD + "name: !secret x", 8, "tags"),
    (HEAD + "assume: ! (a > 0)", 8, "write `not`"),
    (HEAD + 'name: "\\ud800"', 8, "control character"),
    (HEAD + "assume:\n\t- a > 0", 9, "tabs"),
    (HEAD + "assume:\n- a > 0\n- c > 0", 10, "unknown name 'c'"),
    (HEAD + "properties:\n- then: p <= 1\n  perturb: {a: [0, 1]}", 9, "no effect without delta"),
    (HEAD + "properties:\n- invariant: a <= 1", 9, "needs a `plant`"),
    (HEAD + "properties:\n- then: p <= 1\n  wen: a > 0", 10, "did you mean 'when'"),
    (HEAD + "properties:\n- then: p <= 1\n  when:", 10, "no value"),
    (HEAD + "properties:\n- when: a > 0\n- then: p <= 1", 9, "'then' is missing"),
    (HEAD + "properties:\n- then: []", 9, "too short"),
    (HEAD + "properties:\n- name: x\n  then: a % p <= 1", 10, "`a % p` is not supported"),
    (HEAD + "properties:\n- {then: max(p, q) <= 1}", 9, "in quotes"),
    (HEAD + "properties:\n- {name: x, then: p < 1}\n- {name: x, then: p < 2}", 10, "also called"),
    (first_input("a: [1, -1]"), 4, r"reversed; write \[-1, 1\]"),
    (first_input("a: [0, .inf]"), 4, "unbounded, and nothing clips it before it reaches Gemm"),
    (first_input("a: [0, .nan]"), 4, "not finite"),
    (first_input("a: [0,9, 1,1]"), 4, "decimals with a point"),
    (first_input("a: [0,9,1,1]"), 4, "decimals with a point"),
    (first_input("a: ['0,9', '1,1']"), 4, "decimals with a point"),
    (first_input("a: {values: [0,5, 1]}"), 4, "decimals with a point"),
    (first_input("a: {range: [0, 1], normalize: {std: 0,5}}"), 4, "decimals with a point"),
    (first_input("a: {range: [0, 1], normalize: {std: 0}}"), 4, "greater than 0"),
    (first_input("a: {range: [0, 1], values: [0]}"), 4, "either"),
    (first_input("a: [0, 1 kW]"), 4, "without a unit"),
    (first_input("a:"), 4, "either"),
    (first_input("b: [0, 1]"), 4, "already on line 3"),
    (first_input("lambda: [0, 1]"), 4, "lambda_"),
    (first_input("zone temp: [0, 1]"), 4, "zone_temp"),
    (first_input("y0: [0, 1]"), 4, "default name"),
    (first_input("a1..a999999999: [0, 1]"), 4, "at most"),
    (first_input("a, c: [0, 1]"), 2, "takes 2 input"),
    (PLAIN + "outputs: {p: {}}", 3, "gives 2 number"),
    (PLAIN + "outputs: [a, q]", 3, "already declared on line 2"),
    (PLAIN + "outputs: {m: {argmax: [0, 1], scale: 2}}", 3, "does not combine"),
    (PLAIN + "outputs: {m: {argmax: [0, 0.5]}}\nproperties: [m != 1]", 4, "only values are 0, 0.5"),
    (PLAIN + "outputs: {m: {argmax: [0, 0.5]}}\nproperties: [not 2*m == 2]", 4, "only values are 0, 0.5"),
    ("k0: &k0 [x]\n" + BOMB, 1, "aliases"),
    ("a: &a [*a]", 1, "contains itself"),
    ("a: &a {<<: *a}", 1, "contains itself"),
    ("a: " + "[" * 900, None, "nested"),
    ("#" * (MAX_BYTES + 1), None, "at most"),
]


@pytest.mark.parametrize(("text", "line", "message"), FAULTS, ids=[message for *_, message in FAULTS])
def test_a_faulty_spec_gets_its_line_and_remedy(write_spec, text, line, message):
    path = write_spec(head=text)
    with pytest.raises(BadInputError) as raised:
        load_spec(path)
    assert (raised.value.file, raised.value.line) == (path, line)
    raised.match(message)


def test_a_file_in_a_legacy_encoding_is_refused(write_spec):
    path = write_spec()
    path.write_text(HEAD + "name: Wärmepumpe", "cp1252")
    with pytest.raises(BadInputError, match=r":8: .*UTF-8"):
        load_spec(path)


def test_the_actions_of_a_model_that_picks_one_are_known(write_spec, tmp_path):
    save_dense(tmp_path / "policy.onnx", random_layers([2, 3]), final="ArgMax")
    with pytest.raises(BadInputError, match=r"only values are 0, 0\.5, 1"):
        load_spec(write_spec("outputs: {m: {scale: 0.5}}\nproperties: [m != 2]", head=PLAIN))


@pytest.mark.parametrize(
    ("prop", "message"),
    [("{when: m == 1, then: m > 0}", "only values"), ("a <= 1", "no output"), ("m <= m", "no output")],
)
def test_what_is_valid_but_hardly_meant_gives_a_warning(write_spec, prop, message):
    spec = load_spec(write_spec(f"outputs: {{m: {{argmax: [0, 2]}}}}\nproperties: [{prop}]", head=PLAIN))
    [warning] = spec.warnings
    assert "spec.yaml:4" in warning
    assert message in warning


FULL = """\
model: {file: policy.onnx, output: y}
inputs:
  a: &r {range: [-1, 1], normalize: {mean: 0.5, std: 2, clip: 3}}
  b: {values: [0, 1]}
outputs: {p: {squash: tanh, scale: 2}, q: {clip: [0, 1]}}
assume: [a <= b]
properties:
  - {name: n, when: a > 0, then: abs(p) <= 1}
"""
PIECES = [*"[]{}:,-&*!|>'\"#%?\n\t 0e.\\", "*r", "<<: ", "1e300", "1e-300", "null", "!!set ", "- ", ": ", ""]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, len(FULL)), st.integers(0, 4), st.sampled_from(PIECES)), max_size=3))
def test_a_damaged_spec_loads_or_is_refused(write_spec, edits):
    text = FULL
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    try:
        outcome = load_spec(write_spec(head=text)).path
    except BadInputError as error:
        outcome = error.file
    assert outcome.name in ("spec.yaml", "policy.onnx")


def json_schema():
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **SpecFile.model_json_schema()}
    return json.dumps(schema, indent=2) + "\n"


def test_the_published_schema_is_current():
    """To renew it, write the result of `json_schema()` to that file."""
    assert (files("verifier.core.spec") / "spec.schema.json").read_text("utf-8") == json_schema()
