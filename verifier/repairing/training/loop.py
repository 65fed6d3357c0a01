"""Counterexample-guided training: trains, asks the prover, and trains again on what that has found."""

from collections.abc import Generator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from verifier.core.encodings.obligations import encoding_for
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Spec
from verifier.prover.answers import Point
from verifier.repairing.candidates import CandidateFiles
from verifier.repairing.request import CannotRepairError, RepairRequest
from verifier.repairing.training.proofs import first_failure
from verifier.repairing.training.student import untrained_student
from verifier.runtime.budget import Budget
from verifier.strategies.decisions import PASSES
from verifier.strategies.results import CheckResult

if TYPE_CHECKING:
    from verifier.repairing.training.settling import Settling
    from verifier.repairing.training.trainer import Trainer


# Tuning: no verdict's soundness depends on these.
_MOST_ROUNDS = 16
_ROUNDS_ALONE = 3
"""From this round on, `check` and the guards also get candidates that a short search leaves open."""
_SAMPLES = 512
_WORK, _SUBPROBLEMS, _EFFORT_GROWTH = 5e6, (200, 10_000), 1.5
"""The prover's first effort is the work over the number of parameters, within these limits."""
_SHORT_ROUND = 0.4
"""The factor on the steps and on the learning rate of a round that has only a few counterexamples to
remove."""
_RATE_GROWTH = 2.0
"""The factor on the learning rate after a round in which an objective is stuck."""


def candidates(request: RepairRequest, budget: Budget) -> Generator[bytes, CheckResult, None]:
    """Yields policies that may pass, and is sent the verdicts on each.

    The weights depend on the seed and on those verdicts. Steps and subproblems are counted, never timed.
    """
    if find_spec("autograd") is None:
        raise CannotRepairError("it needs the extra `repair`; run `pip install autograd`")
    from threadpoolctl import threadpool_limits

    with TemporaryDirectory(prefix="verifier-training-") as folder, threadpool_limits(1, "blas"):
        files = CandidateFiles(request.spec, Path(folder), request.spec.model.path.name)
        yield from _Rounds(*_prepared(request, files, budget), files, budget).run()


def _prepared(request: RepairRequest, files: CandidateFiles, budget: Budget) -> "tuple[Trainer, Settling]":
    """Makes a trainer with all objectives. A new network has first learnt to imitate the original."""
    from verifier.repairing.training.settling import Settling
    from verifier.repairing.training.trainer import Trainer

    spec = request.spec
    if request.hidden:
        random = np.random.default_rng([budget.seed, 5])
        anywhere = random.uniform(*spec.domain.outer_box, (_SAMPLES, spec.domain.size))
        spec = files.loaded(
            untrained_student(spec, request.hidden, np.vstack([request.states, anywhere]), random)
        )
    trainer = Trainer(request.spec, spec, request.states, budget, request.times)
    if not trainer.parameters.layers:
        remedy = "--hidden trains a new network in its place"
        raise CannotRepairError(f"the file has no dense layer with weights in floating point; {remedy}")
    if request.hidden:
        trainer.train("imitating the policy")
    settling = Settling(trainer, budget)
    for done, prop in enumerate(spec.properties):
        budget.progress("stating the losses", done / len(spec.properties))
        if budget.spent:
            break
        verdict = request.before[prop.name].verdict
        if settling.adopts(request.spec, prop, holds=verdict in PASSES):
            continue
        escalation = trainer.add_property(prop, is_failing=verdict not in PASSES or bool(request.hidden))
        if verdict is Verdict.VIOLATED and not (escalation.adversaries or request.hidden):
            raise CannotRepairError(f"{prop.name!r} gives no loss that the policy's weights could lower")
    return trainer, settling


class _Rounds:
    def __init__(
        self, trainer: "Trainer", settling: "Settling", files: CandidateFiles, budget: Budget
    ) -> None:
        self._trainer, self._settling, self._files, self._budget = trainer, settling, files, budget

    def run(self) -> Generator[bytes, CheckResult, None]:
        """Trains and proves in turns, and yields each policy that is worth a full `check`."""
        trainer, budget, length, rate_factor = self._trainer, self._budget, 1.0, 1.0
        for number in range(1, _MOST_ROUNDS + 1):
            trainer.train(f"training, round {number}", length, rate_factor)
            if trainer.has_overshot:
                trainer.train(f"training, round {number} again")
            if budget.spent:
                return
            spec = self._files.loaded(content := trainer.to_file())
            left = self._failures(spec, number)
            if budget.spent:
                return
            for_others = (
                left[p.name] is Verdict.UNKNOWN or p.is_pointwise for p in spec.properties if p.name in left
            )
            if not left or number == _MOST_ROUNDS or (number >= _ROUNDS_ALONE and all(for_others)):
                verdicts = yield content
                for result in verdicts.properties:
                    if result.verdict not in PASSES and result.name not in left:
                        left[result.name] = self._learn(result.name, result.verdict)
            if any(adversary.is_stuck for adversary in trainer.in_use):
                length, rate_factor = 1.0, max(rate_factor, 1.0) * _RATE_GROWTH
            else:
                length = rate_factor = 1.0 if Verdict.UNKNOWN in left.values() else _SHORT_ROUND

    def _failures(self, spec: Spec, number: int) -> dict[str, Verdict]:
        """Finds the properties that a short search does not prove, and tightens their objectives."""
        effort = np.clip(_WORK / spec.parameter_count, *_SUBPROBLEMS) * _EFFORT_GROWTH ** (number - 1)
        left = {}
        for done, prop in enumerate(spec.properties):
            self._budget.progress(f"proving, round {number}", done / len(spec.properties))
            if verdict := self._settling.verdict(spec, prop.name):
                if verdict not in PASSES:
                    left[prop.name] = verdict
                continue
            if (escalation := self._trainer.escalations[prop.name]).is_broken:
                left[prop.name] = self._learn(prop.name, Verdict.VIOLATED)
                continue
            with self._trainer.times.measuring(prop.name, is_proof=True):
                failure = first_failure(encoding_for(spec, prop), self._budget, float(effort))
            # Without bounds to train on, more time is the better cure for an `unknown`, so `check` gets it.
            if failure and (failure.verdict is not Verdict.UNKNOWN or escalation.has_bounds):
                left[prop.name] = self._learn(prop.name, failure.verdict, failure.point)
        return left

    def _learn(self, name: str, verdict: Verdict, point: Point | None = None) -> Verdict:
        self._settling.give_up(name)
        if verdict is Verdict.UNKNOWN:
            self._trainer.escalations[name].on_unknown()
        else:
            self._trainer.escalations[name].on_violation(point)
        return verdict
