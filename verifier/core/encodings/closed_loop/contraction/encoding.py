"""The argument `contraction`, for a condition that is needed from some later step on.

1. The start is in the domain, and so is the end of a step from anywhere in it. The caller states both.
2. The readings lie in the plan's box, by interval arithmetic. There the policy's slopes keep to its bounds.
3. So each change of the states is a linear function of the one before, with slopes in known intervals, plus
   a bounded vector for the model's rounding and for values that are drawn anew (`changes.py`).
4. Every such function shrinks the plan's norm by its rate (`norm.py`).
5. The first change is within the plan's `first`. So each from step `after` on is within its `last`.
6. The condition is true in each state whose latest change and next change are that small.

With `delay`, the states include the earlier values. A start behaves like a later state whose earlier values
are the present ones, so it is taken for that state, and their first change is zero.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.closed_loop.contraction.changes import NO_CHANGE, Changes, size_of, variable
from verifier.core.encodings.closed_loop.contraction.norm import Norm, UncertainStep
from verifier.core.encodings.closed_loop.contraction.policy import PolicyOutput, cut_at
from verifier.core.encodings.closed_loop.rows import UnsuitedError
from verifier.core.encodings.closed_loop.unrolling import Loop
from verifier.core.encodings.encoding import Obligation, paired
from verifier.core.encodings.plan import Contraction
from verifier.core.network import build, ir
from verifier.core.network.derivative import dependencies
from verifier.core.network.intervals import Interval, intervals
from verifier.core.query.circuit import compile_circuit
from verifier.core.query.composing import product_domain, substituted
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Entry, Formula, LinearSum, all_of, between
from verifier.core.query.query import Query

MOST_STATES = 48

Ranges = Sequence[tuple[float, float]]
_ONE = Fraction(1)


class MovingPart:
    """The states that can change and that the condition depends on, with one step of theirs."""

    def __init__(self, loop: Loop, start: Formula) -> None:
        self.loop, self._start, plant = loop, start, loop.plant
        self._at_start = product_domain([loop.domain, loop.disturbances])
        self.domain = self._at_start.fix(dict.fromkeys(loop.history[:1], _ONE))
        """Of the state and the disturbances, once the loop has begun."""
        self.input = ir.Input(size=self.domain.size)
        state = build.gather([self.input], np.arange(loop.state.size))
        self._swaps: dict[ir.Node, ir.Node] = {loop.state: state}
        self.readings, self.action, *values = ir.substitute(
            [loop.readings, loop.action, *loop.changing], self._swaps
        )
        self._swaps[loop.action] = self.action
        [self.next] = ir.substitute([plant.next], {plant.present: build.concat([self.input, self.action])})
        self.values = build.gather([self.input, *values], self.input.size + np.arange(len(values)))
        """Those whose `delta` the condition reads."""
        self.widths = [high - low for low, high in zip(self.domain.lower, self.domain.upper, strict=True)]

        deltas = {change: build.constant(0.0, 1) for change in loop.changes}
        compared = compile_circuit(*substituted([loop.condition], self._swaps | deltas)).values
        direct = self._read_by(compared, range(compared.size))
        self._reads_states = bool(direct)
        self.states = self._closure(direct | self._read_by(self.values, range(len(values))))
        """As positions in the loop's state."""
        self.rows = [plant.updated.index(i) for i in self.states]
        """The same, as positions in `next`."""
        if not 0 < len(self.states) <= MOST_STATES:
            raise UnsuitedError(f"the condition depends on no moving state, or on more than {MOST_STATES}")
        self.policy = cut_at(self.readings, self.action)
        self.ranges = intervals(
            [self.next, self.values, self.readings], self.domain.outer_box, loop.spec.deployed
        )

    def _read_by(self, node: ir.Node, positions: Iterable[int]) -> set[int]:
        """Returns the updated states that can change, among those that these entries depend on."""
        read = np.flatnonzero(dependencies(node, positions).get(self.input, [])).tolist()
        return {
            i for i in read if i in self.loop.plant.updated and i not in self.loop.held and self.widths[i]
        }

    def _closure(self, states: set[int]) -> list[int]:
        while more := self._read_by(self.next, map(self.loop.plant.updated.index, states)) - states:
            states = states | more
        return sorted(states)

    @property
    def reading_ranges(self) -> Interval:
        return self.ranges[self.readings]

    def steps(self) -> ir.Node:
        """Returns the states' change from this step to the next."""
        return build.subtract(build.gather([self.next], self.rows), build.gather([self.input], self.states))

    def first_change_query(self, sizes: Sequence[float]) -> Query:
        """States that no state's first change exceeds its size."""
        loop, steps = self.loop, self.steps()
        limits = (
            _within((steps, k), size) for k, size in enumerate(sizes) if self.states[k] not in loop.history
        )
        [when] = substituted([all_of([loop.assumed, self._start])], self._swaps)
        return Query(self.input, self._at_start, all_of(limits), when, loop.spec.arithmetic)

    def condition_query(self, sizes: Sequence[float]) -> Query:
        """States the condition where the states' next changes, then the deltas, are within these sizes."""
        loop, count = self.loop, len(self.states)
        ends = tuple(map(Fraction, sizes[count:]))
        domain = product_domain([self.domain, Domain(tuple(-end for end in ends), ends)])
        x, steps = ir.Input(size=domain.size), self.steps()
        deltas = {change: build.entry(x, i) for i, change in enumerate(loop.changes, self.input.size)}
        then, assumed = substituted([loop.condition, loop.assumed], self._swaps | deltas)
        are_small = [_within((steps, k), size) for k, size in enumerate(sizes[:count])] * self._reads_states
        swaps: dict[ir.Node, ir.Node] = {self.input: build.gather([x], np.arange(self.input.size))}
        then, when = substituted([then, all_of([assumed, *are_small])], swaps)
        return Query(x, domain, then, when, loop.spec.arithmetic)


