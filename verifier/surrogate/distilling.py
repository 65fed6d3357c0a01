"""Trains a tree, repairs it if asked, and checks it."""

import logging
import math
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from verifier.budget import OptionKeywords, Options, subjects_of
from verifier.core.network.tree import Tree, to_float32
from verifier.core.onnx.model import TreeModel
from verifier.core.query.query import Verdict
from verifier.core.spec.load import PathLike
from verifier.core.spec.names import abridge
from verifier.core.spec.spec import Spec
from verifier.core.spec.trees import describe_processing, require_float32_inputs
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.runtime.time_scheduler import share_time
from verifier.spec.load import as_spec
from verifier.spec.output_sections import output_sections
from verifier.strategies.decisions import PASSES
from verifier.strategies.results import CheckResult
from verifier.surrogate.carry_over import carries_over
from verifier.surrogate.comparing import compare
from verifier.surrogate.repair.loop import TreeRepair
from verifier.surrogate.results import CLOSE_ENOUGH, DistillResult, Fidelity, RepairSummary
from verifier.surrogate.teacher import MAX_SAMPLES, Dataset, draw_points, ports_of, sample
from verifier.surrogate.training import SAMPLES, Leaves, Recipe, Shape, Splits, learn
from verifier.surrogate.verdicts import check_tree

# Tuning: no verdict's soundness depends on these.
COMPARING_SECONDS = 10.0  # Without a time-out. With many inputs, the brackets would narrow for days.
_FEWEST_HELD_OUT, _MOST_HELD_OUT, _HELD_OUT_SHARE = 4000, 20_000, 0.2
_REPAIR_TIME, _VERDICTS_TIME, _COMPARING_TIME = 0.6, 0.7, 0.9  # Shares of the time that is left.
_TRAINING_TIME, _SAMPLING_TIME = 0.5, 0.25  # Of the time-out, and of the time for training.
_TRIAL_SAMPLES = 1000, 8000


def distill(
    spec: Spec | PathLike,
    nodes: int,
    *,
    splits: Splits = "axis",
    shape: Shape = "asymmetric",
    leaves: Leaves = "constant",
    refine: bool = True,
    temperature: float | None = None,
    samples: int = SAMPLES,
    trace: PathLike | None = None,
    decimal: str | None = None,
    points: ArrayLike | None = None,
    tree: Tree | None = None,
    repair: bool = False,
    carry_over: bool = True,
    gap: float = 0.01,
    model: PathLike | None = None,
    **keywords: Unpack[OptionKeywords],
) -> DistillResult:
    """Distils the spec's policy into a tree with at most `nodes` decision nodes, and checks the tree.

    It learns from a `trace`, from `points`, [points, inputs], or else from `samples` points of the domain. A
    given `tree` is taken as trained. Training gets up to half of `timeout`; brackets stay sound, only wider.
    Without `carry_over`, no property that the tree has is tried on the network.
    """
    options = Options(**keywords)
    recipe = Recipe(nodes, splits, shape, leaves, refine, temperature, options.seed)
    if not 0 <= gap < math.inf:
        raise BadInputError(f"the gap is a share, such as 0.01, not {gap}")
    if trace is not None and points is not None:
        raise BadInputError("give either a trace or points, not both")
    options.start()  # A wrong option is refused before anything is read.
    loaded = as_spec(spec, model)
    _require_suitable(loaded, recipe, tree, repair)
    processing, warnings = _processing_of(loaded), list[str]()
    budget, started = options.start(), clock.now()
    if trace is not None:
        from verifier.spec.trace import read_trace

        log = read_trace(Path(trace), loaded, decimal, steps=False, budget=budget)
        points, warnings = log.points, list(log.warnings)
    for warning in warnings:
        logging.getLogger("verifier").warning("%s", warning)
    training = budget.share(_TRAINING_TIME)
    training.progress("sampling", 0.0)
    affordable = samples if points is not None else _affordable(loaded, samples, training)
    dataset, held_out = _datasets(loaded, points, samples, affordable, training)
    training.progress("training", 0.0)
    is_given, tree = tree is not None, tree or learn(dataset, recipe, training)
    is_cut_short = not is_given and (training.spent or affordable < samples)
    if is_cut_short:
        warnings.append("training was cut short by the time-out, so another run may give another tree")
        logging.getLogger("verifier").warning("%s", warnings[-1])
    training_seconds = clock.now() - started

    with options.running(subjects_of(loaded), budget) as budget:
        check = check_tree(loaded, tree, budget.share(_VERDICTS_TIME / (1 + repair)))
        pointwise = [index for index, prop in enumerate(loaded.properties) if prop.is_pointwise]
        summary = shortage = None
        if repair:
            failed, agreement = _failing(check), _fidelity(tree, held_out).agreement
            if failed and pointwise:
                repairing = budget.share(_REPAIR_TIME)
                tree = TreeRepair(loaded, tree, dataset, recipe, pointwise, repairing).run()
                shortage = repairing.shortage if repairing.spent else None
                check = check_tree(loaded, tree, budget.share(_VERDICTS_TIME))
            summary = RepairSummary(failed, _failing(check), agreement)
        shortage = next((result.cut_short_by for result in check.properties if result.cut_short_by), shortage)
        most = COMPARING_SECONDS if options.timeout is None else math.inf
        comparison = compare(loaded, tree, held_out.points, gap, budget.at_most(most).share(_COMPARING_TIME))
        proved = [i for i in pointwise if carry_over and check.properties[i].verdict is Verdict.HOLDS]

        def attempt(k: int, share: Budget) -> bool:
            return carries_over(loaded, tree, comparison.leaves, proved[k], share)

        carried = share_time([None] * len(proved), attempt, bool, budget.at_most(most))
    training_stopped_by = training.reason if is_cut_short else None
    return DistillResult(
        spec=loaded,
        recipe=recipe,
        tree=replace(tree, steps=processing),
        fidelity=_fidelity(tree, held_out),
        check=check,
        comparison=comparison,
        proved_for_network=tuple(check.properties[i].name for i in compress(proved, carried)),
        repair=summary,
        temperature=temperature or dataset.default_temperature,
        training_seconds=training_seconds,
        seconds=clock.now() - started,
        sources=(Path(trace),) if trace else (),
        warnings=(*loaded.warnings, *warnings),
        stopped_by=shortage.value if shortage and _failing(check) else training_stopped_by,
    )


