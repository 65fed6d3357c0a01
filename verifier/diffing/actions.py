"""Finds where two policies take different actions, and bounds the share of the domain where they do."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from verifier.core.network.evaluate import evaluate
from verifier.core.network.rationals import float_above
from verifier.core.network.tree import DecisionPath, Tree
from verifier.core.onnx.model import TreeModel
from verifier.core.query.formula import FALSE, TRUE, Formula, all_of, any_of
from verifier.core.spec.spec import Spec
from verifier.diffing.results import ActionSwitch
from verifier.prover.answers import Extreme, Range
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError
from verifier.runtime.numerics import NOT_ZERO
from verifier.strategies.counterexample import SHORT_DIGITS
from verifier.surrogate.actions import agrees_with, argmax_of, nearest_action, takes_action
from verifier.surrogate.disagreement import VolumeBounds, bracket_volume
from verifier.surrogate.teacher import sample

# Tuning: no verdict's soundness depends on these.
_SAMPLES, _MOST_SWITCHES_PER_OUTPUT, _EXAMPLES_TRIED = 20_000, 32, 4


def tree_of(spec: Spec) -> Tree | None:
    return spec.model.tree if isinstance(spec.model, TreeModel) else None


def discrete_in_both(new: Spec, old: Spec) -> list[int]:
    return [i for i, (a, b) in enumerate(zip(new.outputs, old.outputs, strict=True)) if a.values and b.values]


def tightened_to_actions(new: Spec, old: Spec, output: int, found: Range) -> Range:
    """Moves each proved bound in to the nearest difference that two actions can have."""
    after, before = (argmax_of(spec, output, new.deployed) for spec in (new, old))
    if after is None or before is None:
        return found
    differences = {a - b for a in set(after.actions) for b in set(before.actions)}

    def moved(end: Extreme, sign: int) -> Extreme:
        possible = [sign * value for value in differences if sign * value <= sign * end.proved]
        # An infinite bound may mean an overflow, after which nothing is known of the model's action.
        if not possible or not math.isfinite(end.proved):
            return end
        proved = sign * float_above(max(possible)) + 0.0
        gap = math.inf if end.reached is None else abs(proved - end.reached)
        return replace(end, proved=proved, rounding=min(end.rounding, gap), closed=end.closed or not gap)

    return Range(moved(found.low, -1), moved(found.high, 1))


def disagreeing_share(new: Spec, old: Spec, gap: float, budget: Budget) -> VolumeBounds:
    """Bounds the share on which any action differs. A tree is taken leaf by leaf, as its splits are exact."""
    outputs, new_tree, old_tree = discrete_in_both(new, old), tree_of(new), tree_of(old)
    tree, other = (new_tree, old) if new_tree else (old_tree, new)
    parts: list[tuple[DecisionPath, Formula]]
    if new_tree and old_tree:
        parts = [
            ((*path, *old_path), TRUE if all(leaf.laws[i] == old_leaf.laws[i] for i in outputs) else FALSE)
            for path, leaf in new_tree.leaves
            for old_path, old_leaf in old_tree.leaves
        ]
    elif tree:
        parts = [(path, agrees_with(other, leaf)) for path, leaf in tree.leaves]
    else:
        parts = [((), all_of(_same_action(new, old, i) for i in outputs))]
    return bracket_volume(replace(other, assumption=new.assumption), parts, gap, budget)


def _same_action(new: Spec, old: Spec, output: int) -> Formula:
    common = sorted(set(new.outputs[output].values or ()) & set(old.outputs[output].values or ()))
    return any_of(all_of(takes_action(spec, output, action) for spec in (new, old)) for action in common)


def find_switches(new: Spec, old: Spec, known: Sequence[Sequence[float]], seed: int) -> list[ActionSwitch]:
    """Looks at samples, and at the `known` points, which the prover found where samples may not."""
    points = np.empty((0, len(new.inputs)))
    with suppress(BadInputError):  # The assumptions may leave too little room for any sample.
        points = sample(new, _SAMPLES, np.random.default_rng(seed))
    sampled, points = len(points), np.concatenate([points, np.reshape(known, (-1, len(new.inputs)))])
    with np.errstate(all="ignore"):
        actions = np.stack(evaluate([old.output, new.output], points), axis=2)
    found = (_switches(new, old, i, points, actions[:, i], sampled) for i in discrete_in_both(new, old))
    return sorted(chain.from_iterable(found), key=lambda switch: -switch.sampled_share)


def _switches(
    new: Spec, old: Spec, i: int, points: Floats, actions: Floats, sampled: int
) -> Iterator[ActionSwitch]:
    """Yields the most common changes of action at these points.

    `actions` is [point, 2]: output i of the old policy and the new. The first `sampled` are uniform.
    """
    pairs, counts = np.unique(actions[actions[:, 0] != actions[:, 1]], axis=0, return_counts=True)
    widths = np.diff(new.domain.outer_box, axis=0) + NOT_ZERO
    for pair in pairs[np.argsort(-counts, kind="stable")][:_MOST_SWITCHES_PER_OUTPUT]:
        before = nearest_action(old.outputs[i].values or (), pair[0])
        after = nearest_action(new.outputs[i].values or (), pair[1])
        rows = np.flatnonzero((actions == pair).all(axis=1))
        goal, seen = all_of([takes_action(old, i, before), takes_action(new, i, after)]), points[rows]
        checker = WitnessChecker(new.domain, goal, new.assumption, new.deployed)
        central = seen[np.argsort(abs((seen - seen.mean(axis=0)) / widths).sum(axis=1))[:_EXAMPLES_TRIED]]
        at = next(filter(None, (checker.confirm(x, (3, *SHORT_DIGITS)) for x in central.tolist())), None)
        if at is not None and before != after:
            example = dict(zip(new.input_names, map(float, at), strict=True))
            columns = np.vstack([seen, [*example.values()]]).T.tolist()
            box = {name: (min(column), max(column)) for name, column in zip(example, columns, strict=True)}
            share = np.count_nonzero(rows < sampled) / max(sampled, 1)
            yield ActionSwitch(new.output_names[i], float(before), float(after), example, float(share), box)
