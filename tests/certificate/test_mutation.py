"""Neither checker accepts anything false, or does worse than reject a file. Hashes are made to match."""

import hashlib
import os
import subprocess
import sys
import zlib
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from tests.certificate.proofs import (
    damaged,
    forged,
    highest,
    joined,
    proved,
    recheck_with_both,
    split_into_steps,
)
from tests.onnx_models import node, random_layers, save_dense, save_graph
from tests.queries import at_least, at_most, box, cube, dense_network, real_query, z3_verdict
from verifier.certificate.recheck import recheck
from verifier.core.certificate import codes
from verifier.core.certificate.format import MAX_PENDING, Certificate, RejectedError
from verifier.core.certificate.results import UnfinishedError
from verifier.core.certificate.witness import is_counterexample
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.query.domain import Halfspace
from verifier.core.query.formula import FALSE, TRUE
from verifier.core.query.query import Arithmetic, Query, Verdict
from verifier.network.onnx_io.model import load_model
from verifier.prover.decide import decide
from verifier.runtime.budget import Budget

HAIR = Fraction(1, 10**30)


def assert_rejected(query, data, match=None, also_reference=True):
    for reference in {False, also_reference}:
        with pytest.raises(RejectedError, match=match):
            recheck(query, data, reference=reference)


@pytest.fixture(scope="module", params=["box", "cut", "smooth"])
def case(request):
    """A query that holds, its certificate, and one with a limit that some point exceeds."""
    curve = Activation.TANH if request.param == "smooth" else None
    x, y = dense_network(
        [3, 10, 10, 1],
        1,
        (lambda z: ir.Smooth(size=z.size, args=(z,), activation=curve)) if curve else build.relu,
    )
    cut = Halfspace((Fraction(1), Fraction(-2), Fraction(1, 3)), Fraction(1, 2))
    domain = cube(3, 2, halfspaces=(cut,) * (request.param == "cut"))
    reached, bound = highest(x, y, domain)
    true = real_query(x, domain, at_most(y, bound + Fraction(1, 1000)))
    certificate = proved(true)
    assert recheck(true, certificate).leaves > 3
    return true, certificate, replace(true, then=at_most(y, reached - Fraction(1, 10**9)))


def test_a_false_limit(case):
    _, certificate, false = case
    assert_rejected(false, certificate, "made for another")
    assert_rejected(false, forged(certificate, false), r"leaf \d+, step at byte \d+: .* \(inputs in \[")


@pytest.mark.needs_jit
def test_no_damage_makes_it_fit_a_false_limit(case):
    _, certificate, false = case
    proof, random = Certificate.from_bytes(certificate), np.random.default_rng(0)
    for attempt in range(150):
        assert_rejected(false, forged(damaged(proof, random), false), also_reference=attempt < 20)


def test_any_changed_bit_or_length_of_the_file(case):
    query, certificate, _ = case
    for at in range(len(certificate)):
        flipped = bytes([certificate[at] ^ (1 << at % 8)])
        assert_rejected(query, certificate[:at] + flipped + certificate[at + 1 :])
        assert_rejected(query, certificate[:at])
    assert_rejected(query, certificate + b"\n")


@pytest.mark.needs_jit
def test_a_dropped_leaf_or_split(case):
    query, certificate, _ = case
    parts = split_into_steps(query, certificate)
    recheck(query, forged(certificate, query, **joined(parts)))
    borders = [k for k, (data, _) in enumerate(parts) if data[0] in (codes.SPLIT, codes.CLOSE)]
    for before, k in zip([-1, *borders], borders, strict=False):
        shorter = parts[: before + 1] + parts[k + 1 :]
        assert_rejected(query, forged(certificate, query, **joined(shorter)), also_reference=k in borders[:8])
    # Here the tree stays well formed: a whole subtree gives way to a leaf without a proof.
    first_split, close = borders[0], (bytes([codes.CLOSE]), [])
    for shorter in ([*parts[:first_split], close], [*parts[: first_split + 1], close, close]):
        assert_rejected(query, forged(certificate, query, **joined(shorter)), "do not rule out")


def test_each_changed_weight(tmp_path):
    layers = random_layers([2, 4, 3, 1], 2)

    def query_with(limit):
        network = load_model(save_dense(tmp_path / "model.onnx", layers)).network
        return Query(network.input, cube(2), at_most(network.output, limit))

    first = query_with(0)
    limit = highest(first.input, first.then.terms[0][0][0], cube(2))[1] + Fraction(1, 1000)
    certificate, broken = proved(query_with(limit)), 0
    for array in (array for layer in layers for array in layer):
        for place in np.ndindex(array.shape):
            before = array[place]
            array[place] = np.nextafter(np.float32(before), np.float32(9))
            assert_rejected(query_with(limit), certificate, "made for another")
            array[place] = before + 0.05
            if decide(query := query_with(limit), Budget(), explain=False).verdict is Verdict.VIOLATED:
                broken += 1
                assert_rejected(query, forged(certificate, query))
            array[place] = before
    assert broken > 5


