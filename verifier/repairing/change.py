"""Measures how a repaired policy differs from the original, over the reals and on a set of states."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from verifier.core.network.evaluate import evaluate
from verifier.core.spec.spec import Spec, Variable
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.numerics import thinned
from verifier.runtime.serialising import Serialisable

NOTICEABLE = 1e-3
"""A continuous output counts as changed if it moves by more than this share of its range on the states."""
_BINS, _MOST_LOCATED = 16, 20_000
_LEAST_EXPLAINED = 0.25
"""An input says where the change lies only if it explains this share of what the best input explains."""
_WIDEST = 0.95
"""Nor does it if the changed states take up more than this share of its range."""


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
    coordinates: tuple[Variable, ...]
    """What the policy observes, if the spec computes that, and the spec's inputs."""
    points: Floats = field(repr=False)
    """[states, coordinates]."""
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
    coordinates, states = _with_readings(original, states)
    names, outputs = [each.name for each in coordinates], {}
    for j, output in enumerate(original.outputs[: len(original.outputs) - len(original.carried)]):
        sizes = np.nan_to_num(np.abs(after[:, j] - before[:, j]))
        has_changed = sizes > (0 if output.values else NOTICEABLE * np.ptp(np.nan_to_num(before[:, j])))
        worst, is_same = int(sizes.argmax()), not sizes.any()
        outputs[output.name] = OutputChange(
            share=float(has_changed.mean()),
            rms=float(np.sqrt(np.square(sizes).mean())),
            largest=float(sizes[worst]),
            largest_at=None if is_same else dict(zip(names, states[worst].tolist(), strict=True)),
            before=None if is_same else float(before[worst, j]),
            after=None if is_same else float(after[worst, j]),
            within={names[i]: ends for i, ends in _extents(states, sizes, has_changed)},
        )
    return Change(measured_on, outputs, coordinates, states, before, after)


def _with_readings(spec: Spec, states: Floats) -> tuple[tuple[Variable, ...], Floats]:
    """Puts the computed readings before the inputs. On a grid, a voltage says more than all the loads."""
    sections = enumerate(spec.observation.sections.items())
    computed = {k: Variable(name, each.unit) for k, (name, each) in sections if name not in spec.input_names}
    if not computed:
        return spec.inputs, states
    readings = evaluate([spec.model_input], states)[0][:, [*computed]]
    return (*computed.values(), *spec.inputs), np.hstack([readings, states])


def _extents(states: Floats, sizes: Floats, has_changed: Flags) -> Iterator[tuple[int, tuple[float, float]]]:
    """Yields the inputs that say where the change lies, each with the range of the changed states."""
    scores = explained_variances(states, sizes)
    for i in np.argsort(-scores, kind="stable")[:2].tolist() if has_changed.any() else ():
        column = states[has_changed, i]
        if scores[i] > _LEAST_EXPLAINED * scores.max() and np.ptp(column) <= _WIDEST * np.ptp(states[:, i]):
            yield i, (float(column.min()), float(column.max()))


def explained_variances(states: Floats, sizes: Floats) -> Floats:
    """Returns for each input the variance of the sizes' means over its bins, as in the correlation ratio."""
    states, sizes = thinned(states, _MOST_LOCATED), thinned(sizes, _MOST_LOCATED)
    centred = sizes - sizes.mean()
    scores = np.zeros(states.shape[1])
    for i, column in enumerate(states.T):
        bins = np.searchsorted(np.quantile(column, np.arange(1, _BINS) / _BINS), column)
        scores[i] = (np.square(np.bincount(bins, centred)) / np.maximum(np.bincount(bins), 1)).sum()
    return scores / len(states)
