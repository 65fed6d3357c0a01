"""Trains a decision tree to imitate a policy: it grows the tree, refines it, and rounds its numbers."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from verifier.core.network.tree import MAX_NODES, Leaf, Tree, as_received
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError
from verifier.runtime.parallel import Mapper, kept_threads
from verifier.spec.load import as_spec
from verifier.surrogate.learning.arrays import Examples
from verifier.surrogate.learning.fitting import TreeFit
from verifier.surrogate.learning.growing import grow_asymmetric, grow_full
from verifier.surrogate.learning.refining import SPARE_NODES, Refiner, prune
from verifier.surrogate.learning.rounding import fit_leaf, round_tree
from verifier.surrogate.teacher import Dataset, draw_points

Splits = Literal["axis", "oblique"]
Shape = Literal["asymmetric", "full"]
Leaves = Literal["constant", "affine"]

# Tuning: no verdict's soundness depends on these.
SAMPLES = 100_000
_AXIS_STAGES, _OBLIQUE_STAGES = ((10, 2500, 32), (4, 8000, 40)), ((4, 12_000, 10),)
"""In each stage: how many of the best trees are annealed, on how many examples, and for how many moves."""
_FINAL_EXAMPLES, _FINAL_MOVES = 24_000, 48
_CHAINS, _MOVES_PER_ROUND = 4, 3  # The final stage restarts its chains from the best tree in every round.
_FULL_STARTS, _FULL_AXIS_EXAMPLES = 6, 8000
_MOST_EXAMPLES = 250_000  # For the splits. More would hardly move them, and the leaves are fitted to all.
_SEARCH_BINS, _FINAL_BINS = 128, 4096
_LEAST_SAVING = 1e-9  # Per example. A split that saves less is pruned.


@dataclass(frozen=True)
class Recipe:
    """What kind of tree to train. The same recipe and data give the same tree."""

    nodes: int
    """The most decision nodes."""
    splits: Splits = "axis"
    shape: Shape = "asymmetric"
    leaves: Leaves = "constant"
    """For continuous outputs."""
    refine: bool = True
    """Without it, the tree stays as the published method leaves it."""
    temperature: float | None = None
    """The teacher's scores become soft targets by `softmax(scores / temperature)` (Hinton et al., 2015)."""
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.nodes, int | np.integer) or not 1 <= self.nodes <= MAX_NODES:
            raise BadInputError(f"a tree has from 1 to {MAX_NODES} decision nodes, not {self.nodes}")
        for name, kind in (("splits", Splits), ("shape", Shape), ("leaves", Leaves)):
            if (value := getattr(self, name)) not in get_args(kind):
                raise BadInputError(f"{name} must be {' or '.join(get_args(kind))}, not {value!r}")
        if self.shape == "full" and self.nodes & (self.nodes + 1):
            raise BadInputError(f"a full tree has 1, 3, 7, 15, 31, ... decision nodes, not {self.nodes}")
        if self.temperature is not None and not 0 < self.temperature < math.inf:
            raise BadInputError(f"the temperature must be a positive number, not {self.temperature}")
        if self.seed < 0:
            raise BadInputError(f"the seed must be zero or more, not {self.seed}")


def train_tree(
    spec: Spec | PathLike,
    recipe: Recipe,
    points: ArrayLike | None = None,
    samples: int = SAMPLES,
    jobs: int | None = None,
) -> Tree:
    """Imitates the spec's policy at `points`, [points, inputs], or else on its domain. Nothing is checked."""
    loaded, budget = as_spec(spec), Budget.start(jobs=jobs)
    points = draw_points(loaded, samples, recipe.seed) if points is None else points
    return learn(Dataset.of(loaded, points, budget), recipe, budget)


def learn(dataset: Dataset, recipe: Recipe, budget: Budget | None = None) -> Tree:
    """Trains a tree on the budget's cores. It does not depend on their number.

    If the budget is spent first, it returns the best tree so far.
    """
    budget = budget or Budget()
    random, x = np.random.default_rng(recipe.seed), as_received(dataset.points)
    order = random.permutation(len(x))[:_MOST_EXAMPLES]
    chosen = x[order]
    mean, std = chosen.mean(axis=0), np.where(np.ptp(chosen, axis=0) > 0, chosen.std(axis=0), 1)
    with kept_threads(budget) as each:
        examples = _examples(dataset.rows(order), (chosen - mean) / std, recipe)
        fit = _search(examples, recipe, random, each, budget)

    def leaf_for(rows: Indices) -> Leaf:
        return fit_leaf(x[rows], dataset.answers[rows], dataset.outputs, recipe.leaves == "affine")

    return Tree(dataset.inputs, dataset.outputs, round_tree(fit.tree, mean, std, x, leaf_for))


def _examples(dataset: Dataset, standardised: Floats, recipe: Recipe) -> Examples:
    """Poses a classification if all outputs are discrete, and otherwise a regression."""
    answers, scores, (count, inputs) = dataset.answers, dataset.scores, standardised.shape
    labels, is_discrete = np.zeros(0, np.int64), all(port.values for port in dataset.outputs)
    if not is_discrete:
        columns = [
            _one_hot(_classes(y[:, None])) if port.values else (y - y.mean()) / (y.std() or 1)
            for port, y in zip(dataset.outputs, answers.T, strict=True)
        ]
        targets = np.column_stack(columns)
    elif scores is not None and (temperature := recipe.temperature or dataset.default_temperature):
        labels = np.searchsorted(np.array(dataset.outputs[0].values, float), answers[:, 0])
        targets = np.exp((scores - scores.max(axis=1, keepdims=True)) / temperature)
        targets /= targets.sum(axis=1, keepdims=True)
    else:
        targets = _one_hot(labels := _classes(answers))
    first_term = 0 if recipe.leaves == "affine" and not is_discrete else inputs
    return Examples(np.column_stack([standardised, np.ones(count)]), targets, labels, first_term)


