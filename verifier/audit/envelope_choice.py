"""Chooses which envelopes an audit shows: for each property, the setpoint and the input that matter."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from verifier.checking.envelopes.pieces import Subject
from verifier.core.encodings.envelopes import axes_of
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import Entry, Formula
from verifier.core.query.rewriting import Rewriter
from verifier.core.spec.kinds import Delta, Slope
from verifier.core.spec.spec import Property, Spec
from verifier.query.sampling import sample_states
from verifier.report.envelope_limits import MOST_PROPERTIES
from verifier.report.requirement import Requirement
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property

# Tuning
MOST_ENVELOPES = 6
_SMALL_POLICY = 20_000
"""Weights. For a larger policy, an envelope that shows no limit is not worth its time."""
_SAMPLES, _BINS = 1024, 16


NO_ROOM = "the pictures have no room for more"


@dataclass(frozen=True)
class Choice:
    subjects: dict[Subject, list[int]]
    """The envelopes, each with the positions of the properties whose limits it is to show."""
    left_out: dict[int, str]
    """By position: why no envelope is to show a property's limits. Empty if no property suits an envelope."""


def choose_envelopes(spec: Spec, seed: int) -> Choice:
    """Shares envelopes among the properties where it can. A setpoint that is only named gets one too."""
    chooser = _Chooser(spec, seed)
    first = spec.properties[: MOST_ENVELOPES * MOST_PROPERTIES]
    one_step = {k: prop for k, prop in enumerate(first) if not prop.kind.needs_plant}
    limits = [
        (k, *limit) for k, prop in one_step.items() if prop.is_pointwise for limit in chooser.limits(prop)
    ]
    # A limit that leaves no choice of input comes first, so that the others can join it.
    for position, output, axes, conditions in sorted(limits, key=lambda each: len(each[2]) or np.inf):
        chooser.add(output, axes, conditions, position)
    for prop in one_step.values() if spec.parameter_count <= _SMALL_POLICY else ():
        for output, axes in chooser.named(prop):
            if not any(subject.output == spec.output_names[output] for subject in chooser.subjects):
                chooser.add(output, axes, frozenset(), None)
    ranked = sorted(chooser.subjects.items(), key=lambda item: -len(item[1]))
    kept = {subject: sorted(positions)[:MOST_PROPERTIES] for subject, positions in ranked[:MOST_ENVELOPES]}
    drawable = {position for _, positions in ranked for position in positions}
    drawable |= {*range(len(first), len(spec.properties))}
    left_out = {
        k: NO_ROOM if k in drawable else _why_not(prop)
        for k, prop in enumerate(spec.properties)
        if ranked and not any(k in positions for positions in kept.values())
    }
    return Choice(kept, left_out)


def _why_not(prop: Property) -> str:
    if prop.kind.needs_plant:
        return "about the plant under control, and not about one setpoint"
    if prop.has_sensor_errors:
        return "about sensor errors, and the bands are for true readings"
    if not prop.is_pointwise:
        return "about how a setpoint changes, which a band of its values does not prove"
    return "not a limit on one setpoint along one input"


class _Chooser:
    def __init__(self, spec: Spec, seed: int) -> None:
        self._spec, self._seed = spec, seed
        self.subjects: dict[Subject, set[int]] = defaultdict(set)
        domain, rewriter = spec.domain, Rewriter(deployed=False)
        self._axes: dict[str, Entry] = {}
        self._reads: dict[str, frozenset[Entry]] = {}
        """The inputs or grid quantities that stand for each axis in a property's formulas."""
        for variable, entry in axes_of(spec).values():
            node, i = entry
            is_free = node is spec.input and domain.lower[i] < domain.upper[i] and not variable.values
            if is_free or (node is not spec.input and not spec.unbounded):
                is_plain = node is not spec.observation.feed
                read = [entry] if is_plain else rewriter.expand([(entry, Fraction(1))]).weights
                self._axes[variable.name], self._reads[variable.name] = entry, frozenset(read)

    def _entries(self, requirement: Requirement, formula: Formula) -> frozenset[Entry]:
        table = [(node, i) for node in requirement.nodes for i in range(node.size)]
        return frozenset(table[column] for column in requirement.columns_of(formula))

    def limits(self, prop: Property) -> Iterator[tuple[int, list[str], frozenset[Entry]]]:
        """Yields each output that a conjunct limits alone, the axes that suit it, and what `when` reads."""
        requirement = Requirement(self._spec, prop)
        conditions = self._entries(requirement, requirement.when)
        for part in requirement.parts:
            entries = self._entries(requirement, part)
            if len(outputs := {entry for entry in entries if entry[0] is self._spec.output}) != 1:
                continue
            others, rest = entries - outputs, conditions - outputs
            whole = [name for name, read in self._reads.items() if read and read == (others or rest)]
            if whole or not others:
                axes = whole or [name for name, read in self._reads.items() if read and read <= rest]
                yield next(iter(outputs))[1], axes, rest

    def named(self, prop: Property) -> Iterator[tuple[int, list[str]]]:
        """Yields each output that the property is about, with the input of its slope if it has one."""
        spec = self._spec
        for node in Requirement(spec, prop).symbols:
            if isinstance(node, Slope):
                yield node.output, [name for name in [spec.input_names[node.input]] if name in self._axes]
            elif isinstance(node, Delta) and node.position >= len(spec.inputs):
                yield node.position - len(spec.inputs), []
        yield from ((output, []) for output in prop.named_outputs)

    def add(
        self, output: int, axes: Sequence[str], conditions: frozenset[Entry], position: int | None
    ) -> None:
        """Takes one of the axes, or else one that the policy reads. One that is in use is preferred."""
        spec, name = self._spec, self._spec.output_names[output]
        readings = [each for each in spec.observation.sections or spec.input_names if each in self._axes]
        if not (axes := axes or readings or [*self._axes]):
            return
        for is_own in (True, False):
            used = {subject.against for subject in self.subjects if (subject.output == name) == is_own}
            if (shared := [axis for axis in axes if axis in used]) and (is_own or len(spec.policies) == 0):
                axes = shared
                break
        axis = axes[0] if len(axes) == 1 else max(axes, key=lambda each: self._influence(each, output))
        given = None
        if position is not None and not conditions <= self._reads[axis]:
            when = spec.properties[position].when
            given = next(
                k for k, prop in enumerate(spec.properties) if prop.is_pointwise and prop.when == when
            )
        self.subjects[Subject(name, axis, given)] |= set() if position is None else {position}

    @cached_property
    def _values(self) -> dict[object, Floats]:
        points = sample_states(self._spec.domain, _SAMPLES, self._seed)
        nodes = [*dict.fromkeys([self._spec.output, *(node for node, _ in self._axes.values())])]
        return dict(zip(nodes, evaluate(nodes, points), strict=True))

    @np.errstate(all="ignore")
    def _influence(self, axis: str, output: int) -> float:
        """Estimates the variance of the output's mean given this quantity: Sobol's first-order effect."""
        node, i = self._axes[axis]
        values = self._values[self._spec.output][self._values[node][:, i].argsort(kind="stable"), output]
        if len(values) < _BINS:
            return 0.0
        return float(np.nan_to_num(np.var([part.mean() for part in np.array_split(values, _BINS)])))
