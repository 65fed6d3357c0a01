"""Trains a loop to settle by limits on the policy's slopes, since its proof is a contraction.

Those limits cost one pass through the policy, where the loop's runs cost one through the plant for each step.
"""

from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Property, Spec
from verifier.repairing.candidates import screening_budget
from verifier.repairing.contractions import searched
from verifier.repairing.training.trainer import Trainer
from verifier.runtime.budget import Budget
from verifier.strategies.closed_loop.contraction import ContractionSearch


class Settling:
    """The properties that a contraction proves, or would prove with smaller slopes."""

    def __init__(self, trainer: Trainer, budget: Budget) -> None:
        self._trainer, self._budget = trainer, budget
        self._watched: set[str] = set()
        self._untrained: dict[str, Property] = {}
        """Those that have no objective yet, as they have contracted so far."""

    def adopts(self, spec: Spec, prop: Property, holds: bool) -> bool:
        """Takes charge of a property of the original, unless it must be trained like any other."""
        search = searched(spec, prop.name, self._budget, self._trainer.times)
        if search and search.plan:
            self._untrained[prop.name] = prop
            self._trainer.set_objectives(prop.name, [])
        elif holds or not (search and search.failure and self._limit_slopes(spec, prop.name, search)):
            return False
        self._watched.add(prop.name)
        return True

    def verdict(self, spec: Spec, name: str) -> Verdict | None:
        """Decides by a contraction, or else returns None. If that fails, the next round asks for more."""
        search = searched(spec, name, self._budget, self._trainer.times) if name in self._watched else None
        if not (search and search.failure):
            return Verdict.HOLDS if search and search.plan else None
        if name not in self._untrained:
            if (escalation := self._trainer.escalations[name]).is_broken:
                escalation.on_violation(None)
            else:
                escalation.on_unknown()
        elif self._limit_slopes(spec, name, search):
            del self._untrained[name]
        else:
            self.give_up(name)
        return Verdict.UNKNOWN

    def give_up(self, name: str) -> None:
        """Trains a property through its runs from now on, if it has no objective yet."""
        if prop := self._untrained.pop(name, None):
            self._watched.remove(name)
            self._trainer.add_property(prop, is_failing=True)

    def _limit_slopes(self, spec: Spec, name: str, search: ContractionSearch) -> bool:
        with self._trainer.times.measuring(name, is_proof=True):
            ranges = search.sufficient_slopes(screening_budget(spec, self._budget))
        return self._trainer.limit_slopes(name, ranges)
