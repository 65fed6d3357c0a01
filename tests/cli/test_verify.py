"""`verifier verify` and `verifier supports`: the solver interface of VNN-LIB 2.0."""

import re
import shlex
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.onnx_models import node, save_graph
from verifier.checking.vnnlib.support import CAPABILITIES
from verifier.checking.vnnlib.version2 import verify
from verifier.cli import main

ROOT = Path(__file__).parents[2]
BOX = "(>= X[0] -1.0) (<= X[0] 1.0) (>= X[1] -1.0) (<= X[1] 1.0)"
SECOND_INPUT_FIXED = "(== X[1] 0.0)"


@pytest.fixture(autouse=True)
def _in_a_folder_with_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind in ("float16", "float32", "float64"):
        save_graph(f"{kind}.onnx", [node("Relu", "x")], {"x": ["batch", 2]}, dtype=kind)


def network(kind, name="f", inputs="X", outputs="Y", relation=""):
    tensors = f"(declare-input {inputs} {kind} [2]) (declare-output {outputs} {kind} [2])"
    return f"(declare-network {name} {relation} {tensors})\n"


def write(declarations, assertions):
    text = f"(vnnlib-version <2.0>)\n{declarations}(assert (and {assertions}))\n"
    Path("query.vnnlib").write_text(text, "utf-8")
    return "query.vnnlib"


def run(capsys, declarations, assertions, *options):
    code = main(["verify", write(declarations, assertions), *(options or ["--network", "f=float32.onnx"])])
    printed = capsys.readouterr()
    return code, printed.out.splitlines(), printed.err


@pytest.mark.parametrize("kind", ["real", "float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("assertions", "answer"),
    [
        ("(> Y[0] 0.5) (< X[1] -0.5)", "sat"),
        ("(or (< Y[0] -0.1) (> Y[1] 1.1))", "unsat"),
        ("(> (- X[0] Y[0]) 0.1)", "unsat"),
        ("(> (+ (* 2.0 Y[0]) Y[1] (- 1.0)) 2.1)", "unsat"),
        ("(> (- (* 2.0 Y[0]) Y[1] X[1]) 2.9)", "sat"),
        ("(> (* Y[0] Y[1]) 1.1)", "unsat"),
        ("(< (* X[0] X[1] 2.0) -1.5)", "sat"),
        ("(> Y[0] (+ 0.5 0.25 0.5))", "unsat"),
    ],
)
def test_answers_with_a_margin_are_the_same_in_every_type(capsys, kind, assertions, answer):
    model = "f=float32.onnx" if kind == "real" else f"f={kind}.onnx"
    code, lines, _ = run(capsys, network(kind), f"{BOX} {assertions}", "--network", model, "--timeout", "60")
    assert (code, lines[0]) == (0, answer)


@pytest.mark.parametrize(
    ("assertions", "over_reals", "in_float32"),
    [
        # Both constants round to the same float32.
        ("(>= X[0] 0.10000000001) (<= X[0] 0.1)", "unsat", {"sat"}),
        # No float32 lies between these two.
        ("(> X[0] 1.0) (< X[0] 1.0000001)", "sat", {"unsat"}),
        # The sum absorbs the small term.
        ("(>= X[0] 1.0) (<= X[0] 2.0) (<= (+ X[0] 100000000.0) 100000000.0)", "unsat", {"sat", "unknown"}),
        ("(>= X[0] 1.0) (<= X[0] 2.0) (> (+ X[0] 100000000.0) 100000000.0)", "sat", {"unsat", "unknown"}),
        # The product underflows to zero.
        (f"(== X[0] 0.{'0' * 29}1) (<= (* Y[0] Y[0]) 0.0)", "unsat", {"sat", "unknown"}),
    ],
)
def test_float32_is_not_mistaken_for_the_reals(capsys, assertions, over_reals, in_float32):
    assertions = f"{SECOND_INPUT_FIXED} {assertions}"
    assert run(capsys, network("real"), assertions)[1][0] == over_reals
    assert run(capsys, network("float32"), assertions)[1][0] in in_float32


def test_the_models_own_rounding_counts(capsys):
    # Over the reals this is the identity. In float32 it gives 0 on all of the box.
    nodes = [node("Add", "x big", "s"), node("Relu", "s", "r"), node("Sub", "r big")]
    save_graph("float32.onnx", nodes, {"x": [2]}, {"big": 1e8})
    assertions = f"{SECOND_INPUT_FIXED} (>= X[0] 1.0) (<= X[0] 2.0) (< Y[0] 0.5)"
    assert run(capsys, network("real"), assertions)[1] == ["unsat"]
    assert run(capsys, network("float32"), assertions)[1][0] == "sat"


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(-40, 40),
    st.integers(1, 900),
    st.sampled_from([-6, -1, 0, 1, 2, "far"]),
    st.sampled_from(["<", "<=", ">", ">="]),
)
def test_float16_answers_agree_with_trying_every_input(factor, offset, ulps, relation):
    inputs = np.arange(2**16, dtype=np.uint16).view(np.float16)
    inputs = inputs[(inputs >= 0.5) & (inputs <= 1)]
    values = inputs * np.float16(factor / 10) + np.float16(offset / 10)
    extreme, outwards = (values.min(), -1) if "<" in relation else (values.max(), 1)
    margin = 0.1 + offset / 200 if ulps == "far" else ulps * abs(np.spacing(extreme))
    limit = np.float16(extreme + outwards * margin)
    comparisons = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
    truth = "sat" if comparisons[relation](values, limit).any() else "unsat"
    assertion = f"({relation} (+ (* Y[0] {factor / 10}) {offset / 10}) {float(limit):.30f})"
    query = write(network("float16"), f"{SECOND_INPUT_FIXED} (>= X[0] 0.5) (<= X[0] 1.0) {assertion}")
    answer = verify(query, {"f": "float16.onnx"}).answer
    assert answer == truth or (answer == "unknown" and ulps != "far")


