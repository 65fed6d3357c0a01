"""Which of a tree's verdicts are proved for its teacher."""

import pytest

import verifier
from tests.onnx_models import node, save_graph
from tests.surrogate.teachers import (
    CHOICE,
    DIAGONAL,
    FIRST_INPUT,
    MODE,
    QUICK,
    SQUARE,
    VALUE,
    spec_for,
    stump,
)
from verifier.core.query.query import Verdict
from verifier.surrogate.export import save_tree


def test_a_verdict_carries_over_only_with_room_for_the_deviation(tmp_path):
    props = "properties: [{then: q <= 0.6}, {name: roomy, then: q <= 1.1}, {then: q <= 0}]"
    spec = spec_for(tmp_path, FIRST_INPUT, SQUARE + VALUE + props)
    result = verifier.distill(spec, 1, tree=stump(0, -0.5, 0.5), **QUICK)
    assert [checked.verdict for checked in result.properties] == ["holds", "holds", "violated"]
    assert result.proved_for_network == ("roomy",)


def test_a_limit_on_a_function_of_the_output_carries_over(tmp_path):
    props = "properties: [{then: abs(q) <= 0.6}, {name: roomy, then: abs(q) <= 1.1}]"
    spec = spec_for(tmp_path, FIRST_INPUT, SQUARE + VALUE + props)
    result = verifier.distill(spec, 1, tree=stump(0, -0.5, 0.5), **QUICK)
    assert (result.verdict, result.proved_for_network) == ("holds", ("roomy",))


def test_a_discrete_verdict_carries_over_only_for_every_possible_action(tmp_path):
    props = "properties: [{name: sign, when: a <= 0, then: mode == 0.1}, {name: low, then: mode <= 0.2}]"
    spec = spec_for(tmp_path, DIAGONAL, SQUARE + CHOICE + props)
    result = verifier.distill(spec, 1, tree=stump(0, "1/10", 0, output=MODE), **QUICK)
    assert result.verdict is Verdict.HOLDS
    assert result.proved_for_network == ("low",)


@pytest.mark.parametrize(("arithmetic", "carried"), [("real", ("low",)), ("deployed", ())])
def test_a_verdict_does_not_carry_over_to_an_action_that_the_file_rounds(arithmetic, carried, tmp_path):
    # In float32, 3 * 0.1 is 0.3000000045 before it is rounded and 0.3000000119 after.
    nodes = [
        node("ArgMax", "x", "place", axis=1),
        node("Cast", "place", "number", to=1),
        node("Add", "number two", "level"),
        node("Mul", "level tenth"),
    ]
    save_graph(tmp_path / "levels.onnx", nodes, {"x": [1, 2]}, {"two": [2.0], "tenth": [0.1]})
    (path := tmp_path / "levels.yaml").write_text(
        f"model: levels.onnx\narithmetic: {arithmetic}\ninputs: {{a: [0, 1], b: [0, 1]}}\n"
        "properties: [{name: low, then: y0 <= 0.300000005}]\n",
        "utf-8",
    )
    result = verifier.distill(path, 1, gap=0.5, **QUICK)
    assert (result.verdict, result.proved_for_network) == ("holds" if carried else "violated", carried)
    assert bool(verifier.check(path)) == bool(carried)
    path.write_text(path.read_text("utf-8").replace("0.300000005", "0.31"), "utf-8")
    result = verifier.distill(path, 1, gap=0.5, **QUICK)
    assert (result.verdict, result.proved_for_network) == ("holds", carried)


def test_a_verdict_does_not_carry_over_to_a_tree_whose_export_breaks_it(tmp_path):
    """The teacher's exports give float32(0.1) = 0.1000000015."""
    save_tree(stump(0.9, 0, "1/10", output=MODE), tmp_path / "teacher.json")
    props = "properties: [{then: mode <= 0.1}, {then: mode <= 0.11}, {then: mode == 0 or mode == 0.1}]"
    (path := tmp_path / "spec.yaml").write_text(f"model: teacher.json\n{SQUARE}{props}", "utf-8")
    result = verifier.distill(path, 1, tree=stump(0, 0, 0, output=MODE), **QUICK)
    assert result.verdict is Verdict.HOLDS
    assert result.proved_for_network == ("mode <= 0.11", "mode == 0 or mode == 0.1")