def test_a_proof_over_the_reals_does_not_cover_rounding(tmp_path):
    nodes = [node("Add", "x big", "sum"), node("Relu", "sum", "kept"), node("Sub", "kept big")]
    network = load_model(save_graph(tmp_path / "m.onnx", nodes, {"x": [1, 1]}, {"big": [2.0**24]})).network
    for limit in (Fraction(3, 2), Fraction(7, 4)):  # The first takes an exact proof.
        real = real_query(network.input, box([0], [Fraction(3, 2)]), at_most(network.output, limit))
        deployed = replace(real, arithmetic=Arithmetic.DEPLOYED)
        assert is_counterexample(deployed, [Fraction(3, 2)])
        assert not is_counterexample(real, [Fraction(3, 2)])
        assert recheck_with_both(real, proved(real)).exact_leaves == (limit == Fraction(3, 2))
        assert_rejected(deployed, forged(proved(real), deployed))


def test_a_possible_overflow(tmp_path):
    nodes = [node("Mul", "x big", "huge"), node("Relu", "huge")]
    network = load_model(save_graph(tmp_path / "m.onnx", nodes, {"x": [1, 1]}, {"big": [1e38]})).network
    real = real_query(network.input, cube(1, 10), at_least(network.output, 0))
    deployed = replace(real, arithmetic=Arithmetic.DEPLOYED)
    assert_rejected(deployed, forged(proved(real), deployed), "may overflow float32")


def test_a_vacuous_claim():
    x, y = dense_network([2, 4, 1])
    query = real_query(x, cube(2), FALSE, when=at_least(y, 1000))
    certificate = proved(query, explain=False)
    recheck(query, certificate, may_be_vacuous=True)
    assert_rejected(query, certificate, "not vacuous")
    assert_rejected(query, forged(certificate, query, example=(Fraction(0),) * 2), "its example")
    plain = replace(query, when=TRUE, then=at_most(y, 1000))
    for example in ((Fraction(0),), (Fraction(0), 1 + HAIR)):
        assert_rejected(plain, forged(proved(plain), plain, example=example), "its example")


@pytest.fixture(scope="module")
def tie():
    """2 - |a - 1/3| - |b| reaches 2 and no more."""
    x = ir.Input(size=2)
    distances = build.absolute(build.add(x, build.constant([Fraction(-1, 3), 0])))
    y = build.affine(distances, np.array([[-1.0, -1.0]]), np.array([2.0]))
    query = real_query(x, cube(2), at_most(y, 2))
    return query, Certificate.from_bytes(proved(query)), y


def test_an_exact_proof_is_exact(tie):
    query, proof, y = tie
    assert recheck_with_both(query, proof.to_bytes()).exact_leaves > 0
    for then in (at_most(y, 2, strict=True), at_most(y, 2 - HAIR)):
        false = replace(query, then=then)
        assert z3_verdict(false) is Verdict.VIOLATED
        assert_rejected(false, forged(proof, false), "does not follow")


def test_a_damaged_exact_proof(tie):
    query, proof, _ = tie
    first, *others = proof.exact
    steps, unstable = first.steps, next(step[1] for step in first.steps if step[0] == "sign")
    sums = [k for k, step in enumerate(steps) if step[0] == "sum"]
    changes = [{"steps": steps[:k] + steps[k + 1 :]} for k in range(len(steps))]
    changes += [{"steps": [*steps, ("false",)]}, {"steps": [("false",)]}, {"steps": [("value", 0)]}]
    changes += [{"steps": [("sign", 0), *steps]}, {"steps": [("sum", [(10**9, "1")])]}]
    for k in sums:
        for terms in ([], [(number, f"-{multiple}") for number, multiple in steps[k][1]]):
            changes.append({"steps": [*steps[:k], ("sum", terms), *steps[k + 1 :]]})
    changes += [{"box": [(0.9, 1.0), (0.9, 1.0)]}, {"box": [(1.0, -1.0)] * 2}, {"box": []}]
    changes += [{"on": [unstable]}, {"off": [unstable]}, {"on": [99]}, {"off": [4], "steps": [("false",)]}]
    for change in changes:
        assert_rejected(query, forged(proof, query, exact=(first.model_copy(update=change), *others)))
    assert_rejected(query, forged(proof, query, exact=()), "missing")
    assert_rejected(query, forged(proof, query, exact=(*proof.exact, first)), "goes on")


