"""A loaded spec: the policy in physical units, its domain, and the properties to decide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from verifier.core.network import ir
from verifier.core.query.cancelled import keeping
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Formula, all_of
from verifier.core.query.query import Arithmetic, Query
from verifier.core.spec.definitions import Definitions
from verifier.core.spec.names import abridge, canonical, suggest
from verifier.core.spec.numbers import Number, read_number, write_number
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.spec.variables import InputSection, OutputSection
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError

if TYPE_CHECKING:
    from verifier.core.grid.grid import Grid
    from verifier.core.grid.quantities import Source
    from verifier.core.onnx.model import Model

# Tuning: but changing it invalidates stored certificates.
OVERSHOOT = 4
"""Between samples, a state is followed while it is at most this many times as large as its range allows."""


@dataclass(frozen=True)
class Variable:
    name: str
    unit: str = ""
    values: tuple[Fraction, ...] | None = None
    """For a discrete input or output: all that it can take, in rising order."""
    description: str = field(default="", compare=False)
    extent: tuple[Fraction, Fraction] | None = field(default=None, compare=False)
    """Its range as the file declares it, for reports. Proofs take theirs from the domain."""


@dataclass(frozen=True)
class StepLength:
    """The time from one action to the next."""

    length: Fraction
    unit: str


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Symbol(ir.Node):
    """Stands for numbers that the policy alone does not give. An encoding puts a network in its place."""


@dataclass(frozen=True, eq=False)
class Plant:
    """What the policy controls."""

    states: tuple[Variable, ...]
    """Those that the policy does not observe."""
    disturbances: tuple[Variable, ...]
    ranges: Domain
    """Of the states followed by the disturbances."""
    unobserved: Symbol
    """The states, as properties read them."""
    updated: tuple[int, ...]
    """Those with a `next`, as positions among the inputs followed by the states."""
    present: Symbol
    """The inputs, states, disturbances and outputs, in this order."""
    next: ir.Node
    """The updated values one step on. It reads `present` alone, so any policy can close the loop."""
    period: Fraction | None = None
    """The time that a step takes, if there are rates."""
    rates: int = 0
    """For the first so many updated values, `next` gives the rate. The others jump at the samples."""
    delays: Mapping[int, int] = field(default_factory=dict)
    """By position among the inputs and outputs: the steps until the policy reads it, or until it acts."""


@dataclass(frozen=True, eq=False)
class PlantGrid:
    """The AC grid of a plant. All that it reads is among the spec's inputs."""

    grid: "Grid"
    path: Path
    sources: tuple["Source", ...]
    """The loads, the static generators, the fixed powers, and then the injections."""
    injected_at: tuple[int, ...]
    """The bus of each injection."""
    factors: Mapping[str, tuple[Fraction, Fraction]]
    """By name: the range of each slack, load and static generator. One with a single value is no input."""
    feed: ir.Network
    """From the spec's inputs to each slack's voltage, followed by each source's factor."""
    names: tuple[str, ...]
    units: tuple[str, ...]
    quantities: ir.Node
    """Of the spec's inputs, with an entry for each name. The policies and the properties read this node."""


@dataclass(frozen=True, eq=False)
class Policy:
    """What the spec says of one policy."""

    model: "Model"
    file: str
    """As the spec names it. Another file may have been loaded in its place."""
    inputs: Mapping[str, InputSection]
    outputs: Mapping[str, OutputSection]


@dataclass(frozen=True)
class Observation:
    """How the model's inputs are computed from the spec's, which then include the plant's states."""

    sections: Mapping[str, InputSection] = field(default_factory=dict)
    """What the file says of each distinct input of the models, in order. Empty if they are the spec's."""
    feed: ir.Node | None = None
    """Those inputs in physical units."""
    limits: Mapping[str, Formula] = field(default_factory=dict)
    """By name: it is within the range that the spec gives it. A state at which one is not is a violation."""

    @property
    def in_range(self) -> Formula:
        return all_of(self.limits.values())


@dataclass(frozen=True)
class NearTrace:
    """The file whose rows `Domain.near` has."""

    name: str
    """As the spec gives it."""
    path: Path
    description: str
    """How it was read, in one line."""


