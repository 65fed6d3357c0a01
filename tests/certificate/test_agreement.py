"""Whatever holds gets a certificate that both checkers accept, and Z3 says what holds."""

import csv
import math
from fractions import Fraction

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.certificate.proofs import highest, proved, recheck_with_both, smooth_query
from tests.onnx_models import random_layers, save_dense
from tests.prover.test_agreement import HAIRS, formulas
from tests.queries import (
    at_most,
    cube,
    dense_network,
    domains,
    kinked_networks,
    real_query,
    z3_supremum,
    z3_verdict,
)
from verifier.certificate.recheck import recheck
from verifier.core.certificate.witness import is_counterexample
from verifier.core.network import build
from verifier.core.network.activations import SMOOTH
from verifier.core.query.formula import TRUE
from verifier.core.query.query import Query, Verdict
from verifier.network.onnx_io.model import load_model
from verifier.prover.decide import decide
from verifier.prover.recording import certify
from verifier.runtime.budget import Budget
from verifier.spec.vnnlib.version1 import load_assertions


def assert_certified(query, expected):
    certified = certify(query, Budget.start(60, jobs=1))
    assert certified.decision.verdict is expected
    assert (certified.certificate is not None) == (expected is Verdict.HOLDS)
    if expected is Verdict.HOLDS:
        recheck_with_both(query, certified.certificate)
    if expected is Verdict.VIOLATED:
        assert is_counterexample(query, certified.decision.point)


@pytest.mark.needs_jit
@settings(max_examples=100)
@given(kinked_networks(), st.data(), st.sampled_from([0, *HAIRS, -HAIRS[1]]), st.booleans())
def test_a_limit_at_the_true_maximum_or_a_hair_from_it(network, data, hair, strict):
    x, y = network
    domain = data.draw(domains(x.size))
    maximum = z3_supremum(y, domain)
    assume(maximum is not None)
    query = real_query(x, domain, at_most(y, maximum + hair, strict))
    assert_certified(query, z3_verdict(query))


@settings(max_examples=80)
@given(kinked_networks(outputs=3), st.data())
def test_nested_formulas_with_actions_and_conditions(network, data):
    x, y = network
    then, when = data.draw(formulas(x, y)), data.draw(st.just(TRUE) | formulas(x, y))
    query = real_query(x, data.draw(domains(x.size)), then, when=when)
    assert_certified(query, z3_verdict(query))


@pytest.mark.needs_jit
@settings(max_examples=24)
@given(
    st.sampled_from(["Relu", "Relu", "LeakyRelu", "Tanh", "Sigmoid", "Elu", "Softplus", "Gelu", "HardSwish"]),
    st.sampled_from([None, "Tanh", "Relu"]),
    st.integers(0, 1000),
    st.data(),
)
def test_the_tightest_limit_that_holds_as_deployed(tmp_path_factory, activation, final, seed, data):
    file = tmp_path_factory.mktemp("model") / "model.onnx"
    network = load_model(
        save_dense(file, random_layers([3, 8, 8, 1], seed), activation, final=final, opset=20)
    ).network
    domain, low, high, tightest = data.draw(domains(3)), Fraction(-64), Fraction(64), None
    for _ in range(18):
        query = Query(network.input, domain, at_most(network.output, middle := (low + high) / 2))
        if decide(query, Budget.start(60, jobs=1), explain=False).verdict is Verdict.HOLDS:
            high, tightest = middle, query
        else:
            low = middle
    recheck_with_both(tightest, proved(tightest, explain=False), may_be_vacuous=True)


@pytest.mark.parametrize("curve", [curve for curve in SMOOTH if curve.traits.least_argument == -math.inf])
def test_each_smooth_activation(curve):
    query = smooth_query(curve)
    assert recheck_with_both(query, proved(query)).leaves > 1


@pytest.mark.needs_jit
def test_threads_do_not_change_the_certificate():
    x, y = dense_network([7, 32, 32, 32, 1], 3)
    query = real_query(x, cube(7), at_most(y, highest(x, y, cube(7), 0.05)[1]))
    certificate = proved(query)
    assert recheck(query, certificate).leaves > 700  # Threads start after 1000 boxes.
    assert proved(query, jobs=2) == proved(query, jobs=3) == certificate


def test_earlier_queries_do_not_change_the_certificate():
    certificates = []
    for other_first in (False, True):
        x, y = dense_network([2, 8, 8, 2], 1)
        sizes = [build.absolute(build.entry(y, i)) for i in range(2)]
        if other_first:
            decide(real_query(x, cube(2), at_most(build.add(sizes[1], build.relu(sizes[1])), 99)), Budget())
        certificates.append(proved(real_query(x, cube(2), at_most(build.add(*sizes), 3))))
    assert certificates[0] == certificates[1]


def test_a_proof_that_is_too_long_is_said_to_be_missing(monkeypatch):
    monkeypatch.setattr("verifier.prover.proof_log.search.MAX_BYTES", 10)
    x, y = dense_network([5, 24, 24, 24, 1], 3)
    certified = certify(real_query(x, cube(5, 2), at_most(y, highest(x, y, cube(5, 2), 0.1)[1])), Budget())
    assert (certified.decision.verdict, certified.certificate) == (Verdict.HOLDS, None)
    assert "would take more than" in certified.missing_because


@pytest.mark.needs_jit
def test_a_sample_of_acas_xu(corpus):
    folder = corpus / "vnncomp/acasxu"
    with (folder / "expected.csv").open() as stream:
        rows = [row for row in csv.DictReader(stream) if row["verdict"] == "unsat"]
    for row in rows[::10]:
        for query in load_assertions(
            folder / row["vnnlib"], load_model(folder / row["onnx"]).network
        ).queries():
            recheck(query, proved(query))


def test_ties_are_closed_in_fractions_the_same_way_on_any_threads():
    """The limit is met everywhere, so floats can close no box."""
    x, y = dense_network([2, 6, 2], 5)
    first, second = build.entry(y, 0), build.entry(y, 1)
    # Two copies of one ReLU, so that rewriting cannot cancel them.
    excess = build.subtract(
        build.relu(build.subtract(first, second)), build.relu(build.subtract(first, second))
    )
    query = real_query(x, cube(2), at_most(excess, 0))
    certificate = proved(query)
    assert recheck_with_both(query, certificate).exact_leaves > 0
    assert proved(query, jobs=2) == certificate