def test_an_empty_domain_has_to_be_empty():
    x, y = dense_network(
        [2, 3, 1], activation=lambda z: ir.Smooth(size=3, args=(z,), activation=Activation.TANH)
    )
    one, third = Fraction(1), Fraction(1, 3)

    def query_with(strict):
        cuts = Halfspace((one, one), -third, strict), Halfspace((-one, -one), third)
        return real_query(x, cube(2, halfspaces=cuts), at_most(y, -1000))

    certificate = proved(query_with(True), explain=False)
    assert recheck_with_both(query_with(True), certificate, may_be_vacuous=True).exact_leaves == 1
    assert_rejected(query_with(False), forged(certificate, query_with(False), example=(third, 0 * one)))


def sealed(body, first_line=b"verifier certificate 1\n"):
    data = first_line + body
    return data + hashlib.sha256(data).digest()


HEADER = b'{"query": "", "example": %s, "exact": [], "step_bytes": %s}\n'


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a certificate"),
        (sealed(b"", b"verifier certificate 3\n"), "version 3"),
        (sealed(b"", b"verifier certificate 0\n"), "version 0"),
        (sealed(b"not packed"), "cannot be unpacked"),
        (sealed(zlib.compress(bytes(10**7))), "too long"),
        (sealed(zlib.compress(b"{}") + b"more"), "other data"),
        (sealed(zlib.compress(b"[" * 10**5, 0)), "malformed"),
        (sealed(zlib.compress(b"\xff\xfe")), "malformed"),
        (sealed(zlib.compress(HEADER % (b'["1/0"]', b"0"))), "malformed at 'example.0'"),
        (sealed(zlib.compress(HEADER % (b'["1e999999999"]', b"0"))), "malformed"),
        (sealed(zlib.compress(HEADER % (b"null", b"-1"))), "malformed"),
        (sealed(zlib.compress(HEADER % (b"null", b"9" * 30))), "not as long"),
        (sealed(zlib.compress(HEADER % (b"null", b"0") + b"odd")), "not as long"),
    ],
    ids=range(13),
)
def test_a_malformed_file(tie, data, message):
    assert_rejected(tie[0], data, message)


def test_limits_on_the_work(tie):
    query, proof, _ = tie
    splits = {"steps": bytes([codes.SPLIT, 0, 0]) * (MAX_PENDING + 1), "numbers": np.zeros(MAX_PENDING + 1)}
    assert_rejected(query, forged(proof, query, **splits), "nested too deeply")
    for reference in (False, True):
        with pytest.raises(UnfinishedError):
            recheck(query, proof.to_bytes(), Budget.start(0), reference=reference)


WITHOUT_JIT = """
import numpy as np
from tests.certificate.proofs import *
from verifier.core.certificate.format import RejectedError
from verifier.certificate.recheck import recheck
from verifier.core.query.domain import Halfspace

x, y = dense_network([2, 4, 3, 1], 2)
domain = cube(2, 3, halfspaces=(Halfspace((Fraction(1), Fraction(1)), Fraction(1)),))
query = real_query(x, domain, at_most(y, highest(x, y, domain, 0.01)[1] + Fraction(1, 100)))
proof, random, rejected = Certificate.from_bytes(proved(query)), np.random.default_rng(0), 0
assert recheck(query, proof.to_bytes()).leaves > 1
for _ in range(300):
    try:
        recheck(query, damaged(proof, random).to_bytes())
    except RejectedError:
        rejected += 1
assert rejected > 150
"""


@pytest.mark.needs_jit
def test_no_damage_leads_outside_an_array(pytestconfig):
    """Compiled code checks no indices. With the JIT off, Python does."""
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    subprocess.run(
        [sys.executable, "-Wignore", "-c", WITHOUT_JIT],
        env=environment,
        cwd=pytestconfig.rootpath,
        check=True,
    )


def test_no_exact_proof_at_all_fits_a_false_tie(tie):
    query, proof, y = tie
    false, random = replace(query, then=at_most(y, 2, strict=True)), np.random.default_rng(0)
    first, *others = proof.exact
    for _ in range(200):
        steps = list(first.steps)
        for _ in range(random.integers(1, 4)):
            at, i, j = random.integers([len(steps), 7, 7]).tolist()
            choices = [("sign", i), ("value", i), ("false",), ("sum", [(i, "1"), (j, f"{at}/{i + 1}")])]
            steps[at : at + j % 2] = [choices[random.integers(4)]]
        exact = (first.model_copy(update={"steps": steps}), *others)
        assert_rejected(false, forged(proof, false, exact=exact))
