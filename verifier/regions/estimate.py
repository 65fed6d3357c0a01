"""Estimates the number of a tree's leaves by enumerating a sample of its subtrees.

This is stratified sampling of a search tree (Knuth 1975; Chen 1992). A probe enumerates a subtree's first few
leaves, which leaves some subtrees waiting. These are grouped by the neuron that their parent splits on, since
only later neurons can split them. Of a large group only a sample is probed, each weighted by the inverse of
its probability, so that the estimate is unbiased. Probabilities grow with the number of unstable neurons.
"""

import math
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from verifier.regions.compiled_enumerator import CompiledEnumerator
from verifier.regions.subtrees import TreeJob
from verifier.runtime.budget import Budget

# Tuning: no verdict's soundness depends on these.
_STRATA = 32
_PROBE_LEAVES = 32
"""They cost about as much as the way down to the subtree."""
_WIDTHS = 16, 64, 256, 512
"""Probes in each stratum, for each round of sampling."""
_LEAVES_PER_WIDTH = 2**16
"""A round is only run if the tree has this many leaves times its width. It then costs about 5% more."""
_MOST_SLICES = 32
_MAX_ESTIMATE = 1e100
"""Estimates and guesses stop here, so that their products cannot overflow."""


class _Candidate(NamedTuple):
    size_guess: float
    """A guess at its relative size. It only affects the variance."""
    weight: float
    slice: int
    path: bytes


def estimates(job: TreeJob, budget: Budget, least: int = 0) -> Iterator[float | None]:
    """Yields the best estimate so far after each probe. A larger tree or `least` gets more rounds."""
    best = None
    for width in _WIDTHS:
        if budget.spent or (best is not None and max(best, least) < width * _LEAVES_PER_WIDTH):
            return
        for found in _sample_round(job, budget, width):
            yield (best := found or best)


def _sample_round(job: TreeJob, budget: Budget, width: int) -> Iterator[float | None]:
    """Yields None after each probe, and at last the estimate if the budget lasts."""
    chance, count = random.Random(f"{budget.seed} {width}"), job.domain.slice_count
    taken = min(count, _MOST_SLICES, width)
    indices = ((k * count + chance.randrange(count)) // taken for k in range(taken))
    slices = {index: job.slice(index) for index in indices}
    charts = {index: found[1] for index, found in slices.items() if found}
    enumerators = {index: CompiledEnumerator(job.layers, chart, budget) for index, chart in charts.items()}
    strata = {-1: [_Candidate(1.0, count / len(slices), index, b"") for index in enumerators]}
    total = 0.0
    while strata and total < _MAX_ESTIMATE:
        stratum = min(strata)
        for _, weight, index, path in _thinned(strata.pop(stratum), width, chance):
            if (probed := _probe(enumerators[index], path, budget)) is None:
                return
            yield None
            total += weight * probed[0]
            for below, neuron, hyperplanes in probed[1]:
                later = max(stratum + 1, neuron * _STRATA // job.layers.neuron_count)
                size_guess = _guess_size(hyperplanes, charts[index].size)
                strata.setdefault(later, []).append(_Candidate(size_guess, weight, index, below))
    yield min(total, _MAX_ESTIMATE)


def _guess_size(hyperplanes: int, d: int) -> float:
    """Returns a little less than the most cells into which so many hyperplanes can cut d dimensions."""
    return math.exp(min(0.8 * d * math.log1p(hyperplanes / d), math.log(_MAX_ESTIMATE)))


def _probe(
    enumerator: CompiledEnumerator, path: bytes, budget: Budget
) -> tuple[int, list[tuple[bytes, int, int]]] | None:
    """Counts the first leaves, and lists the subtrees left: path, parent's neuron, and unstable neurons."""
    enumerator.start(path)
    found, above, parent = 0, list[int](), 0
    while not budget.spent:
        nodes, leaves = enumerator.advance(_PROBE_LEAVES - found)
        found += len(leaves)
        for neuron in nodes.tolist():
            if neuron >= 0:
                above.append(neuron)
            elif above:
                parent = above.pop()
        if not (waiting := enumerator.waiting()) or found == _PROBE_LEAVES:
            parents = [parent, *reversed(above)]
            return found, [*zip(waiting, parents, enumerator.unstable_counts(), strict=False)]
    return None


def _thinned(candidates: list[_Candidate], count: int, chance: random.Random) -> list[_Candidate]:
    """Draws about `count` candidates by systematic sampling, in proportion to weight times size, up to 1."""
    if len(candidates) <= count:
        return candidates
    candidates = sorted(candidates, key=lambda candidate: candidate.size_guess)
    sizes = np.array([candidate.weight * candidate.size_guess for candidate in candidates])
    without_largest = np.cumsum(np.sort(sizes))[::-1][:count]
    chances = np.minimum(sizes / (without_largest / np.arange(count, 0, -1)).min(), 1)
    chosen = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + chance.random()), prepend=0))
    return [candidates[i]._replace(weight=candidates[i].weight / float(chances[i])) for i in chosen]
