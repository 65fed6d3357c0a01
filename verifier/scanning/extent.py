"""Measures a domain: the ranges that make gains free of units, and points that are spread over it."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from verifier.adjacency.output_ranges import affordable_sample, range_samples
from verifier.core.network import ir
from verifier.core.query.domain import Domain
from verifier.lp.affine_hull import Chart, chart_of
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property

# Tuning: no verdict's soundness depends on these.
_MOST_SLICES = 16
"""Of the combinations of discrete inputs' values, a random choice of so many is sampled."""
_CONSTANT = 2.0**-40
"""An output whose range is below this share of its size varies only by rounding."""


@dataclass(frozen=True, eq=False)
class Extent:
    """A domain with the charts of some of its slices. There are none if it is empty."""

    domain: Domain
    charts: list[Chart]

    @classmethod
    def of(cls, domain: Domain) -> "Extent":
        count, charts = domain.slice_count, list[Chart]()
        if count > _MOST_SLICES:
            chosen = map(random.Random(0).randrange, [count] * _MOST_SLICES)
            charts = [*filter(None, map(chart_of, map(domain.slice_at, chosen)))]
        in_order = filter(None, map(chart_of, domain.slices()))
        return cls(domain, charts or [*islice(in_order, 1 if count > _MOST_SLICES else count)])

    @cached_property
    def widths(self) -> Floats:
        """[inputs]: the length of each range."""
        return np.array([float(b - a) for a, b in zip(self.domain.lower, self.domain.upper, strict=True)])

    @cached_property
    def moves(self) -> Floats:
        """[inputs, inputs]: row i is the move over the range of input i, or zero if that one is not free.

        Inputs that equalities tie to it move along.
        """
        chart, moves = self.charts[0], np.zeros((self.domain.size, self.domain.size))
        free, slopes = list(chart.free), chart.float_inputs[:, 1:].T
        moves[free] = slopes * (self.widths[free] / slopes[:, free].diagonal())[:, None]
        return moves

    @cached_property
    def _has_ties(self) -> bool:
        return bool(np.count_nonzero(self.moves) > np.count_nonzero(self.moves.diagonal()))

    def gradients(self, gains: Floats) -> Floats:
        """Converts gains, [..., inputs], to changes over each free input's range."""
        return gains @ self.moves.T if self._has_ties else gains * self.moves.diagonal()

    def in_ranges(self, offsets: Floats) -> Floats:
        """Converts offsets between points, [..., inputs], to shares of the free inputs' ranges."""
        widths = self.moves.diagonal()
        return offsets / np.where(widths > 0, widths, np.inf)

    def sample(self, count: int, seed: int) -> Floats:
        """Draws at least so many points, with an even number from each slice in turn."""
        each = 2 * -(-count // (2 * len(self.charts)))
        parts = enumerate(self.charts, seed * _MOST_SLICES)
        return np.vstack([chart.to_float_inputs(affordable_sample(chart, each, k)) for k, chart in parts])

    def output_ranges(self, values_at: Callable[[Floats], Floats], weights: int, known: Floats) -> Floats:
        """Estimates [outputs, 2] from samples and some `known` points, for a network of so many weights."""
        samples = (range_samples(chart, len(self.charts), weights) for chart in self.charts)
        values = values_at(np.vstack([*samples, known]))
        ends = (np.min, np.inf), (np.max, -np.inf)
        ranges = np.column_stack([end(values, 0, where=np.isfinite(values), initial=x) for end, x in ends])
        return np.where(np.isfinite(ranges), ranges, 0.0)


def output_scales(ranges: Floats) -> Floats:
    """Returns one over each output's range, or zero for one that is constant."""
    widths = ranges[:, 1] - ranges[:, 0]
    return 1 / np.where(widths > _CONSTANT * np.abs(ranges).max(axis=1), widths, np.inf)


def weight_count(output: ir.Node) -> int:
    """Estimates the products that one evaluation takes."""
    nodes = ir.ancestry([output])
    return sum(n.weights.stored.nearest.size if isinstance(n, ir.Linear) else 4 * n.size for n in nodes)
