"""Reads a spec's properties: the keys of each kind, and what they are turned into.

A new kind gets its keys in `PropertySection`, a subclass of `Kind` in `kinds.py`, and an entry in `_FORMS`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from verifier.core.network import ir
from verifier.core.query.formula import TRUE, Entry, nodes_of
from verifier.core.spec.conditions import ConditionReader, Conjunction
from verifier.core.spec.document import Place
from verifier.core.spec.faults import Reading, SensorCount, with_fault
from verifier.core.spec.kinds import (
    Aim,
    AtRest,
    ClosedLoop,
    Delta,
    EdgeLimit,
    Perturbation,
    Pointwise,
    ReadingError,
    Slope,
    Slopes,
)
from verifier.core.spec.names import expand_names
from verifier.core.spec.numbers import write_number
from verifier.core.spec.sections import (
    BadKeyError,
    Conditions,
    Identifiers,
    Limits,
    Number,
    Prose,
    Requirements,
    Section,
    Steps,
)
from verifier.core.spec.spec import Kind, Property, Variable
from verifier.runtime.errors import BadInputError


def _not_negative(value: Fraction) -> Fraction:
    if value < 0:
        raise ValueError("must be 0 or more")
    return value


def _cosine_limit(value: Fraction) -> Fraction:
    if not 0 <= value < 2:
        raise ValueError("must be at least 0 and below 2, which no kink reaches")
    return value


class PropertySection(Section):
    example = "{name: within the rating, then: q <= 0.4}"

    name: str = ""
    description: Prose = ""
    """What it asks for and why, for the readers of a report."""
    requirement: Identifiers = ""
    """Its number or identifier in your own documents, such as 4.10 or GC-7, or a list of them."""
    expect: Literal["holds", "violated"] = "holds"
    """`violated` marks a known violation. Test reports then fail only if it is no longer violated."""
    when: Conditions = Field(default=[])
    """The states that the property is about. All conditions of a list apply."""
    then: Requirements = Field(default=[])
    """What must be true in those states. It may use slope(output, input), or with `perturb` delta(output)."""
    perturb: Annotated[dict[str, Limits], Field(min_length=1)] = Field(default={})
    """The error added to each of these inputs: [lowest, highest], or one number for both signs."""
    fault: Annotated[dict[str, Reading], Field(min_length=1)] = Field(default={})
    """Any of these inputs may fail. The policy then reads anything in [lowest, highest], or one number."""
    at_most: SensorCount | None = None
    """With `fault`: how many of them fail at once."""
    start: Conditions = Field([], alias="from")
    """The states that the closed loop starts in."""
    invariant: Requirements = Field(default=[])
    """What must be true at every step, for ever."""
    depth: Steps | None = None
    """How many steps to search for a trajectory from `from`, if the invariant is not inductive."""
    reach: Requirements = Field(default=[])
    """What must be true at some step from 0 to `within`."""
    within: Steps | None = None
    always: Requirements = Field(default=[])
    """What must be true at every step from 0 to `steps`."""
    steps: Steps | None = None
    after: Steps = 0
    """With `always` or `invariant`: the condition is needed only from this step on."""
    hold: bool = False
    """Free states and disturbances keep their first value for the whole run."""
    at_rest: Requirements = Field(default=[])
    """What must be true in every steady state, for all constant free states and disturbances."""
    max_cosine_distance: Annotated[Number, AfterValidator(_cosine_limit)] | None = None
    """The sharpest kink allowed between neighbouring regions, from 0 (none) to below 2."""
    max_jump: Annotated[dict[str, Annotated[Number, AfterValidator(_not_negative)]], Field(min_length=1)] = (
        Field(default={})
    )
    """For each of these outputs, the largest jump allowed between neighbouring regions, in its own unit."""

    @property
    def given(self) -> list[str]:
        """The keys that are written, apart from those that any property may have."""
        written = self.model_fields_set - {"name", "description", "requirement", "expect"}
        return [field.alias or name for name, field in type(self).model_fields.items() if name in written]

    @property
    def main_key(self) -> str:
        """The key that states the requirement, and so decides the kind."""
        given = self.given
        if key := next((key for key in _FORMS if key in given), None):
            return key
        others = {*given} - {"at_most"}
        fitting = (key for key, form in _FORMS.items() if others <= {*form.needed, *form.optional})
        raise ValueError(f"the key {next(fitting, 'then')!r} is missing")

    @model_validator(mode="after")
    def _check_keys_fit(self) -> Self:
        given, main = self.given, self.main_key
        _, needed, optional = _FORMS[main]
        if "at_most" in given and not self.fault:
            raise BadKeyError("at_most", "`at_most` counts failed sensors, so it needs `fault`")
        if self.fault and self.perturb:
            raise BadKeyError("fault", "`fault` does not go with `perturb`; write two properties")
        for key in given:
            if key not in (main, *needed, *optional, "at_most"):
                others = " and ".join(f"`{other}`" for other in (*needed, *optional))
                raise BadKeyError(key, f"`{key}` does not go with `{main}`, which takes {others}")
        if missing := set(needed) - set(given):
            raise BadKeyError(main, f"`{main}` needs `{missing.pop()}`, a number of steps")
        if self.steps is not None and self.after > self.steps:
            raise BadKeyError("after", "`after` lies beyond `steps`, so the condition would never be needed")
        if "depth" in given and not {"from", "after"} & {*given}:
            raise BadKeyError(
                "depth", "`depth` needs `from`; without one, a single step settles an invariant"
            )
        return self


# Properties with `then`: pointwise, slopes and perturbations.


def _read_then(reader: ConditionReader, section: PropertySection, place: Place) -> Property:
    """Reads a property with `then`, which is pointwise, about slopes, or about a perturbation."""
    name, function = ("delta", _error_or_delta) if section.perturb else ("slope", _slope)
    scope = reader.scope_with(name, partial(function, reader))
    when = reader.read(section.when, (*place, "when"), scope)
    then = reader.read(section.then, (*place, "then"), scope, is_requirement=True)
    nodes = nodes_of(when.formula, then.formula)
    read = ir.ancestry(nodes, lambda node: () if node is reader.output else node.args)
    kind: Kind = Pointwise()
    outputs = when.outputs | then.outputs
    if section.perturb:
        kind = _read_errors(reader, section.perturb, (*place, "perturb"))
        errors = [node for node in read if isinstance(node, ReadingError)]
        if unperturbed := [node.name for node in errors if node.name not in kind.computed]:
            raise reader.error(
                f"delta({unperturbed[0]}) is always 0, since `perturb` does not name it", place
            )
        if not errors and not any(isinstance(node, Delta) for node in read):
            problem = "`perturb` has no effect without delta(...); plain names are the unperturbed values"
            raise reader.error(problem, place)
        outputs |= _changed_outputs(reader, when) | _changed_outputs(reader, then)
    elif any(isinstance(node, Slope) for node in read):
        if section.fault:
            raise reader.error("`fault` does not go with slope(...); write two properties", (*place, "fault"))
        # A `when` that chooses where slopes are limited is read over the reals.
        kind, outputs = Slopes(), then.outputs
    reads_policy = reader.output in read or not kind.is_pointwise
    if not reads_policy:
        reader.warn("this property depends on no output, so it says nothing about the policy", place)
    return replace(reader.property(kind, when, then, outputs, place), reads_policy=reads_policy)


def _changed_outputs(reader: ConditionReader, conditions: Conjunction) -> frozenset[int]:
    positions = (
        node.position - len(reader.inputs) for node, _ in conditions.named if isinstance(node, Delta)
    )
    return frozenset(position for position in positions if 0 <= position < len(reader.outputs))


def _slope(reader: ConditionReader, names: Sequence[str]) -> Entry:
    if len(names) != 2:
        raise BadInputError("write a slope as slope(output, input), with two names")
    if any(isinstance(node, ir.PowerFlow) for node in ir.ancestry([reader.output])):
        remedy = f"limit its change with `perturb` and delta({names[0]}), or use a spec without the grid"
        raise BadInputError(f"a policy that reads the grid has no slopes here; {remedy}")
    output, input = reader.position_of(names[0], reader.outputs, "an output"), _continuous(reader, names[1])
    require_continuous(reader.output, output, names[0])
    symbol = Slope(size=1, output=output, input=input, label=f"slope({', '.join(names)})")
    return reader.symbols.setdefault((Slope, output, input), symbol), 0


def require_continuous(output: ir.Node, position: int, name: str) -> None:
    """Refuses a slope of an output that may jump."""
    if jump := _first_jump(output, position):
        is_choice = isinstance(jump, ir.ArgMax)
        cause = "is a discrete choice" if is_choice else f"may jump at {jump.label or 'a test'}"
        remedy = f"limit its change with `perturb` and delta({name})"
        raise BadInputError(f"{name} {cause}, so it has no slope; {remedy}")


def _first_jump(output: ir.Node, position: int) -> ir.Node | None:
    from verifier.core.network.derivative import first_jump  # A pointwise spec does not need it.

    return first_jump(output, position)


def _delta(reader: ConditionReader, names: Sequence[str], states: Sequence[Variable] = ()) -> Entry:
    if len(names) != 1:
        raise BadInputError("write a change as delta(output), with one name")
    role = "an input, output or state" if states else "an input or output"
    position = reader.position_of(names[0], [*reader.inputs, *reader.outputs, *states], role)
    return reader.symbols.setdefault((Delta, position), Delta(size=1, position=position)), 0


def _error_or_delta(reader: ConditionReader, names: Sequence[str]) -> Entry:
    if len(names) != 1 or not reader.is_computed(names[0]):
        return _delta(reader, names)
    name = reader.reading(names[0]).name
    return reader.symbols.setdefault((ReadingError, name), ReadingError(size=1, name=name)), 0


def _read_errors(
    reader: ConditionReader, written: Mapping[str, tuple[Fraction, Fraction]], place: Place
) -> Perturbation:
    errors: dict[int, tuple[Fraction, Fraction]] = {}
    computed: dict[str, tuple[Fraction, Fraction]] = {}
    named: set[Variable] = set()
    for key, error in written.items():
        with reader.document.at(*place, key):
            for name in expand_names(key):
                if (reading := reader.reading(name)) in named:
                    raise BadInputError(f"{name} is perturbed twice; keep one range")
                named.add(reading)
                if reader.is_computed(name) and not reading.values:
                    computed[reading.name] = error
                else:
                    errors[_continuous(reader, name)] = error
    return Perturbation(errors, computed=computed)


def _continuous(reader: ConditionReader, name: str) -> int:
    """Returns the position of an input, which must not be discrete."""
    position = reader.position_of(name, reader.inputs, "an input")
    if reader.inputs[position].values:
        raise BadInputError(f"{name} is discrete, so it cannot change by a little; give it a range")
    return position


# Closed-loop properties.


def _read_closed_loop(reader: ConditionReader, section: PropertySection, place: Place) -> Property:
    aim = Aim(section.main_key)
    scope = reader.scope_with_states(aim, place)
    start = reader.read(section.start, (*place, "from"), scope)
    states = reader.plant.states if reader.plant else ()
    scope = reader.scope_with("delta", partial(_delta, reader, states=states), scope)
    condition = reader.read(getattr(section, aim), (*place, aim), scope, is_requirement=True)
    steps = {Aim.INVARIANT: section.depth, Aim.REACH: section.within, Aim.ALWAYS: section.steps}[aim]
    kind = ClosedLoop(aim, "from" in section.given, steps, section.after, section.hold)
    outputs = start.outputs | condition.outputs | _changed_outputs(reader, condition)
    return reader.property(kind, start, condition, outputs, place)


def _read_at_rest(reader: ConditionReader, section: PropertySection, place: Place) -> Property:
    from verifier.core.spec.rates import rate_that_may_jump  # A pointwise spec does not need it.

    scope = reader.scope_with_disturbances("at_rest", place)
    if reader.plant and (position := rate_that_may_jump(reader.plant)) is not None:
        name = (*reader.inputs, *reader.plant.states)[position].name
        raise reader.error(
            f"the rate of {name} may jump as the state moves. The plant can then stick on the jump, as with "
            "dry friction, where no rate is zero and `at_rest` would miss it; write the rate with min, max "
            "or a steep tanh, or ask for an `invariant` with `after`",
            place,
        )
    when = reader.read(section.when, (*place, "when"), scope)
    then = reader.read(section.at_rest, (*place, "at_rest"), scope, is_requirement=True)
    return reader.property(AtRest(), when, then, when.outputs | then.outputs, place)


# Limits on the edges of the neighbourhood graph.


def _read_edge_limit(reader: ConditionReader, section: PropertySection, place: Place) -> Property:
    when = reader.read(section.when, (*place, "when"))
    cosine, outputs = section.max_cosine_distance, reader.outputs
    jumps: dict[int, Fraction] = {}
    for key, limit in section.max_jump.items():
        with reader.document.at(*place, "max_jump", key):
            for name in expand_names(key):
                if (position := reader.position_of(name, outputs, "an output")) in jumps:
                    raise BadInputError(f"{name} has two limits; keep one")
                jumps[position] = limit
                if not _first_jump(reader.output, position):
                    reader.warn(f"{name} never jumps, so this always holds; use `max_cosine_distance`", place)
    text = "max_jump of " + ", ".join(
        f"{outputs[i].name} {write_number(limit)}" for i, limit in jumps.items()
    )
    if cosine is not None:
        text = f"max_cosine_distance {write_number(cosine)}"
        if all(output.values for output in outputs):
            problem = "every output is discrete and has no kinks, so this always holds; use `max_jump`"
            reader.warn(problem, place)
    return reader.property(EdgeLimit(cosine, jumps), when, Conjunction(TRUE, text), (), place)


class _Form(NamedTuple):
    """How a property with one main key is read, and which other keys it takes."""

    read: Callable[[ConditionReader, PropertySection, Place], Property]
    needed: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


_FORMS = {
    "then": _Form(_read_then, optional=("when", "perturb", "fault")),
    "invariant": _Form(_read_closed_loop, optional=("from", "depth", "after", "hold", "fault")),
    "reach": _Form(_read_closed_loop, needed=("within",), optional=("from", "hold", "fault")),
    "always": _Form(_read_closed_loop, needed=("steps",), optional=("from", "after", "hold", "fault")),
    "at_rest": _Form(_read_at_rest, optional=("when", "fault")),
    "max_cosine_distance": _Form(_read_edge_limit, optional=("when",)),
    "max_jump": _Form(_read_edge_limit, optional=("when",)),
}


def read_properties(reader: ConditionReader, sections: Sequence[PropertySection]) -> tuple[Property, ...]:
    """Reads a spec's properties, whose names must differ."""
    named: dict[str, Property] = {}
    for position, section in enumerate(sections):
        place = "properties", position
        prop = _FORMS[section.main_key].read(reader, section, place)
        if section.fault:
            prop = with_fault(reader, prop, section.fault, section.at_most, (*place, "fault"))
        name = " ".join(section.name.split()) or prop.name
        if name in named:
            problem = f"the property on line {named[name].line} is also called {name!r}"
            raise reader.error(f"{problem}; give each its own `name`", place)
        named[name] = replace(
            prop,
            name=name,
            description=section.description,
            requirement=section.requirement,
            expects_violation=section.expect == "violated",
        )
    return tuple(named.values())
