"""Evaluates any policy and its gains at points, with the scales that make them free of units."""

from dataclasses import dataclass

import numpy as np

from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.spec.spec import Spec
from verifier.network.jacobians import Jacobians
from verifier.regions.output_activation import split_output_activations
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import UnsupportedModelError
from verifier.runtime.storage import batches
from verifier.scanning.extent import Extent, output_scales, weight_count

# Tuning: no verdict's soundness depends on this.
_BATCH_NUMBERS = 2**21
"""The size of the values and adjoints of one batch of points."""


def is_smooth(spec: Spec) -> bool:
    """Tells whether the policy is curved, and so has no linear regions.

    Raises UnsupportedModelError for one that has no gains to show either: it reads a grid, or is quantised.
    """
    try:
        split_output_activations(spec.output)
    except UnsupportedModelError:
        for node in ir.ancestry([spec.output], ir.ranked_args):
            rounds_a_layer = isinstance(node, ir.ToInteger) and node.size > spec.output.size
            if rounds_a_layer or isinstance(node, ir.PowerFlow):
                raise
        return True
    return False


@dataclass(frozen=True, eq=False)
class SampledPolicy:
    """A spec's policy on a domain, evaluated and differentiated in batches."""

    spec: Spec
    extent: Extent
    known_points: Floats
    """Points of the domain that count for the outputs' ranges, beside samples."""

    @cached_property
    def weights(self) -> int:
        return weight_count(self.spec.output)

    @cached_property
    def output_ranges(self) -> Floats:
        """[outputs, 2], from samples. A discrete output has the range of all its values."""
        ranges = self.extent.output_ranges(self.values, self.weights, self.known_points)
        for ends, output in zip(ranges, self.spec.outputs, strict=True):
            if output.values:
                ends[:] = float(output.values[0]), float(output.values[-1])
        return ranges

    @cached_property
    def output_scales(self) -> Floats:
        return output_scales(self.output_ranges)

    @cached_property
    def may_jump(self) -> bool:
        return any(isinstance(node, ir.ArgMax | ir.Select | ir.ToInteger) for node in self._nodes)

    @cached_property
    def batch_size(self) -> int:
        widest, entries = (pick(node.size for node in self._nodes) for pick in (max, sum))
        return max(_BATCH_NUMBERS // (entries + 3 * widest * len(self.spec.outputs)), 8)

    @cached_property
    def _nodes(self) -> list[ir.Node]:
        return ir.ancestry([self.spec.output])

    @cached_property
    def _jacobians(self) -> Jacobians:
        return Jacobians(self.spec.output, self.spec.input)

    def values(self, points: Floats) -> Floats:
        """Returns [points, outputs]."""
        values = np.empty((len(points), len(self.spec.outputs)))
        for part in batches(len(points), self.batch_size):
            values[part] = evaluate([self.spec.output], points[part])[0]
        return values

    def linearised(self, points: Floats) -> tuple[Floats, Floats]:
        """Returns the values, and the gains [points, outputs, inputs]."""
        outputs = len(self.spec.outputs)
        values, gains = np.empty((len(points), outputs)), np.zeros((len(points), outputs, points.shape[1]))
        for part in batches(len(points), self.batch_size):
            values[part], slopes = self._jacobians.linearised(points[part])
            gains[part] = slopes(np.tile(np.arange(outputs), (len(values[part]), 1)))
        return values, gains

    def gradients(self, gains: Floats) -> Floats:
        """Converts gains, [..., outputs, inputs], to ranges of the output per range of the input."""
        return self.extent.gradients(gains) * self.output_scales[:, None]
