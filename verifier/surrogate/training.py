"""From a teacher's answers at some points to a tree in physical units."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from verifier.arrays import Floats, Indices
from verifier.errors import BadInputError
from verifier.network.tree import MAX_NODES, Port, Tree, as_received
from verifier.spec.load import PathLike, as_spec
from verifier.spec.spec import Spec
from verifier.surrogate.fitting import Fit
from verifier.surrogate.growing import grow_asymmetric, grow_full
from verifier.surrogate.physical import to_branch
from verifier.surrogate.refining import SPARE_NODES, Refiner, prune
from verifier.surrogate.sapling import Examples
from verifier.surrogate.teacher import ask, ports_of, sample

Splits = Literal["axis", "oblique"]
Shape = Literal["asymmetric", "full"]
Leaves = Literal["constant", "affine"]

SAMPLES = 100_000
MAX_SAMPLES = 10_000_000
_HEATS = (10, 2500, 32), (3, 8000, 50), (1, 24_000, 50)
"""How many trees take part, on how many examples, and for how many rounds each. The best go on."""
_OBLIQUE_HEATS = (4, 12_000, 10), (1, 24_000, 40)
_SEARCH_BINS, _FINAL_BINS = 128, 4096
_FULL_STARTS = 6
_TEMPERATURE_SHARE = 0.25
"""The default temperature, as a share of the median lead of the best score over the second."""
_WORTH_A_NODE = 1e-9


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
    """The teacher's scores become probabilities by `softmax(scores / temperature)`."""
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.nodes, int | np.integer) or not 1 <= self.nodes <= MAX_NODES:
            raise BadInputError(f"a tree has from 1 to {MAX_NODES} decision nodes, not {self.nodes}")
        for name, kind in (("splits", Splits), ("shape", Shape), ("leaves", Leaves)):
            if getattr(self, name) not in get_args(kind):
                raise BadInputError(
                    f"{name} must be {' or '.join(get_args(kind))}, not {getattr(self, name)!r}"
                )
        if self.shape == "full" and self.nodes & (self.nodes + 1):
            raise BadInputError(f"a full tree has 1, 3, 7, 15, 31, ... decision nodes, not {self.nodes}")
        if self.temperature is not None and not 0 < self.temperature < math.inf:
            raise BadInputError(f"the temperature must be a positive number, not {self.temperature}")
        if self.seed < 0:
            raise BadInputError(f"the seed must be zero or more, not {self.seed}")


@dataclass(frozen=True, eq=False)
class Lessons:
    """Points, and the teacher's answers there."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    points: Floats
    answers: Floats
    scores: Floats | None

    @classmethod
    def of(cls, spec: Spec, points: ArrayLike) -> "Lessons":
        given = np.asarray(points, np.float64)
        if given.ndim != 2 or given.shape[1] != len(spec.inputs) or not len(given):
            raise BadInputError(
                f"the points must have the shape [points, {len(spec.inputs)}], not {given.shape}"
            )
        if not np.isfinite(as_received(given)).all():
            raise BadInputError("every point must be finite, and within the range of float32")
        return cls(*ports_of(spec), given, *ask(spec, given))

    def rows(self, index: Indices) -> "Lessons":
        scores = None if self.scores is None else self.scores[index]
        return Lessons(self.inputs, self.outputs, self.points[index], self.answers[index], scores)

    @property
    def is_discrete(self) -> bool:
        return all(port.values for port in self.outputs)

    @property
    def default_temperature(self) -> float | None:
        if self.scores is None or self.scores.shape[1] < 2:
            return None
        second, best = np.sort(self.scores, axis=1)[:, -2:].T
        return _TEMPERATURE_SHARE * float(np.median(best - second)) or 1.0


def draw_points(spec: Spec, samples: int, seed: int) -> Floats:
    if not 1 <= samples <= MAX_SAMPLES:
        raise BadInputError(f"the number of samples must be from 1 to {MAX_SAMPLES:,}, not {samples}")
    return sample(spec, samples, np.random.default_rng([seed, 1]))


def train_tree(
    spec: Spec | PathLike, recipe: Recipe, points: ArrayLike | None = None, samples: int = SAMPLES
) -> Tree:
    """Imitates the spec's policy at `points`, [points, inputs], or else on its domain. Nothing is checked."""
    loaded = as_spec(spec)
    return learn(
        Lessons.of(loaded, draw_points(loaded, samples, recipe.seed) if points is None else points), recipe
    )


