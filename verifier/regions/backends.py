"""Finds a back end by its name."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from verifier.core.network.layers import Layers
from verifier.lp.affine_hull import Chart
from verifier.regions.enumerator import Enumerator, Interrupted, Visitor
from verifier.regions.solver_enumerator import Forms, Solver, SolverEnumerator
from verifier.regions.solvers import Z3, Highs, smt_solver
from verifier.runtime.budget import SLICE_SECONDS, Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError

COMPILED = "lp"


class _OneAtATime:
    """Lets the threads of all jobs take turns to call a solver whose library may keep global state."""

    def __init__(self, lock: threading.RLock, make_solver: Callable[[str], Solver], option: str) -> None:
        self._lock, self._solver = lock, cache(partial(make_solver, option))
        # A wrong option is refused at once, unless that would mean a wait that no time-out ends.
        if lock.acquire(blocking=False):
            try:
                self._solver()
            finally:
                lock.release()

    def can_be_positive(self, halfspaces: Forms, forms: Forms, budget: Budget) -> Sequence[bool | None]:
        while not self._lock.acquire(timeout=SLICE_SECONDS):
            if budget.spent:
                raise Interrupted
        try:
            return self._solver().can_be_positive(halfspaces, forms, budget)
        finally:
            self._lock.release()


_SOLVERS: dict[str, Callable[[str], Solver]] = {
    "highs": partial(_OneAtATime, threading.RLock(), lambda option: Highs()),
    "z3": lambda option: Z3(),  # Each has a context of its own.
    "smt": partial(_OneAtATime, threading.RLock(), smt_solver),
}


@dataclass(frozen=True)
class Backend:
    """A way to enumerate cells, and whether it can run on several threads."""

    enumerator: Callable[[Layers, Chart, Budget, Visitor | None], Enumerator]
    parallel: bool

    def limited(self, budget: Budget) -> Budget:
        """Leaves the budget one thread, unless the back end can use more."""
        return budget if self.parallel else replace(budget, jobs=1, cluster=None)


def register_backend(name: str, make_solver: Callable[[str], Solver]) -> None:
    """Adds the back ends `name` and `name:OPTION`. `make_solver` gets the option, or an empty text."""
    make = partial(_OneAtATime, threading.RLock(), make_solver)
    if name == COMPILED or ":" in name or _SOLVERS.setdefault(name, make) is not make:
        raise BadInputError(f"a back end needs a new name without a colon, not '{name}'")


def find_backend(backend: str) -> Backend:
    """Returns the back end of a name such as `lp` or `smt:cvc5`, and imports only that one."""
    name, _, option = backend.partition(":")
    if backend != COMPILED and name not in _SOLVERS:
        known = ", ".join([COMPILED, *("smt:NAME" if name == "smt" else name for name in [*_SOLVERS])])
        raise BadInputError(f"there is no back end '{backend}'. Choose from: {known}")
    with clock.paused():
        if backend == COMPILED:
            from verifier.regions.compiled_enumerator import CompiledEnumerator

            return Backend(CompiledEnumerator, parallel=True)
        return Backend(partial(SolverEnumerator, _SOLVERS[name](option)), parallel=False)
