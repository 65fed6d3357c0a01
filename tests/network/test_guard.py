"""The guard against a misread model, tried with a runtime that runs another file than the one read."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import verifier
from tests.onnx_models import node, random_layers, save_dense, save_graph
from verifier.core.onnx import files
from verifier.network import guard
from verifier.prover.answers import Extreme, Range
from verifier.prover.branching import search
from verifier.runtime.errors import ContradictionError, RuntimeMismatchError

RANDOM = np.random.default_rng(0)
CENTRE = RANDOM.uniform(0.2, 0.8, 37)


def spike(inputs, width):
    """Positive within an L1 distance `width` of CENTRE."""
    nodes = [
        node("Sub", "x centre", "d"),
        node("Abs", "d", "a"),
        node("Gemm", "a steep one", "z"),
        node("Relu", "z", "gate"),
    ]
    return inputs, nodes, {"centre": CENTRE[:inputs].tolist(), "steep": [[-1 / width]] * inputs, "one": [1.0]}


def nested_spikes():
    """The second looks at x1 only through the first, which looks at x0."""
    nodes = [
        node("Sub", "x centre", "d"),
        node("Abs", "d", "a"),
        node("Gemm", "a first one", "z"),
        node("Relu", "z", "outer"),
        node("Gemm", "a second", "far"),
        node("Sub", "outer far", "w"),
        node("Relu", "w", "gate"),
    ]
    stored = {"first": [[-1e3], [0.0]], "second": [[0.0], [1e3]], "one": [1.0]}
    return 2, nodes, {"centre": CENTRE[:2].tolist(), **stored}


def three_kinks():
    """A triangle, none of whose neurons is rarely active."""
    nodes = [node("Gemm", "x w b", "z"), node("Relu", "z", "r"), node("Gemm", "r v", "gate")]
    return 1, nodes, {"w": [[1.0] * 3], "b": [-0.5, -0.501, -0.502], "v": [[1.0], [-2.0], [1.0]]}


def window(operator):
    """Between two steep steps that are 1e-4 apart."""
    edge = [node("Tanh", "z", "e")]
    if operator == "Greater":
        edge = [node("Greater", "z zero", "g"), node("Cast", "g", "e", to=1)]
    nodes = [node("Gemm", "x w b", "z"), *edge, node("Gemm", "e v", "gate")]
    return 1, nodes, {"w": [[1e5] * 2], "b": [-6e4, -60010.0], "v": [[1.0], [-1.0]], "zero": 0.0}


def spike_behind(*nodes):
    """Positive where `p`, which the nodes compute, is within 1e-5 of 0.3."""
    _, rest, stored = spike(2, 1e-5)
    return (
        2,
        [*nodes, node("Sub", "p level", "d"), *rest[1:]],
        stored | {"level": 0.3, "steep": [[-1e5], [0.0]]},
    )


def beyond_the_domain():
    return 1, [node("Sub", "x far", "z"), node("Relu", "z", "gate")], {"far": 1e6}


GATES = {
    "a spike in 1 input": spike(1, 1e-5),
    "a spike in 37 inputs": spike(37, 1e-2),
    "a spike behind another": nested_spikes(),
    "a spike behind a product": spike_behind(node("Exp", "x", "e"), node("Mul", "x e", "p")),
    "a spike behind a normalisation": spike_behind(node("LpNormalization", "x", "p")),
    "a triangle of common neurons": three_kinks(),
    "a window of comparisons": window("Greater"),
    "a window of steep smooth activations": window("Tanh"),
    "a neuron that is active far outside the ranges": beyond_the_domain(),
}


def write_spec(folder, inputs, then="y0 <= 1e9", more=""):
    ranges = ", ".join(f"x{i}" for i in range(inputs))
    (folder / "spec.yaml").write_text(
        f"model: read.onnx\ninputs:\n  {ranges}: [0, 1]\nproperties: ['{then}']\n{more}"
    )
    return folder / "spec.yaml"


@pytest.fixture
def run_instead(monkeypatch):
    def swap(path):
        read = files.parse_file
        monkeypatch.setattr(files, "parse_file", lambda file: (read(file)[0], path.read_bytes()))

    return swap


def gated_pair(folder, inputs, nodes, constants, beside=None):
    """Two files that differ only where the gate is open. `beside` holds layers that both add to it."""
    last, stored = "gated", {}
    more = [node("Mul", "gate factor", "gated")]
    for i, (weights, bias) in enumerate(beside or ()):
        stored |= {f"w{i}": weights.T.tolist(), f"b{i}": bias.tolist()}
        more += [
            node("Gemm", f"{f'h{i - 1}' if i else 'x'} w{i} b{i}", f"z{i}"),
            node("Relu", f"z{i}", f"h{i}"),
        ]
    more.append(node("Add", f"{last} z{len(beside) - 1}") if beside else node("Identity", last))
    for name, factor in (("read", 1.0), ("run", 2.0)):
        tensors = constants | stored | {"factor": factor}
        save_graph(folder / f"{name}.onnx", [*nodes, *more], {"x": ["batch", inputs]}, tensors)
    return folder / "run.onnx"


@pytest.mark.parametrize("name", GATES)
def test_a_difference_behind_a_gate_is_found(tmp_path, run_instead, name):
    inputs, nodes, constants = GATES[name]
    other, spec = gated_pair(tmp_path, inputs, nodes, constants), write_spec(tmp_path, inputs)
    verifier.load_spec(spec)
    run_instead(other)
    with pytest.raises(RuntimeMismatchError, match="onnxruntime gives"):
        verifier.load_spec(spec)


def test_a_spike_is_found_beside_a_policy_of_the_default_size(tmp_path, run_instead):
    run_instead(gated_pair(tmp_path, *spike(37, 1e-2), beside=random_layers([37, 256, 256, 1])))
    with pytest.raises(RuntimeMismatchError):
        verifier.load_spec(write_spec(tmp_path, 37))


@pytest.fixture
def unprobed(monkeypatch):
    monkeypatch.setattr(guard, "probe_points", lambda layers, seen, is_thorough: seen[:1])


@pytest.mark.usefixtures("unprobed")
@pytest.mark.parametrize("more", ["", "arithmetic: real"])
@pytest.mark.parametrize(
    "then", ["y0 <= 5", "y0 <= 1.5", "y0 <= 0.5"], ids=["holds", "holds as read", "violated"]
)
def test_the_worst_point_of_each_verdict_is_held_to_the_envelope(tmp_path, run_instead, then, more):
    run_instead(gated_pair(tmp_path, *spike(1, 0.05)))
    spec = verifier.load_spec(write_spec(tmp_path, 1, then, more))
    with pytest.raises(RuntimeMismatchError):
        verifier.check(spec)


@pytest.mark.usefixtures("unprobed")
def test_the_worst_point_of_a_slope_is_held_to_the_envelope(tmp_path, run_instead):
    run_instead(gated_pair(tmp_path, *spike(1, 0.05)))
    spec = verifier.load_spec(write_spec(tmp_path, 1, "slope(y0, x0) <= 25"))
    with pytest.raises(RuntimeMismatchError):
        verifier.check(spec)


@pytest.mark.usefixtures("unprobed")
def test_a_range_is_not_widened_to_fit_the_runtime(tmp_path, run_instead):
    run_instead(gated_pair(tmp_path, *spike(1, 0.05)))
    spec = verifier.load_spec(write_spec(tmp_path, 1))
    with pytest.raises(RuntimeMismatchError):
        verifier.bounds(spec)


def test_a_point_that_breaks_a_proof_is_an_error(tmp_path, monkeypatch):
    save_dense(tmp_path / "read.onnx", [([[1.0]], [0.0])])
    spec = verifier.load_spec(write_spec(tmp_path, 1, "y0 <= 0.5"))
    monkeypatch.setattr(search.Search, "run", lambda *_, **__: search.SearchOutcome.EMPTY)
    with pytest.raises(ContradictionError, match="was proved, but fails at"):
        verifier.check(spec)


def test_a_point_beyond_a_proved_range_is_an_error():
    low, high = Extreme(-1.0, -1.0, (0,), 0.0, True), Extreme(1.0, 1.0, (1,), 0.0, True)
    Range(low, high)
    for ends in ((replace(low, reached=-1.5), high), (low, replace(high, reached=1.5))):
        with pytest.raises(ContradictionError):
            Range(*ends)


@pytest.mark.usefixtures("unprobed")
def test_the_guard_travels_with_the_spec_to_other_processes(tmp_path, run_instead):
    run_instead(gated_pair(tmp_path, *spike(1, 0.05)))
    copy = pickle.loads(pickle.dumps(verifier.load_spec(write_spec(tmp_path, 1))))
    with pytest.raises(RuntimeMismatchError):
        copy.model.network.output.runtime.run(CENTRE[None, :1])
