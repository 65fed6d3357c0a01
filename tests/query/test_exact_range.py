"""The range that clips and squashings give, and how `bounds` and audits print it."""
# ruff: noqa: B023

import math
from fractions import Fraction

import numpy as np
import pytest

import verifier
from tests.onnx_models import save_dense
from verifier.cli import main
from verifier.core.encodings.obligations import range_query
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.evaluate import evaluate
from verifier.core.query.exact_range import exact_maximum
from verifier.core.query.query import Verdict
from verifier.prover.recording import certify
from verifier.runtime.budget import Budget


@pytest.fixture
def steep(tmp_path):
    """Writes a spec around y = gain * x, which saturates any squashing."""

    def write(output, gain=100, final=None):
        save_dense(tmp_path / "policy.onnx", [([[gain]], [0])], final=final)
        (path := tmp_path / "spec.yaml").write_text(
            f"model: policy.onnx\ninputs: {{x: [-4, 4]}}\noutputs: {{u: {output}}}\n"
        )
        return path

    return write


@pytest.mark.parametrize(
    ("output", "low", "high"),
    [
        ("{squash: tanh, scale: 2, clip: [-1.76, 1.76]}", "-1.76", "1.76"),
        ("{squash: tanh, scale: 2, offset: 2}", "0", "4"),
        ("{squash: sigmoid, scale: -0.3}", "-0.3", "0"),
        ("{clip: [0.1, 0.70003]}", "0.1", "0.70003"),
    ],
)
def test_ends_that_the_spec_gives_are_printed_and_certified_exactly(steep, capsys, output, low, high):
    spec = verifier.load_spec(path := steep(output))
    ends = verifier.bounds(spec, jobs=1).outputs["u"]
    assert (ends.min.exact, ends.max.exact) == ends.in_decimals == (Fraction(low), Fraction(high))
    assert ends.min.proved <= Fraction(low) < Fraction(high) <= ends.max.proved
    assert main(["bounds", str(path)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[row.index(end) + 1] for end in ("min", "max") for row in rows if end in row] == [low, high]
    for end, limit in enumerate((Fraction(low), Fraction(high))):
        assert certify(range_query(spec, 0, end, limit), Budget.start(jobs=1), explain=False).certificate
        inside = range_query(spec, 0, end, limit + Fraction(1 - 2 * end, 10**6))
        assert certify(inside, Budget.start(jobs=1), explain=False).decision.verdict is Verdict.VIOLATED


def test_other_ends_are_short_decimals_beyond_the_proved_ones(steep):
    ends = verifier.bounds(steep("{offset: 1000}", gain=1 / 3), jobs=1).outputs["u"]
    low, high = ends.in_decimals
    assert ends.min.exact is None
    assert ends.min.proved - 0.003 < low <= ends.min.proved
    assert ends.max.proved <= high < ends.max.proved + 0.003
    assert (high * 10**6).denominator == 1


def test_a_tanh_that_the_runtime_computes_gives_no_exact_end(steep):
    spec = verifier.load_spec(steep("{}", final="Tanh"))
    assert exact_maximum((spec.output, 0), 1, deployed=True) == math.inf
    assert exact_maximum((spec.output, 0), 1, deployed=False) == 1
    assert 1 <= verifier.bounds(spec, jobs=1).outputs["u"].in_decimals[1] < 1.0001


def test_a_clip_does_not_excuse_an_overflow(steep):
    spec = verifier.load_spec(steep("{clip: [-1, 1]}", gain=2e38))
    assert certify(range_query(spec, 0, 1, Fraction(1)), Budget.start(jobs=1)).certificate is None
    assert verifier.bounds(spec, jobs=1).outputs["u"].in_decimals == (None, None)


def test_no_value_of_a_random_chain_of_steps_exceeds_its_exact_maximum():
    random, x, finite = np.random.default_rng(0), ir.Input(size=1), 0
    points = np.linspace(-30, 30, 601)[:, None]

    def number():
        return Fraction(int(random.integers(-30, 31)), 10)

    for _ in range(150):
        nodes = [x]
        for step in random.integers(6, size=5):
            last, other = nodes[-1], nodes[random.integers(len(nodes))]
            low, high = sorted([number(), number()])
            make = [
                lambda: build.scale(last, [number()]),
                lambda: build.add(last, other),
                lambda: build.add(last, [number()]),
                lambda: build.clip(last, [low], [high]),
                lambda: build.relu(last),
                lambda: build.smooth(last, (Activation.TANH, Activation.SIGMOID)[random.integers(2)]),
            ]
            nodes.append(make[step]())
        [values] = evaluate(nodes[-1:], points)
        for sign in (-1, 1):
            most = exact_maximum((nodes[-1], 0), sign, deployed=True)
            assert (sign * values).max() <= most + 1e-12
            finite += most < math.inf
    assert finite > 150
