"""Branch and bound, the region method and Z3 must give one answer over the reals."""

from fractions import Fraction

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.queries import at_least, at_most, domains, kinked_networks, real_query, z3_supremum, z3_verdict
from verifier.core.network import build
from verifier.core.query.formula import TRUE, Atom, all_of, any_of
from verifier.core.query.query import Arithmetic, Verdict
from verifier.prover.answers import Method
from verifier.prover.decide import decide
from verifier.prover.ranges import bracket
from verifier.runtime.budget import Budget

HAIRS = [0, Fraction(1, 10**30), Fraction(1, 10**15), Fraction(1, 10**9), Fraction(1, 1000)]


def assert_all_agree(query):
    expected = z3_verdict(query)
    for method in (Method.BRANCH, Method.REGIONS):
        decision = decide(query, Budget.start(60, jobs=1), method)
        assert decision.verdict is expected, (method, decision)
        if expected is Verdict.VIOLATED:
            assert query.domain.contains(decision.point)
            at_the_point = query.domain.fix(dict(enumerate(decision.point)))
            assert z3_verdict(real_query(query.input, at_the_point, query.then, when=query.when)) is expected


@settings(max_examples=120)
@given(kinked_networks(), st.data(), st.sampled_from(HAIRS), st.sampled_from([-1, 1]), st.booleans())
def test_a_limit_a_hair_from_the_true_maximum(network, data, hair, side, strict):
    x, y = network
    domain = data.draw(domains(x.size))
    highest = z3_supremum(y, domain)
    assume(highest is not None)
    assert_all_agree(real_query(x, domain, at_most(y, highest + side * hair, strict)))


def formulas(x, y):
    choice = build.argmax(y, [0, Fraction(1, 2), 1])
    late = build.argmax(y, last_wins_ties=True)
    entries = [(y, 0), (y, 1), (x, 0), (choice, 0), (late, 0), (build.absolute(y), 2)]
    weights = st.dictionaries(
        st.sampled_from(entries), st.sampled_from([Fraction(-1), Fraction(1)]), min_size=1, max_size=2
    )
    limits = st.integers(-4, 8).map(lambda halves: Fraction(halves, 2))
    atoms = st.builds(
        lambda terms, limit, strict: Atom(tuple(terms.items()), limit, strict), weights, limits, st.booleans()
    )
    return st.recursive(
        atoms,
        lambda parts: st.one_of(
            *(st.lists(parts, min_size=2, max_size=3).map(join) for join in (all_of, any_of))
        ),
        max_leaves=6,
    )


@settings(max_examples=80)
@given(kinked_networks(outputs=3), st.data())
def test_nested_formulas_with_actions_and_conditions(network, data):
    x, y = network
    then, when = data.draw(formulas(x, y)), data.draw(st.just(TRUE) | formulas(x, y))
    assert_all_agree(real_query(x, data.draw(domains(x.size)), then, when=when))


@settings(max_examples=40)
@given(kinked_networks(), st.data(), st.sampled_from([0.0, 0.01]))
def test_brackets_hold_the_true_extremes(network, data, gap):
    x, y = network
    domain = data.draw(domains(x.size))
    highest, negative = z3_supremum(y, domain), z3_supremum(build.scale(y, -1.0), domain)
    found = bracket(x, domain, TRUE, (y, 0), Arithmetic.REAL, gap, Budget.start(60, jobs=1))
    if highest is None:
        assert found is None
        return
    assert found.low.proved <= -negative
    assert highest <= found.high.proved
    allowed = gap * float(highest + negative) + 1e-6
    for end, true in ((found.low, -negative), (found.high, highest)):
        assert end.closed
        assert domain.contains(end.at)
        assert end.reached == pytest.approx(float(true), abs=allowed)
        assert end.proved == pytest.approx(float(true), abs=allowed)


@settings(max_examples=25)
@given(kinked_networks(), st.data())
def test_the_region_method_finds_the_least_margin(network, data):
    x, y = network
    domain = data.draw(domains(x.size))
    negative = z3_supremum(build.scale(y, -1.0), domain)
    assume(negative is not None)
    decision = decide(real_query(x, domain, at_least(y, -100)), Budget.start(60, jobs=1), Method.REGIONS)
    assert decision.margin_is_least
    assert decision.margin == pytest.approx(float(100 - negative), rel=1e-5)
