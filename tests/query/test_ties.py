"""Jumps at the very values of a discrete or fixed input."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

import verifier
from tests.dynamics import backed, write
from tests.onnx_models import node, save_graph
from tests.queries import at_least, box
from verifier.core.network import build, ir
from verifier.core.network.exact import evaluate_exactly
from verifier.core.network.number_types import NumberType
from verifier.core.query.formula import TRUE, nodes_of
from verifier.core.query.ties import without_needless_rounding, without_ties

STEPS = [
    lambda z, h, k: build.ceil(z),
    lambda z, h, k: build.floor(z),
    lambda z, h, k: build.nearest_integer(z),
    lambda z, h, k: build.select(z, h, k),
    lambda z, h, k: build.leaky(z, k),
    lambda z, h, k: build.scale(z, k),
    lambda z, h, k: build.add(z, k),
    lambda z, h, k: build.affine(z, [[1, k, 0], [0, 2, 0], [0, 0, -1]], k),
    lambda z, h, k: build.gather([z, h], [3, 0, 2]),
    lambda z, h, k: build.maximum(z, h),
    lambda z, h, k: build.cast(z, number_type=NumberType.FLOAT32),
]
NUMBERS = st.fractions(-3, 3, max_denominator=3)


@settings(max_examples=80)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), NUMBERS), max_size=5), st.sets(NUMBERS, min_size=2, max_size=4)
)
def test_no_value_changes_on_the_domain(steps, values):
    nodes = [ir.Input(size=3)]
    for step, k in steps:
        nodes.append(step(nodes[-1], nodes[len(nodes) // 2 - 1], k))
    output = build.concat([build.ceil(nodes[-1]), build.select(nodes[-1], 1, 0)])
    domain = box([min(values), 2, -1], [max(values), 2, 1], discrete={0: tuple(sorted(values))})
    output = build.concat([output, build.ceil(build.entry(nodes[-1], 0))])
    shifted = without_needless_rounding(output, {0: domain.discrete[0], 1: (Fraction(2),)})
    [cleared] = nodes_of(without_ties(domain, at_least(output, 0), TRUE)[1])
    for point in ([value, Fraction(2), Fraction(free, 7)] for value in values for free in (-7, 0, 1)):
        before, *after = evaluate_exactly([output, cleared, shifted], point)
        assert after == [before] * 2


def truncating(folder, extent, claim, **keys):
    nodes = [node("Cast", "x", "n", to=TensorProto.INT64), node("Cast", "n", "f", to=TensorProto.FLOAT)]
    save_graph(folder / "policy.onnx", [*nodes, node("Tanh", "f")], {"x": [1, 1]})
    return backed(write(folder, None, inputs={"x": extent}, properties=[claim], **keys)).verdict


@pytest.mark.parametrize("arithmetic", ["deployed", "real"])
@pytest.mark.parametrize("extent", [{"values": [-2, 0, 1, 2]}, 1, [0, 2]])
def test_a_whole_number_is_cast_to_itself(tmp_path, extent, arithmetic):
    claim = {"when": "x == 1", "then": f"abs(u - {np.tanh(1)}) <= 0.001"}
    assert truncating(tmp_path, extent, claim, arithmetic=arithmetic) == "holds"


def test_the_cast_of_a_discrete_input_leaves_a_policy_its_regions(tmp_path):
    assert truncating(tmp_path, {"values": [-2, 0, 1]}, "u <= 0.8") == "holds"
    assert verifier.find_regions(tmp_path / "spec.yaml", jobs=1).regions == 3
    (tmp_path / "spec.yaml").rename(tmp_path / "old.yaml")
    with pytest.raises(verifier.BadInputError, match="fewer values"):
        verifier.diff(write(tmp_path, None), tmp_path / "old.yaml")


def test_a_comparison_in_the_model_with_a_value_of_the_input(tmp_path):
    nodes = [node("Equal", "x one", "is_one"), node("Where", "is_one one zero")]
    save_graph(tmp_path / "policy.onnx", nodes, {"x": [1, 1]}, {"one": 1.0, "zero": 0.0})
    claim = "(u > 0.5 and x == 1) or (u < 0.5 and x != 1)"
    assert (
        backed(write(tmp_path, None, inputs={"x": {"values": [0, 1, 2]}}, properties=[claim])).verdict
        == "holds"
    )


def test_a_value_that_the_model_rounds_is_not_taken_as_exact(tmp_path):
    assert truncating(tmp_path, {"values": [0, "0.9999999999"]}, "u <= 0.1") == "violated"
