"""Queries with certificates, for the tests to check and to damage."""

from fractions import Fraction

from tests.queries import at_most, cube, dense_network, real_query
from verifier.budget import Budget
from verifier.network import ir
from verifier.prover.ranges import bracket
from verifier.prover.recording import certify
from verifier.query.formula import TRUE
from verifier.query.question import Arithmetic


def proved(query, jobs=1, explain=True):
    certified = certify(query, Budget.start(60, jobs=jobs), explain)
    assert certified.certificate is not None, certified
    return certified.certificate


def highest(x, y, domain, gap=1e-4):
    """A value that `y` reaches, and one that it does not exceed."""
    end = bracket(x, domain, TRUE, (y, 0), Arithmetic.REAL, gap, Budget.start(60, jobs=1)).high
    return Fraction(end.reached), Fraction(end.proved)


def curved_query(curve):
    x, y = dense_network([2, 6, 5, 1], 4, lambda z: ir.Smooth(size=z.size, args=(z,), curve=curve))
    return real_query(x, cube(2, 3), at_most(y, highest(x, y, cube(2, 3))[1] + Fraction(1, 1000)))
