"""The evolution strategy for `perturb`, on a network whose worst change is known."""

import numpy as np
import pytest

import verifier
from tests.dynamics import write
from verifier.core.encodings.obligations import Obligations
from verifier.prover.margins import MarginObjective
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.budget import Budget
from verifier.strategies.perturbation.falsification import evolve


def test_the_steepest_corner_is_found_without_a_gradient_towards_it(tmp_path):
    """Each input counts only above 0.6, so all 16 do on a share of 0.2^16 of the box."""
    signs = np.resize([1, -1], 16)
    layers = [(np.eye(16).tolist(), [-0.6] * 16), ([signs.tolist()], [0])]
    claim = {"perturb": {"x1..x16": 0.001}, "then": "abs(delta(u)) <= 1"}
    spec = verifier.load_spec(write(tmp_path, layers, inputs={"x1..x16": [-1, 1]}, properties=[claim]))
    query = Obligations(spec, spec.properties[0]).encoding.queries.query(spec.properties[0].then)
    objective = MarginObjective(query.input, WitnessChecker.for_query(query), 0)
    _, score = objective.best_of(evolve(query, objective.problem, 16, Budget()))
    assert float(score) + 1 == pytest.approx(0.016, rel=0.01)