def test_the_assignment_lists_every_variable_in_the_declared_order(capsys):
    nodes = [node("Add", "a b", "sum"), node("Neg", "b", "minus")]
    save_graph("float32.onnx", nodes, {"a": [2, 2], "b": [1]}, outputs=("sum", "minus"))
    declarations = """(declare-network f (declare-input A float32 [2,2]) (declare-input B float32 [1])
        (declare-output S float32 [2,2]) (declare-output M float32 [1]))"""
    fixed = "(== A[0,0] 0.00001) (== A[0,1] 2.0) (== A[1,0] 3.0) (== A[1,1] 4.0) (== B[0] 0.5)"
    _, lines, _ = run(capsys, declarations, f"{fixed} (> S[1,0] 3.0)")
    assert "|".join(lines) == (
        "sat|A float32 [2,2]|0.00001|2.0|3.0|4.0|B float32 [1]|0.5|"
        "S float32 [2,2]|0.50001|2.5|3.5|4.5|M float32 [1]|-0.5"
    )


def test_a_real_assignment_is_exact(capsys):
    _, lines, _ = run(capsys, network("real"), f"{BOX} (== Y[0] 0.1) (== (* 3.0 X[1]) -1.0)")
    assert lines[:3] + lines[4:] == ["sat", "X real [2]", "0.1", "Y real [2]", "0.1", "0.0"]
    assert abs(Fraction(lines[3]) + Fraction(1, 3)) < 1e-39


@pytest.mark.parametrize("kind", ["real", "float32"])
def test_several_networks(capsys, kind):
    save_graph("abs.onnx", [node("Abs", "x")], {"x": [2]})
    shared = f"{BOX} (== U[0] X[0]) (== U[1] X[1]) (> V[0] (+ Y[0] 0.5))"
    copy = network(kind) + network(kind, "g", "U", "V", "(equal-to f)")
    assert run(capsys, copy, shared)[1] == ["unsat"]
    other = network(kind) + network(kind, "g", "U", "V")
    _, lines, _ = run(capsys, other, shared, "--network", "f=float32.onnx", "--network", "g=abs.onnx")
    assert [line.split()[0] for line in lines[1::3]] == ["X", "Y", "U", "V"]
    assert float(lines[2]) == float(lines[8]) < -0.5


def test_a_time_out_is_an_answer(capsys):
    options = ["--network", "f=float32.onnx", "--timeout", "0"]
    assert run(capsys, network("real"), f"{BOX} (< Y[0] 0.0)", *options)[:2] == (0, ["timed-out"])


@pytest.mark.parametrize(
    ("declarations", "assertions", "options", "complaint"),
    [
        (network("float64"), BOX, "", "declared as float64, but the model has float32"),
        (network("bfloat16"), BOX, "", "not supported"),
        (network("real"), BOX, "--timeout 9", "needs a model for f"),
        (network("real"), BOX, "--network f=float32.onnx --network g=float32.onnx", "no model for 'g'"),
        (network("real"), BOX, "--network float32.onnx", "NAME=FILE"),
        (network("real"), BOX, "--network f=missing.onnx", "missing.onnx: cannot read"),
        (network("real").replace("[2]", "[3]"), BOX, "", "declared as [3]"),
        (network("real").replace("X real", "X float32"), BOX, "", "every variable"),
        (network("real", outputs="Z real [2]) (declare-output Y"), BOX, "", "has 1 outputs"),
        (
            network("real").replace(") (", ') (declare-hidden H real [2] "h") ('),
            BOX,
            "",
            "no tensor output 'h'",
        ),
        (network("real"), "(<= X[0] 1.0) (>= X[0] 0.0)", "", "query.vnnlib: X[1] has no lower bound"),
        (network("real"), f"{BOX} (<= X[-1] 1.0)", "", ":3: X has no element"),
        (network("real"), f"{BOX} (<= X[{'9' * 30}] 1.0)", "", "out of range"),
        (network("real"), f"{BOX} (<= Z[0] 1.0)", "", ":3: Undeclared variable: Z"),
        (network("real"), f"{BOX} (<= Y[0] 1.0e-3)", "", ":3: syntax error at 'e'; VNN-LIB 2.0 numbers"),
        (network("real"), f"{BOX} (<= Y[0] \N{MINUS SIGN}1.0)", "", ":3: syntax error"),
        (network("real"), f"{BOX})) \0 ((", "", "UTF-8"),
        (network("real"), "(and " * 100_000, "", "nested"),
        (network("float32"), f"{BOX} (<= Y[0] 1{'0' * 40}.0)", "", ":3: a number is too large for float32"),
        ("(declare-const X_0 Real)", "", "", "verifier vnnlib"),
    ],
    ids=lambda value: value[-20:].replace("\0", ""),
)
def test_errors_go_to_stderr_with_no_answer(capsys, declarations, assertions, options, complaint):
    code, lines, errors = run(capsys, declarations, assertions, *options.split())
    assert (code, lines) == (2, [])
    assert complaint in errors