@dataclass(frozen=True)
class Kind:
    """What a property says besides its `when` and `then`. The subclasses are in `kinds.py`.

    Code outside a kind's encoding and strategy asks these attributes, and never which subclass it has.
    """

    label: ClassVar[str]
    """Its name in `report.json`."""
    report_note: ClassVar[str] = ""
    """What an audit's report says beside each property of this kind."""
    when_label: ClassVar[str] = "When"
    """What that report calls its `when`."""
    verdict_note: ClassVar[str] = ""
    """What `check` prints after a `holds`."""
    vacuous_because: ClassVar[str] = "no point of the input ranges meets the assumptions and the `when`"
    """Why a `vacuous` showed nothing. An audit stores these words, so they are part of its format."""
    is_pointwise: ClassVar[bool] = False
    """One query over the spec's inputs states it. So it can be tested at a logged point, exported to
    SMT-LIB, and decided for a tree leaf by leaf."""
    needs_plant: ClassVar[bool] = False
    has_trajectory: ClassVar[bool] = False
    """Its counterexamples have time steps."""
    needs_neighbourhood: ClassVar[bool] = False
    """A stored counterexample is tried with a small box around it, since one point would not show it."""
    not_near_because: ClassVar[str] = ""
    """Why a spec with `near` cannot have it, if so."""

    def text(self, when: str, then: str) -> str:
        """Returns the property in words."""
        return f"when {when} then {then}" if when else then

    def demand(self, then: str, outputs: Sequence[Variable]) -> str:
        """Says what is required, for the reader of an audit's report. It is part of that format."""
        return then

    def default_name(self, when: str, then: str) -> str:
        return f"{then} when {when}" if when else then

    def sensor_errors(self) -> Mapping[int, tuple[Fraction, Fraction]]:
        """Returns the range of the error in the policy's reading of each input that has one."""
        return {}

    def computed_errors(self) -> Mapping[str, tuple[Fraction, Fraction]]:
        """Returns the same, by name, for the readings that are computed or that others are computed from."""
        return {}

    def counted_steps(self) -> tuple[int, ...]:
        """Returns the numbers of steps that its text names."""
        return ()

    def holds_free_values(self) -> bool:
        """Tells whether the plant's free values and disturbances keep their first value."""
        return False

    def scales_by_ranges(self) -> bool:
        """Tells whether it measures each input in units of its range, which must then be the stated one."""
        return False

    def restricted(self, prop: "Property", condition: Formula) -> "Property":
        """Returns the property where the inputs meet a condition. Whatever violates that violates `prop`."""
        return replace(prop, when=all_of([prop.when, condition]))


@dataclass(frozen=True)
class Fault:
    """The sensors that may fail. One that has not failed reads the true value."""

    ranges: Mapping[str, tuple[Fraction, Fraction]]
    """By the name of the policy's input: what it may read once it has failed."""
    at_most: int
    text: str
    """What it adds to the property's."""
    all_have_failed: bool = False
    """Only a stored counterexample is tried in this way; no key of a spec sets it."""


@dataclass(frozen=True)
class Property:
    """A requirement: `then` is true wherever `when` is, in the sense that its kind gives this."""

    name: str
    line: int
    kind: Kind
    when: Formula
    then: Formula
    when_text: str
    """Empty without a `when`."""
    then_text: str
    reads_policy: bool = True
    expects_violation: bool = False
    named_outputs: tuple[int, ...] = ()
    """Those whose deployed values it compares as it is written. Its formulas may have lost some."""
    fault: Fault | None = None
    when_parts: tuple[str, ...] = ()
    then_parts: tuple[str, ...] = ()
    """The conditions that `then_text` joins."""
    description: str = ""
    requirement: str = ""
    """The number or identifier that it has in the user's own documents."""

    @property
    def changes_readings(self) -> bool:
        """Its queries need inputs that the spec does not have (`core/encodings/sensors.py`)."""
        return self.fault is not None or bool(self.kind.computed_errors())

    @property
    def has_sensor_errors(self) -> bool:
        """It has a `perturb` or a `fault`."""
        return self.changes_readings or bool(self.kind.sensor_errors())

    @property
    def is_pointwise(self) -> bool:
        return self.kind.is_pointwise and not self.changes_readings

    @property
    def text(self) -> str:
        return self.kind.text(self.when_text, self.then_text) + (self.fault.text if self.fault else "")