def learn(lessons: Lessons, recipe: Recipe) -> Tree:
    random = np.random.default_rng(recipe.seed)
    order = random.permutation(len(lessons.points))
    received = as_received(lessons.points)
    centre, spread = received.mean(axis=0), np.where(np.ptp(received, axis=0) > 0, received.std(axis=0), 1)
    data = _examples(lessons, (received - centre) / spread, recipe).rows(order)
    fit = _fit(data, recipe, random)
    root = to_branch(
        fit.tree, centre, spread, received, lessons.answers, lessons.outputs, recipe.leaves == "affine"
    )
    return Tree(lessons.inputs, lessons.outputs, root)


def _examples(lessons: Lessons, standardised: Floats, recipe: Recipe) -> Examples:
    answers, (count, inputs) = lessons.answers, standardised.shape
    labels = np.zeros(0, np.int64)
    if not lessons.is_discrete:
        columns = [
            _one_hot(_numbered(column[:, None]))
            if port.values
            else (column - column.mean()) / (column.std() or 1)
            for port, column in zip(lessons.outputs, answers.T, strict=True)
        ]
        targets = np.column_stack(columns)
    elif lessons.scores is not None and (temperature := recipe.temperature or lessons.default_temperature):
        labels = np.searchsorted(np.array(lessons.outputs[0].values, float), answers[:, 0])
        targets = np.exp((lessons.scores - lessons.scores.max(axis=1, keepdims=True)) / temperature)
        targets /= targets.sum(axis=1, keepdims=True)
    else:
        labels = _numbered(answers)
        targets = _one_hot(labels)
    first_term = 0 if recipe.leaves == "affine" and not lessons.is_discrete else inputs
    x = np.column_stack([standardised, np.ones(count)])
    return Examples(
        x, targets, labels, np.zeros((count, inputs), np.uint16), np.zeros((inputs, 1)), first_term
    )


def _numbered(rows: Floats) -> np.ndarray:
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


def _one_hot(labels: np.ndarray) -> Floats:
    return np.asarray(labels[:, None] == np.arange(labels.max() + 1), np.float64)


def _effort(data: Examples, nodes: int) -> float:
    """Roughly what a round costs, against one for 15 nodes and 6 inputs. A clock would not repeat."""
    terms = 0 if data.is_discrete else data.targets.shape[1] * (data.inputs + 1 - data.first_term)
    return max((math.log2(nodes + 1) / 4) ** 2 * (2 + data.inputs / 6 + terms / 3) / 3, 1)


def _fit(data: Examples, recipe: Recipe, random: np.random.Generator) -> Fit:
    """The shape is searched for on a part of the examples, and the splits are then polished on all."""
    nodes, oblique = int(recipe.nodes), recipe.splits == "oblique"

    def grow(examples: Examples) -> Fit:
        if recipe.shape == "full":
            return grow_full(examples, nodes, oblique, random)
        return grow_asymmetric(examples, nodes, nodes + SPARE_NODES, oblique, random)

    if not recipe.refine:
        return grow(data if oblique else data.binned(_FINAL_BINS))
    refiner, heats = Refiner(nodes, oblique, random), _OBLIQUE_HEATS if oblique else _HEATS
    parts = [data.rows(slice(examples)).binned(_SEARCH_BINS) for _, examples, _ in heats]
    if recipe.shape == "full":
        fits = [refiner.polish(refiner.polish(grow(parts[1]))) for _ in range(_FULL_STARTS)]
    else:
        fits = [refiner.polish(grow(parts[0]))]
        fits += [refiner.restarted(fits[0]) for _ in range(heats[0][0] - 1)]
        for part, (trees, _, rounds) in zip(parts, heats, strict=True):
            entrants = sorted((refiner.polish(Fit(part, fit.tree)) for fit in fits), key=lambda own: own.cost)
            fits = [refiner.search(fit, round(rounds / _effort(data, nodes))) for fit in entrants[:trees]]
    fit = min(fits, key=lambda own: own.cost)
    fit = refiner.polish(Fit(data if oblique else data.binned(_FINAL_BINS), fit.tree), thoroughly=True)
    if recipe.shape != "full":
        prune(fit, nodes, _WORTH_A_NODE * len(data.x))
    return fit
