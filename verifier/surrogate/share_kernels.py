"""Measures the parts of a box on which linear bounds rule formulas out."""

from typing import NamedTuple

from verifier.arrays import Flags, Floats, Indices
from verifier.kernels.jit import kernel, routine
from verifier.query.circuit import Gates

AGREES, DISAGREES, OPEN = range(3)
_OWN_ROUNDING = 1e-12
"""Of the size of a row's terms: far more than the few dozen roundings of a ceiling can add up to."""


class Tiling(NamedTuple):
    ceilings: Floats
    """[level, atom]: the most that each atom's row takes on a waiting tile."""
    levels: Indices
    """Of the waiting tiles."""
    drops: Floats
    """[level, atom]: how much lower the row is on the upper half; where negative, on the lower half."""
    spans: Floats
    """[level, atom]: how much the row varies over a tile."""
    widths: Floats
    possible: Flags
    shares: Floats
    """The result: the shares of the box that surely agree, that surely disagree, and that are open."""


@routine
def _verdict(gates: Gates, possible: Flags) -> int:
    """-1 outside the leaf. The goal's parts are: in the leaf; not sure to agree; not sure to disagree."""
    atoms, goal = len(gates.strict), len(gates.is_and) - 2
    for gate in range(goal):
        value = is_and = gates.is_and[gate]
        for place in range(gates.starts[gate], gates.starts[gate + 1]):
            if possible[gates.wires[place]] != is_and:
                value = not is_and
                break
        possible[atoms + gate] = value
    first = gates.starts[goal]
    if not possible[gates.wires[first]]:
        return -1
    if not possible[gates.wires[first + 1]]:
        return AGREES
    return OPEN if possible[gates.wires[first + 2]] else DISAGREES


@routine
def _plan(rows: Floats, dead: Flags, low: Floats, high: Floats, work: Tiling) -> None:
    """Each level halves the input that moves the undecided rows most."""
    atoms, inputs, widths = len(rows), len(work.widths), work.widths
    for j in range(inputs):
        widths[j] = high[j] - low[j]
    for atom in range(atoms):
        top, size, span = rows[atom, inputs], abs(rows[atom, inputs]), 0.0
        for j in range(inputs):
            top += max(rows[atom, j] * low[j], rows[atom, j] * high[j])
            size += abs(rows[atom, j]) * max(-low[j], high[j])
            span += abs(rows[atom, j]) * widths[j]
        work.ceilings[0, atom] = -1.0 if dead[atom] else top + _OWN_ROUNDING * size
        work.spans[0, atom] = span
    for level in range(len(work.drops) - 1):
        best, best_score = 0, -1.0
        for j in range(inputs):
            score = 0.0
            for atom in range(atoms):
                if 0 <= work.ceilings[0, atom] < work.spans[0, atom]:
                    score += abs(rows[atom, j]) * widths[j] / work.spans[0, atom]
            if score > best_score:
                best, best_score = j, score
        widths[best] /= 2
        for atom in range(atoms):
            work.drops[level, atom] = -rows[atom, best] * widths[best]
            work.spans[level + 1, atom] = work.spans[level, atom] - abs(work.drops[level, atom])


@kernel
def measure(gates: Gates, rows: Floats, dead: Flags, low: Floats, high: Floats, work: Tiling) -> None:
    """An atom is false wherever its row is negative, and everywhere if it is `dead`."""
    _plan(rows, dead, low, high, work)
    ceilings, possible, atoms = work.ceilings, work.possible, len(rows)
    work.shares[AGREES] = work.shares[DISAGREES] = work.shares[OPEN] = 0.0
    top = work.levels[0] = 0
    while top >= 0:
        level = work.levels[top]
        for atom in range(atoms):
            possible[atom] = not ceilings[top, atom] < 0
        verdict = _verdict(gates, possible)
        may_improve = verdict == OPEN and level + 1 < len(work.drops)
        if may_improve:
            # Even the lowest that each row takes here may leave it open, and then halving is of no use.
            for atom in range(atoms):
                possible[atom] = not ceilings[top, atom] < work.spans[level, atom]
            may_improve = _verdict(gates, possible) != OPEN
        if not may_improve:
            if verdict >= 0:
                work.shares[verdict] += 1 / (1 << level)
            top -= 1
            continue
        for atom in range(atoms):
            ceilings[top + 1, atom] = ceilings[top, atom] - max(work.drops[level, atom], 0.0)
            ceilings[top, atom] += min(work.drops[level, atom], 0.0)
        work.levels[top] = work.levels[top + 1] = level + 1
        top += 1
