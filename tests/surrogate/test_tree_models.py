"""A model is a tree only if its graph is that tree, and only steps that it includes are left out."""

from fractions import Fraction

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import verifier
from tests.surrogate.teachers import SQUARE, random_tree, spec_for, stump
from verifier.core.network.tree import Port
from verifier.core.network.tree_files import FORMAT, load_tree, tree_to_text
from verifier.core.onnx.model import TreeModel
from verifier.core.onnx.tree_graphs import tree_to_onnx
from verifier.core.onnx.tree_models import tree_in
from verifier.runtime.errors import BadInputError
from verifier.surrogate.export import save_tree

FIRST_INPUT = [([[1, 0]], [0])]
SCALED = SQUARE + "outputs: {q: {scale: 100}}\nproperties: [{then: q <= 50}]"
QUICK = {"samples": 200, "refine": False, "jobs": 1, "gap": 0.5}


def with_metadata(path, text):
    model = onnx.load(path)
    helper.set_model_props(model, {FORMAT: text})
    onnx.save(model, path)


@pytest.mark.parametrize(
    ("text", "cause"), [(tree_to_text(stump(0, 0, 1)), "its graph is not that tree"), ("{", "cannot be read")]
)
def test_a_network_with_a_trees_metadata_never_loses_the_specs_steps(text, cause, tmp_path):
    spec = spec_for(tmp_path, FIRST_INPUT, SCALED)
    with_metadata(spec.model.path, text)
    with pytest.raises(BadInputError, match=rf"spec\.yaml:1.*{cause}"):
        verifier.check(spec.path)
    spec.path.write_text(spec.path.read_text().replace("scale: 100", "").replace("50", "0.5"))
    assert verifier.check(spec.path).verdict == "violated"


def test_scores_with_a_trees_metadata_still_get_their_argmax(tmp_path):
    text = SQUARE + "outputs: {q: {argmax: [0, 9]}}\nproperties: [{then: q <= 2}]"
    spec = spec_for(tmp_path, [([[1, 0], [0, 1]], [0, 0])], text)
    with_metadata(spec.model.path, tree_to_text(stump(0, 0, 1)))
    assert verifier.check(spec.path).verdict == "violated"


def shadow_where(model):
    body = [helper.make_node("Neg", ["a"], ["y"])]
    model.functions.append(
        helper.make_function("", "Where", ["c", "a", "b"], ["y"], body, model.opset_import)
    )


def add_sparse_constant(model):
    values = numpy_helper.from_array(np.float32([9]), model.graph.initializer[-1].name)
    places = numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [1]))


def repeat_constant(model):
    first, *_ = constants = [*model.graph.initializer]
    wrong = numpy_helper.from_array(numpy_helper.to_array(first) + 1, first.name)
    model.graph.CopyFrom(
        helper.make_graph(model.graph.node, "g", model.graph.input, model.graph.output, [wrong, *constants])
    )


def let_constant_be_fed(model):
    tensor = model.graph.initializer[-1]
    model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, [1]))


def swap_branches(model):
    where = next(op for op in model.graph.node if op.op_type == "Where" and op.input[1] != op.input[2])
    where.input[1], where.input[2] = where.input[2], where.input[1]


