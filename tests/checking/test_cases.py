"""`check` on the corpus: tiny networks with exactly known answers, and real policies."""

import csv
import json
from itertools import product

import pytest

import verifier
from verifier import BadInputError

ROUTES = [
    *product(["auto", "branch", "regions"], ["lp"], ["real", "deployed"]),
    *product(["regions"], ["highs", "z3", "smt:z3"], ["deployed"]),
]
"""As deployed, the region method searches over the reals first, so the slow back ends meet both."""
WITHOUT_MARGIN = ("bound_met_le", "argmax_tie_first")
SUPPORTED = ("refuse_recurrent",)
"""The corpus expects a refusal. Their limit of 100 is far from any output."""


def write(path, model, lower, upper, properties, arithmetic="deployed"):
    inputs = {f"x{i}": list(ends) for i, ends in enumerate(zip(lower, upper, strict=True))}
    path.write_text(
        json.dumps({"model": model, "arithmetic": arithmetic, "inputs": inputs, "properties": properties})
    )
    return path


def said(error):
    """Without the folder's name, which could give the cause away."""
    return f"{error.file.name}: {error.problem}".lower()


@pytest.mark.parametrize(("method", "backend", "arithmetic"), ROUTES)
def test_every_case_gives_its_verdict(corpus, tmp_path, arithmetic, method, backend):
    folders, wrong = sorted((corpus / "cases").iterdir()), {}
    assert len(folders) >= 36
    for folder in folders:
        case = json.loads((folder / "case.json").read_text(), parse_float=str)
        model, ends = str(folder / "policy.onnx"), (case["lower"], case["upper"])
        path = write(tmp_path / "spec.yaml", model, *ends, [case["property"]], arithmetic)
        expected = case.get("real_verdict", "refuse") if arithmetic == "real" else case["verdict"]
        expected = "holds" if folder.name in SUPPORTED else expected
        allowed = {"violated", "marginal"} if expected == "not-holds" else {expected}
        if arithmetic == "deployed" and folder.name in WITHOUT_MARGIN:
            allowed.add("marginal")
        try:
            outcome = verifier.check(path, method=method, backend=backend, timeout=60, jobs=1).verdict
        except BadInputError as error:
            outcome = "refuse" if case.get("cause", "\0").lower() in said(error) else str(error)
        if outcome not in allowed:
            wrong[folder.name] = outcome, expected
    assert not wrong


def small_policies(corpus):
    with (corpus / "policies" / "index.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if len(row["lower"].split()) <= 3 and "relu" in row["activation"]:
                yield row


def test_small_policies_end_to_end(corpus, tmp_path):
    """Limits inside the published outputs must be violated, and limits beyond the bounds must hold."""
    references = json.loads((corpus / "policies" / "reference_outputs.json").read_text())
    rows = list(small_policies(corpus))
    assert len(rows) >= 20
    for row in rows:
        model = {"file": str(corpus / "policies" / row["file"]), "output": row["action_output"]}
        ends = row["lower"].split(), row["upper"].split()
        seen = [output[0] for output in references[row["file"]]["action"]]
        step = (max(seen) - min(seen)) / 10 or 0.1
        path = write(tmp_path / "spec.yaml", model, *ends, [])
        found = verifier.bounds(path, gap=0.1, timeout=60, jobs=1).outputs["y0"]
        assert found.min.proved <= min(seen) <= max(seen) <= found.max.proved, row["file"]
        claims = [
            f"y0 <= {max(seen) - step}",
            f"{found.min.proved - step} <= y0 <= {found.max.proved + step}",
        ]
        result = verifier.check(write(path, model, *ends, claims), timeout=60, jobs=1)
        assert [own.verdict for own in result.properties] == ["violated", "holds"], row["file"]
        assert result.properties[0].counterexample.outputs["y0"] > max(seen) - step


def test_the_heat_pump_policy_heats_a_room_that_is_too_warm(corpus, tmp_path):
    model = json.dumps(str(corpus / "policies" / "boptest_heatpump_dqn_b.onnx"))
    (tmp_path / "spec.yaml").write_text(f"""
        model: {{file: {model}, output: action}}
        inputs: {{time: [0, 604800], zone: [280, 310], price: [-0.4, 0.4], "lower, upper": [280, 310]}}
        outputs: {{heat: {{scale: 0.1}}}}
        assume: lower <= upper
        properties: [{{when: zone > upper + 2, then: heat == 0}}]
    """)
    found = verifier.check(tmp_path / "spec.yaml", timeout=60).properties[0].counterexample
    assert found.inputs["zone"] > found.inputs["upper"] + 2
    assert (found.replays, found.runtime_outputs["heat"] >= 0.1) == (True, True)