@pytest.mark.parametrize("kind", ["real", "float32"])
def test_constants_may_be_whole_numbers(capsys, kind):
    box = "(>= X[0] -1) (<= X[0] 1) (== X[1] 0)"
    answers = [run(capsys, network(kind), f"{box} (> (* 4 Y[0]) {limit})")[1][0] for limit in (3, 5)]
    assert answers == ["sat", "unsat"]


@pytest.mark.parametrize("kind", ["real", "float32"])
def test_hidden_tensors(capsys, kind):
    save_graph("float32.onnx", [node("Neg", "x", "3"), node("Relu", "3")], {"x": ["batch", 2]})
    declared = network(kind).replace(") (", f') (declare-hidden H {kind} [2] "3") (')
    assert run(capsys, declared, f"{BOX} (> H[0] (+ Y[0] 0.1))")[1] == ["unsat"]
    _, lines, _ = run(capsys, declared, "(== X[0] 0.5) (== X[1] -2) (< H[0] Y[0])")
    assert lines[4:] == [f"H {kind} [2]", "-0.5", "2.0", f"Y {kind} [2]", "0.0", "2.0"]


@pytest.mark.parametrize("kind", ["real", "float32"])
def test_an_input_with_an_initializer_keeps_its_value_unless_an_assertion_names_it(capsys, kind):
    save_graph("float32.onnx", [node("Add", "x b")], {"b": [2], "x": [2]}, {"b": [5.0, 6.0]})
    declared, above = network(kind, inputs=f"B {kind} [2]) (declare-input X"), f"{BOX} (> Y[0] 6.5)"
    assert run(capsys, network(kind), above) == (0, ["unsat"], "")
    _, lines, errors = run(capsys, declared, above)
    assert (lines, "no assertion names B" in errors) == (["unsat"], True)
    assert run(capsys, declared, f"{BOX} (> Y[0] 5.5)")[1][:4] == ["sat", f"B {kind} [2]", "5.0", "6.0"]
    assert run(capsys, declared, f"{above} (== B[0] 6) (== B[1] 0)")[1][:4] == [
        "sat",
        f"B {kind} [2]",
        "6.0",
        "0.0",
    ]


def test_each_capability_can_be_asked_for_alone(capsys):
    for capability in CAPABILITIES:
        assert main(["supports", capability]) == 0
        assert re.fullmatch(r"([\w. ]+\n)+", capsys.readouterr().out)
    assert main(["supports"]) == main(["supports", "--vnnlib-versions", "--unsat-proofs"]) == 2


def test_the_oldest_and_newest_claimed_opsets_work(capsys):
    for opset in CAPABILITIES["--onnx-opset-versions"]():
        save_graph("float32.onnx", [node("Relu", "x")], {"x": [2]}, opset=int(opset))
        assert run(capsys, network("float32"), f"{BOX} (> Y[0] 0.5)")[1][0] == "sat"


def test_the_manuals_examples_print_what_it_shows(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    examples = re.findall(r"^\$ verifier (.*)\n(.*)", (ROOT / "docs/vnnlib.md").read_text("utf-8"), re.M)
    assert len(examples) >= 3
    for command, first_line in examples:
        assert main(shlex.split(command)) == 0
        assert capsys.readouterr().out.splitlines()[0] == first_line


def test_without_the_standard_s_parser_verify_says_what_is_missing(capsys, monkeypatch):
    for name in [name for name in sys.modules if name.endswith("vnnlib.version2")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "vnnlib", None)
    assert main(["verify", write(network("real"), BOX), "--network", "f=float32.onnx"]) == 2
    assert "needs the package vnnlib" in capsys.readouterr().err
