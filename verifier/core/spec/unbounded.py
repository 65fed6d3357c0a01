"""Gives the engines a finite range in place of an unbounded one, where a spec cannot tell the two apart."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.derivative import dependencies
from verifier.core.query.composing import substituted
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Atom, Formula, atoms, entries_of, nodes_of
from verifier.core.query.saturation import NotClippedError, saturating_box
from verifier.core.spec.kinds import Delta
from verifier.core.spec.numbers import UNBOUNDED
from verifier.core.spec.spec import OVERSHOOT, Spec, Symbol
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError

HUGE = Fraction(34 * 10**37)
"""Gymnasium gives float32's largest number for no limit. An end this large is replaced too, if it can be."""


def with_finite_domain(spec: Spec, lines: Sequence[int] = ()) -> Spec:
    """Replaces each unbounded end of the domain. Refuses any other infinite one, on its input's line."""
    stated = spec.stated_domain
    ends = np.array([stated.lower, stated.upper])
    is_open = (ends * [[-1], [1]] >= HUGE) & [i not in stated.discrete for i in range(stated.size)]
    if not is_open.any():
        return spec
    is_infinite = (abs(ends) == UNBOUNDED).any(axis=0)
    if prop := next((prop for prop in spec.properties if prop.kind.scales_by_ranges()), None):
        if not is_infinite.any():
            return spec
        problem = f"{prop.text} scales each input by its range, and that of"
        name = spec.input_names[is_infinite.argmax()]
        raise BadInputError(f"{problem} {name} is unbounded; give a finite one", spec.path, prop.line)
    # A reading may lie outside its range, and there it may move the kinks of another input.
    errors = np.array([_largest_error(spec, i) for i in range(stated.size)])
    lower, upper = np.where(is_open, 0, ends + errors * [[-1], [1]])
    box = np.where(is_open, [[-np.inf], [np.inf]], Domain(tuple(lower), tuple(upper)).outer_box)
    try:
        found = _saturating_box(spec, box)
    except NotClippedError as error:
        if not is_infinite.any():
            return replace(spec, domain=stated, unbounded={})
        raise BadInputError(
            _problem(spec, error), spec.path, lines[error.position] if lines else None
        ) from None
    for side, i in np.argwhere(is_open).tolist():
        # A reading may lie on the near side of the state, and must still be past every kink.
        end = Fraction(found[side, i]) + (2 * side - 1) * errors[i]
        ends[side, i] = min(max(end, stated.lower[i]), stated.upper[i])
    domain = replace(stated, lower=tuple(ends[0]), upper=tuple(ends[1]))
    unbounded = {i: (stated.lower[i], stated.upper[i]) for i in np.flatnonzero(is_open.any(axis=0)).tolist()}
    return replace(spec, domain=domain, unbounded=unbounded)


def compares_unbounded_input(spec: Spec, formula: Formula) -> bool:
    """Tells whether the formula reads such an input itself. The finite end suits no looser limit on that."""
    if not spec.unbounded:
        return False
    [own] = substituted([formula], {spec.output: Symbol(size=spec.output.size)})
    used = (dependencies(node, [i]).get(spec.input) for node, i in entries_of(own))
    return any(flags is not None and flags[[*spec.unbounded]].any() for flags in used)


def _largest_error(spec: Spec, position: int) -> Fraction:
    ranges = (prop.kind.sensor_errors().get(position, ()) for prop in spec.properties)
    return max((abs(error) for ends in ranges for error in ends), default=Fraction(0))


def _problem(spec: Spec, error: NotClippedError) -> str:
    name, node = spec.input_names[error.position], error.node
    if spec.plant and node is spec.plant.next:
        return f"{name} has a next value, so its range is what the closed loop must stay in; make it finite"
    cause = f"it reaches {node.label}" if node and node.label else "the outputs or conditions read it"
    return (
        f"the range of {name} is unbounded, and nothing clips it before {cause}; "
        f"give the largest value that can occur in operation, or `normalize` with the `clip` of the training"
    )


def _saturating_box(spec: Spec, box: Floats) -> Floats:
    values, x, plant = [spec.output], spec.input, spec.plant
    values += [spec.grid.feed.output] if spec.grid else []  # Each bus's voltage is bounded on this domain.
    if plant and any(prop.kind.needs_plant for prop in spec.properties):
        for i in plant.updated:
            if i < x.size and np.isinf(box[:, i]).any():
                raise NotClippedError(i, plant.next)
        # Between samples a state may be outside its range, and there it may move the kinks of an input.
        flowing, box = [i for i in plant.updated[: plant.rates] if i < x.size], box.copy()
        box[:, flowing] = np.abs(box[:, flowing]).max(axis=0) * [[-OVERSHOOT], [OVERSHOOT]]
        in_loops = nodes_of(*(prop.then for prop in spec.properties if prop.kind.has_trajectory))
        changing = [node.position for node in ir.ancestry(in_loops) if isinstance(node, Delta)]
        values.append(build.gather([x], [i for i in changing if i < x.size]))
        present = build.concat([x, Symbol(size=plant.ranges.size), spec.output])
        values += ir.substitute([plant.next], {plant.present: present})
    formulas = [spec.assumption, *(formula for prop in spec.properties for formula in (prop.when, prop.then))]
    formulas.append(spec.observation.in_range)
    cuts = (
        Atom(
            tuple(((x, i), weight) for i, weight in enumerate(cut.weights) if weight), cut.offset, cut.strict
        )
        for cut in spec.domain.halfspaces
    )
    tests = [*dict.fromkeys([*cuts, *(atom for formula in formulas for atom in atoms(formula))])]
    return saturating_box(x, (box[0], box[1]), values, tests)
