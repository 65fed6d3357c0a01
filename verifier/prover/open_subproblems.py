"""What an unfinished search has left open. The property is proved at every point outside it."""

from dataclasses import dataclass

import numpy as np

from verifier.core.network.envelope import enclose_preactivations
from verifier.core.network.layers import Layers
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget

# Tuning: no verdict's soundness depends on this.
_VALUES_AT_ONCE = 500_000


@dataclass(frozen=True, eq=False)
class OpenSubproblems:
    """At any counterexample, the inputs and the hidden neurons' pre-activations lie in one of the boxes."""

    layers: Layers
    boxes: Floats
    """[subproblem, low and high, variable]"""
    lines: Indices | None = None
    """Near a trace: it is also near one of the rows on these lines."""

    def may_contain(self, points: Floats, budget: Budget) -> Flags:
        """Marks the points that some rounding may put in a box, and those that there was no time for.

        Points may lack the last inputs. They are then marked if any values of those may put them in a box.
        """
        marked, size = np.ones(len(points), bool), max(_VALUES_AT_ONCE // self.boxes.shape[2], 1)
        for first in range(0, len(points), size):
            least, most = self._enclose(points[first : first + size])
            outside = np.arange(len(least))
            for low, high in self.boxes[:, :, : least.shape[1]]:
                if budget.spent:
                    return marked
                outside = outside[((most[outside] < low) | (least[outside] > high)).any(axis=1)]
            marked[first + outside] = False
        return marked

    def _enclose(self, points: Floats) -> tuple[Floats, Floats]:
        if points.shape[1] < self.layers.inputs:
            return points, points
        hidden = enclose_preactivations(self.layers, points)[:-1]
        with np.errstate(invalid="ignore"):
            return (
                np.hstack([points, *(centre - radius for centre, radius in hidden)]),
                np.hstack([points, *(centre + radius for centre, radius in hidden)]),
            )
