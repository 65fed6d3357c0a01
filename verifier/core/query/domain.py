"""The set of inputs that a query ranges over."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from verifier.core.network.rationals import float_above, float_below
from verifier.core.query.neighbourhoods import Neighbourhoods
from verifier.runtime.arrays import Floats, Indices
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
    near: Neighbourhoods | None = None
    """If given, only the points in one of these boxes belong to the domain, which is then not convex.

    A proof may ignore this, as that only adds points. A witness may not."""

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

    @property
    def float_halfspaces(self) -> Floats:
        """[half-spaces, inputs + 1]: the weights and the offset, rounded to nearest. No proof reads them."""
        rows = [(*halfspace.weights, halfspace.offset) for halfspace in self.halfspaces]
        return np.array(rows, np.float64).reshape(len(rows), self.size + 1)

    def contains(self, point: Sequence[Fraction]) -> bool:
        return (
            all(low <= x <= high for low, x, high in zip(self.lower, point, self.upper, strict=True))
            and all(point[i] in values for i, values in self.discrete.items())
            and all(halfspace.contains(point) for halfspace in self.halfspaces)
            and (self.near is None or len(self.near.rows_around(point)) > 0)
        )

    @cached_property
    def hull_box(self) -> tuple[Floats, Floats]:
        """The part of `outer_box` around all rows that the domain is near, if any."""
        return self.box_around(np.arange(self.near.count)) if self.near else self.outer_box

    def box_around(self, rows: Indices) -> tuple[Floats, Floats]:
        """Returns a part of `outer_box` that holds all of the domain that is near these rows."""
        assert self.near is not None
        centres = self.near.centres[rows]
        return self.boxes_between(centres.min(axis=0), centres.max(axis=0))

    def boxes_between(self, least: Floats, most: Floats) -> tuple[Floats, Floats]:
        """Does the same for any rows from `least` to `most`, which are [..., position in `near`]."""
        assert self.near is not None
        named, (floor, ceiling) = [*self.near.positions], self.outer_box
        low, high = (np.tile(end, (*least.shape[:-1], 1)) for end in (floor, ceiling))
        for box, ends in zip((low, high), self.near.outer_boxes(least, most), strict=True):
            box[..., named] = np.minimum(np.maximum(ends, floor[named]), ceiling[named])
        return low, high

    def near_row(self, row: int) -> "Domain | None":
        """Returns the part that is near one row, exactly. None if a range or a list of values runs empty."""
        assert self.near is not None
        ranges, discrete = {}, dict(self.discrete)
        for i, (least, most) in self.near.ranges(row).items():
            low, high = max(least, self.lower[i]), min(most, self.upper[i])
            if i in discrete:
                discrete[i] = tuple(value for value in discrete[i] if low <= value <= high)
            if low > high or discrete.get(i) == ():
                return None
            ranges[i] = (discrete[i][0], discrete[i][-1]) if i in discrete else (low, high)
        return replace(self.with_ranges(ranges), discrete=discrete, near=None)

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
        """Returns the domain for one combination of discrete values. The last input's runs fastest."""
        values = {}
        for variable, options in reversed([*self.discrete.items()]):
            index, choice = divmod(index, len(options))
            values[variable] = options[choice]
        return self.fix(values)

    def slices(self) -> Iterator["Domain"]:
        """Yields a domain for each combination of the discrete inputs' values, convex but for `near`."""
        return map(self.slice_at, range(self.slice_count))
