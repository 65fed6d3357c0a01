import json

import numpy as np

import verifier
from tests.onnx_models import save_dense
from verifier.core.query.formula import all_of
from verifier.query.feasible_set import FeasibleSet


def sampled(tmp_path, when, **keys):
    save_dense(tmp_path / "policy.onnx", [([[1, 1, 1]], [0])])
    inputs, properties = {"a, b, c": [-1, 1]}, [{"when": when, "then": "u <= 0"}]
    written = {"model": "policy.onnx", "inputs": inputs, "outputs": ["u"], "properties": properties, **keys}
    (tmp_path / "spec.yaml").write_text(json.dumps(written), "utf-8")
    spec = verifier.load_spec(tmp_path / "spec.yaml")
    condition = all_of([spec.assumption, spec.properties[0].when])
    return (
        FeasibleSet(spec.input, spec.domain, condition, np.random.default_rng(0)).sample(500, on_faces=True).T
    )


def test_samples_cover_a_narrow_band_and_reach_its_faces(tmp_path):
    a, b, c = sampled(tmp_path, "c >= 0.5", assume="abs(a - b) <= 0.01")
    assert len(a) > 400
    assert np.abs(a - b).max() <= 0.0102
    assert np.histogram(a, 5, (-1, 1))[0].min() > 25
    assert (c.min(), c.max()) == (0.5, 1)


def test_samples_meet_an_equation_and_either_side_of_a_disjunction(tmp_path):
    a, b, c = sampled(tmp_path, "a**2 + b**2 == 0.5 and abs(c) >= 0.9")
    assert len(a) > 100
    assert np.abs(a**2 + b**2 - 0.5).max() < 1e-3
    assert np.abs(c).min() > 0.899
    assert 0.3 < np.mean(c > 0) < 0.7


def test_an_empty_set_has_no_samples(tmp_path):
    assert sampled(tmp_path, "a*a + b*b <= -1").size == sampled(tmp_path, "a >= 2").size == 0


def test_samples_stay_near_the_rows_of_a_trace(tmp_path):
    (tmp_path / "log.csv").write_text("a,b,c\n0.5,0.5,0\n-0.5,-0.5,0\n", "utf-8")
    a, b, _ = sampled(tmp_path, "a >= b", near={"trace": "log.csv", "within": {"a, b": 0.1}})
    assert np.abs(np.abs([a, b]) - 0.5).max() < 0.1001
    assert (a - b).min() > -1e-3
    assert (a * b > 0).all()
    assert 0.3 < np.mean(a > 0) < 0.7
