"""Estimates the number of a tree's leaves by walking a sample of its subtrees.

This is stratified sampling of a search tree, after Knuth and Chen. A probe walks a subtree's first few
leaves, which leaves some subtrees waiting. These are grouped by the unit that their parent splits on, since
only later units can split them. Of a large group only a sample is probed, each weighted by the inverse of its
chance. So the mean is right, but most estimates of a very lopsided tree are low.
"""

import random
from typing import NamedTuple

import numpy as np

from verifier.budget import Budget
from verifier.regions.subtrees import TreeJob
from verifier.regions.walker import Walker

_STRATA = 32
_PROBE_LEAVES = 32
"""They cost about as much as the way down to the subtree."""
_WIDTHS = 4, 16, 64, 256, 512
"""Probes in each stratum, for ever closer looks."""
_LEAVES_PER_WIDTH = 2**16
"""A look is only taken if the tree has this many leaves for each unit of width. It then adds about 3%."""
_MOST_SLICES = 32


class _Candidate(NamedTuple):
    promise: float
    """A guess at its relative size. It only affects the variance."""
    weight: float
    slice: int
    path: bytes


def estimate_leaves(job: TreeJob, budget: Budget, least: float = 0) -> float | None:
    """Looks as closely as a tree of this size, or of `least` leaves, deserves. None if there was no time."""
    estimate = None
    for width in _WIDTHS:
        if estimate is not None and max(estimate, least) < width * _LEAVES_PER_WIDTH:
            break
        if (closer := _look(job, budget, width)) is None:
            break
        estimate = closer
    return estimate


def _look(job: TreeJob, budget: Budget, width: int) -> float | None:
    chance, count = random.Random(f"{budget.seed} {width}"), job.domain.slice_count
    taken = min(count, _MOST_SLICES, width)
    indices = ((k * count + chance.randrange(count)) // taken for k in range(taken))
    walkers = {index: job.walker(index, budget) for index in indices}
    strata = {-1: [_Candidate(1.0, count / len(walkers), index, b"") for index in walkers]}
    total = 0.0
    while strata:
        stratum = min(strata)
        for _, weight, index, path in _thinned(strata.pop(stratum), width, chance):
            if (walker := walkers[index]) is None:
                continue
            if (probed := _probe(walker, path, budget)) is None:
                return None
            total += weight * probed[0]
            # The more splits the walk met beside a subtree, the larger the cell that they share.
            for rank, (below, unit) in enumerate(probed[1]):
                later = max(stratum + 1, unit * _STRATA // job.layers.units)
                strata.setdefault(later, []).append(_Candidate((rank + 3.0) ** 2, weight, index, below))
    return total


def _probe(walker: Walker, path: bytes, budget: Budget) -> tuple[int, list[tuple[bytes, int]]] | None:
    """The leaves found, and the subtrees that are left, each with the unit that its parent splits on."""
    walker.start(path)
    found, above, parent = 0, list[int](), 0
    while not budget.spent:
        nodes, leaves = walker.advance(_PROBE_LEAVES - found)
        found += len(leaves)
        for unit in nodes.tolist():
            if unit >= 0:
                above.append(unit)
            elif above:
                parent = above.pop()
        if not (waiting := walker.waiting()) or found == _PROBE_LEAVES:
            return found, [*zip(waiting, [parent, *reversed(above)], strict=False)]
    return None


def _thinned(candidates: list[_Candidate], count: int, chance: random.Random) -> list[_Candidate]:
    """About `count` of them. Chances follow weight times promise, up to certainty."""
    if len(candidates) <= count:
        return candidates
    candidates = sorted(candidates, key=lambda candidate: candidate.promise)
    sizes = np.array([candidate.weight * candidate.promise for candidate in candidates])
    without_largest = np.cumsum(np.sort(sizes))[::-1][:count]
    chances = np.minimum(sizes / (without_largest / np.arange(count, 0, -1)).min(), 1)
    chosen = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + chance.random()), prepend=0))
    return [candidates[i]._replace(weight=candidates[i].weight / float(chances[i])) for i in chosen]
