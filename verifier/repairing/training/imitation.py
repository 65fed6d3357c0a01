"""The loss that keeps a policy near the original."""

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.evaluate import evaluate
from verifier.core.query.circuit import values_of
from verifier.core.query.formula import all_of, any_of, atoms, negate
from verifier.core.spec.spec import Spec
from verifier.query.robustness import Robustness
from verifier.repairing.training.operations import log_softmax
from verifier.repairing.training.parameters import Parameters, Weights
from verifier.repairing.training.program import DifferentiableProgram
from verifier.runtime.arrays import Flags, Floats
from verifier.surrogate.teacher import default_temperature

# Tuning: no verdict's soundness depends on these.
_BATCH, _BATCH_ELSEWHERE = 192, 64
_WEIGHT_ELSEWHERE = 0.02
"""Of the whole domain, beside the states. It keeps the policy as it was where they never go."""
_FORGETTING = 0.1


def _imitated(spec: Spec) -> tuple[list[ir.Node], list[ir.Node]]:
    """Returns the outputs that are no choice, as one node or none, and the scores of each choice."""
    choices = [node for node in ir.ancestry([spec.output]) if isinstance(node, ir.ArgMax)]
    plain = [i for i, output in enumerate(spec.outputs) if not (output.values and choices)]
    return [build.gather([spec.output], plain)] * bool(plain), [choice.scores for choice in choices]


def _must_change(spec: Spec, points: Floats) -> Flags:
    """Marks the points at which the policy breaks a pointwise property."""
    claims = all_of(any_of([negate(p.when), p.then]) for p in spec.properties if p.is_pointwise)
    if not any(atoms(claims)):
        return np.zeros(len(points), bool)
    robustness = Robustness(claims)
    [values] = evaluate([values_of(robustness.atoms)], points)
    return np.asarray(robustness.scores(values)[0].min(axis=1) < 0)


class Imitation:
    """The squared error of each output, relative to its spread, and the cross-entropy of each choice."""

    def __init__(
        self, original: Spec, spec: Spec, parameters: Parameters, states: Floats, elsewhere: Floats
    ) -> None:
        outputs, choices = _imitated(original)
        if not outputs:  # A choice that must change costs the same however far its scores move.
            kept, elsewhere = (each[~_must_change(original, each)] for each in (states, elsewhere))
            states = kept if len(kept) else states
        self._points, self._state_count = np.vstack([states, elsewhere]), len(states)
        answers = [np.nan_to_num(each) for each in evaluate([*outputs, *choices], self._points)]
        ends = np.cumsum([0, *(each.shape[1] for each in answers)])
        self._columns = [*map(slice, ends[:-1], ends[1:])]
        self._has_outputs, self._count = bool(outputs), len(spec.outputs)
        self.change = 0.0
        """The root mean square of recent errors, in units of each output's spread, or of probabilities."""
        anywhere = slice(len(states) if len(elsewhere) else 0, None)
        scales = [each[anywhere].std(axis=0) for each in answers[: len(outputs)]]
        for scores in answers[len(outputs) :]:
            scales.append(np.full(scores.shape[1], default_temperature(scores[: len(states)]) or 1.0))
        self._scales = np.where((joined := np.concatenate(scales)) > 0, joined, 1.0)
        self._targets = np.hstack(answers) / self._scales
        outputs, choices = _imitated(spec)
        self._program = DifferentiableProgram(
            build.scale(build.concat([*outputs, *choices]), 1 / self._scales), parameters
        )

    def gradient(self, weights: Weights, random: np.random.Generator) -> Weights:
        rows = random.integers(self._state_count, size=_BATCH)
        shares = np.full(_BATCH, 1 / _BATCH)
        if len(self._points) > self._state_count:
            rows = np.append(rows, random.integers(self._state_count, len(self._points), _BATCH_ELSEWHERE))
            shares = np.append(shares, np.full(_BATCH_ELSEWHERE, _WEIGHT_ELSEWHERE / _BATCH_ELSEWHERE))
        values, pullback = self._program.along_weights(weights, self._points[rows][None])
        targets = self._targets[rows][None]
        errors = values - targets
        for columns in self._columns[self._has_outputs :]:
            ours, theirs = (np.exp(log_softmax(each[..., columns])) for each in (values, targets))
            errors[..., columns] = ours - theirs
        errors = np.nan_to_num(errors)
        self.change += _FORGETTING * (
            float(np.sqrt((errors**2).sum(axis=2).mean() / self._count)) - self.change
        )
        gradient: Weights = pullback(errors * shares[:, None])
        return gradient
