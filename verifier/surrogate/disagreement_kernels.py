"""Bisects cells, and measures the parts of each on which linear bounds show agreement or disagreement.

A cell is a box on which the prover bounds each atom from above by an affine function of the inputs, its row.
To measure a cell, it is bisected further into tiles, which reuse those rows and so cost little.
"""

from typing import NamedTuple, cast

import numpy as np

from verifier.core.query.circuit import Gates
from verifier.jit.decorators import kernel, routine
from verifier.prover.bounds.cuts import copy_row
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.workspace import SplitOptions, Stack, Tableau, Workspace
from verifier.prover.branching.kernel import TOO_LARGE, branch, copy_subproblem
from verifier.prover.branching.task_runner import TaskRunner
from verifier.prover.falsification.points import Tally
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.errors import SolverError

AGREES, DISAGREES, UNDECIDED, VOLUME, BOX = range(5)
"""A cell's columns: its parts and its whole as shares of the domain's box, then its lower and upper ends."""
_OUTSIDE = -1
_ZERO, _ONE = cast(int, np.int64(0)), cast(int, np.int64(1))  # Literals would compile their callees again.

_TILE_ERROR = 1e-12
"""Soundness: pads a row's maximum on a tile by this share of the size of its terms. That covers 9,000
float64 roundings, and a maximum takes a few for each input and level."""

# Tuning: no verdict's soundness depends on these.
_MOST_LEVELS, _TILE_LEVELS = 7, 10
_TIE_BREAK = 1e-12  # The weight of an input's width, which decides where the branching scores are equal.
_FINER_BY = 16  # A cell is bisected until each piece has this many times less undecided volume than it had.
_WEIGHTS_PER_CALL = 10**5  # Sets how many cells the kernel refines before Python sees the clock and Ctrl-C.


class BranchArguments(NamedTuple):
    """What the prover's `branch` takes, with a stack for one subproblem."""

    net: Net
    gates: Gates
    options: SplitOptions
    stack: Stack
    work: Workspace
    table: Tableau
    tally: Tally


class VolumeWorkspace(NamedTuple):
    """Cells and tiles are each searched depth first, on a stack."""

    cells: Floats
    cell_levels: Indices
    known: Stack
    """For each level, what is proved on a box around the cells that wait there. Level 0 has the slice."""
    rows: Floats
    """[atom, input + 1]: for the current cell."""
    maxima: Floats
    """[tile, atom]: the most that each row takes on each tile of the stack."""
    tile_levels: Indices
    drops: Floats
    """[level, atom]: how much lower the row is on a tile's upper half; where negative, on its lower half."""
    spans: Floats
    """[level, atom]: how much the row varies over a tile."""
    tile_widths: Floats
    domain_widths: Floats
    possible: Flags
    """[wire]: it may be true on the current tile."""
    change: Floats
    """The result: what has been added to the volumes `AGREES`, `DISAGREES` and `UNDECIDED`."""


def refine_cells(
    worker: TaskRunner, gates: Gates, domain_widths: Floats, cells: Floats, budget: Budget
) -> tuple[Floats, Floats]:
    """Returns the change in the three volumes, and the pieces that need more work."""
    atoms, inputs, depth, tiles = len(gates.strict), len(domain_widths), _MOST_LEVELS + 1, _TILE_LEVELS + 1
    work = VolumeWorkspace(
        cells=np.zeros((depth, BOX + 2 * inputs)),
        cell_levels=np.zeros(depth, np.int64),
        known=Stack._make(array.repeat(depth, axis=0) for array in worker.stack),
        rows=np.zeros((atoms, inputs + 1)),
        maxima=np.zeros((tiles, atoms)),
        tile_levels=np.zeros(tiles, np.int64),
        drops=np.zeros((tiles, atoms)),
        spans=np.zeros((tiles, atoms)),
        tile_widths=np.zeros(inputs),
        domain_widths=domain_widths,
        possible=np.zeros(atoms + len(gates.is_and), bool),
        change=np.zeros(VOLUME),
    )
    prover = BranchArguments(*worker.arguments)
    pieces = np.empty((len(cells) << _MOST_LEVELS, cells.shape[1]))
    count, size = 0, _WEIGHTS_PER_CALL // len(prover.net.weights) + 1
    for first in range(0, len(cells), size):
        if not budget.spent:
            count += refine(prover, gates, work, cells[first : first + size], pieces[count:])
    return work.change, pieces[:count].copy()


@routine
def _classify(gates: Gates, possible: Flags) -> int:
    """Classifies a tile from the atoms that may be true on it. The circuit is monotone, so false is sure.

    The goal has three parts: may be in the leaf; may be outside it or disagree; may be outside it or agree.
    """
    atoms, goal = len(gates.strict), len(gates.is_and) - 2
    for gate in range(goal):
        value = is_and = gates.is_and[gate]
        for at in range(gates.starts[gate], gates.starts[gate + 1]):
            if possible[gates.wires[at]] != is_and:
                value = not is_and
                break
        possible[atoms + gate] = value
    first = gates.starts[goal]
    if not possible[gates.wires[first]]:
        return _OUTSIDE
    if not possible[gates.wires[first + 1]]:
        return AGREES
    return UNDECIDED if possible[gates.wires[first + 2]] else DISAGREES


