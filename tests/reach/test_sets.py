"""The operations that keep sets small lose no point, and not much else."""

import os
import subprocess
import sys
from fractions import Fraction

import numpy as np

from tests.dynamics import write
from tests.reach.loops import reach_queries
from verifier.core.reach.query import Propagator
from verifier.core.reach.workspace import PROVED


def test_each_operation_gives_a_superset(pytestconfig, tmp_path):
    command = sys.executable, "-m", "tests.reach.in_plain_python", tmp_path
    subprocess.run(
        command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, cwd=pytestconfig.rootpath, check=True
    )


def test_a_rotation_with_disturbances_keeps_close_to_its_exact_hull(tmp_path):
    """Boxes would grow by 40% at each step, and the generators outgrow their room many times."""
    following = {"x": "0.6*x - 0.8*y + d", "y": "0.8*x + 0.6*y + e"}
    plant = {"states": {"y": [-9, 9]}, "disturbances": {"d": [-0.01, 0.01], "e": [-0.001, 0.001]}}
    claim = {"name": "it", "from": "abs(x) <= 0.1 and y == 0", "steps": 300, "always": "x + u <= 8"}
    keys = {"inputs": {"x": [-9, 9]}, "plant": plant | {"next": following}, "properties": [claim]}
    query = reach_queries(write(tmp_path, [([[0]], [0])], **keys)).directly(300)
    propagator = Propagator(query)
    assert propagator.run(query.start.box) == PROVED
    rotation, power, drawn = np.array([[3, -4], [4, 3]]) * Fraction(1, 5), np.eye(2, dtype=object), 0
    for box in propagator.work.boxes[:, :2]:
        radii = np.abs(power) @ [Fraction(1, 10), 0] + drawn
        assert (box[:, 0] <= -radii).all()
        assert (radii <= box[:, 1]).all()
        assert (box[:, 1] <= 1.6 * radii + 1e-12).all()
        power, drawn = rotation @ power, drawn + np.abs(power) @ [Fraction(1, 100), Fraction(1, 1000)]
