"""Composes a policy and its plant into one network, over a number of steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from verifier.core.encodings.closed_loop.anchoring import anchored
from verifier.core.encodings.closed_loop.history import History, holding
from verifier.core.network import build, ir
from verifier.core.network.derivative import dependencies
from verifier.core.network.rationals import Rationals
from verifier.core.query.composing import in_halfspaces, in_range, product_domain, ranges_of, substituted
from verifier.core.query.definedness import is_partial, reads_partial
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Formula, all_of, any_of, atoms, conjuncts, negate, nodes_of
from verifier.core.query.projection import TooIntricateError, exists
from verifier.core.query.rewriting import Rewriter, rewrite_exactly
from verifier.core.spec.kinds import Delta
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

    def __init__(self, spec: Spec, plant: Plant, prop: Property, holds_values: bool = False) -> None:
        then = spec.then_of(prop)
        deltas = [node for node in ir.ancestry(nodes_of(then)) if isinstance(node, Delta)]
        plant = holding(spec, plant) if holds_values else plant
        history = History(spec, plant, [delta.position for delta in deltas])
        plant = history.extended_plant()
        self.spec, self.plant, self.history = spec, plant, history.positions
        self.variables = (*spec.inputs, *plant.states)
        self.shown = self.variables[: len(self.variables) - len(self.history)]
        inputs, size = len(spec.inputs), len(self.variables)
        self.domain = product_domain([spec.domain, ranges_of(plant.ranges, range(size - inputs))])
        self.disturbances = ranges_of(plant.ranges, range(size - inputs, plant.ranges.size))
        self.free = [i for i in range(size) if i not in plant.updated]
        self.state = ir.Input(size=size)
        observed = build.gather([self.state], np.arange(inputs))
        read = {spec.input: history.readings(self.state) if plant.delays else observed}
        self.readings, self.action = ir.substitute([spec.model_input, spec.output], dict(read.items()))
        self.changing = [history.value(self.state, self.action, delta.position) for delta in deltas]
        self.changes = [history.change(self.state, self.action, delta.position) for delta in deltas]
        swaps = {spec.input: observed, spec.output: self.action}
        swaps[plant.unobserved] = build.gather([self.state], inputs + np.arange(plant.unobserved.size))
        swaps |= zip(deltas, self.changes, strict=True)
        observed_limits = spec.observation.limits
        start, self.condition, assumed, *in_ranges = substituted(
            [prop.when, then, spec.assumption, *observed_limits.values()], swaps
        )
        self.observed_in_range = all_of(in_ranges)
        self.start = all_of([start, history.is_at_start(self.state)]) if self.history else start
        self.assumed = all_of([in_halfspaces(self.domain, self.state), assumed])

        varying = {i for i in self.free if self.domain.lower[i] < self.domain.upper[i]}
        parts = conjuncts(all_of(map(_simplified, conjuncts(self.assumed))))
        self.free_constraints = all_of(part for part in parts if self._reads(part) & varying)
        """The assumptions that the free values meet at each step."""
        try:
            solvable = [*self._solvable(conjuncts(self.free_constraints), varying)]
        except BadInputError as error:
            raise BadInputError(str(error), spec.path, prop.line) from None
        self.held = [i for k, i in enumerate(plant.updated) if self._never_changes(k)]
        """The updated values that keep their first value, such as unknown parameters."""
        self.ranges = {
            i: in_range(self.domain, self.state, i)
            for i in plant.updated
            if i not in {*self.history, *self.held}
        }
        self.named_limits = {self.variables[i].name: limit for i, limit in self.ranges.items()}
        self.named_limits |= zip(observed_limits, in_ranges, strict=True)

        self.anchors, offsets = anchored(self.state, self.domain, self.free_constraints, sorted(varying))
        self.choices = ranges_of(offsets, self.free)
        """After the start, a state is `anchors @` its updated values, with choices in the free positions."""
        widths = [np.array(box.upper) - np.array(box.lower) for box in (offsets, self.domain)]
        moved = np.flatnonzero(widths[0] < widths[1]).tolist()
        self.free_constraints = all_of(
            [self.free_constraints, *(in_range(self.domain, self.state, i) for i in moved)]
        )
        self._anchoring = Rationals(self.anchors) if moved else None

        moving = {*plant.updated} - {*self.held}
        # What reads only held values is as true as it was at the start.
        limits = (part for part in parts if not self._reads(part) & varying and self._reads(part) & moving)
        observed_limit = self.observed_in_range
        if self._reads(observed_limit) & varying:
            observed_limit = any_of([negate(self.free_constraints), observed_limit])
        self.other_limits = all_of([*limits, *solvable, observed_limit])
        self.in_domain = all_of([*self.ranges.values(), self.other_limits])
        """The updated values are in the domain, and so is what is observed of allowed free values."""

    def _never_changes(self, k: int) -> bool:
        plant = self.plant
        change = [((plant.next, k), Fraction(1))]
        change += [((plant.present, plant.updated[k]), Fraction(-1))] * (k >= plant.rates)
        weights, offset = Rewriter(deployed=False).expand(change)
        return not weights and not offset and not any(map(is_partial, dependencies(plant.next, [k])))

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

    def choices_at(self, state: Sequence[Fraction]) -> list[Fraction]:
        """Returns the choices that give this state. No value is anchored to itself, so the iteration ends."""
        given = mixed = np.array(state, object)
        while self._anchoring is not None and (shortfall := given - self.anchors @ mixed).any():
            mixed = mixed + shortfall
        return [mixed[i] for i in self.free]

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
    def is_piecewise_linear(self) -> bool:
        """The plant is, whatever the policy."""
        return not any(isinstance(node, ir.Smooth | ir.Product) for node in ir.ancestry([self.plant.next]))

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
            first = [] if step else [loop.assumed, loop.start, loop.observed_in_range]
            formulas = substituted([loop.in_domain, loop.free_constraints, loop.condition, *first], swaps)
            in_domain, free_constraints, condition, *first = formulas
            if first:
                self.assumed, self.start, self.observed_in_range = first
            self.steps.append(UnrolledStep(state[0], action, in_domain, free_constraints, condition))
            if step < steps:
                disturbance = self._take(loop.disturbances.size)
                present = build.concat([*state, *disturbance, action])
                updated = ir.substitute([loop.plant.next], {loop.plant.present: present})
                state = [loop.state_from(build.gather([*updated, *self._take(len(loop.free))], order))]

    def _take(self, count: int) -> list[ir.Node]:
        """Returns the next so many inputs, as one node or none."""
        self._taken += count
        return [build.gather([self.input], np.arange(self._taken - count, self._taken))] if count else []
