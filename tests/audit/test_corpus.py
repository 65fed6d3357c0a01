"""Audits of policies that others trained. A short time-out makes the describing parts give way."""

import json

import pytest

import verifier
from tests.certificate.proofs import proved
from verifier.certificate.recheck import recheck

LANDER = {"x": [-1, 1], "y": [-0.2, 1.5], "vx": [-2, 2], "vy": [-2, 1], "angle": [-1, 1], "spin": [-2, 2]}
FALLING = (
    "vy <= -1 and 0.2 <= y <= 0.4 and abs(x) <= 0.1 and abs(vx) <= 0.1 and abs(angle) <= 0.1"
    " and abs(spin) <= 0.1 and left == 0 and right == 0"
)
CASES = {
    "ppo_pendulum_clipped": (
        {"c, s": [-1, 1], "w": [-8, 8]},
        {"when": "c >= 0.95 and 0.1 <= s <= 0.3 and 0 <= w <= 1", "then": "y0 <= -0.5"},
        {"then": "y0 <= 0"},
    ),
    "dqn_lunarlander": (
        LANDER | {"left, right": {"values": [0, 1]}},
        {"when": FALLING, "then": "y0 == 2"},
        {"when": "vy <= -1", "then": "y0 == 2"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_audit_ends_and_is_confirmed(corpus, tmp_path, name):
    inputs, *claims = CASES[name]
    spec = {"model": str(corpus / "policies" / f"{name}.onnx"), "inputs": inputs, "properties": claims}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    result = verifier.write_audit(tmp_path / "spec.yaml", tmp_path / "audit", timeout=12)
    assert [finding.verdict for finding in result.report.properties] == ["holds", "violated"]
    assert verifier.recheck(result.folder)


REFUSED = "keras_gelu", "constant_action", "static_out_batch"


def test_what_holds_of_each_export_has_a_certificate(corpus):
    folders = [folder for folder in sorted((corpus / "exports").iterdir()) if folder.name not in REFUSED]
    assert len(folders) >= 25
    for folder in folders:
        spec = verifier.load_spec(folder / "spec.yaml")
        query = spec.query(spec.properties[0])
        recheck(query, proved(query))


def test_the_audit_of_a_nonlinear_export_is_confirmed(corpus, tmp_path):
    result = verifier.write_audit(corpus / "exports/lstm/spec.yaml", tmp_path / "audit", timeout=20, jobs=1)
    assert [finding.verdict for finding in result.report.properties] == ["holds", "violated"]
    assert not result.report.uncovered
    assert verifier.recheck(result.folder, jobs=1)
