"""`init --trace`: a spec whose domain encloses a log."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import verifier
from verifier.cli import main
from verifier.query.membership import in_domain
from verifier.runtime.errors import BadInputError
from verifier.spec.trace import read_trace
from verifier.spec.trace_starter.fitting import enclose, held_out_shares

WEIGHTS = np.array([1, -1, 0.5, 0], np.float32)


@pytest.fixture
def init(tmp_path):
    """Starts a spec for `y = x0 - x1 + x2 / 2` from these columns."""
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, k]) for n, k in [("obs", 4), ("y", 1)])
    node, weights = (
        helper.make_node("MatMul", ["obs", "w"], ["y"]),
        numpy_helper.from_array(WEIGHTS[:, None], "w"),
    )
    graph = helper.make_graph([node], "policy", [x], [y], [weights])
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]),
        tmp_path / "m.onnx",
    )

    def init(columns, **options):
        rows = (",".join(map(str, row)) for row in zip(*columns.values(), strict=True))
        (tmp_path / "log.csv").write_text("\n".join([",".join(columns), *rows]), "utf-8")
        written = verifier.init(
            tmp_path / "m.onnx", tmp_path / "s.yaml", trace=tmp_path / "log.csv", force=True, **options
        )
        spec = verifier.load_spec(written.spec)
        assert in_domain(spec.domain, read_trace(tmp_path / "log.csv", spec).points).all()
        return written.trace, spec

    return init


def operation(rows=200):
    """`b` follows `a` to within 0.001."""
    random = np.random.default_rng(0)
    a = random.uniform(0.9, 1.1, rows).round(5)
    b = (a + random.uniform(-0.001, 0.001, rows)).round(5)
    return {"a": a, "b": b, "tap": random.integers(0, 3, rows), "rated": [7] * rows}


def with_property(spec, then):
    spec.path.write_text(f"{spec.path.read_text('utf-8')}properties: [{then}]\n", "utf-8")
    return spec.path


def test_the_assumptions_let_check_prove_what_the_ranges_do_not(init):
    claim = "abs(y0 - tap/2) <= 0.01"
    found, spec = init(operation())
    assert spec.input_names == ("a", "b", "tap", "rated")
    assert (spec.inputs[2].values, spec.domain.lower[3], spec.domain.upper[3]) == ((0, 1, 2), 7, 7)
    assert "fixed in the spec: rated" in found.notes[0]
    assert verifier.check(with_property(spec, claim), jobs=1)
    _, box = init(operation(), assumptions=0)
    assert verifier.check(with_property(box, claim), jobs=1).verdict.value == "violated"


def test_the_suggested_near_section_loads(init):
    _, spec = init(operation())
    spec.path.write_text(
        re.sub(r"(?m)^# (near:|  trace:|  within:|    (?!when|then))", r"\1", spec.path.read_text("utf-8")),
        "utf-8",
    )
    assert verifier.load_spec(spec.path).domain.near.count == 200


def test_a_logged_output_gives_its_steps(init):
    log = operation()
    action = 2 * np.tanh(log["a"] - log["b"] + log["tap"] / 2) + 1
    found, spec = init({"minute": 500 + np.arange(200), **log, "q (Mvar)": action, "reward": -action})
    assert (spec.input_names, spec.output_names, spec.outputs[0].unit) == ((*log,), ("q",), "Mvar")
    assert [guess.split(" after ")[1] for guess in found.unconfirmed[1:]] == [
        "squash: tanh, scale: 2, offset: 1, as the log suggests"
    ]


def test_the_inputs_columns_are_listed_as_a_guess_unless_they_are_named(init):
    log = operation() | {"10TI.PV [°C]": np.cos(np.arange(200))}
    for columns in (log, operation()):
        assert "reads the columns a, b, tap, rated, in this order" in init(columns)[0].unconfirmed[0]
    found, spec = init(log, inputs="b, T=10TI.PV, a, tap", outputs="u")
    assert (spec.input_names, spec.inputs[1].unit, found.unconfirmed) == (("b", "T", "a", "tap"), "°C", [])
    assert spec.output_names == ("u",)


def test_columns_with_the_graphs_names_are_taken_by_name(init):
    log = dict(zip(["obs[3]", "obs[1]", "obs[0]", "obs[2]"], operation().values(), strict=True))
    found, spec = init({"price": log["obs[1]"], **log})
    assert (spec.input_names, found.unconfirmed) == (("obs_0", "obs_1", "obs_2", "obs_3"), [])
    assert init(log | {"obs[4]": log["obs[1]"]})[0].unconfirmed


def test_an_input_keeps_its_column_beside_one_with_a_like_title(init):
    log = operation()
    _, spec = init({"v 1": log.pop("a"), **log, "v_1": 5 + np.cos(np.arange(200))})
    assert (spec.input_names[0], spec.domain.upper[0] < 2) == ("v_1", True)


def test_the_layout_is_used_and_kept(init):
    log = operation() | {"status": [0, 4] * 100}
    with pytest.raises(BadInputError, match="`init` takes that as --layout"):
        init(log)
    for layout in ("good: 0", {"good": [0]}):
        found, spec = init(log, layout=layout)
        assert (found.rows, spec.trace_layout.good) == (100, ["0"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "a,b"}, "--inputs has 2 name"),
        ({"inputs": "a,b,tap,ratd"}, "no column is named ratd"),
        ({"inputs": "a,a,b,tap"}, "a is named twice"),
        ({"layout": "ignore: a"}, "the model has 4 inputs, but the log has 3 columns"),
        ({"layout": "tim: a"}, "--layout: unknown key 'tim'"),
        ({"layout": "time: ["}, "--layout: expected keys"),
    ],
)
def test_bad_options_are_refused(init, tmp_path, options, message):
    with pytest.raises(BadInputError, match=message):
        init(operation(), **options)
    assert not (tmp_path / "s.yaml").exists()


def test_a_short_log_gives_ranges_alone(init):
    found, _ = init(operation(3))
    assert (found.assumptions, found.covered) == (0, None)


def test_the_held_out_share_is_that_of_new_rows_and_shows_a_drift():
    random = np.random.default_rng(1)
    mixing = random.normal(size=(3, 8))
    points = random.normal(size=(5500, 3)) @ mixing + random.normal(0, 0.002, (5500, 8))
    log, fresh = points[:500], points[500:]
    enclosure = enclose(log)
    assert len(enclosure.relations) >= 5
    assert np.mean(held_out_shares(log, (), None)) == pytest.approx(
        enclosure.contains(fresh).mean(), abs=0.03
    )
    log[400:, 0] += 1
    assert held_out_shares(log, (), None)[-1] == 0


def test_the_command_prints_the_share_and_check_names_the_mark(init, tmp_path, capsys):
    found, spec = init(operation())
    command = ["init", str(tmp_path / "m.onnx"), "--trace", str(found.file), "-o", str(spec.path), "--force"]
    assert main([*command, "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["trace"]["covered"] == found.covered > 0.9
    assert "read 200 rows from CSV" in printed.err
    assert main(["check", str(with_property(spec, "y0 <= 9"))]) == 0
    assert "takes 1 assumption and the ranges of a, b, tap, rated from data" in capsys.readouterr().err
