"""Finds a back end by its name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from verifier.budget import Budget
from verifier.clock import clock
from verifier.errors import BadInputError
from verifier.network.layers import Layers
from verifier.regions.chart import Chart
from verifier.regions.layered import Solver, SolverWalker
from verifier.regions.solvers import Z3, Highs, smt_solver
from verifier.regions.walker import Visitor, Walker

COMPILED = "lp"

_SOLVERS: dict[str, Callable[[str], Solver]] = {
    "highs": lambda option: Highs(),
    "z3": lambda option: Z3(),
    "smt": smt_solver,
}


class MakeWalker(Protocol):
    def __call__(self, layers: Layers, chart: Chart, budget: Budget, visitor: Visitor | None) -> Walker: ...


@dataclass(frozen=True)
class Backend:
    walker: MakeWalker
    parallel: bool


def register_backend(name: str, make_solver: Callable[[str], Solver]) -> None:
    """Makes `name` and `name:OPTION` back ends. `make_solver` gets the option, or an empty text."""
    if name == COMPILED or name in _SOLVERS or ":" in name:
        raise BadInputError(f"a back end needs a new name without a colon, not '{name}'")
    _SOLVERS[name] = make_solver


def find_backend(backend: str) -> Backend:
    name, _, option = backend.partition(":")
    if backend != COMPILED and name not in _SOLVERS:
        known = ", ".join([COMPILED, *("smt:NAME" if name == "smt" else name for name in _SOLVERS)])
        raise BadInputError(f"there is no back end '{backend}'. Choose from: {known}")
    with clock.paused():
        if backend == COMPILED:
            from verifier.regions.compiled import CompiledWalker

            return Backend(CompiledWalker, parallel=True)
        return Backend(partial(SolverWalker, _SOLVERS[name](option)), parallel=False)
