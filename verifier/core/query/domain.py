"""The set of inputs that a query ranges over."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from verifier.core.network.rationals import float_above, float_below
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property


@dataclass(frozen=True)
class Halfspace:
    """`weights . x + offset >= 0`, or `> 0` if strict. An equality is two of these."""

    weights: tuple[Fraction, ...]
    offset: Fraction
    strict: bool = False

    def contains(self, point: Sequence[Fraction]) -> bool:
        value = sum((w * x for w, x in zip(self.weights, point, strict=True) if w), self.offset)
        return value > 0 or (value == 0 and not self.strict)


@dataclass(frozen=True)
class Domain:
    """A closed box cut by half-spaces. It may be flat or empty, and some inputs may be discrete."""

    lower: tuple[Fraction, ...]
    upper: tuple[Fraction, ...]
    halfspaces: tuple[Halfspace, ...] = ()
    discrete: Mapping[int, tuple[Fraction, ...]] = field(default_factory=dict)
    """For each discrete input, the values that it takes in rising order. All lie in the box."""

    @property
    def size(self) -> int:
        return len(self.lower)

    @cached_property
    def outer_box(self) -> tuple[Floats, Floats]:
        """The box in float64, rounded outwards."""
        return np.array([*map(float_below, self.lower)]), np.array([*map(float_above, self.upper)])

    @cached_property
    def max_abs(self) -> Floats:
        """A bound on the absolute value of each input."""
        return np.maximum(-self.outer_box[0], self.outer_box[1])

    def contains(self, point: Sequence[Fraction]) -> bool:
        return (
            all(low <= x <= high for low, x, high in zip(self.lower, point, self.upper, strict=True))
            and all(point[i] in values for i, values in self.discrete.items())
            and all(halfspace.contains(point) for halfspace in self.halfspaces)
        )

    def with_ranges(self, ranges: Mapping[int, tuple[Fraction, Fraction]]) -> "Domain":
        """Replaces the ranges of these inputs, and nothing else."""
        ends = [ranges.get(i, pair) for i, pair in enumerate(zip(self.lower, self.upper, strict=True))]
        return replace(self, lower=tuple(low for low, _ in ends), upper=tuple(high for _, high in ends))

    def fix(self, values: Mapping[int, Fraction]) -> "Domain":
        """Returns the slice where these inputs have these values."""
        return replace(
            self.with_ranges({i: (value, value) for i, value in values.items()}),
            discrete={i: options for i, options in self.discrete.items() if i not in values},
        )

    @property
    def slice_count(self) -> int:
        return math.prod(len(values) for values in self.discrete.values())

    def slice_at(self, index: int) -> "Domain":
        """Returns the convex domain for one combination of discrete values. The last input's runs fastest."""
        values = {}
        for variable, options in reversed([*self.discrete.items()]):
            index, choice = divmod(index, len(options))
            values[variable] = options[choice]
        return self.fix(values)

    def slices(self) -> Iterator["Domain"]:
        """Yields one convex domain for each combination of the discrete inputs' values."""
        return map(self.slice_at, range(self.slice_count))
