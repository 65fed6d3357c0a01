"""A long `max` or `min` is compared argument by argument, but not for certificates of format 1."""

from fractions import Fraction
from functools import reduce

import numpy as np
import pytest

from tests.queries import at_least, at_most, cube, real_query
from verifier.core.certificate.statement import statement_of
from verifier.core.network import build, ir
from verifier.core.network.exact import evaluate_exactly
from verifier.core.query import rewriting
from verifier.core.query.formula import And, Atom, atoms
from verifier.core.query.rewriting import rewrite_exactly

SIZE = 100


def as_tree(extreme, parts):
    half = len(parts) // 2
    return extreme(as_tree(extreme, parts[:half]), as_tree(extreme, parts[half:])) if half else parts[0]


def entries(x):
    return [build.entry(x, i) for i in range(x.size)]


def is_true(formula, point):
    if not isinstance(formula, Atom):
        return (all if isinstance(formula, And) else any)(is_true(part, point) for part in formula.parts)
    total = formula.offset + sum(w * evaluate_exactly([node], point)[0][i] for (node, i), w in formula.terms)
    return total > 0 if formula.strict else total >= 0


@pytest.mark.parametrize("most_arguments", [40, rewriting.MAX_ARGUMENTS])
@pytest.mark.parametrize("nest", [as_tree, reduce])
@pytest.mark.parametrize(("extreme", "oracle"), [(build.maximum, max), (build.minimum, min)])
def test_the_cases_are_true_where_the_comparison_is(monkeypatch, extreme, oracle, nest, most_arguments):
    """Some arguments are themselves extremes, but negated, shifted or of the other kind."""
    monkeypatch.setattr(rewriting, "MAX_ARGUMENTS", most_arguments)
    a, b, c, d, e, f, *rest = entries(x := ir.Input(size=50))
    other = build.minimum if oracle is max else build.maximum
    odd = [build.scale(extreme(a, b), -1.0), build.add(extreme(c, d), 1.0), other(e, f)]
    y, random = nest(extreme, [*odd, *rest]), np.random.default_rng(0)
    for place in (*range(7), 30, 49):
        point = [Fraction(int(k), 8) for k in random.integers(-8, 8, x.size)]
        point[place] = Fraction(9 if oracle is max else -9)
        value = oracle(-oracle(point[:2]), oracle(point[2:4]) + 1, -oracle(-point[4], -point[5]), *point[6:])
        for compared, is_strict in ((at_least, False), (at_most, True))[:: 1 if place % 2 else -1]:
            cases = rewrite_exactly(compared(y, value, is_strict), deployed=False, wide=True)
            assert is_true(cases, point) is not is_strict


def test_each_argument_gets_an_atom():
    y = as_tree(build.maximum, entries(x := ir.Input(size=SIZE)))
    cases = rewrite_exactly(at_least(y, 0), deployed=True, wide=True)
    assert {atom.terms[0][0] for atom in atoms(cases)} == {(x, i) for i in range(SIZE)}


def test_format_1_keeps_the_statement_of_its_release():
    """The counts are those of release 0.1."""
    y = as_tree(build.maximum, entries(x := ir.Input(size=2 * SIZE)))
    query = real_query(x, cube(x.size), at_most(build.linear(x, np.ones((1, x.size))), 1), when=at_most(y, 0))
    old, new = statement_of(query, format1=True), statement_of(query)
    assert (old.domain.upper.count(0), old.layers.neuron_count, old.layers.output.size) == (112, 148, 3)
    assert (new.domain.upper.count(0), new.layers.neuron_count) == (x.size, 0)
