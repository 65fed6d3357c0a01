"""`verifier vnnlib`. The model computes `y = (|x0|, x0 + x1)`, so each answer can be worked out on paper."""

import csv
import gzip
import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from tests.onnx_models import node, save_dense, save_graph
from verifier.checking.vnnlib import search as vnnlib_search
from verifier.checking.vnnlib import version1 as solver
from verifier.cli import main
from verifier.core.query.query import Verdict
from verifier.prover.answers import Decision, Method

LAYERS = [([[1, 0], [-1, 0], [0, 1], [0, -1]], [0] * 4), ([[1, 1, 0, 0], [1, -1, 1, -1]], [0, 0])]
DECLARATIONS = "".join(f"(declare-const {name} Real)\n" for name in ["X_0", "X_1", "Y_0", "Y_1"])
BOX = "(<= -1 X_0 1) (<= -1 X_1 1)"
TWO_BOXES = "(<= 0 X_1 1) (or (<= -3 X_0 -2) (<= 2 X_0 3))"


@pytest.fixture(autouse=True)
def _in_a_folder_with_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_dense("net.onnx", LAYERS)
    write("sat.vnnlib", f"{BOX} (>= Y_1 1.5)")
    write("unsat.vnnlib", f"{BOX} (>= Y_1 2.5)")


def write(name, assertions):
    with (gzip.open if name.endswith(".gz") else open)(name, "wt") as stream:
        stream.write(f"{DECLARATIONS}(assert (and {assertions}))")
    return name


def run_list(capsys, rows, *options):
    with open("list.csv", "w") as stream:
        stream.write(rows)
    code = main(["vnnlib", "--instances", "list.csv", "--json", *options])
    return code, [row["verdict"] for row in json.loads(capsys.readouterr().out)["instances"]]


@pytest.mark.parametrize(
    ("assertions", "answer"),
    [
        (f"{BOX} (>= Y_1 2)", "sat"),
        (f"{BOX} (> Y_1 2)", "unsat"),
        (f"{BOX} (< X_0 1) (>= Y_1 2)", "unsat"),
        (f"{BOX} (< Y_0 X_0)", "unsat"),
        (f"{BOX} (<= (+ X_0 X_1) 0.5) (> Y_1 0.5)", "unsat"),
        (f"{BOX} (>= (+ X_0 X_1) 3)", "unsat"),
        (f"{BOX} (= Y_0 0.25) (= Y_1 0.75)", "sat"),
        (f"{BOX} (or (< Y_0 0) (and (> Y_0 0.9) (< Y_1 -1.8)))", "sat"),
        (BOX, "sat"),
        (f"{TWO_BOXES} (< Y_0 2)", "unsat"),
        (f"{TWO_BOXES} (> Y_1 3.5)", "sat"),
        (f"{TWO_BOXES} (or (<= X_1 0.25) (>= X_1 0.75)) (= X_0 2) (< 2.25 Y_1 2.75)", "unsat"),
    ],
)
def test_answers(capsys, assertions, answer):
    assert main(["vnnlib", "net.onnx", write("query.vnnlib.gz", assertions)]) == 0
    assert capsys.readouterr().out.splitlines()[0] == answer


def test_a_list_finds_packed_files_by_their_unpacked_names(capsys):
    with open("net.onnx", "rb") as model, gzip.open("packed.onnx.gz", "wb") as packed:
        packed.write(model.read())
    write("packed.vnnlib.gz", f"{BOX} (>= Y_1 1.5)")
    write("unsat.vnnlib.gz", f"{BOX} (>= Y_1 1.5)")  # The file that is named comes first.
    rows = "packed.onnx,packed.vnnlib\nnet.onnx,unsat.vnnlib\nmissing.onnx,sat.vnnlib"
    assert run_list(capsys, rows) == (2, ["sat", "unsat", "error"])


def test_the_printed_witness_replays_in_onnxruntime(capsys):
    main(["vnnlib", "net.onnx", "sat.vnnlib"])
    printed = capsys.readouterr().out
    values = re.fullmatch(r"sat\n\(\(X_0 (.*)\)\n \(X_1 (.*)\)\n \(Y_0 (.*)\)\n \(Y_1 (.*)\)\)\n", printed)
    x0, x1, y0, y1 = map(float, values.groups())
    [[outputs]] = onnxruntime.InferenceSession("net.onnx").run(None, {"x": np.float32([[x0, x1]])})
    assert max(abs(x0), abs(x1)) <= 1
    assert outputs.tolist() == [y0, y1]
    assert y1 >= 1.5


