"""Linear bounds on two networks of one shape at once, for a batch of boxes.

Each variable is carried as the old network's value and as new minus old. With the old rule `W @ old`, the
new rule is larger by `W_new @ change + (W_new - W) @ old`, so every error in it is a multiple of something
small. Errors are carried forward as intervals; where a layer is narrow, they are summed again backwards,
which lets those that arrive by several paths cancel.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from verifier.arrays import Floats
from verifier.network.layers import ROUND_UP, UNDERFLOW, Activation, Layer, Layers
from verifier.prover.twins import relaxing
from verifier.prover.twins.relaxing import CHANGE, ERROR, OLD, PAD, RADIUS, SIZE

_NARROW = 8
_BACKWARD_ROUNDING = 2.0**-24
"""Of the forward error, which adds up the sizes of the same products: more than a backward pass can lose."""
_BATCH_NUMBERS = 2**17


@dataclass(frozen=True, eq=False)
class _Stage:
    layer: Layer
    """The old network's."""
    reads: slice
    weights: Floats
    """[3, units, variables read]: the old, the new, and new minus old."""
    biases: Floats
    """[2, units]: the old, and new minus old."""
    magnitudes: Floats
    doubts: Floats
    """[2, units, variables read + 1]: the old and the new, for noise and for our own rounding."""
    roundoffs: Floats

    @classmethod
    def of(cls, old: Layer, new: Layer) -> "_Stage":
        first = min(old.reads, new.reads)

        def padded(matrix: Floats, layer: Layer) -> Floats:
            return np.pad(matrix, ((0, 0), (layer.reads - first, 0)))

        before, after = padded(old.rules, old), padded(new.rules, new)
        rules = np.stack([before, after, after - before])
        doubts = np.stack([padded(own.doubt + PAD * own.magnitude, own) for own in (old, new)])
        weights, roundoffs = rules[..., :-1].copy(), np.maximum(old.roundoff, new.roundoff)
        return cls(old, slice(first, old.start), weights, rules[::2, :, -1], abs(weights), doubts, roundoffs)


class _Record(NamedTuple):
    """What a backward pass needs of a layer."""

    planes: Floats
    slop: Floats
    gains: Floats
    """[units, inputs, boxes]: the sizes of the old rules' gains."""


class Bounds(NamedTuple):
    low: Floats
    """[outputs, boxes]; minus infinity after an overflow."""
    high: Floats
    gains: Floats
    """[outputs, inputs, boxes]: the linear part, with each input scaled to [-1, 1]."""
    blame: Floats
    """[inputs, boxes]: roughly how much of the bounds' slack is due to each input's width."""


def are_twins(old: Layers, new: Layers) -> bool:
    """They have the same units in the same places, and none that jumps."""
    before, after = (*old.hidden, old.output), (*new.hidden, new.output)
    return len(before) == len(after) and all(
        np.array_equal(a.activations, b.activations) and Activation.STEP not in a.activations
        for a, b in zip(before, after, strict=True)
    )


