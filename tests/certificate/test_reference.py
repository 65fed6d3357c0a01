"""The compiled checker is held to the reference checker: whatever it accepts, the reference accepts.

test_agreement, test_facts and test_mutation also run both.
"""

import pickle
import subprocess
import sys
import tarfile
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

import verifier
from tests.certificate.proofs import damaged, forged, highest, proved, recheck_with_both
from tests.certificate.test_quadratic import by_a_quadratic
from tests.certificate.test_rules import PROOFS, check_proof
from tests.queries import at_least, at_most, box, cube, dense_network, real_query
from verifier.certificate.recheck import recheck
from verifier.core.certificate import codes
from verifier.core.certificate.format import Certificate, RejectedError
from verifier.core.certificate.reference import bounds, rules
from verifier.core.certificate.results import UnfinishedError
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.query.domain import Halfspace
from verifier.core.query.formula import all_of, any_of
from verifier.runtime.budget import Budget


def limited(x, y, domain, slack=Fraction(1, 100)):
    """A query that holds by about the slack, and one with a limit that some point reaches."""
    reached, bound = highest(x, y, domain, gap=float(slack) / 4)
    true = real_query(x, domain, at_most(y, bound + slack))
    return true, replace(true, then=at_most(y, reached - Fraction(1, 10**9)))


def with_halfspace():
    halfspace = Halfspace((Fraction(1), Fraction(-2), Fraction(1, 3)), Fraction(1, 2))
    return limited(*dense_network([3, 8, 8, 1], 1), cube(3, 2, halfspaces=(halfspace,)))


def with_many_inputs():
    halfspace = Halfspace(tuple(Fraction((-1) ** j) for j in range(8)), Fraction(1, 2))
    return limited(*dense_network([8, 10, 12, 1], 1), cube(8, halfspaces=(halfspace,)))


def with_steps_and_values():
    x, y = dense_network([3, 6, 3], 2)
    chosen = build.select(*(build.entry(y, i) for i in range(3)))
    return limited(x, chosen, cube(3, discrete={0: (Fraction(-1), Fraction(1, 10), Fraction(1))}))


def with_gates():
    x, y = dense_network([2, 6, 2], 3)
    limit = highest(x, build.minimum(build.entry(y, 0), build.entry(y, 1)), cube(2))[1]

    def query_with(slack):
        one_is_low = any_of([at_most(y, limit + slack, index=i) for i in range(2)])
        return real_query(x, cube(2), all_of([one_is_low, at_least(y, -99)]))

    return query_with(Fraction(1, 1000)), query_with(-Fraction(1, 1000))


def with_a_tie():
    """2 - |a - 1/3| - |b| reaches 2 and no more."""
    x = ir.Input(size=2)
    distances = build.absolute(build.add(x, build.constant([Fraction(-1, 3), 0])))
    y = build.affine(distances, np.array([[-1.0, -1.0]]), np.array([2.0]))
    domain = box([-1, -1], [1, 1], discrete={1: (Fraction(-1), Fraction(0), Fraction(1, 3))})
    return real_query(x, domain, at_most(y, 2)), real_query(x, domain, at_most(y, 2, strict=True))


def with_tanh():
    x, y = dense_network(
        [2, 3, 1], 4, lambda z: ir.Smooth(size=z.size, args=(z,), activation=Activation.TANH)
    )
    return limited(x, y, cube(2, 3))


EXAMPLES = [with_halfspace, with_many_inputs, with_steps_and_values, with_gates, with_a_tie, with_tanh]


@cache
def example(make):
    """A query that holds, its certificate, and a query like it that does not hold."""
    true, false = make()
    return true, proved(true), false


def by_a_sum_of_cuts(offset):
    """The half-spaces `a + b + offset >= 0` and `-a - b >= 0`, and a proof that no point meets both."""
    x, y = dense_network([2, 3, 1])
    one = Fraction(1)
    halfspaces = Halfspace((one, one), Fraction(offset)), Halfspace((-one, -one), Fraction(0))
    query = real_query(x, cube(2, halfspaces=halfspaces), at_most(y, -1000))
    first_as_given, second_to_cancel_a = 3, 4
    steps = bytes([codes.SUM, first_as_given, second_to_cancel_a, 0, codes.CLOSE])
    return query, forged(Certificate("", steps, np.ones(1)), query)


