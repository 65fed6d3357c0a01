"""A network lowered to layers, which is the form that the engines and the checker work on.

The variables are the inputs, then the neurons layer by layer. A neuron's pre-activation is an affine function
of earlier variables, and its value is its activation of that. The last layer holds the outputs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np

from verifier.core.network.activations import IS_PIECEWISE_LINEAR
from verifier.core.network.patterns import Full, Pattern
from verifier.core.network.rationals import to_fractions
from verifier.runtime.arrays import Floats, Fractions, Indices
from verifier.runtime.caching import cached_property

ROUNDOFF = 2.0**-53
"""Soundness: the relative error of one float64 operation."""
ROUND_UP = 1 + 2.0**-24
"""Soundness: covers the rounding in an error bound: sums and products of up to 2**28 non-negative floats."""
UNDERFLOW = 2.0**-900
"""Soundness: covers every underflow in a float64 sum of products."""


@dataclass(frozen=True, eq=False)
class Entries:
    """The numbers of a layer's matrices, stored as its pattern says."""

    coefficients: Floats
    """The weights in float64, with the biases as the last column."""
    coefficient_error: Floats
    """How far each true coefficient may be from its float64. Zero means that it is exact."""
    runtime_error: Floats
    """Bounds the deployed model's rounding. Under real arithmetic it is zero, except that it holds how far an
    exact coefficient may be from the irrational constant that it stands for, and a rounded tie's leeway."""
    terms: int
    """The number of columns, which bounds the length of a dot product."""
    compute_exact: Callable[[], Fractions] = field(repr=False)

    @cached_property
    def exact(self) -> Fractions:
        """The true coefficients."""
        return self.compute_exact()

    @property
    def exact_content(self) -> tuple[Any, ...]:
        """The fields, with the true coefficients in place of the function that computes them."""
        exact = self.exact if self.coefficient_error.any() else self.coefficients
        return *(getattr(self, item.name) for item in fields(self)[:-1]), exact

    def __reduce__(self) -> tuple[Any, ...]:
        *stored, exact = self.exact_content
        return Entries, (*stored, partial(to_fractions, exact))

    @cached_property
    def abs_coefficients(self) -> Floats:
        return np.abs(self.coefficients)

    @cached_property
    def preactivation_error(self) -> Floats:
        """Times `abs(v)`, bounds the distance from the model's pre-activations to our float64 dot product."""
        summing = (self.terms + 2) * ROUNDOFF * self.abs_coefficients
        error: Floats = (self.coefficient_error + self.runtime_error + summing) * ROUND_UP
        return error


@dataclass(frozen=True, eq=False)
class Layer:
    """Neurons that read only earlier variables.

    With `v` the variables read and then a 1, the model's pre-activations are `coefficients @ v + e`, where
    `abs(e) <= (coefficient_error + runtime_error) @ abs(v)`. Each matrix is [neurons, variables read + 1].
    The properties that are named after the `entries` give them as dense matrices. For a sparse layer those
    are made on demand, and are refused if they are too large.
    """

    first_read: int
    """The first variable read. The layer reads from there up to `start`."""
    start: int
    """The variable of the layer's first neuron."""
    pattern: Pattern
    """It holds the bias of every neuron."""
    entries: Entries
    activations: Indices
    """[neurons]: codes of `Activation`."""
    roundoff: Floats
    """[neurons]: the roundoff of the type in which the model computes a smooth activation."""
    argmax_pairs: Indices
    """[neurons, 3]: an argmax's number, and the positions of an incumbent and a challenger score; or -1.
    An argmax has one STEP neuron for each pair of scores, which is 1 where the challenger is strictly higher.
    Later layers depend on the winner alone, as long as the winner wins each of its comparisons."""
    partners: Indices
    """[neurons]: the input, or earlier FACTOR neuron, that multiplies a PRODUCT neuron; or -1."""

    @property
    def size(self) -> int:
        return self.pattern.shape[0]

    def times(self, matrix: Floats, read: Floats) -> Floats:
        """Multiplies the weights of a matrix of `entries` by [..., variables read], without the biases."""
        if isinstance(self.pattern, Full):
            # The result gets the layout of a batch that is stored by variable.
            return (matrix[:, :-1] @ read.T).T if read.ndim == 2 else read @ matrix[:, :-1].T
        return self.pattern.times(matrix, np.concatenate([read, np.zeros((*read.shape[:-1], 1))], axis=-1))

    def transposed_times(self, matrix: Floats, by_neuron: Floats) -> Floats:
        """Multiplies [..., neurons] by the weights of a matrix of `entries`, to [..., variables read]."""
        if isinstance(self.pattern, Full):
            return (matrix[:, :-1].T @ by_neuron.T).T if by_neuron.ndim == 2 else by_neuron @ matrix[:, :-1]
        return self.pattern.transposed_times(matrix, by_neuron)[..., :-1]

    def biases(self, matrix: Floats) -> Floats:
        """Returns the last column of a matrix of `entries`."""
        return np.asarray(matrix[self.pattern.lasts])

    def affine(self, matrix: Floats, read: Floats) -> Floats:
        """Computes `times` and adds the biases."""
        sums = self.times(matrix, read)
        sums += self.biases(matrix)
        return sums

    def with_biases_reduced(self, amounts: Floats) -> "Layer":
        """Subtracts from the biases in float64, and takes the resulting coefficients for exact."""
        reduced = self.entries.coefficients.copy()
        reduced[self.pattern.lasts] -= amounts
        entries = replace(self.entries, coefficients=reduced, compute_exact=partial(to_fractions, reduced))
        return replace(self, entries=entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return Layer, tuple(getattr(self, item.name) for item in fields(self))

    @cached_property
    def coefficients(self) -> Floats:
        return self.pattern.dense(self.entries.coefficients)

    @cached_property
    def coefficient_error(self) -> Floats:
        return self.pattern.dense(self.entries.coefficient_error)

    @cached_property
    def runtime_error(self) -> Floats:
        return self.pattern.dense(self.entries.runtime_error)

    @cached_property
    def exact_coefficients(self) -> Fractions:
        return self.pattern.dense(self.entries.exact)

    @cached_property
    def abs_coefficients(self) -> Floats:
        return self.pattern.dense(self.entries.abs_coefficients)

    @cached_property
    def preactivation_error(self) -> Floats:
        return self.pattern.dense(self.entries.preactivation_error)


@dataclass(frozen=True, eq=False)
class Layers:
    """A lowered network. Its variables are numbered: the inputs, the hidden neurons, and then the outputs."""

    inputs: int
    hidden: tuple[Layer, ...]
    output: Layer

    @property
    def neuron_count(self) -> int:
        """The number of hidden neurons."""
        return self.output.start - self.inputs

    @cached_property
    def dense_counts(self) -> list[int]:
        """Each layer's number of coefficients with the zeros, which methods on dense layers read."""
        return [layer.pattern.shape[0] * layer.pattern.shape[1] for layer in (*self.hidden, self.output)]

    @property
    def piecewise_linear(self) -> bool:
        return all(IS_PIECEWISE_LINEAR[layer.activations].all() for layer in self.hidden)