class Twins:
    """Bounds the new outputs minus the old; with `side=OLD`, the old outputs themselves."""

    def __init__(self, old: Layers, new: Layers, side: int = CHANGE) -> None:
        pairs = zip((*old.hidden, old.output), (*new.hidden, new.output), strict=True)
        self._stages, self._inputs, self._side = [_Stage.of(*pair) for pair in pairs], old.inputs, side
        self._variables = old.output.start
        self.batch_size = min(max(_BATCH_NUMBERS // (self._variables * (old.inputs + 5)), 64), 1024)

    def bound(self, low: Floats, high: Floats) -> Bounds:
        """The boxes' corners are [boxes, inputs]."""
        inputs, count = self._inputs, len(low)
        forms = np.empty((2, self._variables, inputs + 2, count))
        radii = np.empty((2, self._variables, 3, count))
        forms[:, :inputs], radii[:, :inputs] = 0.0, 0.0
        centres = (low / 2 + high / 2).T
        halves = np.maximum(high.T - centres, centres - low.T) * (1 + PAD)
        forms[OLD, np.arange(inputs), np.arange(inputs)] = radii[OLD, :inputs, RADIUS] = halves
        forms[OLD, :inputs, inputs:], radii[OLD, :inputs, SIZE] = centres[:, None], abs(centres) + halves
        records: list[_Record] = []
        with np.errstate(all="ignore"):
            for stage in self._stages[:-1]:
                layer = stage.layer
                rules, errors, slop = self._rules(stage, forms, radii)
                if layer.size <= _NARROW < stage.weights.shape[2] and len(records) > 1:
                    for side in (OLD, CHANGE):
                        self._tighten(records, errors[side, :, ERROR], slop, side, None)
                planes, gains = np.empty((6, layer.size, count)), abs(rules[OLD, :, :inputs])
                relaxing.relax(layer.activations, stage.roundoffs, rules, errors, planes)
                own = slice(layer.start, layer.start + layer.size)
                forms[:, own], radii[:, own] = rules, errors
                records.append(_Record(planes, slop, gains))
            rules, errors, slop = self._rules(self._stages[-1], forms, radii)
            rules, errors, blame = rules[self._side], errors[self._side], np.zeros((inputs, count))
            self._tighten(records, errors[:, ERROR], slop, self._side, blame)
            gains, centre, middle = rules[:, :inputs], rules[:, inputs], rules[:, inputs + 1]
            radius = (abs(gains).sum(axis=1) + errors[:, ERROR]) * ROUND_UP + PAD * abs(centre)
            half = errors[:, RADIUS] * ROUND_UP + PAD * abs(middle)
            least = np.maximum(centre - radius, middle - half)
            most = np.minimum(centre + radius, middle + half)
            # A NaN may be lost in a comparison inside the kernel, but it stays in the sizes.
            is_sound = np.isfinite(radius + half + radii[:, :, SIZE].sum(axis=(0, 1)))
        return Bounds(np.where(is_sound, least, -np.inf), np.where(is_sound, most, np.inf), gains, blame)

    def _rules(self, stage: _Stage, forms: Floats, radii: Floats) -> tuple[Floats, Floats, Floats]:
        """A layer's rules in the layout of `relax`, and the part of their errors that arises in the layer."""
        forms, radii, size, count = (
            forms[:, stage.reads],
            radii[:, stage.reads],
            stage.layer.size,
            forms.shape[3],
        )
        weights, magnitudes, doubts = stage.weights, stage.magnitudes, stage.doubts[..., :-1]
        live = np.flatnonzero(radii[:, :, SIZE].any(axis=(0, 2)))
        if 2 * len(live) < forms.shape[1]:
            forms, radii = forms[:, live], radii[:, live]
            weights, magnitudes, doubts = (own.take(live, axis=2) for own in (weights, magnitudes, doubts))

        def through(matrices: Floats, values: Floats, out: Floats) -> None:
            old, change = values.reshape(2, values.shape[1], values.shape[2] * count)
            np.matmul(matrices[0], old, out=out[OLD].reshape(size, -1))
            np.matmul(matrices[1], change, out=out[CHANGE].reshape(size, -1))
            out[CHANGE] += (matrices[2] @ old).reshape(out.shape[1:])

        rules, errors = np.empty((2, size, self._inputs + 2, count)), np.empty((2, size, 3, count))
        through(weights, forms, rules)
        through(magnitudes, radii, errors)
        rules[:, :, self._inputs :] += stage.biases[:, :, None, None]
        sizes = np.cumsum(radii[:, :, SIZE], axis=0)
        slop = (doubts @ sizes + (stage.doubts[..., -1:] + UNDERFLOW)) * ROUND_UP
        slop[CHANGE] += slop[OLD]
        errors[:, :, :SIZE] *= ROUND_UP
        errors[:, :, :SIZE] += slop[:, :, None]
        return rules, errors, slop

    def _tighten(
        self, records: list[_Record], errors: Floats, slop: Floats, side: int, blame: Floats | None
    ) -> None:
        """Lowers the errors, [units, boxes], of the layer after the recorded ones.

        A rule minus its linear form is exactly the sum of all earlier local errors, each times its weight.
        """
        count, top = errors.shape[1], self._stages[len(records)]
        for unit in range(len(errors)):
            factors = np.zeros((2, top.layer.start, count))
            factors[OLD, top.reads] = top.weights[2 * side, unit, :, None]
            factors[CHANGE, top.reads] = top.weights[1, unit, :, None] * side
            total = slop[side, unit].copy()
            for stage, record in zip(self._stages[: len(records)][::-1], records[::-1], strict=True):
                old, change = factors[:, stage.layer.start : stage.layer.start + stage.layer.size]
                planes = record.planes
                faults = abs(old) * planes[relaxing.OLD_ERROR] + abs(change) * planes[relaxing.CHANGE_ERROR]
                on_z = old * planes[relaxing.SLOPE] + change * planes[relaxing.ON_Z]
                on_shift = change * planes[relaxing.ON_SHIFT]
                total += faults.sum(axis=0) + np.einsum("ub,ub->b", abs(on_z), record.slop[OLD])
                total += np.einsum("ub,ub->b", abs(on_shift), record.slop[CHANGE])
                if blame is not None:
                    blame += np.einsum(
                        "ub,ujb->jb", faults / (planes[relaxing.SPREAD] + 1e-300), record.gains
                    )
                if stage.reads.stop > self._inputs:
                    factors[OLD, stage.reads] += stage.weights[0].T @ on_z + stage.weights[2].T @ on_shift
                    factors[CHANGE, stage.reads] += stage.weights[1].T @ on_shift
            errors[unit] = np.minimum(errors[unit], total * ROUND_UP + _BACKWARD_ROUNDING * errors[unit])