@dataclass(frozen=True, eq=False)
class Spec:
    """A policy in physical units, the states that it can meet, and what it must do in them."""

    name: str
    path: Path
    model: "Model"
    """With several policies, the first one's."""
    arithmetic: Arithmetic
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    policy: ir.Network
    """From physical inputs to the spec's outputs, with the spec's operations around the model."""
    domain: Domain
    """The ranges, the linear assumptions and `near`."""
    assumption: Formula
    """The assumptions that the domain cannot express."""
    properties: tuple[Property, ...]
    input_sections: tuple[InputSection, ...]
    """What the file says of each input, with the numbers of any file that it names."""
    data_files: Mapping[str, Path]
    """The files that it reads besides the policies' models, by the name that each has in an audit."""
    carried: tuple[int, ...]
    """The inputs that are a recurrent policy's state. Their next values are the last outputs."""
    unbounded: Mapping[int, tuple[Fraction, Fraction]] = field(default_factory=dict)
    """The stated range of each input that has a narrower one in `domain`, beyond which nothing changes."""
    observation: Observation = Observation()
    warnings: tuple[str, ...] = ()
    """What is valid but probably not meant, each with its place."""
    plant: Plant | None = None
    grid: PlantGrid | None = None
    policies: tuple[Policy, ...] = ()
    """Empty if there is only one."""
    policy_files: Mapping[str, Path] = field(default_factory=dict)
    """The policies' files besides that of `model`, with their weights, named like `data_files`."""
    trace_layout: TraceSection = field(default_factory=TraceSection.model_construct)
    near: NearTrace | None = None
    mixes_rows: bool = False
    """The model's result for one row of a batch depends on the others. Verdicts are for a batch of one."""
    description: str = ""
    step: StepLength | None = None
    definitions: Definitions = field(default_factory=lambda: Definitions({}))
    """Those of `define` and `observe`, and the outputs of learnt models."""

    @property
    def deployed(self) -> bool:
        return self.arithmetic is Arithmetic.DEPLOYED

    @property
    def models(self) -> tuple["Model", ...]:
        """The distinct models of the policies."""
        return tuple(dict.fromkeys(policy.model for policy in self.policies)) or (self.model,)

    @property
    def model_names(self) -> str:
        return abridge(dict.fromkeys(model.path.name for model in self.models), 5)

    @property
    def parameter_count(self) -> int:
        """Of all policies together."""
        return sum(policy.model.parameter_count for policy in self.policies) or self.model.parameter_count

    @property
    def input(self) -> ir.Input:
        return self.policy.input

    @property
    def output(self) -> ir.Node:
        return self.policy.output

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.outputs)

    @property
    def model_input(self) -> ir.Node:
        """What the policy reads, in physical units."""
        return self.observation.feed or self.input

    @property
    def stated_domain(self) -> Domain:
        """The domain with its unbounded ranges. No engine can take it."""
        return self.domain.with_ranges(self.unbounded)

    def property_named(self, name: str) -> Property:
        return self._properties_by_name[name]

    @cached_property
    def _properties_by_name(self) -> dict[str, Property]:
        return {prop.name: prop for prop in self.properties}

    def query(self, prop: Property) -> Query:
        """Returns the query that states a pointwise property."""
        if not prop.is_pointwise:
            raise ValueError(f"{prop.name!r} is about more than one point, so no single query states it")
        when = all_of([self.assumption, prop.when])
        then, in_range = self.then_of(prop), self.observation.in_range
        then = then if in_range == TRUE else all_of([then, in_range])
        return Query(self.input, self.domain, then, when, self.arithmetic)

    def then_of(self, prop: Property) -> Formula:
        """Returns its `then`, made to read the outputs that the property names if they may be NaN."""
        named = [(self.output, i) for i in prop.named_outputs]
        kept = keeping(named, prop.then, self.domain, self.deployed)
        return prop.then if kept == TRUE else all_of([prop.then, kept])

    def input_position(self, name: str) -> int:
        names = [canonical(known) for known in self.input_names]
        if canonical(name) not in names:
            computed = (*self.observation.sections, *(self.grid.names if self.grid else ()))
            if canonical(name) in map(canonical, computed):
                raise BadInputError(f"{name} is computed from the states; choose from {abridge(names)}")
            raise BadInputError(f"unknown input {name!r}; {suggest(name, self.input_names)}")
        return names.index(canonical(name))

    def fix(self, values: Mapping[str, Number]) -> "Spec":
        """Returns the same spec on the slice where these inputs have these values."""
        return self.narrow({name: (value, value) for name, value in values.items()})

    def narrow(self, ranges: Mapping[str, tuple[Number, Number]]) -> "Spec":
        """Returns the same spec with these inputs kept to parts of their ranges."""
        stated = self.stated_domain
        lower, upper, discrete = list(stated.lower), list(stated.upper), dict(stated.discrete)
        for name, ends in ranges.items():
            i, (low, high) = self.input_position(name), map(read_number, ends)
            asked = write_number(low) if low == high else _interval(low, high)
            if low > high:
                raise BadInputError(f"the range {asked} of {name} is reversed")
            if max(low, lower[i]) > min(high, upper[i]):
                raise BadInputError(f"{name} = {asked} is outside its range, {_interval(lower[i], upper[i])}")
            lower[i], upper[i] = max(low, lower[i]), min(high, upper[i])
            if options := discrete.pop(i, None):
                kept = tuple(value for value in options if low <= value <= high)
                if not kept:
                    listed = abridge(map(write_number, options))
                    raise BadInputError(f"{name} = {asked} has none of its values, which are {listed}")
                lower[i], upper[i] = kept[0], kept[-1]
                if len(kept) > 1:
                    discrete[i] = kept
        narrowed = {i: (lower[i], upper[i]) for i in map(self.input_position, ranges)}
        domain = replace(self.domain.with_ranges(narrowed), discrete=dict(sorted(discrete.items())))
        unbounded = {i: ends for i, ends in self.unbounded.items() if i not in narrowed}
        return replace(self, domain=domain, unbounded=unbounded)


def _interval(low: Fraction, high: Fraction) -> str:
    return f"[{write_number(low)}, {write_number(high)}]"
