"""The exact engine's attempts on subproblems that branching is slow to close."""

import numpy as np

import verifier
from tests.onnx_models import save_dense
from verifier.regions import search_tasks

SWITCHES = 18


def test_an_attempt_that_costs_far_more_than_branching_is_given_up(tmp_path, monkeypatch):
    """Even weights never add up to an odd number. The exact engine would set up each of 2**18 slices."""
    weights = 2 * np.random.default_rng(0).integers(1, 200, SWITCHES)
    save_dense(tmp_path / "sum.onnx", [([weights], [0])])
    inputs = ", ".join(f"x{i}: {{values: [0, 1]}}" for i in range(SWITCHES))
    claim = f"abs(y - {weights.sum() // 2 | 1}) >= 0.5"
    (tmp_path / "spec.yaml").write_text(
        f"model: sum.onnx\ninputs: {{{inputs}}}\noutputs: [y]\nproperties:\n- {claim}\n"
    )
    slices, chart_of = [], search_tasks.chart_of
    monkeypatch.setattr(search_tasks, "chart_of", lambda part: slices.append(part) or chart_of(part))
    assert verifier.check(tmp_path / "spec.yaml", jobs=1, timeout=60).verdict == "holds"
    assert 0 < len(slices) < 2000
