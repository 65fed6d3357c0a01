"""A claim about all trajectories from a set of starts, and the propagation of one piece of that set."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from verifier.core.network.layers import ROUND_UP, ROUNDOFF
from verifier.core.reach.propagation import begin, propagate
from verifier.core.reach.workspace import GOES_ON, STEP, Claim, System, new_workspace
from verifier.runtime.arrays import Floats, Indices

# Tuning: but changing these invalidates stored certificates.
_MOST_PARAMETERS = 12
"""The models keep the products of so many coordinates of the start. The others are generators."""
_GENERATORS_PER_ROW, _USUAL_GENERATORS = 32, 512
_MOST_SETS = 4
"""That one piece may have forked into at a step."""
_STEPS_AT_ONCE = 64


def balls_of(low: Floats, high: Floats) -> Floats:
    """Returns [entries, centre and radius] around the ranges."""
    centre = low / 2 + high / 2
    return np.stack([centre, np.maximum(high - centre, centre - low) * ROUND_UP], axis=-1)


class Start(NamedTuple):
    """The states `offset + axes @ z`, for the coordinates z in a box."""

    offset: Floats
    axes: Floats
    box: Floats
    """[low and high, coordinate]"""
    values: Mapping[int, Floats]
    """For a discrete coordinate: [low and high, value], around each value that it can take, in order."""

    @property
    def wide(self) -> Indices:
        """The coordinates that take more than one value, to within rounding."""
        low, high = self.box
        return np.flatnonzero(high > np.nextafter(low, np.inf))

    def halves(self, box: Floats, j: int) -> tuple[Floats, Floats]:
        """Splits a box in the middle of a coordinate. Each half ends at the last value that is in it."""
        lower, upper = box.copy(), box.copy()
        middle = lower[1, j] = upper[0, j] = min(max(box[0, j] / 2 + box[1, j] / 2, box[0, j]), box[1, j])
        if j in self.values:
            below, above = self.values[j]
            lower[1, j] = min(above[below <= middle].max(initial=box[0, j]), box[1, j])
            upper[0, j] = max(below[below > middle].min(initial=box[1, j]), box[0, j])
        return lower, upper


@dataclass(frozen=True, eq=False)
class ReachQuery:
    """Does the claim hold for the system from every start?"""

    system: System
    claim: Claim
    start: Start

    @property
    def fingerprint(self) -> str:
        """Tells a certificate for another query from a faulty one. No proof rests on it.

        Weights count to a few places, since a power flow's have a machine's rounding in place of zeros.
        """
        system, claim, digest = self.system, self.claim, hashlib.sha256(b"reachability")
        programs = system.policy, system.plant.program, system.checks.program, claim.target.program
        with np.errstate(all="ignore"):
            weights = (array.round(6) for program in programs for array in (program.weights, program.bias))
            for array in (
                *(array[array != 0] for array in weights),
                *self.start[:3],
                claim.draws,
                np.array([claim.aim, claim.after, claim.steps]),
            ):
                digest.update(array.astype("<f4").tobytes())
        return digest.hexdigest()


class Propagator:
    """Carries one piece of the start at a time through the loop. Only one thread at a time may use it."""

    def __init__(self, query: ReachQuery, for_points: bool = False) -> None:
        self._query, self._wide, rows = query, query.start.wide, query.system.policy.inputs
        self.parameters = self._wide[: 0 if for_points else _MOST_PARAMETERS]
        """The coordinates of the present piece whose products the models keep."""
        generators = max(min(_GENERATORS_PER_ROW * rows, _USUAL_GENERATORS), 4 * rows)
        self.work = new_workspace(query.system, query.claim, len(self.parameters), generators, _MOST_SETS)

    @property
    def step(self) -> int:
        return int(self.work.counters[STEP])

    def shares(self, box: Floats) -> Floats:
        """Returns each coordinate's width as a share of the start's, or 0 if it has none there."""
        whole, shares = self._query.start.box, np.zeros(box.shape[1])
        shares[self._wide] = (box[1] - box[0])[self._wide] / (whole[1] - whole[0])[self._wide]
        return shares

    def begin(self, box: Floats) -> None:
        start, (centre, radius) = self._query.start, balls_of(*box).T
        order = np.argsort(-self.shares(box), kind="stable")[: len(self._wide)]
        self.parameters = np.sort(order[: len(self.parameters)])
        order[: len(self.parameters)] = self.parameters
        models = np.column_stack([start.offset + start.axes @ centre, (start.axes * radius)[:, order]])
        sizes = np.abs(start.offset) + np.abs(start.axes) @ (np.abs(centre) + radius)
        radius[order] = 0.0
        errors = (np.abs(start.axes) @ radius + (len(centre) + 4) * ROUNDOFF * sizes) * ROUND_UP
        begin(self.work, np.ascontiguousarray(models), errors)

    def advance(self) -> int:
        """Takes some steps, and returns how the propagation stands."""
        return propagate(self._query.system, self._query.claim, self.work, _STEPS_AT_ONCE)

    def run(self, box: Floats) -> int:
        """Carries a piece to its end without a pause."""
        self.begin(box)
        while (status := self.advance()) == GOES_ON:
            pass
        return status
