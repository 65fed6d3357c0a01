"""Bounds how far rounding can move a continuous value, anywhere in a domain."""

import math
from fractions import Fraction

from verifier.core.network.ir import Input
from verifier.core.network.magnitudes import first_overflow
from verifier.core.network.rounding_error import output_rounding_error
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Atom, Entry
from verifier.prover.branching.task_runner import bound_box
from verifier.prover.problem import literal_problem


def largest_rounding_error(input: Input, domain: Domain, entry: Entry) -> float:
    """Bounds the distance between the deployed value and the real one. Infinite if it may jump."""
    if first_overflow([entry[0]], domain.outer_box) is not None:
        return math.inf
    value = Atom(((entry, Fraction(1)),), Fraction(0), strict=False)
    problem = literal_problem(input, domain, value, TRUE, deployed=True)
    return output_rounding_error(problem.layers, bound_box(problem, *domain.hull_box))
