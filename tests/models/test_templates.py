"""Each template can be met by a sensible controller, and each of its properties can fail."""

from pathlib import Path

import numpy as np
import pytest

import verifier
from tests.onnx_models import save_dense

TEMPLATES = Path(__file__).parents[2] / "specs/templates"
# Broken lines of the first input: the number of inputs, the corners, sensible values and bad values.
CONTROLLERS = {
    "volt_var": (1, [0.92, 0.98, 1.02, 1.08], [0.44, 0, 0, -0.44], [-1, 0, 0, 1]),
    "volt_watt": (1, [1.06, 1.1], [1, 0], [-1, 1]),
    "en50160_band": (1, [0.92, 0.98, 1.02, 1.08], [0.44, 0, 0, -0.44], [-1, 0, 0, 1]),
    "thermal_comfort": (2, [21.5, 23.5], [1, 0], [-5, 5]),
}


def verdicts(name, inputs, corners, values, folder):
    bends = np.diff([0, *(np.diff(values) / np.diff(corners)), 0])
    layers = [(np.eye(inputs)[[0] * len(corners)], np.negative(corners)), ([bends], values[:1])]
    model = save_dense(folder / "policy.onnx", layers)
    return {
        entry.verdict.value for entry in verifier.check(TEMPLATES / f"{name}.yaml", model=model).properties
    }


@pytest.mark.parametrize("name", sorted(path.stem for path in TEMPLATES.glob("*.yaml")))
def test_a_template_tells_a_sensible_controller_from_a_bad_one(name, tmp_path):
    inputs, corners, sensible, bad = CONTROLLERS[name]
    assert verdicts(name, inputs, corners, sensible, tmp_path) == {"holds"}
    assert verdicts(name, inputs, corners, bad, tmp_path) == {"violated"}
