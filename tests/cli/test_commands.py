"""The command line: what it prints, and above all how it exits."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder

import verifier
from tests.onnx_models import node, random_layers, save_dense, save_graph
from tests.spec_files import HEAD
from verifier.checking import check as checking
from verifier.cli import main
from verifier.runtime.errors import SolverError


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    return lambda *arguments: (main([*map(str, arguments)]), *capsys.readouterr())


@pytest.mark.parametrize(
    ("properties", "verdict", "code"),
    [
        ("[p <= 2]", "holds", 0),
        ("[p <= 2, q >= -2]", "marginal", 3),
        ("[{when: a > 1, then: p <= 0}]", "vacuous", 3),
        ("[p <= 2, q >= -2, q >= 0]", "violated", 1),
    ],
)
def test_check_exits_with_the_worst_verdict(run, write_spec, properties, verdict, code):
    path = write_spec(f"properties: {properties}")
    status, out, _ = run("check", path, "--json")
    assert (status, json.loads(out)["verdict"]) == (code, verdict)
    status, out, _ = run("check", path)
    assert (status, f"Result: {verdict}" in out) == (code, True)


def test_only_the_named_properties_are_checked(run, write_spec):
    path = write_spec("properties: [{name: stays below two, then: p <= 2}, q >= 0, q >= -3]")
    status, out, _ = run("check", path, "--property", "q >= -3", "--property", "stays below two")
    assert (status, "(2 holds, 1 not checked)" in out) == (0, True)
    result = verifier.check(path, properties="q >= 0").to_json()
    assert (result["verdict"], result["left_out"]) == ("violated", ["stays below two", "q >= -3"])
    for wrong in ("stays belov two", "stays"):
        status, _, err = run("check", path, "--property", wrong)
        assert (status, "did you mean 'stays below two'?" in err) == (2, True)
    with pytest.raises(verifier.BadInputError, match="nothing would be checked"):
        verifier.check(path, properties=[])


@pytest.mark.parametrize("columns", [None, "40"])
def test_a_counterexample_is_shown_in_the_users_words(run, write_spec, monkeypatch, columns):
    if columns:
        monkeypatch.setenv("COLUMNS", columns)
    path = write_spec("properties:\n- {name: '[/b] :zap:', when: a == -0.75 and b == 2, then: p <= 0.5}")
    _, out, _ = run("check", path)
    for text in ("[/b] :zap:", "spec.yaml:9", "a = -0.75", "p = 0.75 MW", "onnxruntime"):
        assert text in out
    assert "\x1b" not in out


def test_bounds_prints_a_table_or_json(run, write_spec):
    status, out, _ = run("bounds", write_spec(), "--json")
    assert (status, json.loads(out)["outputs"]["q"]["min"]["reached"]) == (0, pytest.approx(-2, abs=0.03))
    assert "p (MW)" in run("bounds", write_spec())[1]
    assert run("bounds", write_spec("assume: a > 1"))[0] == 3


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["chek"],
        ["check"],
        ["check", "absent.yaml", "--json"],
        ["check", "."],
        ["check", "policy.onnx"],
        ["check", "spec.yaml", "--method", "guess"],
        ["check", "spec.yaml", "--timeout", "nan"],
        ["check", "spec.yaml", "--jobs", "0"],
        ["check", "spec.yaml", "--model", "absent.onnx"],
        ["bounds", "spec.yaml", "--gap", "-1"],
        ["init"],
        ["init", "--example", "current"],
        ["init", "policy.onnx", "--example", "voltage"],
        ["init", "--example", "voltage", "-o", "spec.yaml"],
        ["init", "spec.yaml", "-o", "new.yaml"],
        ["init", "policy.onnx", "-o", "absent/new.yaml"],
    ],
)
def test_bad_input_exits_2_with_a_message(run, write_spec, arguments):
    write_spec("properties: [p <= 2]")
    status, out, err = run(*arguments)
    assert (status, out, bool(err), "Traceback" in err) == (2, "", True, False)


@pytest.mark.parametrize(
    ("failure", "code"),
    [
        (RuntimeError(), 4),
        (SystemExit(0), 4),
        (SystemExit(1), 4),
        (EOFError(), 4),
        (BrokenPipeError(32, "Broken pipe"), 4),
        (KeyboardInterrupt(), 3),
        (MemoryError(), 3),
        (SolverError("stuck"), 3),
    ],
)
def test_a_crash_never_exits_0_or_1(run, write_spec, monkeypatch, failure, code):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(checking, "share_time", fail)
    assert run("check", write_spec("properties: [p <= 2]"))[:2] == (code, "")


def test_a_closed_pipe_leaves_the_exit_code_to_the_verdict(write_spec):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "verifier", "check", write_spec("properties: [p <= 2]")]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert (done.returncode, "Error" in done.stderr) == (0, False)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize(
    ("redirect", "code", "message"), [(">/dev/full", 2, "No space left"), (">&-", 0, "")]
)
def test_a_full_or_closed_stdout_is_no_internal_error(redirect, code, message):
    command = ["sh", "-c", f'"$0" -m verifier supports --onnx-operators {redirect}', sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (code, True, False)


def test_a_console_that_lacks_a_letter_still_gets_the_verdict(write_spec, monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", console)
    assert main(["check", str(write_spec("properties: [{name: Wärme 温度, then: p <= 2}]"))]) == 0
    assert "Wärme \\u6e29\\u5ea6".encode("cp1252") in console.buffer.getvalue()


def test_a_spec_without_properties_gets_its_line_and_remedy(run, write_spec):
    status, _, err = run("check", write_spec())
    assert (status, "spec.yaml:1: " in err, "add `properties:`" in err) == (2, True, True)


def test_warnings_go_to_stderr(run, write_spec):
    _, out, err = run("check", write_spec("properties: [a <= 2]"), "--json")
    assert json.loads(out)["warnings"][0] in err


@pytest.mark.parametrize(("sizes", "final"), [([2, 4, 1], "Tanh"), ([40, 3], "ArgMax"), ([1, 20], None)])
def test_the_starter_spec_loads_and_owns_up_to_its_ranges(run, tmp_path, sizes, final):
    (tmp_path / "specs").mkdir()
    model = save_dense(tmp_path / "my #1: pölicy.onnx", random_layers(sizes), final=final)
    status, out, _ = run("init", model.name, "-o", "specs/new.yaml")
    assert (status, "placeholders" in out) == (0, True)
    path = tmp_path / "specs" / "new.yaml"
    spec = verifier.load_spec(path)
    assert (len(spec.inputs), spec.properties, "placeholders" in spec.warnings[0]) == (sizes[0], (), True)
    head, _, examples = path.read_text("utf-8").partition("# assume")
    examples = examples.replace("\n#   ", "\n  ").replace("# properties", "properties")
    path.write_text(f"{head}assume{examples}", "utf-8")
    assert len(verifier.load_spec(path).properties) == 1


def test_init_never_replaces_a_file(run, write_spec, tmp_path):
    write_spec().rename(tmp_path / "policy.yaml")
    assert run("init", "policy.onnx")[0] == 2
    assert (tmp_path / "policy.yaml").read_text() == HEAD


def test_the_example_stands_alone_and_replaces_nothing(run, tmp_path):
    status, out, _ = run("init", "--example", "voltage", "-o", "my grid", "--json")
    files = {role: tmp_path / path for role, path in json.loads(out).items()}
    assert (status, set(files.values())) == (0, set((tmp_path / "my grid").iterdir()))
    assert verifier.load_spec(files["spec"]).model.path.samefile(files["model"])
    assert verifier.load_spec(files["grid_spec"]).grid.path.samefile(files["grid"])
    files["spec"].unlink()
    files["trace"].write_text("mine")
    assert run("init", "--example", "voltage", "-o", "my grid")[0] == 2
    assert (files["spec"].exists(), files["trace"].read_text()) == (False, "mine")


def test_the_wheel_has_the_example_the_types_and_the_plotting_library(tmp_path, pytestconfig):
    [wheel] = WheelBuilder(str(pytestconfig.rootpath)).build(directory=str(tmp_path), versions=["standard"])
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    script = "import verifier; verifier.write_example('voltage'); print(verifier.__file__)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    out = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert Path(out.strip()).with_name("py.typed").samefile(tmp_path / "site/verifier/py.typed")
    assert len(verifier.load_spec(tmp_path / "voltage/voltage.yaml").inputs) == 10
    assert "plotly.js v" in (tmp_path / "site/verifier/report/browser/plotly.min.js").read_text("utf-8")[:50]


def test_init_counts_no_sum_of_a_normalisation_as_a_dense_layer(run, tmp_path):
    nodes = [node("MatMul", "x w", "z"), node("LayerNormalization", "z g", "n"), node("Gemm", "n v")]
    weights = {"w": [[1.0, 2.0, 3.0]], "g": [1.0] * 3, "v": [[1.0, 1.0]] * 3}
    save_graph(tmp_path / "normed.onnx", nodes, {"x": [1, 1]}, weights)
    assert json.loads(run("init", "normed.onnx", "--json")[1])["dense_layers"] == [3, 2]


def test_bounds_show_the_rounding_behind_an_embedding(run, tmp_path):
    nodes = [node("Gather", "table x", "row"), node("MatMul", "row w", "z"), node("Tanh", "z")]
    weights = {"table": [[0.1], [0.7], [-0.3]], "w": [[1.3]]}
    save_graph(tmp_path / "table.onnx", nodes, {"x": np.zeros(1, np.int64)}, weights)
    (tmp_path / "table.yaml").write_text("model: table.onnx\ninputs: {x: [0, 2]}\nproperties: [y0 <= 1]")
    output = verifier.bounds(tmp_path / "table.yaml").outputs["y0"]
    assert 0 < output.max.rounding < 1e-5


def test_init_asks_which_output_is_the_action(run, tmp_path):
    nodes = [node("Relu", "x", "value"), node("Neg", "x", "59")]
    save_graph(tmp_path / "two.onnx", nodes, {"x": [1, 2]}, outputs=("value", "59"))
    status, _, err = run("init", "two.onnx")
    assert (status, "--model-output" in err) == (2, True)
    assert json.loads(run("init", "two.onnx", "--model-output", "59", "--json")[1])["spec"] == "two.yaml"
    assert verifier.load_spec("two.yaml").model.output_name == "59"


def test_init_names_the_inputs_after_the_graphs_own(run, tmp_path):
    nodes = [
        node("Concat", "obs h y onnx::0", "all", axis=1),
        node("Relu", "all", "act"),
        node("Tanh", "h", "h2"),
    ]
    inputs = {"obs": [1, 13], "h": [1, 2], "y": [1, 1], "onnx::0": [1, 2], "speed limit": ["two\nlines", 1]}
    save_graph(tmp_path / "named.onnx", nodes, inputs, outputs=("act", "h2"))
    assert "'h2': float32[1, 2]" in run("init", "named.onnx")[2]
    status, out, _ = run("init", "named.onnx", "--model-output", "act")
    assert (status, "'obs': float32[1, 13]" in out, "'h2': float32[1, 2]" in out) == (0, True, True)
    spec = verifier.load_spec("named.yaml")
    assert spec.input_names[12:] == ("obs_12", "h0", "h1", "y_in_0", "x0", "x1", "speed_limit")
    assert spec.domain.lower[-1] == spec.domain.upper[-1]
    assert 'state: {"h": "h2"}' in (tmp_path / "named.yaml").read_text()


def test_every_public_name_resolves():
    assert all(getattr(verifier, name).__name__ == name for name in verifier.__all__)