CHANGES = {
    "a function": shadow_where,
    "a sparse constant": add_sparse_constant,
    "two constants with one name": repeat_constant,
    "a constant that is an input": let_constant_be_fed,
    "swapped branches": swap_branches,
    "an older opset": lambda model: setattr(model.opset_import[0], "version", 11),
    "a second opset": lambda model: model.opset_import.append(helper.make_opsetid("ai.onnx", 14)),
    "an older IR": lambda model: setattr(model, "ir_version", 3),
    "another domain": lambda model: setattr(model.graph.node[0], "domain", "com.microsoft"),
    "an overload": lambda model: setattr(model.graph.node[0], "overload", "other"),
    "another axis": lambda model: setattr(model.graph.node[0].attribute[0], "i", 0),
    "a damaged constant": lambda model: setattr(model.graph.initializer[0], "raw_data", b"1"),
    "a constant of no type": lambda model: setattr(model.graph.initializer[0], "data_type", 99),
    "another input type": lambda model: setattr(model.graph.input[0].type.tensor_type, "elem_type", 10),
    "a further node": lambda model: model.graph.node.append(helper.make_node("Neg", ["inputs"], ["other"])),
    "a stale shape": lambda model: model.graph.value_info.append(
        helper.make_tensor_value_info(model.graph.node[0].output[0], TensorProto.FLOAT, [7, 1])
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_may_run_differently_is_no_tree(change, tmp_path):
    model = tree_to_onnx(random_tree(0))
    CHANGES[change](model)
    (tmp_path / "tree.onnx").write_bytes(model.SerializeToString())
    assert tree_in(tmp_path / "tree.onnx") is None


def resave(model, path):
    """As other tools and other versions of onnx may."""
    for op in model.graph.node:
        for names in (op.input, op.output):
            names[:] = [name if name in ("inputs", "outputs") else f"x_{name}" for name in names]
    for tensor in model.graph.initializer:
        tensor.name = f"x_{tensor.name}"
    model = onnx.shape_inference.infer_shapes(model)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(
            helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, numpy_helper.to_array(tensor))
        )
    for op in model.graph.node:
        op.domain, op.doc_string = "", "a step"
    model.producer_name, model.ir_version, model.opset_import[0].version = "another", 9, 18
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    onnx.save(model, path)


def test_a_tree_that_was_saved_again_is_the_tree_and_replays_as_the_file(tmp_path):
    spec, path = spec_for(tmp_path, FIRST_INPUT, SCALED), tmp_path / "tree.onnx"
    resave(tree_to_onnx(random_tree(0)), path)
    assert tree_in(path) == random_tree(0)
    resave(tree_to_onnx(stump(0, 0, 60)), path)
    result = verifier.check(spec.path, model=path)
    assert result.properties[0].counterexample.outputs == {"q": 60}
    assert result.spec.model.runtime.content == path.read_bytes()


def optimise(model, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(model.SerializeToString(), options)


def strip(model, path):
    del model.metadata_props[:]
    onnx.save(model, path)


def convert(model, path):
    model.producer_name, model.graph.name = "another", "main"
    strip(model, path)


@pytest.mark.parametrize("tool", [optimise, strip, convert])
def test_a_converted_tree_is_not_squashed_a_second_time(tool, tmp_path):
    """The tree gives 3, which the spec's steps would turn into less than 1."""
    text = SQUARE + "outputs: {q: {squash: tanh}}\nproperties: [{then: q <= 2}]"
    spec, path = spec_for(tmp_path, FIRST_INPUT, text), tmp_path / "tree.onnx"
    tool(tree_to_onnx(stump(0, 0, 3, ((0, 1.0), (1, 2.0)))), path)
    with pytest.raises(BadInputError, match="cannot tell whether the spec's"):
        verifier.check(spec.path, model=path)
    spec.path.write_text(spec.path.read_text().replace("squash: tanh", ""))
    assert verifier.check(spec.path, model=path).verdict == "violated"


@pytest.mark.parametrize("ending", ["json", "onnx"])
def test_only_the_steps_that_a_tree_was_distilled_with_are_left_out(ending, tmp_path):
    text = """
        inputs: {a: {range: [-1, 1], normalize: {std: 0.5}}, b: [-1, 1]}
        outputs: {q: {scale: 10}}
        properties: [{then: q <= 21}]
    """
    spec, path = spec_for(tmp_path, FIRST_INPUT, text), tmp_path / f"tree.{ending}"
    verifier.distill(spec, 1, **QUICK).save(path)
    assert (load_tree if ending == "json" else tree_in)(path).steps == ("std 1/2", "", "scale 10")
    original = spec.path.read_text()

    def check(old, new):
        spec.path.write_text(original.replace(old, new))
        return verifier.check(spec.path, model=path)

    assert check("scale: 10", "scale: 1e1, offset: 0")
    assert check("scale: 10", "")
    for old, new, message in [
        ("scale: 10", "scale: 100", "q the steps `scale 100`, but the tree was distilled with `scale 10`"),
        ("std: 0.5", "std: 0.5, mean: 1", "a the steps `mean 1, std 1/2`"),
        ("b: [-1, 1]", "b: {range: [-1, 1], normalize: {clip: 1}}", "distilled with none"),
    ]:
        with pytest.raises(BadInputError, match=message):
            check(old, new)


def test_an_argmax_must_list_the_trees_actions(tmp_path):
    text = SQUARE + "outputs: {q: {argmax: [0, 9]}}\nproperties: [{then: q <= 2}]"
    spec = spec_for(tmp_path, [([[1, 0], [0, 1]], [0, 0])], text)
    save_tree(stump(0, 0, 1, output=Port("q", "", (Fraction(0), Fraction(1)))), tmp_path / "tree.json")
    with pytest.raises(BadInputError, match="actions for q are 0, 1"):
        verifier.check(spec.path, model=tmp_path / "tree.json")


@pytest.mark.parametrize("ending", ["json", "onnx"])
def test_a_released_tree_opens_as_a_tree(corpus, ending):
    folder = corpus / "released"
    spec = verifier.load_spec(folder / "specs" / "mountaincar_safe.yaml", folder / f"tree.{ending}")
    assert isinstance(spec.model, TreeModel)
    assert spec.model.tree == load_tree(folder / "tree.json")


def test_a_network_with_a_trees_metadata_keeps_the_specs_own_names(tmp_path):
    spec = spec_for(
        tmp_path, FIRST_INPUT, "inputs: {u: [0, 1], v: [0, 1]}\noutputs: [w]\nproperties: [w <= 2]"
    )
    with_metadata(spec.model.path, tree_to_text(stump(0, 0, 1)))
    assert verifier.check(spec.path)
