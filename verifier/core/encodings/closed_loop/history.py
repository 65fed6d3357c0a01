"""Adds states to a plant for `hold`, `delay` and `delta`.

Before the start, each remembered value is taken to have been what it is at the start.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.intervals import intervals
from verifier.core.query.composing import product_domain, ranges_of
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Formula, between
from verifier.core.spec.spec import Plant, Spec, Symbol, Variable
from verifier.runtime.errors import BadInputError

_ZERO, _ONE = Fraction(0), Fraction(1)


def varying_freely(spec: Spec, plant: Plant) -> list[int]:
    """Lists the free values and disturbances that are not fixed, among inputs, states and disturbances."""
    box = product_domain([spec.domain, plant.ranges])
    return [i for i in range(box.size) if i not in plant.updated and box.lower[i] < box.upper[i]]


def holding(spec: Spec, plant: Plant) -> Plant:
    """Returns the plant whose free values and disturbances are states that never change."""
    held = varying_freely(spec, plant)
    return replace(
        plant,
        states=(*plant.states, *plant.disturbances),
        disturbances=(),
        updated=(*plant.updated, *held),
        next=build.concat([plant.next, build.gather([plant.present], held)]),
    )


class History:
    """The earlier values of inputs, outputs and states, which are numbered in that order.

    Its own states follow the plant's: a flag that is 0 at the start and 1 from then on, and for each
    remembered value a cell for each step back. A cell only ever copies a value that is within its range.
    """

    def __init__(self, spec: Spec, plant: Plant, changing: Collection[int]) -> None:
        """`changing` are the values whose change since the step before is needed."""
        self._spec, self._plant = spec, plant
        self._flag = len(spec.inputs) + len(plant.states)
        lengths = dict.fromkeys(sorted(changing), 1) | dict(plant.delays)
        cells = [(value, back) for value, length in lengths.items() for back in range(1, length + 1)]
        self._cells = {cell: position for position, cell in enumerate(cells, self._flag + 1)}
        self.positions = [self._flag, *self._cells.values()] if cells else []

    def is_at_start(self, state: ir.Node) -> Formula:
        return between((state, self._flag), _ZERO, _ZERO) if self.positions else TRUE

    def readings(self, state: ir.Node) -> ir.Node:
        """Returns the inputs as the policy reads them."""
        inputs = build.gather([state], np.arange(len(self._spec.inputs)))
        return self._delayed(state, inputs, 0)

    def value(self, state: ir.Node, action: ir.Node, value: int) -> ir.Node:
        return build.entry(self._values(state, action), value)

    def change(self, state: ir.Node, action: ir.Node, value: int) -> ir.Node:
        now = self.value(state, action, value)
        return build.subtract(now, self._earlier(state, now, value, 1))

    def extended_plant(self) -> Plant:
        """Returns the plant with the history among its states. It acts on the delayed outputs."""
        spec, plant, count = self._spec, self._plant, len(self.positions)
        if not count:
            return plant
        present = Symbol(size=plant.present.size + count)
        ends = self._flag + count + np.array([0, len(plant.disturbances)])
        state, disturbance, action = (
            build.gather([present], part) for part in np.split(np.arange(present.size), ends)
        )
        acting = self._delayed(state, action, len(spec.inputs))
        before = build.concat([build.gather([state], np.arange(self._flag)), disturbance, acting])
        values = self._values(state, action)
        copies = [
            self._earlier(state, build.entry(values, value), value, back - 1) for value, back in self._cells
        ]
        following = [*ir.substitute([plant.next], {plant.present: before}), build.constant(1.0, 1), *copies]
        own, rest = np.split(np.arange(plant.ranges.size), [len(plant.states)])
        ranges = [
            ranges_of(plant.ranges, own.tolist()),
            *self._ranges(),
            ranges_of(plant.ranges, rest.tolist()),
        ]
        return replace(
            plant,
            states=(*plant.states, *(Variable(f"history[{k}]", "") for k in range(count))),
            ranges=product_domain(ranges),
            updated=(*plant.updated, *self.positions),
            present=present,
            next=build.concat(following),
        )

    def _values(self, state: ir.Node, action: ir.Node) -> ir.Node:
        inputs, states = np.split(np.arange(self._flag), [len(self._spec.inputs)])
        return build.gather(
            [state, action], np.concatenate([inputs, state.size + np.arange(action.size), states])
        )

    def _earlier(self, state: ir.Node, now: ir.Node, value: int, back: int) -> ir.Node:
        if not back:
            return now
        has_begun = build.add(build.entry(state, self._flag), -0.5)
        return build.select(has_begun, build.entry(state, self._cells[value, back]), now)

    def _delayed(self, state: ir.Node, now: ir.Node, first: int) -> ir.Node:
        """Delays a run of values, which begins with number `first`."""
        delays: Mapping[int, int] = self._plant.delays
        if not any(first + i in delays for i in range(now.size)):
            return now
        entries = ((build.entry(now, i), first + i) for i in range(now.size))
        return build.concat([self._earlier(state, x, value, delays.get(value, 0)) for x, value in entries])

    def _ranges(self) -> Sequence[Domain]:
        """Gives the flag and each cell a range. Delayed readings are in the domain's box too."""
        spec, inputs = self._spec, len(self._spec.inputs)
        low, high = intervals([spec.output], spec.domain.outer_box, spec.deployed)[spec.output]
        box = product_domain([spec.domain, self._plant.ranges])
        ranges = [Domain((_ZERO,), (_ONE,), (), {0: (_ZERO, _ONE)})]
        for value, _ in self._cells:
            if not 0 <= (i := value - inputs) < len(low):
                ranges.append(ranges_of(box, [value if value < inputs else value - len(low)]))
            elif np.isfinite(low[i]) and np.isfinite(high[i]):
                ranges.append(Domain((Fraction(low[i]),), (Fraction(high[i]),)))
            else:
                problem = f"{spec.outputs[i].name} has no bound, so its earlier values cannot be kept"
                raise BadInputError(f"{problem}; give it a `clip`", spec.path)
        return ranges
