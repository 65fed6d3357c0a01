"""The encoding of `at_rest`: one query, whose `when` says that nothing changes.

Its inputs are the spec's, then the unobserved states, then the disturbances. A witness is a box that surely
contains a steady state: its centre, followed by its radii.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.certificate.witness import is_witness
from verifier.core.encodings.closed_loop.trajectories import Ending, ReplayedRun, ReplayedStep
from verifier.core.encodings.encoding import Encoding, Obligation
from verifier.core.encodings.plan import Plan, Witness
from verifier.core.encodings.replay import (
    Point,
    Replay,
    ReplayedValue,
    describe_point,
    margin_at,
    outputs_at,
)
from verifier.core.encodings.steady_state.existence import contains_counterexample
from verifier.core.network import build, ir
from verifier.core.query.composing import product_domain, substituted
from verifier.core.query.formula import FALSE, Formula, all_of, comparison, negate
from verifier.core.query.query import Arithmetic, Query
from verifier.core.query.rewriting import Rewriter
from verifier.core.spec.kinds import AtRest
from verifier.core.spec.spec import Plant, Variable
from verifier.runtime.caching import cached_property


class SteadyStateEncoding(Encoding[AtRest]):
    """Proves that no steady state breaks the condition. A witness is a box around one that does."""

    @property
    def plant(self) -> Plant:
        assert self.spec.plant is not None
        return self.spec.plant

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The inputs of the query, in order."""
        return *self.spec.inputs, *self.plant.states, *self.plant.disturbances

    @cached_property
    def query(self) -> Query:
        """States the property. A delayed value equals the present one, so delays are left out."""
        spec, plant = self.spec, self.plant
        domain = product_domain([spec.domain, plant.ranges])
        x, inputs = ir.Input(size=domain.size), len(spec.inputs)
        observed = build.gather([x], np.arange(inputs))
        # The conditions share the policy's nodes, so a power flow that both read is solved once.
        shared = ir.ancestry([spec.input, spec.output])
        swaps = dict(zip(shared, ir.substitute(shared, {spec.input: observed}), strict=True))
        swaps[plant.present] = build.concat([x, swaps[spec.output]])
        # Beside the actions, intervals would widen the states by the policy's rounding, out of a grid's box.
        for node in ir.ancestry([plant.next]):
            if isinstance(node, ir.Gather) and node.args == (plant.present,) and (node.index < x.size).all():
                swaps[node] = build.gather([x], node.index)
        swaps[plant.unobserved] = build.gather([x], inputs + np.arange(plant.unobserved.size))
        rests = map(self._does_not_change, range(len(plant.updated)))
        formulas = (
            [spec.assumption, self.prop.when, *rests],
            [spec.then_of(self.prop), spec.observation.in_range],
        )
        when, then = substituted([*map(all_of, formulas)], swaps)
        return Query(x, domain, then, when, spec.arithmetic)

    def _does_not_change(self, k: int) -> Formula:
        """Says so of an updated value. The equation is scaled, so the plant's speed does not matter."""
        plant = self.plant
        change = [((plant.next, k), Fraction(1))]
        change += [((plant.present, plant.updated[k]), Fraction(-1))] * (k >= plant.rates)
        weights = Rewriter(deployed=False).expand(change).weights.values()
        size = max(map(abs, weights), default=Fraction(1))
        return all_of(
            comparison(((entry, sign * weight / size) for entry, weight in change), Fraction(0))
            for sign in (1, -1)
        )

    def obligations(self, plan: Plan) -> Iterable[Obligation]:
        return [Obligation("the property", lambda: self.query)]

    def non_vacuity_query(self) -> Query:
        return replace(self.query, then=FALSE)

    def applies_at(self, witness: Witness) -> bool:
        query, box = self.non_vacuity_query(), self.box_of(witness.exact_point)
        over_reals = replace(query, arithmetic=Arithmetic.REAL)
        return contains_counterexample(over_reals, *box) or contains_counterexample(query, *box)

    def box_of(self, point: Point) -> tuple[Point, Point]:
        """Divides a witness's point into the centre and the radii."""
        return point[: self.query.input.size], point[self.query.input.size :]

    def violation_queries(self, witness: Witness) -> Sequence[Query]:
        return []  # A witness is no point of a query.

    def breaks_in_runtime(self, point: Point) -> bool:
        """Tells whether a confirmed witness is known to be a violation as deployed too."""
        deployed = replace(self.query, arithmetic=Arithmetic.DEPLOYED)
        return self.spec.deployed or contains_counterexample(deployed, *self.box_of(point))

    def run_at(self, centre: Point) -> ReplayedRun:
        """Shows a steady state as a trajectory of one step."""
        spec, plant = self.spec, self.plant
        states, values = (*spec.inputs, *plant.states), map(ReplayedValue, centre)
        state, disturbances = ({v.name: next(values) for v in part} for part in (states, plant.disturbances))
        inputs, limits = centre[: spec.input.size], spec.observation.limits
        outputs = outputs_at(spec, inputs, spec.deployed) or {}
        outside = [name for name in limits if is_witness(spec.domain, negate(limits[name]), inputs, False)]
        return ReplayedRun([ReplayedStep(state, outputs, disturbances)], Ending.AT_REST, outside)

    def margin_at(self, centre: Point) -> ReplayedValue | None:
        return None if self.is_about_choice else margin_at(self.query, centre)

    def replays(self, witness: Witness) -> Iterable[Replay]:
        centre, radii = self.box_of(point := witness.exact_point)
        if contains_counterexample(self.query, centre, radii):
            shown = describe_point(self.spec, centre[: self.spec.input.size], self.breaks_in_runtime(point))
            yield Replay(shown | {"trajectory": self.run_at(centre).to_values()}, self.margin_at(centre))
