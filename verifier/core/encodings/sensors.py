"""Restates a property whose policy reads other values than the true ones, by adding inputs to the spec.

The result is an ordinary spec and property, so the encoding of each kind applies unchanged.

- With `fault`, a sensor gets an input for its reading, and a flag that is 1 if it has failed. The policy
  reads the one or the true value, as the flag says. `at_most` limits the flags' sum. In a closed loop the
  readings are free values, and the flags never change.
- With `perturb`, an input that the spec computes gets an input for its error. That is fixed at 0 and added to
  what the policy reads, and the property perturbs it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.derivative import dependencies
from verifier.core.network.intervals import intervals
from verifier.core.query.composing import product_domain, substituted
from verifier.core.query.definedness import may_be_undefined
from verifier.core.query.domain import Domain, Halfspace
from verifier.core.query.formula import nodes_of
from verifier.core.spec.faults import ERROR, FLAG, READING
from verifier.core.spec.kinds import Delta, Perturbation, ReadingError
from verifier.core.spec.names import canonical
from verifier.core.spec.spec import Fault, Plant, Property, Spec, Symbol, Variable
from verifier.core.spec.unbounded import with_finite_domain
from verifier.core.spec.variables import InputSection
from verifier.runtime.arrays import Flags
from verifier.runtime.errors import BadInputError

_ZERO, _ONE = Fraction(0), Fraction(1)


class _NewInput(NamedTuple):
    variable: Variable
    low: Fraction
    high: Fraction


def with_sensor_inputs(spec: Spec, prop: Property) -> Spec:
    """Returns the wider spec, whose only property is the restated one."""
    try:
        _require_general_policy(spec)
        wider = _with_faults(spec, prop, prop.fault) if prop.fault else _with_errors(spec, prop)
    except BadInputError as error:
        raise BadInputError(error.problem, spec.path, prop.line) from None
    return with_finite_domain(wider)  # The new readings may move the kinks of an unbounded input.


def _with_faults(spec: Spec, prop: Property, fault: Fault) -> Spec:
    """Gives the spec further inputs: what each failed sensor reads, and a flag for whether it has failed.

    A sensor needs no flag if nothing limits the faults, and failing includes reading the true value.
    """
    may_all_fail = fault.at_most == len(fault.ranges) and not prop.kind.holds_free_values()
    covered = _covered(spec, fault.ranges) if may_all_fail else set()
    flagged = [name for name in fault.ranges if name not in covered and not fault.all_have_failed]
    for name in flagged:
        if _inputs_read(spec, name)[[*spec.unbounded]].any():
            raise BadInputError(f"{name} may fail, so its true value needs a finite range")
    new = [_reading_input(spec, name, *ends) for name, ends in fault.ranges.items()]
    new += [_NewInput(Variable(FLAG.format(name), values=(_ZERO, _ONE)), _ZERO, _ONE) for name in flagged]
    widening = _Widening(spec, new)
    feed = widening.replaced(widening.true_feed, [*fault.ranges], widening.entries(READING, [*fault.ranges]))
    if flagged:
        has_failed = build.add(widening.entries(FLAG, flagged), -0.5)
        faulty, true = (build.gather([node], _places(spec, flagged)) for node in (feed, widening.true_feed))
        feed = widening.replaced(feed, flagged, build.select(has_failed, faulty, true))
    flags = [widening.position(FLAG, name) for name in flagged]
    wider = widening.spec_reading(feed, replace(prop, fault=None), {}, flags)
    if fault.at_most >= len(flags):
        return wider
    weights = tuple(-Fraction(i in flags) for i in range(wider.domain.size))
    limits = (*wider.domain.halfspaces, Halfspace(weights, Fraction(fault.at_most)))
    return replace(wider, domain=replace(wider.domain, halfspaces=limits))


def _with_errors(spec: Spec, prop: Property) -> Spec:
    kind = prop.kind
    assert isinstance(kind, Perturbation)
    names = [*kind.computed]
    widening = _Widening(spec, [_NewInput(Variable(ERROR.format(name)), _ZERO, _ZERO) for name in names])
    true = build.gather([widening.true_feed], _places(spec, names))
    feed = widening.replaced(widening.true_feed, names, build.add(true, widening.entries(ERROR, names)))
    positions = {name: widening.position(ERROR, name) for name in names}
    errors = {**kind.errors, **{positions[name]: ends for name, ends in kind.computed.items()}}
    deltas: dict[ir.Node, ir.Node] = {
        node: Delta(size=1, position=positions[node.name])
        for node in ir.ancestry(nodes_of(prop.when, prop.then))
        if isinstance(node, ReadingError)
    }
    return widening.spec_reading(feed, replace(prop, kind=Perturbation(errors)), deltas, [])


class _Widening:
    """Appends inputs to a spec's, and moves all that refers to a later position."""

    def __init__(self, spec: Spec, new: Sequence[_NewInput]) -> None:
        self._spec, self._new, self._count = spec, new, spec.input.size
        self._input = ir.Input(size=self._count + len(new))
        self._positions = {each.variable.name: i for i, each in enumerate(new, self._count)}
        # The conditions share these copies, so what they and the policy both read is computed once.
        shared = ir.ancestry([spec.model_input, *([spec.grid.quantities] if spec.grid else [])])
        true = build.gather([self._input], np.arange(self._count))
        self._copies = dict(zip(shared, ir.substitute(shared, {spec.input: true}), strict=True))
        self._copies[spec.input] = true
        self.true_feed = self._copies[spec.model_input]

    def position(self, role: str, name: str) -> int:
        return self._positions[role.format(name)]

    def entries(self, role: str, names: Sequence[str]) -> ir.Node:
        return build.gather([self._input], [self.position(role, name) for name in names])

    def replaced(self, feed: ir.Node, names: Sequence[str], values: ir.Node) -> ir.Node:
        """Returns the feed with these values in the places of these readings."""
        sources = np.arange(feed.size)
        sources[_places(self._spec, names)] = feed.size + np.arange(len(names))
        return build.gather([feed, values], sources)

    def spec_reading(
        self, feed: ir.Node, prop: Property, swaps: Mapping[ir.Node, ir.Node], held: Sequence[int]
    ) -> Spec:
        """Returns the spec whose policy reads this feed. The inputs in `held` never change in a loop."""
        spec, new = self._spec, self._new
        [output] = ir.substitute([spec.output], {spec.model_input: feed})
        if spec.input in ir.ancestry([output]):
            raise BadInputError("the model has been simplified with `observe`, so no reading can be changed")
        swaps = {**self._copies, **swaps, spec.output: output}
        for node in ir.ancestry(nodes_of(prop.when, prop.then)):
            if isinstance(node, Delta):
                swaps[node] = replace(node, position=self._moved(node.position))
        plant = None
        if spec.plant:
            plant, swaps[spec.plant.present] = self._plant(spec.plant, held)
        if grid := spec.grid:
            [flows] = ir.substitute([grid.feed.output], self._copies)
            grid = replace(
                grid, feed=ir.Network(self._input, flows), quantities=self._copies[grid.quantities]
            )
        limits = spec.observation.limits
        formulas = [spec.assumption, prop.when, prop.then, *limits.values()]
        assumption, when, then, *in_ranges = substituted(formulas, swaps)
        options = {i: each.variable.values or () for i, each in enumerate(new)}
        discrete = {i: values for i, values in options.items() if len(values) > 1}
        box = Domain(tuple(each.low for each in new), tuple(each.high for each in new), (), discrete)
        sections = (InputSection.model_construct(range=(each.low, each.high)) for each in new)
        return replace(
            spec,
            inputs=(*spec.inputs, *(each.variable for each in new)),
            input_sections=(*spec.input_sections, *sections),
            policy=ir.Network(self._input, output),
            domain=product_domain([spec.domain, box]),
            assumption=assumption,
            properties=(replace(prop, when=when, then=then),),
            observation=replace(
                spec.observation, feed=feed, limits=dict(zip(limits, in_ranges, strict=True))
            ),
            plant=plant,
            grid=grid,
        )

    def _moved(self, position: int) -> int:
        """Returns the new position of a value, in any list that begins with the inputs."""
        return position + len(self._new) * (position >= self._count)

    def _plant(self, plant: Plant, held: Sequence[int]) -> tuple[Plant, ir.Node]:
        """Returns the wider plant, and what stands for the old one's `present`."""
        present = Symbol(size=plant.present.size + len(self._new))
        before = build.gather([present], [*map(self._moved, range(plant.present.size))])
        following = [*ir.substitute([plant.next], {plant.present: before}), build.gather([present], held)]
        wider = replace(
            plant,
            updated=(*map(self._moved, plant.updated), *held),
            present=present,
            next=build.concat(following),
            delays={self._moved(position): steps for position, steps in plant.delays.items()},
        )
        return wider, before


