"""Real exported policies and benchmark networks."""

import csv
import json

import numpy as np
import pytest

import verifier
from verifier.core.network.evaluate import evaluate
from verifier.core.onnx.model import AmbiguousOutputError
from verifier.network.onnx_io.model import load_model
from verifier.runtime.errors import BadInputError

REFUSED_EXPORTS = {
    "constant_action": "depends on no input",
    "keras_gelu": "not valid ONNX: Erfc",
    "static_out_batch": "only runs with a batch of 32 rows",
}


def test_the_first_property_of_each_export_holds_and_the_second_is_violated(corpus):
    specs, wrong = sorted(corpus.glob("exports/*/spec.yaml")), {}
    assert len(specs) > len(REFUSED_EXPORTS)
    for spec in specs:
        if cause := REFUSED_EXPORTS.get(spec.parent.name):
            with pytest.raises(BadInputError, match=cause):
                verifier.load_spec(spec)
            continue
        verdicts = [result.verdict.value for result in verifier.check(spec, jobs=1).properties]
        if verdicts not in (["holds"], ["holds", "violated"]):
            wrong[spec.parent.name] = verdicts
    assert not wrong


def test_policies_match_their_reference_outputs(corpus):
    folder = corpus / "policies"
    references = json.loads((folder / "reference_outputs.json").read_text())
    rows = list(csv.DictReader((folder / "index.csv").read_text().splitlines()))
    assert len(rows) == len(references) > 0
    for row in rows:
        model, reference = load_model(folder / row["file"], row["action_output"]), references[row["file"]]
        points = np.array(reference["inputs"])
        expected = np.reshape(reference["action"], (len(points), -1))
        tolerance = 2e-2 if "float16" in row["file"] else 1e-4
        for found in (evaluate([model.network.output], points)[0], model.runtime.run(points)):
            np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=row["file"])


def test_cases_and_benchmarks_match_onnxruntime(corpus):
    paths = [*corpus.glob("cases/*/policy.onnx"), *corpus.glob("vnncomp/**/*.onnx")]
    assert paths
    for path in paths:
        if not path.parent.name.startswith(("refuse_", "float32_cancellation")):
            model = load_model(path)
            points = np.random.default_rng(0).uniform(-1, 1, (8, model.network.input.size))
            expected = model.runtime.run(points)
            found = evaluate([model.network.output], points)[0]
            np.testing.assert_allclose(found, expected, 1e-4, 1e-4, err_msg=str(path))


def test_refusals_name_their_cause(corpus):
    # The corpus is older than the reading of recurrent models.
    folders = [folder for folder in corpus.glob("cases/refuse_*") if folder.name != "refuse_recurrent"]
    assert folders
    for folder in folders:
        with pytest.raises(BadInputError, match=json.loads((folder / "case.json").read_text())["cause"]):
            load_model(folder / "policy.onnx")


def test_only_a_real_choice_of_output_is_asked_for(corpus):
    assert load_model(corpus / "policies/sklearn_classifier_cartpole.onnx").output_name == "output_label"
    path = corpus / "policies/cleanrl_sac_pendulum_get_action.onnx"
    with pytest.raises(AmbiguousOutputError) as caught:
        load_model(path)
    assert caught.value.outputs == ("action", "log_prob", "mean")
    with pytest.raises(BadInputError, match="RandomNormalLike"):
        load_model(path, "action")
