import json
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import verifier
from tests.onnx_models import random_layers, save_dense
from tests.regions.examples import cube, random_chain
from verifier.cli import main
from verifier.regions import estimate, forecast
from verifier.regions.backends import find_backend
from verifier.regions.forecast import Forecast
from verifier.regions.laws import Policy
from verifier.regions.subtrees import TreeJob
from verifier.regions.tree import build_tree
from verifier.runtime.budget import Budget


def job_of(network, domain):
    return TreeJob(Policy.of(network, domain).layers, domain, find_backend("lp"))


def spec_of(folder, *sizes):
    save_dense(folder / "policy.onnx", random_layers(list(sizes)))
    inputs = {f"x{i}": [-1, 1] for i in range(sizes[0])}
    (folder / "spec.yaml").write_text(json.dumps({"model": "policy.onnx", "inputs": inputs}))
    return folder / "spec.yaml"


@pytest.mark.parametrize("discrete", [{}, {0: tuple(Fraction(k, 3) for k in range(-3, 4))}])
def test_the_mean_of_many_estimates_is_the_count(discrete):
    network, domain = random_chain(4, 14, 10, 1), replace(cube(4), discrete=discrete)
    estimates = [final_estimate(job_of(network, domain), Budget(seed=seed)) for seed in range(60)]
    assert len(set(estimates)) > 50
    assert np.mean(estimates) == pytest.approx(build_tree(network, domain, Budget()).regions, rel=0.15)


def test_an_estimate_is_repeatable_and_near_covers_count_of_millions():
    job = job_of(random_chain(6, 48, 1, bias=0), cube(6))
    first = final_estimate(job, Budget())
    assert first == final_estimate(job, Budget(jobs=2))
    assert 0.5 < first / (2 * sum(math.comb(47, k) for k in range(6))) < 2
    assert final_estimate(job, Budget.start(timeout=0)) is None


def test_a_small_job_is_not_estimated(tmp_path, monkeypatch):
    monkeypatch.setattr(forecast, "_SMALL_SECONDS", 1000)
    monkeypatch.setattr(forecast, "estimates", None)
    assert verifier.find_regions(spec_of(tmp_path, 2, 8, 1)).to_json()["estimate"] is None


def test_a_hopeless_job_says_so_and_what_to_do(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(forecast, "_SMALL_SECONDS", 0)
    monkeypatch.setattr(forecast, "_TURN_SECONDS", math.inf)
    monkeypatch.setattr(estimate, "_WIDTHS", (16,))
    assert main(["regions", str(spec_of(tmp_path, 10, 48, 48, 1)), "--max-regions", "5000", "--json"]) == 3
    out, err = capsys.readouterr()
    assert json.loads(out)["estimate"]["regions"] > 1e8
    assert not json.loads(out)["estimate"]["fits"]
    assert err.count("The whole tree has about") == 1
    assert "will stop near 5,000 regions" in err
    assert "`check` and `bounds` need no tree" in err


def test_the_text_of_a_forecast():
    assert Forecast(21_400_000, 1.712e9, 14.2, math.inf).text == (
        "The whole tree has about 21 million regions. It takes about 14 seconds and 1.7 GB of memory or disk."
    )
    assert Forecast(3e18, 2e20, 3.2e12, 999_999).text.startswith(
        "The whole tree has about 3e18 regions. It takes about 100,000 years and 200,000 PB of memory or "
        "disk. This run will stop near 1 million regions, in 1.1 seconds."
    )


def final_estimate(job, budget):
    return [None, *estimate.estimates(job, budget)][-1]