def _reading_names(spec: Spec) -> list[str]:
    return [*map(canonical, spec.observation.sections or spec.input_names)]


def _places(spec: Spec, names: Sequence[str]) -> list[int]:
    """Finds these readings in the policy's feed. An older policy, with a spec of its own, may lack one."""
    places = {name: i for i, name in enumerate(_reading_names(spec))}
    if missing := [name for name in names if canonical(name) not in places]:
        raise BadInputError(f"this policy does not read {missing[0]}")
    return [places[canonical(name)] for name in names]


def _own_position(spec: Spec, name: str) -> int | None:
    """Returns a reading's position among the spec's inputs, or None if it is computed from them."""
    names = [*map(canonical, spec.input_names)]
    return names.index(canonical(name)) if canonical(name) in names else None


def _inputs_read(spec: Spec, name: str) -> Flags:
    read = dependencies(spec.model_input, _places(spec, [name]))
    return read.get(spec.input, np.zeros(spec.input.size, bool))


def _reading_input(spec: Spec, name: str, low: Fraction, high: Fraction) -> _NewInput:
    own = _own_position(spec, name)
    values = None if own is None else spec.inputs[own].values
    if values:
        values = tuple(value for value in values if low <= value <= high)
        low, high = values[0], values[-1]
    return _NewInput(Variable(READING.format(name), values=values), low, high)