def _within(entry: Entry, size: float) -> Formula:
    return between(entry, -Fraction(size), Fraction(size))


class LoopSlopes:
    """The slopes of the policy that a step depends on, for a box of readings."""

    def __init__(self, part: MovingPart, readings: Ranges) -> None:
        self.part, loop = part, part.loop
        ranges = paired([*zip(*part.reading_ranges, strict=True)], readings)
        if not all(low <= least and most <= high for (least, most), (low, high) in ranges):
            raise RejectedError("the readings may leave their box")
        box = Domain(
            tuple(Fraction(low) for low, _ in readings), tuple(Fraction(high) for _, high in readings)
        )
        # Any other value that can change is only known to stay in its range.
        changing = [i for i, width in enumerate(part.widths) if width and i not in loop.held]
        self.errors: dict[Entry, Fraction] = {(part.input, i): part.widths[i] for i in changing}
        self.states: dict[Entry, Fraction] = {
            (part.input, i): self.errors.pop((part.input, i)) for i in part.states
        }
        known: dict[Entry, LinearSum] = {(part.input, i): NO_CHANGE for i in range(part.input.size)}
        self.plant = Changes(
            part.ranges, known | {entry: variable(entry) for entry in self.errors | self.states}
        )

        roots = (part.next, part.rows), (part.values, range(part.values.size))
        used = np.zeros(part.action.size, bool)
        for node, positions in roots:
            used |= dependencies(node, positions).get(part.action, False)
        self.outputs = {
            j: PolicyOutput(part.policy, j, box, loop.spec.deployed) for j in np.flatnonzero(used).tolist()
        }
        read = sorted({k for output in self.outputs.values() for k in output.reads})
        self.readings = dict(zip(read, self.plant.of(part.readings, read), strict=True))
        self.pairs = [
            (j, k) for j, output in self.outputs.items() for k in output.reads if self.readings[k].weights
        ]
        """Each output, with each of its readings that can change."""