def _processing_of(spec: Spec) -> tuple[str, ...] | None:
    """Describes the pre- and post-processing that the tree includes. None if the spec's file is gone."""
    if isinstance(spec.model, TreeModel) and spec.model.tree.steps is not None:
        return spec.model.tree.steps
    if not spec.path.is_file():
        return None
    return (*map(describe_processing, spec.input_sections), *map(describe_processing, output_sections(spec)))


def _failing(check: CheckResult) -> tuple[str, ...]:
    return tuple(result.name for result in check.properties if result.verdict not in PASSES)


def _require_suitable(spec: Spec, recipe: Recipe, tree: Tree | None, repair: bool) -> None:
    """Refuses a spec for which no tree can stand in, and a given tree that does not fit it."""
    if spec.policies:
        problem = "a tree stands in for one policy, and this spec has several"
        raise BadInputError(f"{problem}; distil each with a spec of its own", spec.path)
    if spec.carried:
        raise BadInputError("a tree has no state, so it cannot stand in for a recurrent policy", spec.path)
    if spec.observation.sections:
        ours, theirs = abridge(spec.input_names), abridge(spec.observation.sections)
        raise BadInputError(
            f"this spec ranges over {ours}, but a tree must read the model's own inputs: {theirs}. Distil it "
            f"with a spec that gives those ranges and has no plant, then check it here with --model",
            spec.path,
        )
    if spec.unbounded:
        problem = f"the range of {spec.input_names[min(spec.unbounded)]} is unbounded"
        raise BadInputError(f"{problem}, and a tree does not clip its inputs; give a finite one", spec.path)
    require_float32_inputs([*spec.domain.lower, *spec.domain.upper])
    for output in spec.outputs:
        if output.values and len(set(map(to_float32, output.values))) < len(output.values):
            raise BadInputError(f"float32 cannot tell the actions of {output.name} apart", spec.path)
    if repair and not spec.properties:
        problem = "the spec has no properties, so there is nothing to repair the tree for"
        raise BadInputError(problem, spec.path)
    if tree is not None and (tree.inputs, tree.outputs) != ports_of(spec):
        raise BadInputError("the tree's inputs and outputs are not the spec's")
    if tree is not None and tree.decision_nodes > recipe.nodes:
        raise BadInputError(f"the tree has {tree.decision_nodes} decision nodes, more than {recipe.nodes}")


def _affordable(spec: Spec, samples: int, budget: Budget) -> int:
    """Returns how many of the samples can be drawn and labelled in time, going by a few of them."""
    seconds, affordable = _SAMPLING_TIME * budget.seconds_left, samples
    for trial in _TRIAL_SAMPLES:
        if seconds == math.inf or samples > MAX_SAMPLES or affordable <= trial:
            break
        started = clock.now()
        Dataset.of(spec, draw_points(spec, trial, budget.seed))
        affordable = min(int(trial * max(seconds / (clock.now() - started + 1e-9), 1)), samples)
    return affordable


def _datasets(
    spec: Spec, points: ArrayLike | None, samples: int, affordable: int, budget: Budget
) -> tuple[Dataset, Dataset]:
    """Returns the training set and the held-out set."""
    random = np.random.default_rng([budget.seed, 2])
    if points is None:
        count = min(max(samples, _FEWEST_HELD_OUT) if affordable == samples else affordable, _MOST_HELD_OUT)
        training, held_out = draw_points(spec, affordable, budget.seed), sample(spec, count, random)
        return Dataset.of(spec, training, budget), Dataset.of(spec, held_out, budget)
    given = Dataset.of(spec, points, budget)
    if len(given.points) < 2:
        raise BadInputError("at least two points are needed: one to learn from, and one to measure on")
    order = random.permutation(len(given.points))
    count = min(math.ceil(_HELD_OUT_SHARE * len(order)), _MOST_HELD_OUT)
    return given.rows(order[count:]), given.rows(order[:count])


def _fidelity(tree: Tree, held_out: Dataset) -> Fidelity:
    errors = np.abs(tree(held_out.points) - held_out.answers)
    is_discrete = np.array([bool(port.values) for port in tree.outputs])
    ulp = np.spacing(np.abs(held_out.answers).max(axis=0).astype(np.float32))
    allowed = np.where(is_discrete, 0.0, CLOSE_ENOUGH * np.ptp(held_out.answers, axis=0) + ulp)
    rmse = np.sqrt(np.square(errors).mean(axis=0)).tolist()
    shares = np.bincount(tree.leaf_of(held_out.points), minlength=len(tree.leaves)) / len(errors)
    return Fidelity(
        points=len(errors),
        agreement=float((errors <= allowed).all(axis=1).mean()),
        rmse={port.name: rms for port, rms in zip(tree.outputs, rmse, strict=True) if not port.values},
        leaf_shares=tuple(shares.tolist()),
    )