def test_a_witness_that_only_the_reals_have_is_called_so(capsys):
    # No float32 equals one tenth.
    assert main(["vnnlib", "net.onnx", write("tenth.vnnlib", f"{BOX} (= Y_0 0.1)"), "--json"]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert (result["verdict"], result["replays"]) == ("sat", False)
    assert result["exact_witness"][0] in ("1/10", "-1/10")
    assert "over the reals only" in printed.err


def test_one_of_several_outputs_must_be_chosen(capsys):
    nodes = [node("Relu", "x", "y"), node("Neg", "x", "z")]
    save_graph("two.onnx", nodes, {"x": [1, 2]}, outputs=("y", "z"))
    query = write("negative.vnnlib", f"{BOX} (< Y_0 0)")
    assert main(["vnnlib", "two.onnx", query]) == 2
    assert "--output" in capsys.readouterr().err
    for output, answer in (("y", "unsat"), ("z", "sat")):
        assert main(["vnnlib", "two.onnx", query, "--output", output]) == 0
        assert capsys.readouterr().out.split()[0] == answer


def test_a_list_loads_each_model_once_and_prints_csv(capsys, monkeypatch, tmp_path):
    loads, load_model = [], solver.load_model
    monkeypatch.setattr(solver, "load_model", lambda *given: loads.append(given) or load_model(*given))
    rows = "\ufeffonnx,vnnlib,timeout\r\nnet.onnx, sat.vnnlib, 60\r\n\r\nnet.onnx,unsat.vnnlib\r\n"
    (tmp_path / "list.csv").write_bytes(rows.encode())
    monkeypatch.chdir(tmp_path.parent)
    assert main(["vnnlib", "--instances", str(tmp_path / "list.csv")]) == 0
    printed = [row[:3] for row in csv.reader(capsys.readouterr().out.splitlines())]
    assert printed == [["net.onnx", "sat.vnnlib", "sat"], ["net.onnx", "unsat.vnnlib", "unsat"]]
    assert len(loads) == 1


def test_bad_rows_and_time_outs_leave_the_other_answers(capsys):
    rows = "no.onnx,sat.vnnlib,9\nnet.onnx,no.vnnlib,9\nnet.onnx,unsat.vnnlib,0\nnet.onnx,sat.vnnlib,60\n"
    assert run_list(capsys, rows) == (2, ["error", "error", "timeout", "sat"])


def test_the_timeout_option_limits_the_whole_list(capsys):
    assert run_list(capsys, "net.onnx,sat.vnnlib,60\n" * 2, "--timeout", "0") == (0, ["timeout"] * 2)


@pytest.mark.parametrize(
    ("mishap", "expected"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), (0, ["unsat", "unknown", "unknown"])),
        (lambda: 1 / 0, (4, ["unsat", "error", "unsat"])),
        (lambda: None, (0, ["unsat", "unknown", "unsat"])),
    ],
    ids=["interrupt", "crash", "gives up"],
)
def test_a_mishap_in_the_prover_leaves_the_other_answers(capsys, monkeypatch, mishap, expected):
    calls, decide = [], vnnlib_search.Decider.decide

    def unreliable(decider, budget):
        calls.append(decider)
        if len(calls) != 2:
            return decide(decider, budget)
        mishap()
        return Decision(Verdict.UNKNOWN, Method.BRANCH)

    monkeypatch.setattr(vnnlib_search.Decider, "decide", unreliable)
    assert run_list(capsys, "net.onnx,unsat.vnnlib,60\n" * 3) == expected


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ("net.onnx;sat.vnnlib;60", "list.csv:1: expected a row"),
        ("\na,b,soon", ":2: the time"),
        ("", "no inst"),
    ],
)
def test_a_malformed_list_is_refused_before_any_work(capsys, tmp_path, rows, complaint):
    (tmp_path / "list.csv").write_text(rows)
    assert main(["vnnlib", "--instances", "list.csv"]) == 2
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [[], ["net.onnx"], ["net.onnx", "sat.vnnlib", "--instances", "x"]])
def test_the_two_forms_do_not_mix(capsys, arguments):
    assert main(["vnnlib", *arguments]) == 2
    assert "either" in capsys.readouterr().err


@pytest.mark.parametrize(("benchmark", "stride"), [("rl_benchmarks", 1), ("acasxu", 12)])
def test_competition_answers_match_the_published_ones(corpus, benchmark, stride):
    table = corpus / "vnncomp" / benchmark / "expected.csv"
    expected = [row["verdict"] for row in csv.DictReader(table.read_text().splitlines())][::stride]
    results = list(solver.solve_instances(solver.read_instances(table)[::stride]))
    assert [result.answer for result in results] == expected
    assert all(result.replays for result in results if result.answer == "sat")


def test_an_expected_answer_makes_a_gate(capsys, monkeypatch):
    for query, expected, code in [("unsat", "unsat", 0), ("sat", "unsat", 1), ("unsat", "sat", 1)]:
        assert main(["vnnlib", "net.onnx", f"{query}.vnnlib", "--expect", expected]) == code
    capsys.readouterr()
    rows = "net.onnx,unsat.vnnlib\nnet.onnx,sat.vnnlib\n"
    assert run_list(capsys, rows, "--expect", "unsat") == (1, ["unsat", "sat"])
    monkeypatch.setattr(solver, "search", lambda *_: vnnlib_search.SearchAnswer(vnnlib_search.Answer.TIMEOUT))
    assert main(["vnnlib", "net.onnx", "unsat.vnnlib", "--expect", "unsat"]) == 3


@pytest.mark.skipif(sys.platform == "win32", reason="the scripts are for Linux")
@pytest.mark.parametrize(
    ("query", "first_lines"),
    [("mountaincar.vnnlib", "sat\n((X_0 "), ("mountaincar_float32.vnnlib", "unsat\n"), ("absent", "error\n")],
)
def test_the_competitions_script_writes_the_answer(tmp_path, pytestconfig, query, first_lines):
    root, results = pytestconfig.rootpath, tmp_path / "my results"
    instance = root / "models" / "mountaincar.onnx", root / "specs" / query
    command = [root / "vnncomp" / "run_instance.sh", "v1", "rl", *instance, results, "60"]
    subprocess.run(command, env=os.environ | {"VERIFIER_PYTHON": sys.executable}, check=True)
    assert results.read_text().startswith(first_lines)
