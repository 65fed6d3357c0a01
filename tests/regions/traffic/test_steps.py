"""Inputs that wrap around, such as the hour of the day."""

from fractions import Fraction

import numpy as np
import pytest

import verifier
from tests.onnx_models import save_dense
from verifier.core.query.domain import Domain
from verifier.regions.traffic.steps import steps_of

TIMES = np.arange(24 * 5)
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("values", "wraps"),
    [
        pytest.param(TIMES % 24, 4, id="hour"),
        pytest.param(np.delete(TIMES, range(30, 40)) % 24, 4, id="hour with a gap"),
        pytest.param(TIMES[:15] % 7 * 4, 2, id="day of the week"),
        pytest.param(14 * np.sin(TIMES / 10) % 24, 3, id="angle that swings through its ends"),
        pytest.param(TIMES // 10 % 2 * 23 + RANDOM.random(120), 0, id="noisy switch"),
        pytest.param(24 * RANDOM.random(120), 0, id="noise"),
        pytest.param(TIMES % 12, 0, id="sawtooth in half of the range"),
        pytest.param(np.array([0, 12, 24, 0]), 0, id="long steps"),
    ],
)
def test_only_clocks_and_angles_wrap(values, wraps):
    steps = steps_of(
        Domain((Fraction(0),), (Fraction(24),)), values[:, None] * 1.0, np.ones(len(values), bool)
    )
    assert (steps.wraps, len(steps.rows)) == ({0: wraps} if wraps else {}, len(values) - 1 - wraps)


@pytest.mark.parametrize("around_trace", [False, True])
def test_midnight_is_not_drawn_back_through_the_day(tmp_path, around_trace):
    save_dense(tmp_path / "policy.onnx", [([[1]], [-11.5]), ([[1]], [0])])
    (tmp_path / "spec.yaml").write_text("model: policy.onnx\ninputs: {hour: [0, 24]}\n")
    (tmp_path / "log.csv").write_text("hour\n" + "".join(f"{time % 24}\n" for time in TIMES))
    found = verifier.graph(
        tmp_path / "spec.yaml", trace=tmp_path / "log.csv", around_trace=around_trace
    ).to_json()
    assert (found["trace"]["crossings"], found["trace"]["wraps"]) == (5, {"hour": 4})
    assert "hour wraps around" in found["warnings"][0]
