"""Computes a policy's pre-activations and control laws under given patterns, in floats and in its inputs."""

from dataclasses import dataclass

import numpy as np

from verifier.core.network import ir
from verifier.core.network.activations import Activation
from verifier.core.network.layers import Layer, Layers
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.sizes import require_dense_view
from verifier.core.query.domain import Domain
from verifier.query.membership import domain_halfspaces
from verifier.regions.kernels.packed_network import PackedNetwork, pack_network
from verifier.regions.output_activation import OutputActivation, split_output_activations
from verifier.regions.patterns import Patterns
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.caching import cached_property
from verifier.runtime.storage import batches, take

# Tuning: no verdict's soundness depends on these.
_BATCH_NUMBERS = 2**18
"""Numbers in one batch's working array: few enough for the cache."""


@dataclass(frozen=True)
class Law:
    """A region's affine control law: `weights @ x + bias` gives the outputs, before any output activation."""

    weights: Floats
    bias: Floats


@dataclass(frozen=True)
class Polytope:
    """`matrix @ x <= bounds`. Rows may be redundant, and a fixed input has two."""

    matrix: Floats
    bounds: Floats
    neurons: Indices
    """The hidden neuron behind each row, or -1 for the domain's rows."""


@dataclass(frozen=True, eq=False)
class Policy:
    """A policy's piecewise-linear layers, and the output activation that follows each output, if any."""

    layers: Layers
    activations: tuple[OutputActivation | None, ...]

    @classmethod
    def of(cls, network: ir.Network, domain: Domain) -> "Policy":
        body = split_output_activations(network.output)
        layers = lower_to_layers(body.output, network.input, domain.max_abs, keep=[body.output])
        require_dense_view(*layers.dense_counts)
        return cls(layers, body.activations)

    @cached_property
    def network(self) -> PackedNetwork:
        return pack_network(self.layers)

    @cached_property
    def argmax_pairs(self) -> Indices:
        """[hidden neurons, 3]: the argmax, incumbent and challenger that each neuron compares, or -1."""
        return np.vstack([np.zeros((0, 3), np.int64), *(layer.argmax_pairs for layer in self.layers.hidden)])

    @property
    def is_comparison(self) -> Flags:
        """[hidden neurons]: the neuron compares two scores of an argmax."""
        return self.argmax_pairs[:, 0] >= 0

    @property
    def has_losers_to_rank(self) -> bool:
        """Whether some argmax has three or more scores."""
        return bool(self.argmax_pairs[:, 1:].max(initial=0) > 1)

    @cached_property
    def neuron_activations(self) -> Indices:
        """Each hidden neuron's `Activation`."""
        return np.concatenate([np.zeros(0, np.int64), *(layer.activations for layer in self.layers.hidden)])

    def batch_size(self, lines: int) -> int:
        """Returns how many patterns to take at once, with this many numbers for each variable."""
        return max(_BATCH_NUMBERS // (lines * (self.layers.output.start + self.layers.output.size)), 16)

    def preactivations(self, active: Flags) -> Floats:
        """Returns the pre-activations under each pattern: [neurons then outputs, patterns, inputs + 1]."""
        inputs, count = self.layers.inputs, len(active)
        values = np.empty((self.layers.output.start, count, inputs + 1))
        preactivations = np.empty((self.layers.neuron_count + self.layers.output.size, count, inputs + 1))
        identity = np.eye(inputs + 1)
        values[:inputs] = identity[:inputs, None]
        for layer in self.network.all_layers:
            neurons = slice(layer.start - inputs, layer.start - inputs + layer.size)
            read = values[layer.first_read : layer.start]
            read = read.reshape(len(read), count * (inputs + 1))
            np.matmul(layer.coefficients[:, :-1], read, out=preactivations[neurons].reshape(layer.size, -1))
            preactivations[neurons, :, -1] += layer.coefficients[:, -1:]
            if layer is not self.layers.output:
                on, written = active.T[neurons, :, None], slice(layer.start, layer.start + layer.size)
                values[written] = activate(layer, preactivations[neurons], on, identity[-1])
        return preactivations

    def apply_activations(self, values: Floats) -> Floats:
        """Applies the output activations to the laws' values, [points, outputs]."""
        pairs = zip(self.activations, values.T, strict=False)
        return np.column_stack([z if activation is None else activation(z) for activation, z in pairs])

    def winners_comparisons(self, active: Flags) -> Flags:
        """Flags the comparisons in which their argmax's winner takes part: [patterns, hidden neurons]."""
        involved = np.zeros(active.shape, bool)
        for argmax in np.unique(self.argmax_pairs[self.is_comparison, 0]):
            neurons = np.flatnonzero(self.argmax_pairs[:, 0] == argmax)
            incumbents, challengers = self.argmax_pairs[neurons, 1:].T
            lost = np.zeros((len(active), self.argmax_pairs[neurons, 1:].max() + 1), bool)
            losers = np.where(active[:, neurons], incumbents, challengers)
            lost[np.arange(len(active))[:, None], losers] = True
            winners = lost.argmin(axis=1)[:, None]
            involved[:, neurons] = (incumbents == winners) | (challengers == winners)
        return involved

    def defining_neurons(self, active: Flags) -> Flags:
        """Flags the neurons whose signs define each pattern's region: all but comparisons among losers."""
        return ~self.is_comparison | self.winners_comparisons(active)

    def law(self, active: Flags) -> Law:
        rows = self.preactivations(active[None])[self.layers.neuron_count :, 0][: len(self.activations)]
        return Law(rows[:, :-1], rows[:, -1])

    def laws(self, patterns: Patterns, regions: Indices) -> Floats:
        """Returns the laws of some stored patterns: [regions, outputs, inputs + 1], constants last."""
        layers, outputs = self.layers, len(self.activations)
        laws = np.empty((len(regions), outputs, layers.inputs + 1))
        for batch in batches(len(regions), self.batch_size(layers.inputs + 1)):
            rows = self.preactivations(self.network.unpack(take(patterns, regions[batch])))
            laws[batch] = rows[layers.neuron_count :][:outputs].swapaxes(0, 1)
        return laws

    def polytope(self, part: Domain, active: Flags, neurons: Indices, on: Flags) -> Polytope:
        """Cuts a convex slice by these neurons' hyperplanes, each on the given side."""
        preactivations = self.preactivations(active[None])[neurons, 0] * np.where(on, 1.0, -1.0)[:, None]
        varies = preactivations[:, :-1].any(axis=1)
        halfspaces = np.vstack([domain_halfspaces(part), preactivations[varies]])
        labels = np.concatenate([np.full(len(halfspaces) - varies.sum(), -1), neurons[varies]])
        return Polytope(0.0 - halfspaces[:, :-1], halfspaces[:, -1], labels)


def apply_weights(layer: Layer, values: Floats) -> Floats:
    """Returns the layer's pre-activations, [neurons, points], from the values [variables, points]."""
    return layer.coefficients[:, :-1] @ values[layer.first_read : layer.start] + layer.coefficients[:, -1:]


def activate(layer: Layer, preactivations: Floats, on: Flags, one: Floats | float) -> Floats:
    """Applies the layer's activations under a pattern, neurons first. `one` is a step's value when on."""
    values = preactivations * on
    steps = layer.activations == Activation.STEP
    values[steps] = on[steps] * one
    return values
