"""Refutes a branch's lead by a semidefinite bound, where that is expected to spare many splits.

On a large policy such a bound costs as much as fifty rounds, and lies several times nearer to the atom's true
values than its row does. How many times is the branch's *gap ratio*, which each failure measures.
"""

from collections.abc import Iterator

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.quadratic import Bounds, QuadraticStep, assumed_atoms
from verifier.core.certificate.statement import CAN_JUMP
from verifier.prover.tightening.branch import FREE, Branch
from verifier.prover.tightening.neurons import are_unstable
from verifier.runtime.arrays import Indices

# Tuning: no verdict's soundness depends on these.
_FEWEST_UNSTABLE = 100
"""Neurons, in one layer. Splitting is quicker with fewer."""
_MOST_VARIABLES = 2500
_LEAST_GAP = 2.2
"""In margins. Where the lead's row is nearer to its value than this, a few more splits refute it."""
_USABLE_MARGIN = 0.7
"""The confirmed bound is higher than the relaxation's, by about the rest of the margin."""
_SHRINKING = 0.7
"""After a failure, the excess must shrink to this share at least. So the same polytope is not tried twice."""
_LEAST_GAP_RATIO = 7.0
"""A lower one is measured where the atom is far higher elsewhere in the polytope than at that point."""


def is_promising(branch: Branch, excess: float, value: float) -> bool:
    """Tells whether to try a bound, from the lead's row and its value, both at the row's highest point."""
    checker, gap, margin = branch.checker, excess - value, -value
    if branch.planes or not excess < _SHRINKING * branch.failed_excess:
        return False
    if not _LEAST_GAP * margin < gap < _USABLE_MARGIN * margin * branch.gap_ratio:
        return False
    kinds, unstable = checker.arrays.activation, are_unstable(checker)
    widest = max((unstable[x.start : x.start + x.size].sum() for x in checker.layers.hidden), default=0)
    return widest >= _FEWEST_UNSTABLE and len(kinds) <= _MOST_VARIABLES and not CAN_JUMP[kinds].any()


def refute_lead(branch: Branch) -> Iterator[float]:
    """Refutes the lead if its bound is below zero, or else notes the failure. Yields rough microseconds."""
    from verifier.prover.proof_log.quadratic import quadratic_operands
    from verifier.prover.semidefinite.bound import SemidefiniteBound
    from verifier.prover.semidefinite.settings import ON_POLYTOPE

    checker, facts, (atom, excess, value) = branch.checker, branch.checker.facts, branch.due_lead
    assumed = assumed_atoms(checker.gates, lead := int(atom))
    # The bound reads the assumed atoms themselves, which are tighter than the cuts that came from them.
    cuts = np.flatnonzero((branch.sources != FREE) & ~np.isin(branch.sources, assumed))
    bounds = Bounds(facts.low, facts.high, facts.error, facts.cuts[cuts])
    bound = SemidefiniteBound(checker.layers, checker.gates, bounds, lead, lead, ON_POLYTOPE)
    yield from bound.lower(all_or_nothing=True)
    if bound.step is not None and bound.value < 0:
        checker.take(*quadratic_operands(_renumbered(bound.step, cuts, len(assumed))))
        checker.take([codes.NARROW])
    if not facts.is_false[lead]:
        measured = (excess - value) / (bound.lagrangian - value) if bound.lagrangian > value else np.inf
        branch.gap_ratio, branch.failed_excess = max(measured, _LEAST_GAP_RATIO), excess


def _renumbered(step: QuadraticStep, cuts: Indices, atoms: int) -> QuadraticStep:
    """Turns a step that read only these cuts into one that reads all of the checker's up to the last."""
    cuts, first_cut = cuts[: step.cut_count], 1 + atoms
    first_line = first_cut + int(cuts.max(initial=-1)) + 1
    lines = first_line + np.arange(len(step.line_sides))
    numbers = np.concatenate([np.arange(first_cut), first_cut + cuts, lines])
    first, second = numbers[np.array(np.divmod(step.pairs, len(numbers)))]
    return step._replace(
        cut_count=first_line - first_cut,
        first_inequalities=int(numbers[step.first_inequalities - 1]) + 1,
        pairs=first * (first_line + len(lines)) + second,
    )