@routine
def _plan_tiles(dead: Flags, low: Floats, high: Floats, work: VolumeWorkspace) -> None:
    """Fills in the first tile's maxima. Each level then bisects the input that moves undecided rows most."""
    rows, widths, atoms, inputs = work.rows, work.tile_widths, len(work.rows), len(low)
    for j in range(inputs):
        widths[j] = high[j] - low[j]
    for atom in range(atoms):
        top, size, span = rows[atom, inputs], abs(rows[atom, inputs]), 0.0
        for j in range(inputs):
            top += max(rows[atom, j] * low[j], rows[atom, j] * high[j])
            size += abs(rows[atom, j]) * max(-low[j], high[j])
            span += abs(rows[atom, j]) * widths[j]
        work.maxima[0, atom] = -1.0 if dead[atom] else top + _TILE_ERROR * size
        work.spans[0, atom] = span
    for level in range(_TILE_LEVELS):
        best, best_score = 0, -1.0
        for j in range(inputs):
            score = 0.0
            for atom in range(atoms):
                if 0 <= work.maxima[0, atom] < work.spans[0, atom]:
                    score += abs(rows[atom, j]) * widths[j] / work.spans[0, atom]
            if score > best_score:
                best, best_score = j, score
        widths[best] /= 2
        for atom in range(atoms):
            work.drops[level, atom] = -rows[atom, best] * widths[best]
            work.spans[level + 1, atom] = work.spans[level, atom] - abs(work.drops[level, atom])


@routine
def _measure(gates: Gates, work: VolumeWorkspace, cell: Floats) -> None:
    """Fills in the cell's three parts from the planned tiles. An atom is false where its row is negative."""
    maxima, possible, levels, atoms = work.maxima, work.possible, work.tile_levels, len(work.rows)
    cell[AGREES] = cell[DISAGREES] = cell[UNDECIDED] = 0.0
    top = levels[0] = 0
    while top >= 0:
        level = levels[top]
        for atom in range(atoms):
            possible[atom] = not maxima[top, atom] < 0
        part = _classify(gates, possible)
        may_improve = part == UNDECIDED and level < _TILE_LEVELS
        if may_improve:
            # Even the least that each row takes here may leave it undecided, and then bisecting is of no use.
            for atom in range(atoms):
                possible[atom] = not maxima[top, atom] < work.spans[level, atom]
            may_improve = _classify(gates, possible) != UNDECIDED
        if not may_improve:
            if part != _OUTSIDE:
                cell[part] += 1 / (1 << level)
            top -= 1
            continue
        for atom in range(atoms):
            maxima[top + 1, atom] = maxima[top, atom] - max(work.drops[level, atom], 0.0)
            maxima[top, atom] += min(work.drops[level, atom], 0.0)
        levels[top] = levels[top + 1] = level + 1
        top += 1
    for part in range(VOLUME):
        cell[part] *= cell[VOLUME]


@routine
def _bound_atoms(
    prover: BranchArguments, work: VolumeWorkspace, level: int, low: Floats, high: Floats
) -> None:
    """Fills `work.rows`, starting from what is known on a larger box."""
    net, stack, rows = prover.net, prover.stack, prover.work.rows
    first_atom = net.starts[len(net.starts) - 2]
    copy_subproblem(work.known, level, stack, _ZERO)
    copy_row(low, stack.low[0])
    copy_row(high, stack.high[0])
    # A row that the prover has no need to work out must rule nothing out.
    for atom in range(len(work.rows)):
        for j in range(len(low) + 1):
            rows[first_atom + atom, 0, j] = 0.0
    status = branch(net, prover.gates, prover.options, stack, prover.work, prover.table, prover.tally, _ONE)
    if status == TOO_LARGE:
        raise SolverError("the network's values are too large")
    for atom in range(len(work.rows)):
        copy_row(rows[first_atom + atom, 0], work.rows[atom])


@routine
def _input_to_bisect(scores: Floats, domain_widths: Floats, low: Floats, high: Floats) -> int:
    """Returns the input with the best branching score, or else the widest. -1 if that one is too narrow."""
    best, best_score = 0, -1.0
    for j in range(len(low)):
        score = scores[j] + _TIE_BREAK * (high[j] - low[j]) / domain_widths[j]
        if score > best_score:
            best, best_score = j, score
    return best if low[best] < (low[best] + high[best]) / 2 < high[best] else -1


@kernel
def refine(
    prover: BranchArguments, gates: Gates, work: VolumeWorkspace, cells: Floats, pieces: Floats
) -> int:
    """Bisects each cell, writes the pieces that need more work to `pieces`, and returns their number."""
    inputs, levels, count = len(work.domain_widths), work.cell_levels, 0
    for cell in cells:
        for part in range(VOLUME):
            work.change[part] -= cell[part]
        copy_row(cell, work.cells[0])
        top = levels[0] = 0
        while top >= 0:
            piece, level = work.cells[top], levels[top]
            low, high = piece[BOX : BOX + inputs], piece[BOX + inputs :]
            _bound_atoms(prover, work, level, low, high)
            _plan_tiles(prover.stack.refuted[0], low, high, work)
            _measure(gates, work, piece)
            j = _input_to_bisect(prover.work.input_scores, work.domain_widths, low, high)
            if piece[UNDECIDED] <= cell[UNDECIDED] / _FINER_BY or level == _MOST_LEVELS or j < 0:
                for part in range(VOLUME):
                    work.change[part] += piece[part]
                if piece[UNDECIDED] > 0 and (level > 0 or piece[UNDECIDED] < cell[UNDECIDED]):
                    copy_row(piece, pieces[count])
                    count += 1
                top -= 1
                continue
            # The half that waits finds this again: the other's pieces only write to deeper levels.
            copy_subproblem(prover.stack, _ZERO, work.known, level + 1)
            lower_half, middle = work.cells[top + 1], (low[j] + high[j]) / 2
            copy_row(piece, lower_half)
            piece[VOLUME] *= (high[j] - middle) / (high[j] - low[j])
            lower_half[VOLUME] *= (middle - low[j]) / (high[j] - low[j])
            low[j] = lower_half[BOX + inputs + j] = middle
            levels[top] = levels[top + 1] = level + 1
            top += 1
    return count