def accepts(query, certificate, reference):
    try:
        return recheck(query, certificate, may_be_vacuous=True, reference=reference)
    except RejectedError:
        return None


def test_both_accept_proofs_that_use_every_rule(monkeypatch):
    used = Counter()

    def counted(name, function):
        return lambda *arguments: used.update([name]) or function(*arguments)

    for code, rule in rules.RULES.items():
        monkeypatch.setitem(rules.RULES, code, rule._replace(apply=counted(code, rule.apply)))
    monkeypatch.setattr(bounds, "_multivariate_row", counted("multivariate", bounds._multivariate_row))
    for make in EXAMPLES:
        recheck_with_both(*example(make)[:2])
    recheck_with_both(*by_a_sum_of_cuts(-1e-9), may_be_vacuous=True)
    recheck_with_both(*by_a_quadratic(), may_be_vacuous=True)
    for name in PROOFS:
        check_proof(name)
    # The rule for closing a leaf is only applied to reject one.
    assert set(used) == {*range(codes.SPLIT, codes.RULE_COUNT), "multivariate"}


@pytest.mark.parametrize("make", EXAMPLES)
def test_the_reference_rejects_the_proof_for_a_false_query(make):
    _, certificate, false = example(make)
    with pytest.raises(RejectedError, match=r"leaf \d+, step at byte \d+: .* \(inputs in \["):
        recheck(false, forged(certificate, false), reference=True)


@pytest.mark.needs_jit
@pytest.mark.parametrize("make", EXAMPLES)
def test_a_damaged_proof_that_the_compiled_checker_accepts_is_a_proof(make):
    query, certificate, _ = example(make)
    proof, random, accepted = Certificate.from_bytes(certificate), np.random.default_rng(0), 0
    for _ in range(400):
        content = damaged(proof, random).to_bytes()
        if content != certificate and (result := accepts(query, content, reference=False)):
            assert accepts(query, content, reference=True) == result
            if (accepted := accepted + 1) == 12:
                break
    assert accepted > 0


@pytest.mark.parametrize("reference", [False, True])
def test_a_sum_of_cuts_that_is_just_zero_proves_nothing(reference):
    assert not accepts(*by_a_sum_of_cuts(0), reference)


def test_the_reference_reports_progress_and_stops_when_the_budget_is_spent():
    query, certificate, _ = example(with_halfspace)
    shares = []
    leaves = recheck(
        query, certificate, Budget(progress=lambda _, s: shares.append(s)), reference=True
    ).leaves
    assert (len(shares), shares[-1], shares) == (leaves, 1, sorted(shares))
    budget = Budget(progress=lambda *_: budget.stop.set())
    with pytest.raises(UnfinishedError, match="interrupted"):
        recheck(query, certificate, budget, reference=True)


WITHOUT_COMPILED_CODE = """
import pickle, sys
from verifier.certificate.recheck import recheck

for query, certificate in pickle.load(sys.stdin.buffer):
    assert recheck(query, certificate, reference=True).leaves > 0
compiled = ("numba", "llvmlite", "verifier.jit", "verifier.prover", "verifier.core.certificate.compiled")
assert not [name for name in sys.modules if name.startswith(compiled)]
"""


def test_the_reference_imports_no_compiled_code(pytestconfig):
    given = pickle.dumps([example(make)[:2] for make in (with_a_tie, with_tanh)])
    command = [sys.executable, "-c", WITHOUT_COMPILED_CODE]
    subprocess.run(command, input=given, cwd=pytestconfig.rootpath, check=True)


def assert_confirmed_by_the_reference(folder):
    result = verifier.recheck(folder, jobs=1, reference=True)
    assert result.properties == verifier.recheck(folder, jobs=1).properties
    assert {outcome.status.value for outcome in result.properties} == {"confirmed"}


@pytest.mark.needs_jit
@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.usefixtures("pdf_unread")
def test_the_reference_confirms_stored_audits(pytestconfig, tmp_path, number):
    [file] = (pytestconfig.rootpath / "tests").rglob(f"format{number}.tar.xz")
    with tarfile.open(file) as archive:
        archive.extractall(tmp_path, filter="data")
    assert_confirmed_by_the_reference(tmp_path)


@pytest.mark.usefixtures("pdf_unread")
def test_the_reference_confirms_a_released_audit(corpus):
    assert_confirmed_by_the_reference(corpus / "released/audit_pendulum")
