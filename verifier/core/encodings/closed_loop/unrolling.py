"""Composes a policy and its plant into one network, over a number of steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from verifier.core.encodings.closed_loop.anchoring import anchored
from verifier.core.network import build, ir
from verifier.core.network.derivative import dependencies
from verifier.core.network.rationals import Rationals
from verifier.core.query.composing import in_halfspaces, in_range, product_domain, ranges_of, substituted
from verifier.core.query.definedness import reads_partial
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Formula, all_of, atoms, conjuncts, nodes_of
from verifier.core.query.projection import TooIntricateError, exists
from verifier.core.query.rewriting import rewrite_exactly
from verifier.core.spec.spec import Plant, Property, Spec
from verifier.runtime.errors import BadInputError

_NONLINEAR = ir.Max | ir.Min | ir.Leaky | ir.Smooth | ir.Product | ir.ToInteger | ir.Select


def _simplified(formula: Formula) -> Formula:
    if reads_partial(formula):
        return formula
    return rewrite_exactly(formula, deployed=True, through_argmax=False)


class Loop:
    """One step, in terms of `state`: the inputs followed by the unobserved states.

    A value without a `next` is free: at each step it is anything that the ranges and the assumptions allow,
    given the updated values. Where they allow nothing, the state has left the domain. So every trajectory
    either goes on or is a violation; none just ends.
    """

    def __init__(self, spec: Spec, plant: Plant, prop: Property) -> None:
        self.spec, self.plant = spec, plant
        self.variables = (*spec.inputs, *plant.states)
        inputs, size = len(spec.inputs), len(self.variables)
        self.domain = product_domain([spec.domain, ranges_of(plant.ranges, range(size - inputs))])
        self.disturbances = ranges_of(plant.ranges, range(size - inputs, plant.ranges.size))
        self.free = [i for i in range(size) if i not in plant.updated]
        self.state = ir.Input(size=size)
        self.update = ir.substitute([plant.next], {plant.present: ir.Input(size=plant.present.size)})[0]
        """The plant's `next` as a network of its own."""
        observed = build.gather([self.state], np.arange(inputs))
        self.action = spec.policy(observed)
        swaps = {spec.input: observed, spec.output: self.action}
        if plant.states:
            swaps[plant.unobserved] = build.gather([self.state], np.arange(inputs, size))
        self.start, self.condition, assumed = substituted(
            [prop.when, spec.then_of(prop), spec.assumption], swaps
        )
        self.assumed = all_of([in_halfspaces(self.domain, self.state), assumed])

        varying = {i for i in self.free if self.domain.lower[i] < self.domain.upper[i]}
        parts = conjuncts(all_of(map(_simplified, conjuncts(self.assumed))))
        self.free_constraints = all_of(part for part in parts if self._reads(part) & varying)
        """The assumptions that the free values meet at each step."""
        try:
            solvable = [*self._solvable(conjuncts(self.free_constraints), varying)]
        except BadInputError as error:
            raise BadInputError(str(error), spec.path, prop.line) from None
        ranges = [in_range(self.domain, self.state, i) for i in plant.updated]
        self.in_domain = all_of(
            [*ranges, *(part for part in parts if not self._reads(part) & varying), *solvable]
        )
        """The updated values are in the domain. It reads no free value that can vary."""

        self.anchors, offsets = anchored(self.state, self.domain, self.free_constraints, sorted(varying))
        self.choices = ranges_of(offsets, self.free)
        """After the start, a state is `anchors @` its updated values, with choices in the free positions."""
        widths = [np.array(box.upper) - np.array(box.lower) for box in (offsets, self.domain)]
        moved = np.flatnonzero(widths[0] < widths[1]).tolist()
        self.free_constraints = all_of(
            [self.free_constraints, *(in_range(self.domain, self.state, i) for i in moved)]
        )
        self._anchoring = Rationals(self.anchors) if moved else None

    def box(self, ranges: Mapping[int, tuple[Fraction, Fraction]]) -> Domain | None:
        """Narrows the domain to these ranges. Returns None if one is empty, or not within the domain's."""
        whole = self.domain
        lower, upper, discrete = list(whole.lower), list(whole.upper), dict(whole.discrete)
        for i, (low, high) in ranges.items():
            lower[i], upper[i] = low, high
            if i in discrete:
                discrete[i] = tuple(value for value in discrete[i] if low <= value <= high)
            if not whole.lower[i] <= low <= high <= whole.upper[i] or discrete.get(i) == ():
                return None
        return replace(whole, lower=tuple(lower), upper=tuple(upper), discrete=discrete)

    def state_from(self, mixed: ir.Node) -> ir.Node:
        """Returns the state, from the updated values with the choices in the free positions."""
        weights = self._anchoring
        return mixed if weights is None else ir.Linear(size=mixed.size, args=(mixed,), weights=weights)

    def _reads(self, formula: Formula) -> set[int]:
        """Returns the positions in the state on which a formula depends."""
        used = (
            dependencies(node, [i]).get(self.state) for atom in atoms(formula) for (node, i), _ in atom.terms
        )
        return {i for flags in used if flags is not None for i in np.flatnonzero(flags).tolist()}

    def _solvable(self, parts: Sequence[Formula], varying: set[int]) -> Iterator[Formula]:
        """States that some free values meet these assumptions, by projecting them out, group by group."""
        groups: list[tuple[set[int], list[Formula]]] = []
        for part in parts:
            reads = self._reads(part)
            linked = [group for group in groups if group[0] & reads & varying]
            groups = [group for group in groups if not group[0] & reads & varying]
            members = [part, *(member for _, others in linked for member in others)]
            groups.append((reads.union(*(positions for positions, _ in linked)), members))
        for reads, members in groups:
            if not reads.intersection(self.plant.updated):
                continue  # What met them at the start still does.
            name = self.variables[min(reads & varying)].name
            problem = f"{name} has no `next`, and the assumptions that tie it to the plant's state are"
            if any(node is not self.state for node in nodes_of(*members)):
                raise BadInputError(
                    f"{problem} not linear in the inputs; give it a `next`, or write each of them with at "
                    "most one abs, min or max, and without outputs and **2"
                )
            try:
                yield exists(self.state, self.domain, all_of(members), varying)
            except TooIntricateError:
                raise BadInputError(
                    f"{problem} too many to combine; give it a `next`, or use fewer"
                ) from None

    @property
    def neurons_per_step(self) -> int:
        """Roughly what each step adds to the prover's network."""
        nodes = ir.ancestry([self.action, self.plant.next, *nodes_of(self.condition, self.assumed)])
        return sum(node.size for node in nodes if isinstance(node, _NONLINEAR)) + self.state.size


