"""Finds the region of one point, without building a tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from verifier.core.network import ir
from verifier.core.network.envelope import enclose_preactivations
from verifier.core.network.rationals import to_number
from verifier.core.query.domain import Domain
from verifier.lp.affine_hull import Chart, chart_of
from verifier.lp.exact_simplex import value_at
from verifier.regions.exact_preactivations import ExactPreactivations
from verifier.regions.laws import Law, Policy
from verifier.runtime.arrays import Flags
from verifier.runtime.errors import BadInputError


@dataclass(frozen=True)
class Region:
    """One region of a policy, given by its slice and its activation pattern."""

    policy: Policy
    slice: Domain
    chart: Chart
    pattern: Flags
    """As `Tree.pattern` gives it for this region."""

    @property
    def law(self) -> Law:
        return self.policy.law(self.pattern)


def region_at(network: ir.Network, domain: Domain, point: Sequence[Fraction | float]) -> Region:
    """Finds a full-dimensional region whose closure holds the point.

    On a boundary it is the one that the point enters when it moves towards the centre of the domain.
    """
    if len(point) != domain.size or not np.isfinite(np.array(point, float)).all():
        raise BadInputError(f"a point needs {domain.size} finite numbers")
    x = [Fraction(value) for value in point]
    part = domain.fix({i: x[i] for i in domain.discrete})
    chart = chart_of(part) if domain.contains(x) else None
    if chart is None:
        raise BadInputError("the point is outside the domain")
    u = [(to_number(x[i]) - chart.inputs[i][0]) / chart.inputs[i][1 + j] for j, i in enumerate(chart.free)]
    policy = Policy.of(network, domain)
    layers = policy.layers
    exact, active = ExactPreactivations(layers, chart), np.zeros(layers.neuron_count, bool)
    nearest = np.array([x], float)
    enclosures = enclose_preactivations(layers, nearest, np.spacing(np.abs(nearest)))
    for layer, ([centre], [radius]) in zip(layers.hidden, enclosures, strict=False):
        first = layer.start - layers.inputs
        active[first : first + layer.size] = centre > 0
        # Only a pre-activation whose enclosure holds zero needs fractions.
        unsure = first + np.flatnonzero(~(np.abs(centre) > radius))
        rows = exact.preactivations(active, (unsure + layers.inputs).tolist())
        for neuron, row in zip(unsure, rows, strict=True):
            # The sign after ever smaller moves, to the centre and then along each axis.
            values = value_at(row, u), value_at(row, chart.centre), *row[1:]
            active[neuron] = next((value > 0 for value in values if value), False)
    return Region(policy, part, chart, active & policy.defining_neurons(active[None])[0])
