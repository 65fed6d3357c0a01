"""Finds a rate that may jump as the state moves. A plant can stick on such a jump, where no rate is zero."""

from fractions import Fraction

import numpy as np

from verifier.core.network import ir
from verifier.core.network.derivative import Jump, dependencies
from verifier.core.query.rewriting import Rewriter
from verifier.core.spec.spec import Plant

_ONE = Fraction(1)


def rate_that_may_jump(plant: Plant) -> int | None:
    """Returns the position of a state whose rate has a step or a choice that a state with a rate decides."""
    flowing, rewriter = [*plant.updated[: plant.rates]], Rewriter(deployed=False)
    for k, position in enumerate(flowing):
        for node, used in dependencies(plant.next, [k]).items():
            if not isinstance(node, Jump):
                continue
            test = node.args[0]
            entries = [*range(test.size)] if isinstance(node, ir.ArgMax) else np.flatnonzero(used).tolist()
            if isinstance(node, ir.Select):
                entries = [i for i in entries if not _branches_meet(node, i, rewriter)]
            read = dependencies(test, entries).get(plant.present)
            if read is not None and read[flowing].any():
                return position
    return None


def _branches_meet(choice: ir.Select, i: int, rewriter: Rewriter) -> bool:
    """Tells whether the branches differ by a constant multiple c of the test.

    The choice is then the second branch plus `c * max(test, 0)`, so it jumps only where its arguments do.
    """
    test, first, second = ((arg, i) for arg in choice.args)
    lead, gap = rewriter.expand([(test, _ONE)]), rewriter.expand([(first, _ONE), (second, -_ONE)])
    multiple = next((gap.weights.get(entry, 0) / weight for entry, weight in lead.weights.items()), 0)
    return gap == lead.times(multiple)