def _covered(spec: Spec, ranges: Mapping[str, tuple[Fraction, Fraction]]) -> set[str]:
    """Lists the readings whose true value is surely defined, and within the range of their fault."""
    feed, stated = spec.model_input, spec.stated_domain
    ends: dict[str, tuple[Fraction | float, Fraction | float]] = {}
    if not spec.unbounded and not may_be_undefined([feed], spec.domain, spec.deployed):
        low, high = intervals([feed], spec.domain.outer_box, spec.deployed)[feed]
        places = zip(ranges, _places(spec, [*ranges]), strict=True)
        ends = {name: (float(low[i]), float(high[i])) for name, i in places}
    for name in ranges:
        if (own := _own_position(spec, name)) is not None:
            ends[name] = stated.lower[own], stated.upper[own]
    return {name for name, (low, high) in ends.items() if ranges[name][0] <= low and high <= ranges[name][1]}


def _require_general_policy(spec: Spec) -> None:
    """Refuses a policy whose rounding may have been dropped for the few values of a computed reading."""
    nodes = ir.ancestry(model.network.output for model in spec.models)
    if not any(isinstance(node, ir.ToInteger) for node in nodes):
        return
    is_continuous = [variable.values is None for variable in spec.inputs]
    for name in spec.observation.sections:
        if _own_position(spec, name) is None and not _inputs_read(spec, name)[is_continuous].any():
            problem = f"the model rounds, and {name} is computed from discrete values alone"
            raise BadInputError(f"{problem}, so no reading can be changed; make {name} a state")
