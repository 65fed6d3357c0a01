"""Restates a property as what a guard can enforce: limits on continuous outputs, and bans on actions."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from verifier.core.encodings.slope.convexity import slopes_in
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.derivative import dependencies
from verifier.core.network.evaluate import evaluate
from verifier.core.query.composing import substituted
from verifier.core.query.formula import (
    FALSE,
    TRUE,
    And,
    Atom,
    Entry,
    Formula,
    LinearSum,
    all_of,
    any_of,
    conjuncts,
    entries_of,
    map_atoms,
    negate,
)
from verifier.core.query.rewriting import Rewriter
from verifier.core.spec.spec import Property, Spec, Symbol
from verifier.core.spec.terms import constant, variable, vector_of
from verifier.query.cases import split_into_cases
from verifier.query.membership import satisfies
from verifier.repairing.request import CannotRepairError
from verifier.runtime.arrays import Floats

# Tuning: no verdict's soundness depends on this.
_CIRCLE_MARGIN = 2.0**-8
"""Of the squared radius, for a limit such as `p**2 + q**2 <= 16`."""


class Limit(NamedTuple):
    """Where `when` is true, an output must not pass `bound`. That may read other outputs."""

    output: int
    side: int
    """1 for an upper limit, and -1 for a lower one."""
    bound: LinearSum
    strict: bool
    when: Formula


class Ban(NamedTuple):
    """Where `when` is true, a discrete output must not be `action`."""

    output: int
    action: Fraction
    when: Formula


def limits_outputs(prop: Property) -> bool:
    """Tells whether it asks anything of the outputs at single states, and so may suit a guard."""
    return prop.kind.is_pointwise or (
        bool(slopes_in(prop.then))
        and not slopes_in(prop.when)
        and not all(map(slopes_in, conjuncts(prop.then)))
    )


def without_slopes(prop: Property) -> Formula:
    """Returns the parts of its `then` that name no slope."""
    return all_of(part for part in conjuncts(prop.then) if not slopes_in(part))


class Requirements:
    """Derives the limits and bans of a spec's properties. Their formulas read the spec's inputs."""

    def __init__(self, spec: Spec, states: Floats, order: Sequence[int] = ()) -> None:
        """`states` are typical ones. Where a property leaves a choice, what they mostly meet is taken.

        Of the outputs that one comparison reads, the last in `order` gives way.
        """
        self.order = order or range(len(spec.outputs))
        self.outputs = Symbol(size=len(spec.outputs))
        """Stands for the policy's outputs, in physical units."""
        self._spec, self._states = spec, states
        self._rewriter = Rewriter(deployed=False)
        self._read: dict[Entry, frozenset[int]] = {}

    def of(self, prop: Property) -> list[Limit | Ban]:
        """Lists limits and bans that together imply the property, apart from what it says of slopes."""
        then = without_slopes(prop)
        [claim] = substituted([any_of([negate(prop.when), then])], {self._spec.output: self.outputs})
        cases = split_into_cases(claim, lambda entry: bool(self._outputs_behind(entry)))
        if cases is None:
            raise CannotRepairError("it has too many cases of abs, min, max and choices")
        return [*self._requirements(cases, TRUE)]

    def _outputs_behind(self, entry: Entry) -> frozenset[int]:
        if entry not in self._read:
            used = dependencies(entry[0], [entry[1]]).get(self.outputs, np.zeros(0, bool))
            self._read[entry] = frozenset(np.flatnonzero(used).tolist())
        return self._read[entry]

    def _outputs_in(self, formula: Formula) -> frozenset[int]:
        return frozenset().union(*map(self._outputs_behind, entries_of(formula)))

    def _requirements(self, claim: Formula, when: Formula) -> Iterator[Limit | Ban]:
        """Yields limits and bans that imply the claim wherever `when` is true.

        The parts of an `or` that read no output join `when`, negated. Of its other parts only one is
        enforced: the one that the policy meets most often.
        """
        read = self._outputs_in(claim)
        if len(read) == 1 and (actions := self._spec.outputs[min(read)].values):
            for action in actions:
                if (banned := all_of([when, negate(self._with_action(claim, action))])) != FALSE:
                    yield Ban(min(read), action, banned)
        elif read and isinstance(claim, Atom):
            yield from self._limits(claim, when)
        elif read and isinstance(claim, And):
            for part in claim.parts:
                yield from self._requirements(part, when)
        elif read and not isinstance(claim, Atom):
            groups: dict[object, list[Formula]] = {}
            for part in dict.fromkeys(claim.parts):
                outputs = self._outputs_in(part)
                is_discrete = all(self._spec.outputs[i].values for i in outputs) and len(outputs) <= 1
                groups.setdefault(outputs if is_discrete else part, []).append(part)
            when = all_of([when, negate(any_of(groups.pop(frozenset(), [])))])
            yield from self._requirements(self._most_often_met([*map(any_of, groups.values())], when), when)

    def _with_action(self, claim: Formula, action: Fraction) -> Formula:
        [fixed] = substituted([claim], {self.outputs: build.constant(action, self.outputs.size)})
        return map_atoms(fixed, self._rewriter.rewrite)

    def _most_often_met(self, alternatives: list[Formula], when: Formula) -> Formula:
        if len(alternatives) == 1:
            return alternatives[0]
        states = self._states[satisfies(when, self._states)]
        with_policy = substituted(alternatives, {self.outputs: self._spec.output})
        return alternatives[np.argmax([satisfies(each, states).sum() for each in with_policy])]

    def _limits(self, atom: Atom, when: Formula) -> Iterator[Limit | Ban]:
        """Solves a comparison for one output, which may be inside a square or a root."""
        read = self._outputs_in(atom)
        if any(self._spec.outputs[i].values for i in read):
            raise CannotRepairError("it compares a discrete output with another output")
        output, weights = max(read, key=self.order.index), dict(atom.terms)
        (node, i), *others = (entry for entry in weights if output in self._outputs_behind(entry))
        weight = weights.pop((node, i))
        bound = LinearSum(weights, atom.offset).times(-1 / weight)
        activation = node.activation if isinstance(node, ir.Smooth) else None
        if node is self.outputs and not others:
            yield Limit(output, 1 if weight < 0 else -1, bound, atom.strict, when)
        elif activation in (Activation.SQUARE, Activation.SQRT) and weight < 0 and not others:
            inner = self._rewriter.expand([((node.args[0], i), Fraction(1))])
            if activation is Activation.SQUARE and self._outputs_in(bound.is_positive(strict=False)):
                # The other outputs must leave some room, or the root would be undefined or infinitely steep.
                margin = constant(Fraction(_CIRCLE_MARGIN * self._largest(bound)))
                bound = bound.minus(margin)
                yield from self._requirements(bound.minus(margin).is_positive(strict=False), when)
            if activation is Activation.SQUARE:
                most, signs = _root(bound), [1, -1]
            else:
                most, signs = _square(bound), [1]
            claim = all_of(most.minus(inner.times(sign)).is_positive(atom.strict) for sign in signs)
            yield from self._requirements(claim, when)
        else:
            raise CannotRepairError(f"it cannot be solved for {self._spec.output_names[output]}")

    def _largest(self, bound: LinearSum) -> float:
        """Returns the largest size of a bound at the states, with all outputs zero."""
        [node] = ir.substitute([vector_of([bound])], {self.outputs: build.constant(0.0, self.outputs.size)})
        return float(np.abs(np.nan_to_num(evaluate([node], self._states)[0], posinf=0, neginf=0)).max())


def _root(x: LinearSum) -> LinearSum:
    if x.weights:
        return variable(build.smooth(vector_of([x]), Activation.SQRT))
    return constant(Fraction(math.sqrt(max(float(x.offset), 0.0))))


def _square(x: LinearSum) -> LinearSum:
    return variable(build.smooth(vector_of([x]), Activation.SQUARE)) if x.weights else x.times(x.offset)


def slope_signs(spec: Spec) -> dict[tuple[int, int], int]:
    """Returns, by output and input, the sign that a slope must have on the whole domain unless it is zero."""
    signs: dict[tuple[int, int], int] = {}
    for prop in spec.properties:
        for part in conjuncts(prop.then) if prop.when == TRUE else ():
            if isinstance(part, Atom) and len(part.terms) == 1 and part.offset <= 0:
                [((node, _), weight)] = part.terms
                signs |= {(s.output, s.input): 1 if weight > 0 else -1 for s in slopes_in(part) if s is node}
    return signs