def _classes(rows: Floats) -> Indices:
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


def _one_hot(labels: Indices) -> Floats:
    return np.asarray(labels[:, None] == np.arange(labels.max() + 1), np.float64)


def _move_cost(data: Examples, nodes: int) -> float:
    """Estimates a move's time against that for 15 nodes and 6 inputs. A clock would not be reproducible."""
    terms = 0 if data.is_discrete else data.targets.shape[1] * (data.inputs + 1 - data.first_term)
    return max((math.log2(nodes + 1) / 4) ** 2 * (2 + data.inputs / 6 + terms / 3) / 3, 1)


def _run_chains(
    chains: list[Iterator[TreeFit]], each: Mapper, report: Callable[[int], None]
) -> list[TreeFit]:
    """Returns each chain's last tree. Threads take one move at a time, so that they all end together.

    `report` gets the number of moves so far, on any of the threads.
    """
    last, waiting = [*map(next, chains)], deque(range(len(chains)))

    def take_turns(_: int) -> None:
        while True:
            try:
                chain = waiting.popleft()
            except IndexError:
                return
            with suppress(StopIteration):
                last[chain] = next(chains[chain])
                waiting.append(chain)
                report(next(moves))

    moves = itertools.count(1)
    list(each(take_turns, range(len(chains))))
    return last


def _search(
    data: Examples, recipe: Recipe, random: np.random.Generator, each: Mapper, budget: Budget
) -> TreeFit:
    """Anneals ever fewer trees on ever more examples, and then optimises the best one's splits on all.

    Each tree has a random stream of its own, so the threads change nothing.
    """
    nodes, oblique = int(recipe.nodes), recipe.splits == "oblique"

    def grow(examples: Examples, stream: np.random.Generator) -> TreeFit:
        if recipe.shape == "full":
            return grow_full(examples, nodes, oblique, stream)
        return grow_asymmetric(examples, nodes, SPARE_NODES, oblique, stream, budget)

    def refiners(count: int) -> list[Refiner]:
        return [Refiner(nodes, oblique, stream, budget) for stream in random.spawn(count)]

    def ranked(count: int, make: Callable[[int, Refiner], TreeFit]) -> list[TreeFit]:
        return sorted(each(lambda pair: make(*pair), enumerate(refiners(count))), key=lambda fit: fit.cost)

    def annealed(fits: list[TreeFit], moves: int, stage: float, weight: float = 1.0) -> list[TreeFit]:
        """For progress, it begins after so many stages and counts as `weight` of one."""
        chains = [refiner.anneal(fits[k], moves) for k, refiner in enumerate(refiners(len(fits)))]

        def report(moved: int) -> None:
            share = (stage + weight * moved / max(moves * len(fits), 1)) / (len(stages) + 1)
            budget.progress("training", min(share, 1.0))

        return sorted(_run_chains(chains, each, report), key=lambda fit: fit.cost)

    def refitted(fits: list[TreeFit], examples: int) -> list[TreeFit]:
        if budget.spent:
            return fits
        subset = data.first(examples).binned(_SEARCH_BINS, each)
        return ranked(len(fits), lambda k, refiner: refiner.optimise(TreeFit(subset, fits[k].tree)))

    def start(subset: Examples, numbered: tuple[int, Refiner]) -> TreeFit | None:
        """Trains one of the full trees. The first is needed even if time is up."""
        number, one = numbered
        budget.progress("training", number / _FULL_STARTS)
        return None if number and budget.spent else one.optimise(one.optimise(grow(subset, one.random)))

    data = data if oblique else data.binned(_FINAL_BINS, each)
    if not recipe.refine:
        return grow(data, random)
    main, stages = Refiner(nodes, oblique, random, budget), _OBLIQUE_STAGES if oblique else _AXIS_STAGES
    if recipe.shape == "full":
        subset = data.first(_FINAL_EXAMPLES if oblique else _FULL_AXIS_EXAMPLES).binned(_SEARCH_BINS)
        starts = each(partial(start, subset), enumerate(refiners(_FULL_STARTS)))
        fits = sorted(filter(None, starts), key=lambda fit: fit.cost)
    else:
        (trees, examples, _), move_cost = stages[0], _move_cost(data, nodes)
        grown = main.optimise(grow(data.first(examples).binned(_SEARCH_BINS), random))
        fits = [grown, *ranked(trees - 1, lambda _, refiner: refiner.restart(grown))]
        for stage, (trees, examples, moves) in enumerate(stages):
            fits = annealed(refitted(fits, examples)[:trees], round(moves / move_cost), stage)
        fits, chain_moves = refitted(fits, _FINAL_EXAMPLES), _FINAL_MOVES / move_cost / _CHAINS
        rounds = math.ceil(chain_moves / _MOVES_PER_ROUND)
        for done in range(rounds):
            moves = int(chain_moves / rounds) or 1
            fits = annealed(fits[:1] * _CHAINS, moves, len(stages) + done / rounds, 1 / rounds)
    fit = main.optimise(TreeFit(data, fits[0].tree), thoroughly=True)
    if recipe.shape != "full":
        prune(fit, nodes, _LEAST_SAVING * len(data.x))
    return fit
