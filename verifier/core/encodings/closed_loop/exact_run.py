"""Replays a trajectory in discrete time, step by step: the plant exactly, and the policy in its runtime."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from verifier.core.certificate.witness import atom_values_of, is_surely_true
from verifier.core.encodings.closed_loop.trajectories import Ending, ReplayedRun, ReplayedStep
from verifier.core.encodings.closed_loop.unrolling import Loop, Unrolling
from verifier.core.encodings.plan import MOST_STEPS_SCANNED
from verifier.core.encodings.replay import Point, ReplayedValue, runtime_tolerances
from verifier.core.network import ir
from verifier.core.network.exact import IndefiniteError, enclose_from, midpoint
from verifier.core.network.rationals import Number, to_number
from verifier.core.query.formula import Formula, negate, nodes_of
from verifier.core.spec.kinds import Aim, ClosedLoop
from verifier.core.spec.spec import Variable
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property


class ExactReplay:
    """Replays a point that is laid out as the inputs of an `Unrolling` of so many steps.

    The caller makes sure that it is within their ranges, and begins with a start.
    """

    def __init__(self, loop: Loop, kind: ClosedLoop, point: Point, steps: int, replay: bool) -> None:
        self._loop, self._kind, self._point, self._steps, self._replay = loop, kind, point, steps, replay
        self._mixed = ir.Input(size=loop.state.size)
        self._from_mixed = loop.state_from(self._mixed)

    def run(self) -> ReplayedRun | None:
        """Returns the trajectory up to its first sure fault, or None if it has none."""
        try:
            return self._run()
        except IndefiniteError:
            return None

    def _run(self) -> ReplayedRun | None:
        """Follows the trajectory from the point, step by step and in exact numbers."""
        loop, reaches, numbers = self._loop, self._kind.aim is Aim.REACH, map(to_number, self._point)
        state: list[Number] = [next(numbers) for _ in range(loop.state.size)]
        shown: list[ReplayedStep] = []
        for step in range(self._steps + 1):
            known: dict[ir.Node, list[Number]] = {loop.state: state}
            is_true = partial(self._is_true, known)
            is_scanned = step == self._steps or self._steps <= MOST_STEPS_SCANNED
            if is_scanned and is_true(negate(loop.in_domain if step else loop.observed_in_range)):
                outside = [name for name, limit in loop.named_limits.items() if is_true(negate(limit))]
                names = [v.name for i, v in enumerate(loop.shown) if i in loop.plant.updated or not step]
                named = self._named(loop.shown, state, 2 * step)
                last = ReplayedStep({name: named[name] for name in names}, {}, {})
                return ReplayedRun([*shown, last], Ending.LEAVES_DOMAIN, outside)
            if step and not is_true(loop.free_constraints):
                return None
            [action] = enclose_from([loop.action], known, self._replay)
            here = (
                self._named(loop.shown, state, 2 * step),
                self._named(loop.spec.outputs, action, 2 * step + 1),
            )
            is_broken = step >= self._kind.after and is_true(negate(loop.condition))
            if is_broken and (step == self._kind.steps if reaches else is_scanned):
                ending = Ending.NOT_REACHED if reaches else Ending.BREAKS_CONDITION
                return ReplayedRun([*shown, ReplayedStep(*here, {})], ending, [])
            if step == self._steps or (reaches and not is_broken):
                break
            disturbance: list[Number] = [next(numbers) for _ in range(loop.disturbances.size)]
            exact = {
                v.name: ReplayedValue(midpoint(x))
                for v, x in zip(loop.plant.disturbances, disturbance, strict=True)
            }
            shown.append(ReplayedStep(*here, exact))
            state = self._next_state([*state, *disturbance, *action], [next(numbers) for _ in loop.free])
        return None

    def _is_true(self, known: dict[ir.Node, list[Number]], formula: Formula) -> bool:
        nodes = nodes_of(formula)
        values = dict(zip(nodes, enclose_from(nodes, known, self._replay), strict=True))
        return is_surely_true(formula, atom_values_of(values))

    def _next_state(self, present: list[Number], choices: Sequence[Number]) -> list[Number]:
        plant = self._loop.plant
        [updated] = enclose_from([plant.next], {plant.present: present})
        mixed = dict(zip([*plant.updated, *self._loop.free], [*updated, *choices], strict=True))
        return enclose_from([self._from_mixed], {self._mixed: [mixed[i] for i in range(len(mixed))]})[0]

    def _named(
        self, variables: Sequence[Variable], values: Sequence[Number], node: int
    ) -> dict[str, ReplayedValue]:
        """Names the entries of a node, which is numbered among the states and actions of all steps."""
        return {
            variable.name: ReplayedValue(midpoint(value), partial(self._tolerance, node, i))
            for i, (variable, value) in enumerate(zip(variables, values, strict=False))
        }

    def _tolerance(self, node: int, i: int) -> float:
        return float(self._tolerances[node][i]) if self._replay else 0.0

    @cached_property
    def _tolerances(self) -> list[Floats]:
        unrolled = Unrolling(self._loop, self._steps)
        nodes = [node for step in unrolled.steps for node in (step.state, step.action)]
        return runtime_tolerances(nodes, unrolled.domain, np.array(self._point, float))
