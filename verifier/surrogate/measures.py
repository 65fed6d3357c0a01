"""Says what a share of a domain is, and makes the cells from which one is measured."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.query.domain import Domain
from verifier.core.query.restrict import open_ends
from verifier.query.near import row_boxes
from verifier.runtime.arrays import Floats
from verifier.runtime.numerics import NOT_ZERO

_OUTWARD_ULPS = 8
"""Soundness: a part's box is rounded outwards by under an ulp at both ends of each free input. So its volume
is misplaced by at most the sum of 2 ulps / width, and this leaves a factor of 4."""
_ROW_ULPS = 8 * _OUTWARD_ULPS
"""Soundness: likewise for a row's box, whose ends are off by up to 4 ulps, in the part and in the whole."""


def _free_inputs(domain: Domain) -> list[int]:
    return [j for j in range(domain.size) if domain.lower[j] < domain.upper[j] and j not in domain.discrete]


def _cells(volumes: Floats, low: Floats, high: Floats) -> Floats:
    """Makes the cells that have a volume, all undecided, in the columns of `disagreement_kernels`."""
    return np.column_stack([np.zeros((len(volumes), 2)), volumes, volumes, low, high])[volumes > 0]


class Volume:
    """The volume in the inputs that vary, with equal weight for each discrete value."""

    def __init__(self, domain: Domain) -> None:
        self._domain, self._free = domain, _free_inputs(domain)
        ulps = np.spacing(domain.max_abs[self._free]) / np.diff(domain.outer_box, axis=0)[0, self._free]
        self.error = _OUTWARD_ULPS * float(ulps.sum())
        """Bounds the share that the cells of one part misplace."""

    def cells(self, part: Domain) -> Floats:
        """Returns the cells of a part of the domain in which each discrete input has one value."""
        whole = self._domain
        sides = ((part.upper[j] - part.lower[j]) / (whole.upper[j] - whole.lower[j]) for j in self._free)
        volume = float(math.prod(sides, start=Fraction(1, whole.slice_count)))
        return _cells(np.array([volume]), part.outer_box[0][None], part.outer_box[1][None])


class MeanOverRows:
    """The mean of the shares of the rows' neighbourhoods, each by its `Volume` within the ranges.

    So it is the chance that a point from `sample_near` lies in a set. The neighbourhoods may overlap.
    """

    def __init__(self, domain: Domain) -> None:
        assert domain.near is not None
        near = domain.near.meeting(domain.lower, domain.upper)
        self._near = near = replace(near, lines=np.arange(near.count))
        self._free = [j for j in _free_inputs(domain) if not near.is_fixed(j)]
        self._low, self._high = row_boxes(replace(domain, near=near), near.lines)
        self._widths = (self._high - self._low)[:, self._free]
        self._slices = np.zeros(near.count)
        """[row]: how many combinations of discrete values its neighbourhood has."""
        for each in domain.slices():
            self._slices[near.meeting(each.lower, each.upper).lines] += 1
        sizes = np.maximum(-self._low, self._high)
        sizes[:, [*near.positions]] += near.reach.max(axis=0)
        with np.errstate(divide="ignore"):
            errors = _ROW_ULPS * (np.spacing(sizes[:, self._free]) / self._widths).sum(axis=1)
        self.error = float(np.minimum(errors, 1).sum()) / max(near.count, 1)
        """Bounds the share that the cells of one part misplace: up to all of a row at a range's edge."""

    def cells(self, part: Domain) -> Floats:
        """Returns a cell for each row that meets a part in which each discrete input has one value."""
        rows = self._near.meeting(
            part.lower, part.upper, [*open_ends(part.lower, part.upper, part.halfspaces)]
        ).lines
        low = np.maximum(self._low[rows], part.outer_box[0])
        high = np.minimum(self._high[rows], part.outer_box[1])
        shares = ((high - low)[:, self._free] / (self._widths[rows] + NOT_ZERO)).prod(axis=1)
        return _cells(shares / self._slices[rows] / self._near.count, low, high)
