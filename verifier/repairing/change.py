"""Measures how a repaired policy differs from the original, over the reals and on a set of states."""

from dataclasses import dataclass, field

import numpy as np

from verifier.core.network.evaluate import evaluate
from verifier.core.spec.spec import Spec
from verifier.runtime.arrays import Floats
from verifier.runtime.serialising import Serialisable

NOTICEABLE = 1e-3
"""A continuous output counts as changed if it moves by more than this share of its range on the states."""
_BINS, _MOST_LOCATED = 16, 20_000
_TELLING = 0.25
"""An input says where the change lies if it explains at least this share of what the best one does."""


@dataclass(frozen=True)
class OutputChange(Serialisable):
    """How one output has changed, in its own units."""

    share: float
    """Of the states, at which it has changed. For a continuous output, by more than `NOTICEABLE`."""
    rms: float
    largest: float
    largest_at: dict[str, float] | None
    """The state with the largest change. None if nothing has changed."""
    before: float | None
    after: float | None
    """The output at that state."""
    within: dict[str, tuple[float, float]]
    """Where the changed states lie, along the one or two inputs that best explain the change."""


@dataclass(frozen=True, eq=False)
class Change(Serialisable):
    """The difference between two policies."""

    measured_on: str
    """`trace` or `domain`."""
    outputs: dict[str, OutputChange]
    points: Floats = field(repr=False)
    before: Floats = field(repr=False)
    after: Floats = field(repr=False)
    """[states, outputs]."""

    json_keys = "measured_on states outputs"

    @property
    def states(self) -> int:
        return len(self.points)


def measure(original: Spec, repaired: Spec, states: Floats, measured_on: str) -> Change:
    """Compares the actions. The next state of a recurrent policy is left out."""
    before, after = (evaluate([spec.output], states)[0] for spec in (original, repaired))
    outputs = {}
    for j, output in enumerate(original.outputs[: len(original.outputs) - len(original.carried)]):
        sizes = np.nan_to_num(np.abs(after[:, j] - before[:, j]))
        has_changed = sizes > (0 if output.values else NOTICEABLE * np.ptp(np.nan_to_num(before[:, j])))
        worst, is_same = int(sizes.argmax()), not sizes.any()
        scores = explained_variances(states, sizes)
        telling = [
            i for i in np.argsort(-scores)[:2] if has_changed.any() and scores[i] > _TELLING * scores.max()
        ]
        outputs[output.name] = OutputChange(
            share=float(has_changed.mean()),
            rms=float(np.sqrt(np.square(sizes).mean())),
            largest=float(sizes[worst]),
            largest_at=None
            if is_same
            else dict(zip(original.input_names, states[worst].tolist(), strict=True)),
            before=None if is_same else float(before[worst, j]),
            after=None if is_same else float(after[worst, j]),
            within={
                original.input_names[i]: (
                    float(states[has_changed, i].min()),
                    float(states[has_changed, i].max()),
                )
                for i in telling
            },
        )
    return Change(measured_on, outputs, states, before, after)


def explained_variances(states: Floats, sizes: Floats) -> Floats:
    """Returns for each input the variance of the sizes' means over its bins, as in the correlation ratio."""
    step = -(-len(states) // _MOST_LOCATED)
    states, centred = states[::step], sizes[::step] - sizes[::step].mean()
    scores = np.zeros(states.shape[1])
    for i, column in enumerate(states.T):
        bins = np.searchsorted(np.quantile(column, np.arange(1, _BINS) / _BINS), column)
        scores[i] = (np.square(np.bincount(bins, centred)) / np.maximum(np.bincount(bins), 1)).sum()
    return scores / len(states)