class LoopChanges:
    """How one change leads to the next, if the policy's slopes keep to these bounds."""

    def __init__(self, slopes: LoopSlopes, bounds: Ranges) -> None:
        part, limits = slopes.part, dict(paired(slopes.pairs, bounds))
        self._changes = changes = Changes(part.ranges, slopes.plant.known)
        changes.remainders |= slopes.plant.remainders
        self._states, self._errors = slopes.states, dict(slopes.errors)
        for j, output in slopes.outputs.items():
            rounding, error = (output.input, 0), 2 * output.rounding_error
            self._errors[rounding] = error
            terms = [(slopes.readings[k], *limits[j, k]) for k in output.reads if (j, k) in limits]
            terms += [(variable(rounding), 1, 1)] * bool(error)
            changes.known[part.action, j] = changes.combined((part.policy.output, j), terms)
        following = changes.of(part.next, part.rows)
        self.step = UncertainStep.of(changes, following, self._states)
        self._offsets, self._added = self._effects_of_errors(following)
        self._deltas = changes.of(part.values, range(part.values.size))

    def _effects_of_errors(self, following: Sequence[LinearSum]) -> tuple[list[Fraction], list[Fraction]]:
        """Bounds `B e`, and what each step adds to `d - B e`.

        An error's variable is the change of some e that is at most half as large. So with B for its weights,
        the next change is `J d + B (e' - e) + r`, where r comes through the remainders. Then `d - B e` is
        followed by `J (d - B e) + (J - I) B e + r`. In a slow loop that adds far less than `B (e' - e)`.
        """

        def part_of(change: LinearSum, entries: Container[Entry]) -> LinearSum:
            return LinearSum.of(term for term in change.weights.items() if term[0] in entries)

        halves = {entry: size / 2 for entry, size in self._errors.items()}
        direct = {
            state: part_of(change, halves) for state, change in zip(self._states, following, strict=True)
        }
        offsets = {state: size_of(effect, halves) for state, effect in direct.items()}
        sizes, added = self._changes.sizes(self._errors | offsets), []
        for change, own in zip(following, direct.values(), strict=True):
            carried = [
                direct[state].times(weight) for state, weight in part_of(change, direct).weights.items()
            ]
            uncertain = size_of(part_of(change, self._changes.remainders), sizes)
            added.append(size_of(LinearSum.total(carried).minus(own), halves) + uncertain)
        return [*offsets.values()], added

    def last_sizes(self, norm: Norm, rate: float, first: Sequence[float], after: int) -> list[Fraction]:
        """Bounds the states' changes, and then the deltas, at step `after` and all later ones."""
        sizes = [offset + Fraction(size) for offset, size in paired(self._offsets, first)]
        bounds = norm.bounds_after(after - 1, rate, sizes, self._added)
        last = [offset + bound for offset, bound in zip(self._offsets, bounds, strict=True)]
        variables = self._changes.sizes(self._errors | dict(zip(self._states, last, strict=True)))
        return [*last, *(size_of(delta, variables) for delta in self._deltas)]


def contraction_obligations(
    loop: Loop, start: Formula, after: int, plan: Contraction
) -> Iterator[Obligation]:
    """Checks the plan's arithmetic, and lists the queries for steps 2, 5 and 6. `after` is at least 1."""
    try:
        part = MovingPart(loop, start)
        slopes = LoopSlopes(part, plan.readings)
        changes = LoopChanges(slopes, [(bounds.low, bounds.high) for bounds in plan.slopes])
    except UnsuitedError as error:
        raise RejectedError(str(error)) from None
    norm = Norm(plan.norm, len(part.states))
    if not (0 <= plan.rate < 1 and norm.shrinks(changes.step, plan.rate, plan.multipliers)):
        raise RejectedError("a step is not shown to shrink the norm by its rate")
    last = changes.last_sizes(norm, plan.rate, plan.first, after)
    if any(size > limit for size, limit in paired(last, plan.last)):
        raise RejectedError(f"the changes are not shown to be that small by step {after}")
    for (j, k), bounds in zip(slopes.pairs, plan.slopes, strict=True):
        for end, limit in enumerate((bounds.low, bounds.high)):
            label = (
                f"the {('least', 'greatest')[end]} slope of {loop.spec.outputs[j].name} in reading {k + 1}"
            )
            yield Obligation(
                label, partial(slopes.outputs[j].slope_limit(k, end, limit).query_for, bounds.lines[end])
            )
    yield Obligation("the first change", partial(part.first_change_query, plan.first))
    yield Obligation("small changes meet the condition", partial(part.condition_query, plan.last))
