"""Linear bounds on two networks of one shape at once, for a batch of boxes."""

from typing import NamedTuple

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.layers import ROUND_UP, Layer, Layers
from verifier.jit.simd import LANES, aligned_zeros, padded
from verifier.prover.differential.propagation import PackedPair, PairWorkspace, bound_boxes
from verifier.prover.differential.relaxation import CHANGE, PAD
from verifier.runtime.arrays import Floats

# Tuning: no verdict's soundness depends on these.
_BATCH_PRODUCTS, _BATCH_BOXES = 2**28, (16, 2048)
"""A batch takes some ten milliseconds, which is long beside the Python around it."""


class DifferenceBounds(NamedTuple):
    """Bounds on the difference of two networks' outputs, on each box of a batch."""

    low: Floats
    """[outputs, boxes]; minus infinity after an overflow."""
    high: Floats
    gains: Floats
    """[outputs, inputs, boxes]: the linear part, with each input scaled to [-1, 1]."""
    split_scores: Floats
    """[inputs, boxes]: roughly how much of the bounds' slack is due to each input's width."""


def has_jumps(layers: Layers) -> bool:
    """Tells whether any neuron is a step or a ceiling."""
    return any(
        np.isin(layer.activations, (Activation.STEP, Activation.CEIL)).any() for layer in layers.hidden
    )


def have_same_shape(old: Layers, new: Layers) -> bool:
    """Tells whether they have the same neurons in the same places, and none that jumps."""
    before, after = (*old.hidden, old.output), (*new.hidden, new.output)
    return (
        len(before) == len(after)
        and not has_jumps(old)
        and all(
            np.array_equal(a.activations, b.activations) and np.array_equal(a.partners, b.partners)
            for a, b in zip(before, after, strict=True)
        )
    )


def _matrices(old: Layer, new: Layer) -> Floats:
    """Returns [3, 3, neurons, variables read + 1], in the order of `PackedPair.matrices`."""

    def widened(matrix: Floats, layer: Layer) -> Floats:
        return np.pad(matrix, ((0, 0), (layer.first_read - min(old.first_read, new.first_read), 0)))

    before, after = (widened(layer.coefficients, layer) for layer in (old, new))
    errors = [
        widened(layer.preactivation_error + PAD * layer.abs_coefficients, layer) for layer in (old, new)
    ]
    weights = np.stack([before, after, after - before])
    return np.stack([weights, abs(weights), np.stack([*errors, errors[1]])])


def _pair_up(old: Layers, new: Layers) -> PackedPair:
    """Packs two networks of one shape, layer beside layer, for the kernels."""
    pairs = [*zip((*old.hidden, old.output), (*new.hidden, new.output), strict=True)]
    variables = old.output.start + old.output.size
    row_at, kinds = np.zeros((2, variables), np.int64)
    constants, roundoffs = np.zeros((3, 3, variables)), np.zeros(variables)
    reads, entries, offset = [0], [], 0
    for before, after in pairs:
        neurons, matrices = slice(before.start, before.start + before.size), _matrices(before, after)
        reads.append(min(before.first_read, after.first_read))
        row_at[neurons] = offset + (before.start - reads[-1]) * np.arange(before.size) - reads[-1]
        kinds[neurons], roundoffs[neurons] = before.activations, np.maximum(before.roundoff, after.roundoff)
        constants[..., neurons] = matrices[..., -1]
        entries.append(matrices[..., :-1].reshape(3, 3, -1))
        offset += entries[-1].shape[2]
    starts = np.array([0, *(before.start for before, _ in pairs), variables])
    weights, _, errors = constants
    return PackedPair(
        matrices=np.ascontiguousarray(np.concatenate(entries, axis=2)),
        row_at=row_at,
        biases=weights[::2].copy(),
        bias_errors=errors[:2].copy(),
        kinds=kinds,
        partners=np.concatenate([np.full(old.inputs, -1), *(before.partners for before, _ in pairs)]),
        roundoffs=roundoffs,
        starts=starts,
        reads=np.array(reads),
        places=np.arange(2 * variables).reshape(2, variables),
    )


def _new_workspace(pair: PackedPair) -> PairWorkspace:
    inputs, variables = int(pair.starts[1]), len(pair.kinds)
    shapes = {"forms": (inputs + 2, 2), "radii": (3, 2), "planes": (9,), "movements": (inputs,)}
    shapes |= {"local_errors": (2,), "factors": (2,)}
    arrays = {name: aligned_zeros(*shape, variables, LANES) for name, shape in shapes.items()}
    live, spans = np.zeros((3, variables), np.int64), np.zeros((len(pair.starts), 2), np.int64)
    return PairWorkspace(scores=aligned_zeros(inputs, LANES), live=live, spans=spans, **arrays)


class DifferentialBounder:
    """Bounds the new outputs minus the old; with `side=OLD`, the old outputs themselves."""

    def __init__(self, old: Layers, new: Layers, side: int = CHANGE) -> None:
        self._pair, self._side, self._outputs = _pair_up(old, new), side, old.output.size
        products = (self._pair.matrices[0].size + 1) * (old.inputs + 5)
        self.batch_size = padded(int(np.clip(_BATCH_PRODUCTS // products, *_BATCH_BOXES)))

    def bound(self, low: Floats, high: Floats) -> DifferenceBounds:
        """Bounds the outputs on boxes whose corners are [boxes, inputs]."""
        count, inputs = low.shape
        results = np.empty((inputs + 5, self._outputs, padded(count)))
        split_scores = np.empty((inputs, padded(count)))
        low, high = (np.ascontiguousarray(end, np.float64) for end in (low, high))
        with np.errstate(all="ignore"):
            bound_boxes(self._pair, _new_workspace(self._pair), self._side, low, high, results, split_scores)
            gains, (centre, middle, error, half, sizes) = np.split(results[..., :count], [inputs])
            radius = (abs(gains).sum(axis=0) + error) * ROUND_UP + PAD * abs(centre)
            half = half * ROUND_UP + PAD * abs(middle)
            # A NaN may be lost in a comparison inside the kernel, but it stays in the sizes.
            is_sound = np.isfinite(radius + half + sizes)
            least = np.where(is_sound, np.maximum(centre - radius, middle - half), -np.inf)
            most = np.where(is_sound, np.minimum(centre + radius, middle + half), np.inf)
        return DifferenceBounds(least, most, gains.swapaxes(0, 1), split_scores[:, :count])
