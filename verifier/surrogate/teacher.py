"""Makes data sets: it samples a spec's domain, and labels points with the spec's policy, the teacher."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from verifier.core.network.evaluate import evaluate
from verifier.core.network.tree import Port, as_received
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Formula
from verifier.core.spec.spec import Spec
from verifier.lp import sampling
from verifier.lp.affine_hull import chart_of
from verifier.prover.witnesses import WitnessChecker
from verifier.query.near import is_near, sample_near
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError
from verifier.runtime.parallel import in_order
from verifier.surrogate.actions import argmax_of

# Tuning: no verdict's soundness depends on these.
MAX_SAMPLES, _MOST_DRAWS, _BATCH_ROWS = 10_000_000, 20, 16_384
_EQUALITY_TOLERANCE = 1e-12  # Points of a flat domain miss its equalities by rounding.
_TEMPERATURE_SHARE = 0.25  # The default, as a share of the median lead of the best score over the second.


@dataclass(frozen=True, eq=False)
class Dataset:
    """Points, [point, input], with the teacher's `answers` and `scores` as `query_teacher` gives them."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    points: Floats
    answers: Floats
    scores: Floats | None

    @classmethod
    def of(cls, spec: Spec, points: ArrayLike, budget: Budget | None = None) -> "Dataset":
        given, inputs = np.asarray(points, np.float64), len(spec.inputs)
        if given.ndim != 2 or given.shape[1] != inputs or not len(given):
            raise BadInputError(f"the points must have the shape [points, {inputs}], not {given.shape}")
        if not np.isfinite(as_received(given)).all():
            raise BadInputError("every point must be finite, and within the range of float32")
        batches = [given[first : first + _BATCH_ROWS] for first in range(0, len(given), _BATCH_ROWS)]
        labelled = in_order(partial(query_teacher, spec), batches, budget or Budget())
        answers, scores = zip(*labelled, strict=True)
        all_scores = None if scores[0] is None else np.concatenate(scores)
        return cls(*ports_of(spec), given, np.concatenate(answers), all_scores)

    def rows(self, index: Indices) -> "Dataset":
        scores = None if self.scores is None else self.scores[index]
        return Dataset(self.inputs, self.outputs, self.points[index], self.answers[index], scores)

    @property
    def default_temperature(self) -> float | None:
        return None if self.scores is None else default_temperature(self.scores)


def default_temperature(scores: Floats) -> float | None:
    """Returns the temperature of a softmax that keeps most of the choices among these scores clear."""
    if scores.shape[1] < 2:
        return None
    second, best = np.sort(scores, axis=1)[:, -2:].T
    return _TEMPERATURE_SHARE * float(np.median(best - second)) or 1.0


def ports_of(spec: Spec) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    inputs = tuple(Port(variable.name, variable.unit) for variable in spec.inputs)
    return inputs, tuple(Port(variable.name, variable.unit, variable.values) for variable in spec.outputs)


def query_teacher(spec: Spec, points: Floats) -> tuple[Floats, Floats | None]:
    """Returns the outputs, [point, output], and if the only one is an argmax its scores, [point, action]."""
    argmax = argmax_of(spec, 0) if len(spec.outputs) == 1 else None
    with np.errstate(all="ignore"):
        outputs, *scores = evaluate([spec.output, *([argmax.node.scores] if argmax else [])], points)
    if not all(np.all(np.abs(values) < np.finfo(np.float32).max) for values in (outputs, *scores)):
        raise BadInputError("the policy's outputs exceed the range of float32 on these inputs", spec.path)
    for variable, column in zip(spec.outputs, outputs.T, strict=True):
        if variable.values:
            values = np.array(variable.values, float)
            column[:] = values[np.searchsorted((values[1:] + values[:-1]) / 2, column)]
    if argmax is None:
        return outputs, None
    actions = np.array(argmax.actions)
    return outputs, np.column_stack([scores[0][:, actions == a].max(axis=1) for a in sorted(set(actions))])


def draw_points(spec: Spec, samples: int, seed: int) -> Floats:
    """Samples the training points for a seed."""
    if not 1 <= samples <= MAX_SAMPLES:
        raise BadInputError(f"the number of samples must be from 1 to {MAX_SAMPLES:,}, not {samples}")
    return sample(spec, samples, np.random.default_rng([seed, 1]))


def sample(spec: Spec, count: int, random: np.random.Generator) -> Floats:
    """Draws up to `count` points, [point, input], uniformly from those that meet the assumptions.

    With `near` each row is as likely as any other, so the points are denser where the rows are.
    """
    anywhere = replace(spec.domain, near=None)  # What is drawn near a row need not be looked up.
    for draw in (sample_near,) if spec.domain.near else (_uniform_in_box, _hit_and_run):
        points = np.empty((0, len(spec.inputs)))
        for done in range(1, _MOST_DRAWS + 1):
            drawn = draw(spec.domain, max(count, 1000), random)
            points = np.concatenate([points, drawn[meets_assumptions(anywhere, spec.assumption, drawn)]])
            if len(points) >= count:
                return points[:count]
            if draw is _uniform_in_box and (len(points) + 10) * _MOST_DRAWS < count * done:
                break  # At this rate the other draws would not be enough either.
    if not len(points):
        remedy = "check them for a contradiction, or give a trace"
        raise BadInputError(f"no sampled point meets the assumptions; {remedy}", spec.path)
    return points


def meets_assumptions(domain: Domain, assumption: Formula, points: Floats) -> Flags:
    """Tests points of the domain's box against its half-spaces, `near` and the assumption, in floats."""
    meets: Flags = WitnessChecker(domain, TRUE, assumption, deployed=False).replayed_scores(points)[0] >= 0
    if domain.near:
        meets &= is_near(domain.near, points, _EQUALITY_TOLERANCE)
    for halfspace in domain.halfspaces:
        weights = np.array(halfspace.weights, float)
        tolerance = _EQUALITY_TOLERANCE * (np.abs(weights) @ domain.max_abs)
        meets &= points @ weights + float(halfspace.offset) >= -tolerance
    return meets


def _uniform_in_box(domain: Domain, count: int, random: np.random.Generator) -> Floats:
    low, high = np.array([domain.lower, domain.upper], float)
    points: Floats = random.uniform(low, high, (count, domain.size))
    for j, values in domain.discrete.items():
        points[:, j] = random.choice(np.array(values, float), count)
    return points


def _hit_and_run(domain: Domain, count: int, random: np.random.Generator) -> Floats:
    """Samples a thin or flat domain by hit-and-run (Smith, 1984) in a few of its convex slices."""
    parts, tries = [np.empty((0, domain.size))], min(4 * domain.slice_count - 3, 16)
    for _ in range(tries):
        fixed = {j: values[random.integers(len(values))] for j, values in domain.discrete.items()}
        if (chart := chart_of(convex := domain.fix(fixed))) is not None:
            drawn = sampling.sample(chart, -(-count // tries), int(random.integers(2**32)))
            parts.append(np.clip(chart.to_float_inputs(drawn), *convex.outer_box))
    return random.permutation(np.concatenate(parts))
