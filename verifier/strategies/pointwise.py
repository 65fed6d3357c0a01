"""The strategy for pointwise properties: the prover decides the one query."""

from dataclasses import replace
from typing import TypeVar

from verifier.core.encodings.pointwise import PointwiseEncoding
from verifier.core.query.query import Verdict
from verifier.prover.answers import Decision, Point
from verifier.prover.decide import Decider
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.runtime.budget import Budget
from verifier.strategies.counterexample import describe
from verifier.strategies.results import Counterexample
from verifier.strategies.strategy import Strategy

E = TypeVar("E", bound=PointwiseEncoding)


class PointwiseStrategy(Strategy[E]):
    margin_share = 0.9
    _paused: Decider | None = None

    def decide(self, budget: Budget) -> Decision:
        if self._paused is None:
            self._paused = Decider(self.encoding.query(), budget, self.method, self.backend, self.explains)
        decision = self._paused.decide(budget)
        if decision.verdict is not Verdict.UNKNOWN:
            self._paused = None  # Only a search that may go on is worth its memory.
        if (point := decision.undefined_near) is not None:
            values = (
                f"{name} = {float(x):.6g}" for name, x in zip(self.spec.input_names, point, strict=True)
            )
            return replace(decision, reason=f"{decision.reason} near {', '.join(values)}")
        return decision

    def open_subproblems(self) -> list[OpenSubproblems] | None:
        return self._paused.open_subproblems() if self._paused else None

    def counterexample(self, point: Point) -> Counterexample:
        return describe(self.spec, self.encoding.query(), point)