@dataclass(frozen=True)
class UnrolledStep:
    """A loop's nodes and formulas at one step."""

    state: ir.Node
    action: ir.Node
    disturbance: ir.Node | None
    """What acts between this step and the next. None at the last step, and if the plant has none."""
    in_domain: Formula
    free_constraints: Formula
    condition: Formula


class Unrolling:
    """The loop over some steps. Its inputs are the first state, then each step's disturbances and choices."""

    def __init__(self, loop: Loop, steps: int, start: Domain | None = None) -> None:
        each = [loop.disturbances, loop.choices]
        self.domain = product_domain([start or loop.domain, *each * steps])
        self.input = ir.Input(size=self.domain.size)
        self._taken = 0
        state, order = self._take(loop.state.size), np.argsort([*loop.plant.updated, *loop.free])
        self.steps: list[UnrolledStep] = []
        for step in range(steps + 1):
            [action] = ir.substitute([loop.action], {loop.state: state[0]})
            swaps = {loop.state: state[0], loop.action: action}
            first = [] if step else [loop.assumed, loop.start]
            formulas = substituted([loop.in_domain, loop.free_constraints, loop.condition, *first], swaps)
            in_domain, free_constraints, condition, *first = formulas
            if first:
                self.assumed, self.start = first
            disturbance = self._take(loop.disturbances.size) if step < steps else []
            self.steps.append(
                UnrolledStep(
                    state[0], action, next(iter(disturbance), None), in_domain, free_constraints, condition
                )
            )
            if step < steps:
                present = build.concat([*state, *disturbance, action])
                updated = ir.substitute([loop.plant.next], {loop.plant.present: present})
                state = [loop.state_from(build.gather([*updated, *self._take(len(loop.free))], order))]

    def _take(self, count: int) -> list[ir.Node]:
        """Returns the next so many inputs, as one node or none."""
        self._taken += count
        return [build.gather([self.input], np.arange(self._taken - count, self._taken))] if count else []
