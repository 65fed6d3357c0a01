"""Restates one step of a closed loop over a flat list of values, the rows.

They are the updated values, then the disturbances and choices that are drawn at each step, and then what is
sampled: computed at the beginning of a step and held throughout it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from verifier.core.encodings.closed_loop.unrolling import Loop
from verifier.core.network import build, ir
from verifier.core.query.composing import product_domain, substituted
from verifier.core.query.definedness import reads_partial
from verifier.core.query.formula import Formula
from verifier.core.query.rewriting import rewrite_exactly
from verifier.runtime.errors import VerifierError


class UnsuitedError(VerifierError):
    """An argument cannot prove anything about this loop. The message says why."""


class LoopRows:
    """The actions are sampled. With rates, so are each `delta` and each next value.

    So is a free value that is anchored to a state with a rate, since it must not move with that state.
    """

    def __init__(self, loop: Loop) -> None:
        self.loop, plant = loop, loop.plant
        self.states, self.is_continuous = len(plant.updated), plant.period is not None
        self.draws = product_domain([loop.disturbances, loop.choices])
        later = range(plant.rates, self.states if self.is_continuous else 0)
        self.jumping = [k for k in later if plant.updated[k] not in loop.held]
        """The states that take their next value, one of the last rows, at the end of each period."""
        changes = loop.changes if self.is_continuous else []
        flowing = [*plant.updated[: plant.rates]]
        tied = [i for i in loop.free if loop.anchors[i, flowing].any()]
        sizes = self.states, loop.disturbances.size, loop.choices.size, loop.action.size, len(changes)
        self.input = ir.Input(size=sum(sizes) + len(tied) + len(self.jumping))
        carried, disturbance, choices, action, change, held, _ = np.split(
            np.arange(self.input.size), np.cumsum([*sizes, len(tied)])
        )
        order = np.argsort([*plant.updated, *loop.free])
        self.state = at_sample = loop.state_from(self._rows(np.concatenate([carried, choices])[order]))
        if tied:
            places = np.arange(at_sample.size)
            places[tied] = at_sample.size + held
            self.state = build.gather([at_sample, self.input], places)
        self._swaps = {loop.state: self.state, loop.action: self._rows(action)}
        self._swaps |= {node: self._rows([row]) for node, row in zip(changes, change, strict=True)}

        def plant_with(state: ir.Node, action: ir.Node) -> ir.Node:
            present = build.concat([state, self._rows(disturbance), action])
            return ir.substitute([plant.next], {plant.present: present})[0]

        self.next = plant_with(self.state, self._rows(action))
        """The plant's `next`, with its rates."""
        self.action, *sampled = ir.substitute([loop.action, *changes], {loop.state: at_sample})
        sampled += [build.gather([at_sample], tied)] if tied else []
        sampled += [build.gather([plant_with(at_sample, self.action)], self.jumping)] if self.jumping else []
        self.sampled = build.concat([self.action, *sampled])
        """It reads only the rows before its own."""

    def _rows(self, positions: ArrayLike) -> ir.Node:
        return build.gather([self.input], positions)

    @property
    def rates(self) -> ir.Node:
        """Each state's derivative in time, with the period as the unit."""
        plant = self.loop.plant
        assert plant.period is not None
        rates = build.scale(build.gather([self.next], np.arange(plant.rates)), plant.period)
        return build.gather([rates, build.constant(0.0, 1)], np.minimum(np.arange(self.states), plant.rates))

    def restated_nodes(self, nodes: Sequence[ir.Node]) -> list[ir.Node]:
        """Restates nodes that read the loop's state and action."""
        return ir.substitute(nodes, self._swaps)

    def restated(self, formulas: Sequence[Formula]) -> list[Formula]:
        """Restates formulas about the loop's state and action. What may be undefined stays as written."""
        restated, deployed = substituted(formulas, self._swaps), self.loop.spec.deployed
        return [each if reads_partial(each) else rewrite_exactly(each, deployed) for each in restated]
