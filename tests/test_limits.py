"""Past a limit the refusal is clear, and a job that runs out of memory says what it reached."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import verifier
from tests.onnx_models import random_layers, save_dense
from verifier.analysis import explain
from verifier.core.network import ir, sizes
from verifier.core.network.rationals import Rationals
from verifier.network.guard import compare_with_runtime
from verifier.network.onnx_io.model import load_model
from verifier.runtime import memory
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError, UnsupportedModelError
from verifier.strategies.closed_loop import strategy as closed_loop


@pytest.fixture
def dense(tmp_path):
    def write(widths, text="properties: [y0 <= 100]", **options):
        save_dense(tmp_path / "policy.onnx", random_layers(widths), **options)
        head = f"model: policy.onnx\ninputs:\n  x0..x{widths[0] - 1}: [-1, 1]\n"
        (tmp_path / "spec.yaml").write_text(head + text, "utf-8")
        return tmp_path / "spec.yaml"

    return write


def listed(lines):
    return "assume:\n" + "".join(f"- {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("widths", "text", "message"),
    [
        ([2] * 1002, "", "1,001 dense layers in a row"),
        ([100, 1], listed(f"x{i} == x{i + 1}" for i in range(51)), ":4: 51 equalities.*limit is 50"),
        ([500, 1], listed(f"x{i} <= x{i + 1}" for i in range(201)), ":4: 201 comparisons.*limit is 200"),
        ([2, 1], listed(f"abs(x0 - {i}) <= 5000" for i in range(1001)), ":4: .*abs.*limit is 1,000"),
    ],
    ids=["depth", "equalities", "ties", "kinks"],
)
def test_what_would_blow_up_is_refused_on_loading(dense, widths, text, message):
    with pytest.raises(BadInputError, match=message):
        verifier.load_spec(dense(widths, text))


def test_all_layers_together_have_a_limit(dense, monkeypatch):
    monkeypatch.setattr(sizes, "MAX_LOWERED_ENTRIES", 100)
    with pytest.raises(UnsupportedModelError, match="the limit is 100"):
        verifier.load_spec(dense([2, 8, 8, 8, 1]))


def test_a_wide_argmax_is_decided_without_its_duels(dense, monkeypatch):
    monkeypatch.setattr(sizes, "MAX_OPERATION_ENTRIES", 100_000)  # The tally of 80 scores has 252,800.
    spec = verifier.load_spec(dense([2, 4, 80], "properties: [y0 <= 79, y0 >= 79]", final="ArgMax"))
    first, second = verifier.check(spec).properties
    assert (first.verdict.value, second.verdict.value) == ("holds", "violated")
    assert spec.model.runtime.run(np.array([[*second.counterexample.inputs.values()]]))[0, 0] < 79


def test_a_misread_wide_argmax_is_noticed(dense):
    network = load_model(dense([2, 4, 80], final="ArgMax").with_name("policy.onnx")).network
    result, feed = network.output.args
    reversed_actions = replace(result, values=Rationals(np.arange(80.0)[::-1]))
    misread = replace(network.output, args=(reversed_actions, feed), runtime=network.output.runtime.runtime)
    with pytest.raises(UnsupportedModelError, match="onnxruntime gives"):
        compare_with_runtime(ir.Network(network.input, misread), np.ones((1, 2)))


@pytest.mark.parametrize(("widths", "has_rules"), [([12, 8, 1], True), ([64, 200, 1], False)])
def test_explain_leaves_out_what_there_is_no_time_for(dense, widths, has_rules):
    result = verifier.explain(dense(widths), {f"x{i}": 0.1 for i in range(widths[0])}, timeout=0)
    assert (result.complete, result.volume, bool(result.rules)) == (False, None, has_rules)
    assert json.loads(json.dumps(result.to_json(), allow_nan=False))["outputs"]["y0"]["gains"]


def test_explain_estimates_a_known_volume(dense, tmp_path):
    path = dense([9, 1, 1])
    save_dense(tmp_path / "policy.onnx", [([[1] * 9], [0]), ([[1]], [0])])
    low, high = explain.explain(path, {f"x{i}": 0.1 for i in range(9)}).volume_interval
    assert 200 < low < 2**9 / 2 < high < 320


@pytest.fixture
def no_room(monkeypatch):
    def take_it_all():
        monkeypatch.setenv(memory.VARIABLE, "1")
        monkeypatch.setattr(memory, "_LOOK_SECONDS", 0)

    return take_it_all


def test_a_budget_that_ran_out_of_memory_stays_spent(no_room, monkeypatch):
    no_room()
    budget = Budget.start()
    assert budget.at_most(100).spent
    monkeypatch.delenv(memory.VARIABLE)
    assert (budget.spent, budget.reason, Budget.start().spent) == (True, "memory ran out", False)


def test_without_memory_each_job_says_so(dense, no_room):
    spec = verifier.load_spec(dense([3, 16, 16, 1], "properties: [y0 <= 3]"))
    no_room()
    [outcome] = verifier.check(spec).properties
    assert (outcome.verdict.value, outcome.reason) == ("unknown", "memory ran out")
    assert verifier.find_regions(spec).stopped_by == "the memory ran out"
    assert verifier.graph(spec).stopped_by == "the memory ran out"
    assert not verifier.bounds(spec, gap=1e-6).complete


def test_a_failed_allocation_costs_only_its_own_property(dense, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(closed_loop.ClosedLoopStrategy, "decide", fail)
    text = "plant: {next: {x0: 0.5*x0 + 0.01*y0}}\n"
    text += "properties: [{from: x0 > 0.5, within: 3, reach: x0 <= 0.4}, y0 <= 100]"
    first, second = verifier.check(dense([2, 4, 1], text)).properties
    assert (first.verdict.value, first.reason, second.verdict.value) == ("unknown", "memory ran out", "holds")


def test_graphs_keep_the_regions_that_fit(dense, monkeypatch):
    spec = verifier.load_spec(dense([4, 32, 32, 1]))
    monkeypatch.setattr(memory, "room", lambda: 100_000)
    result = verifier.graph(spec, max_regions=10**6)
    assert (result.to_json()["regions"] > 0, result.stopped_by) == (True, "the memory ran out")


def test_a_large_array_is_not_even_tried(dense, monkeypatch):
    monkeypatch.setenv(memory.VARIABLE, "1")
    with pytest.raises(UnsupportedModelError, match="does not fit in memory") as refusal:
        verifier.load_spec(dense([2, 300, 300, 1]))
    assert "MB more, and 0 MB are left" in str(refusal.value.__cause__)


@pytest.mark.parametrize("text", ["0", "-5", "4 GB", "nan"])
def test_a_wrong_memory_setting_is_refused(monkeypatch, text):
    monkeypatch.setenv(memory.VARIABLE, text)
    with pytest.raises(BadInputError, match="megabytes"):
        Budget.start()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce `ulimit -v`")
@pytest.mark.parametrize(
    ("kilobytes", "widths", "code", "message"),
    [
        (1_200_000, [9000, 1], 3, "memory ran out"),
        (150_000, [2, 1], 3, "memory ran out"),
    ],
)
def test_under_a_cap_on_the_address_space(dense, kilobytes, widths, code, message):
    command = ["sh", "-c", f'ulimit -v {kilobytes}; exec "$@"', "sh", sys.executable, "-m", "verifier"]
    done = subprocess.run([*command, "check", dense(widths)], capture_output=True, text=True)
    printed = done.stdout + done.stderr
    assert (done.returncode, message in printed, "Traceback" in printed) == (code, True, False)


DOCUMENTED = {
    "core.spec.document": "MAX_BYTES MAX_DEPTH MAX_VALUES MAX_CHARACTERS",
    "core.spec.names": "MAX_NAMES",
    "core.spec.syntax": "MAX_LENGTH",
    "core.spec.expressions": "MAX_DEPTH",
    "core.spec.numbers": "MAX_DIGITS",
    "core.spec.sections": "MAX_STEPS",
    "core.spec.conditions": "MAX_NONLINEAR_TERMS MAX_TIE_ENTRIES MAX_EQUALITY_ENTRIES",
    "core.trace.files": "MAX_BYTES",
    "spec.vnnlib.text": "MAX_BYTES MAX_DEPTH",
    "core.onnx.limits": "MAX_FILE_BYTES MAX_PARAMETERS MAX_NODES MAX_WIDTH MAX_DEPTH MAX_TOTAL_ENTRIES",
    "core.network.sizes": "MAX_OPERATION_ENTRIES MAX_LOWERED_ENTRIES",
    "network.wide_argmax": "MANY_SCORES",
    "core.network.node_lowering": "MAX_SCORES",
    "core.network.tree": "MAX_NODES MAX_DEPTH",
    "core.network.tree_files": "MAX_BYTES",
    "regions.growth": "MOST_BYTES",
    "runtime.storage": "MOST_IN_MEMORY DISK_RESERVE",
    "adjacency.construction": "MOST_REGIONS",
    "strategies.locating": "MAX_REGIONS",
    "strategies.local_laws": "MAX_LAW_PARAMETERS",
    "core.certificate.format": "MAX_BYTES",
    "runtime.memory": "RESERVE",
}


@pytest.mark.parametrize("module", DOCUMENTED)
def test_the_page_of_limits_has_the_figures_of_the_code(module):
    page = (Path(__file__).parent.parent / "docs" / "limits.md").read_text("utf-8")
    units = {"": 1, " MiB": 2**20, " GiB": 2**30}
    figures = {int(n.replace(",", "")) * units[unit] for n, unit in re.findall(r"(\d[\d,]*)( [MG]iB|)", page)}
    for name in DOCUMENTED[module].split():
        assert getattr(import_module(f"verifier.{module}"), name) in figures, name
