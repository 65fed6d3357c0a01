"""The back ends that call HiGHS, Z3, or any SMT solver through pysmt. Each imports its library when made."""

import math
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from verifier.core.network.rationals import to_number
from verifier.lp.exact_simplex import Point, maximize, value_at
from verifier.regions.enumerator import Interrupted
from verifier.regions.solver_enumerator import Affine, Forms
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError, SolverError

_LONGEST_MILLISECONDS = 2**31 - 1

_OPTIMAL = 0
_INCONCLUSIVE = (2, 4)
"""Infeasible, and numerical trouble: what HiGHS may say of a very thin cell."""


class Highs:
    """Lets HiGHS find each optimal vertex. The exact simplex method confirms it, or pivots on from there."""

    def __init__(self) -> None:
        from scipy.optimize import linprog

        self._linprog = linprog

    def can_be_positive(self, halfspaces: Forms, forms: Forms, budget: Budget) -> list[bool]:
        matrix = np.array([_scaled(halfspace) for halfspace in halfspaces])
        exact_halfspaces = [[to_number(entry) for entry in halfspace] for halfspace in halfspaces]
        answers, vertices = [], list[Point]()
        for form in forms:
            if budget.spent:
                raise Interrupted
            objective, exact = np.array(_scaled(form)), [to_number(entry) for entry in form]
            if any(value_at(exact, vertex) > 0 for vertex in vertices):
                answers.append(True)
                continue
            result = self._linprog(-objective[1:], -matrix[:, 1:], matrix[:, 0], bounds=(None, None))
            tight: list[int] = []
            if result.status == _OPTIMAL:
                order = np.lexsort((result.ineqlin.residual, result.ineqlin.marginals))
                tight = order[: len(result.x)].tolist()
            elif result.status not in _INCONCLUSIVE:
                raise SolverError(f"HiGHS failed: {result.message}")
            best = maximize(exact, exact_halfspaces, tight)
            vertices += [best.point] if best else []
            answers.append(best is not None and bool(best.value > 0))
        return answers


def _scaled(row: Affine) -> list[float]:
    size = max(map(abs, row))
    return [float(entry / size) for entry in row]


class Z3:
    """Decides signs exactly, with Z3."""

    def __init__(self) -> None:
        import z3

        self._z3, self._context = z3, z3.Context()

    def can_be_positive(self, halfspaces: Forms, forms: Forms, budget: Budget) -> list[bool]:
        z3, names = self._z3, [f"u{j}" for j in range(len(halfspaces[0]) - 1)]
        solver = z3.SimpleSolver(ctx=self._context)
        # Z3 would take Ctrl-C for itself and answer `unknown`, which would lose the regions found so far.
        solver.set(ctrl_c=False, timeout=int(min(1000 * budget.seconds_left + 1, _LONGEST_MILLISECONDS)))
        # Z3 reads text many times faster than it builds terms through its Python classes.
        text = [f"(declare-const {name} Real)" for name in names]
        text += [f"(assert (>= {_term(halfspace, names)} 0))" for halfspace in halfspaces]
        for i, form in enumerate(forms):
            text.append(f"(declare-const up{i} Bool)(assert (=> up{i} (> {_term(form, names)} 0)))")
        solver.from_string("".join(text))
        answers = []
        for i in range(len(forms)):
            result = solver.check(z3.Bool(f"up{i}", self._context))
            if budget.spent:
                raise Interrupted
            if result == z3.unknown:
                raise SolverError(f"Z3 gave up: {solver.reason_unknown()}")
            answers.append(result == z3.sat)
        return answers


def _term(row: Affine, names: list[str]) -> str:
    """Writes a positive multiple of the row with whole numbers, in SMT-LIB."""
    common = math.lcm(*(entry.denominator for entry in row))
    # Flint prints integers of any length, and Python does not.
    whole = (to_number(entry * common) for entry in row)
    constant, *weights = (f"(- {-number})" if number < 0 else str(number) for number in whole)
    return f"(+ {constant} {' '.join(f'(* {w} {name})' for w, name in zip(weights, names, strict=True))})"


@cache
def smt_solver(name: str) -> "_Smt":
    """Returns a solver for one thread at a time. It is kept: freeing it touches pysmt's global state."""
    return _Smt(name)


class _Smt:
    def __init__(self, name: str) -> None:
        from pysmt.environment import get_env
        from pysmt.logics import QF_LRA

        environment = get_env()
        installed = sorted(environment.factory.all_solvers(logic=QF_LRA))
        if name not in installed:
            raise BadInputError(
                f"pysmt has no solver '{name}' here. Installed: {', '.join(installed) or 'none'}"
            )
        self._terms = environment.formula_manager
        self._solver = environment.factory.Solver(name=name, logic=QF_LRA)

    def can_be_positive(self, halfspaces: Forms, forms: Forms, budget: Budget) -> list[bool]:
        from pysmt.exceptions import SolverReturnedUnknownResultError

        terms, solver, zero = self._terms, self._solver, self._terms.Real(0)
        solver.push()
        try:
            for halfspace in halfspaces:
                solver.add_assertion(terms.GE(self._term(halfspace), zero))
            answers = []
            for form in forms:
                if budget.spent:
                    raise Interrupted
                # Not `is_sat`: when that raises it leaves a level open, and these assertions would stay.
                solver.push()
                try:
                    solver.add_assertion(terms.GT(self._term(form), zero))
                    answers.append(bool(solver.solve()))
                finally:
                    solver.pop()
            return answers
        except SolverReturnedUnknownResultError as error:
            raise SolverError("the SMT solver gave up") from error
        finally:
            solver.pop()

    def _term(self, row: Affine) -> Any:
        from pysmt.typing import REAL

        terms = self._terms
        products = (
            terms.Times(terms.Real(a), terms.Symbol(f"verifier_u{j}", REAL)) for j, a in enumerate(row[1:])
        )
        return terms.Plus(terms.Real(Fraction(row[0])), *products)
