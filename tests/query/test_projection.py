import itertools
from fractions import Fraction

import numpy as np
import pytest
import z3

from tests.queries import is_satisfiable
from verifier.core.network import ir
from verifier.core.query.domain import Domain
from verifier.core.query.formula import And, Atom, all_of, any_of, comparison
from verifier.core.query.projection import TooIntricateError, exists, positions_in


def in_z3(formula, values):
    if isinstance(formula, Atom):
        total = z3.Sum([z3.RealVal(w) * values[i] for (_, i), w in formula.terms]) + z3.RealVal(
            formula.offset
        )
        return total > 0 if formula.strict else total >= 0
    return (z3.And if isinstance(formula, And) else z3.Or)([in_z3(part, values) for part in formula.parts])


def random_comparison(x, random, most=2):
    weights = map(Fraction, random.integers(-most, most + 1, x.size).tolist())
    terms = zip([(x, i) for i in range(x.size)], weights, strict=True)
    return comparison(terms, Fraction(int(random.integers(-2, 2))), strict=bool(random.integers(2)))


@pytest.mark.parametrize("seed", range(12))
def test_elimination_agrees_with_z3_on_a_grid_that_meets_the_faces(seed):
    random, x, one = np.random.default_rng(seed), ir.Input(size=4), Fraction(1)
    box = Domain((-one,) * 4, (one,) * 4, discrete={3: (-one, one)} if seed % 2 else {})
    first, second, *others = (random_comparison(x, random) for _ in range(5))
    formula = all_of([any_of([first, second]), *others])
    projected = exists(x, box, formula, {2, 3})
    assert positions_in(projected) <= {0, 1}
    c, d = z3.Reals("c d")
    ranges = [c >= -1, c <= 1, z3.Or(d == -1, d == 1) if seed % 2 else z3.And(d >= -1, d <= 1)]
    for point in itertools.product(["-1", "-1/2", "0", "1/2", "1"], repeat=2):
        values = [*map(z3.RealVal, point), c, d]
        assert z3.is_true(z3.simplify(in_z3(projected, values))) == is_satisfiable(
            in_z3(formula, values), *ranges
        )


def test_an_elimination_that_would_explode_is_refused():
    random, x = np.random.default_rng(0), ir.Input(size=8)
    formula = all_of(random_comparison(x, random, 9) for _ in range(40))
    with pytest.raises(TooIntricateError):
        exists(x, Domain((Fraction(-1),) * 8, (Fraction(1),) * 8), formula, range(1, 8))
