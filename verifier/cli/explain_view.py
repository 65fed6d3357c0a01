"""How the `explain` command prints its result. It fits a screen: long lists keep their first entries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from rich.console import RenderableType

from verifier.adjacency.ranking import ChangeKind
from verifier.adjacency.transitions import (
    Transition,
    describe_transition,
    gain_unit,
    point_text,
    rounded_point,
)
from verifier.analysis.explain import Explanation, FacetInequality
from verifier.cli.printing import table
from verifier.cli.wording import regions_heading
from verifier.core.spec.names import abridge
from verifier.report.phrases import percent, with_unit
from verifier.scanning.departures import TOLERANCE, Departure

Entry = TypeVar("Entry")

_FEW_INPUTS, _FEW_OUTPUTS = 4, 2
"""A policy with no more has its laws and rules written out."""
_ROWS, _ROWS_IF_LARGE, _OUTPUTS, _TERMS = 6, 3, 5, 3


class _View:
    def __init__(self, result: Explanation) -> None:
        self._result, self._spec = result, result.spec
        ends = zip(self._spec.input_names, self._spec.domain.lower, self._spec.domain.upper, strict=True)
        self._widths = {name: float(high - low) for name, low, high in ends}
        self._is_small = len(self._spec.inputs) <= _FEW_INPUTS and len(self._spec.outputs) <= _FEW_OUTPUTS
        has_room = result.smooth or (self._is_small and result.region is not None)
        self._rows = _ROWS if has_room else _ROWS_IF_LARGE
        self._is_abridged = not self._is_small

    def __iter__(self) -> Iterator[RenderableType]:
        result = self._result
        yield regions_heading(self._spec)
        yield self._place()
        yield from self._laws() if self._is_small else self._law_table()
        if result.region is None:
            yield from self._departures()
        if result.radius is not None:
            yield from self._shape()
        if not result.smooth:
            yield from self._neighbours()
        if not result.complete:
            yield f"\nIncomplete: {result.incomplete_because}. Neighbours, rules or measures may be missing."
        if self._is_abridged:
            yield "\n" * result.complete + "--json has all the terms and rows."

    def _first(self, entries: Sequence[Entry], most: int | None = None) -> tuple[Sequence[Entry], str]:
        """Returns the entries that are shown, and what their heading says of the rest."""
        shown = entries[: most or self._rows]
        self._is_abridged |= len(shown) < len(entries)
        return shown, f" ({len(shown)} of {len(entries):,})" * (len(shown) < len(entries))

    def _place(self) -> str:
        result = self._result
        values = [f"{name}={value:.12g}" for name, value in result.point.items()]
        point = " ".join(values) if self._is_small else abridge(values, _FEW_INPUTS)
        if result.smooth:
            return f"{point}. The policy is smooth, so it has no regions."
        if result.region is None:
            return f"{point} is in a region that has no number, as the whole graph is too large."
        return f"{point} is in region {result.region}."

    def _laws(self) -> Iterator[RenderableType]:
        yield "\nControl law"
        for output in self._spec.outputs:
            law = self._result.outputs[output.name]
            yield f"  {output.name} = {with_unit(f'{law.value:.6g}', output)} at the point"
            if self._result.smooth and output.values:
                continue
            stage = "linearised there" if self._result.smooth else "in the region"
            yield f"    {f'before its {law.squash}' if law.squash else stage}: {_sum(law.gains, law.bias)}"
            if law.squash:
                gains = ", ".join(f"{name} {gain:.4g}" for name, gain in law.squashed_gains.items())
                yield f"    gains after it, at the point: {gains}"

    def _law_table(self) -> Iterator[RenderableType]:
        outputs, rest = self._first(self._spec.outputs, _OUTPUTS)
        yield f"\nControl law at the point{rest}"
        rows = []
        for output in outputs:
            law = self._result.outputs[output.name]
            gains = (
                f"{name} {gain:.4g}{gain_unit(self._spec, output.name, name)}"
                for name, gain in self._largest(law.squashed_gains).items()
            )
            rows.append((output.name, with_unit(f"{law.value:.6g}", output), ", ".join(gains) or "none"))
        yield table(["output", "value", "largest gains, for their inputs' ranges"], rows, indent=1)

    def _largest(self, weights: Mapping[str, float]) -> dict[str, float]:
        """Keeps the terms that change most over their inputs' ranges."""
        names = sorted(filter(weights.__getitem__, weights), key=lambda n: -abs(weights[n]) * self._widths[n])
        return {name: weights[name] for name in names[:_TERMS]}

    def _departures(self) -> Iterator[RenderableType]:
        departures, rest = self._first(self._result.departures)
        if departures:
            yield f"\nWhere one input's move first leaves that law, found by sampling{rest}"
            rows = [self._departure(departure) for departure in departures]
            yield table(["move", "of its range", "there"], rows, indent=1)
        elif self._result.complete:
            yield f"\nNo single input was found to move an output {TOLERANCE:.0%} of its range off that law."

    def _departure(self, departure: Departure) -> tuple[str, str, str]:
        spec, name, law = self._spec, departure.input, self._result.outputs[departure.output]
        variable, output = (
            spec.inputs[spec.input_position(name)],
            spec.outputs[spec.output_names.index(departure.output)],
        )
        place = rounded_point(spec, self._result.point | {name: departure.at})[name]
        there = with_unit(f"{output.name} = {departure.value:.4g}", output)
        if not output.values:
            there += f", and its gain has gone from {law.squashed_gains[name]:.4g} to {departure.gain:.4g}"
        move = with_unit(f"{name} {'rises' if departure.distance > 0 else 'falls'} to {place}", variable)
        return move, percent(abs(departure.distance)), there

    def _shape(self) -> Iterator[RenderableType]:
        result = self._result
        rules, rest = self._first(result.rules)
        yield f"\nRules, the nearest first{rest}"
        rows = [
            (
                self._rule(rule),
                percent(rule.distance),
                "the domain" if rule.unit is None else f"neuron {rule.unit}",
            )
            for rule in rules
        ]
        yield table(["rule", "distance", "set by"], rows, indent=1)

        inputs = list(self._spec.inputs)
        if len(inputs) > self._rows:
            shares = {
                n: (b - a) / w if (w := self._widths[n]) else 1 for n, (a, b) in result.bounding_box.items()
            }
            inputs.sort(key=lambda variable: shares[variable.name])
        (shown, rest), share = self._first(inputs), result.inner_box_share
        inner = "" if share is None else f" (the inner one has {percent(share)} of the region's volume)"
        yield f"\nBoxes{rest and ', the narrowest inputs first'}{rest}{inner}"
        boxes = result.inner_box, result.bounding_box
        sides = [
            (v.name, *(with_unit("{:.6g} to {:.6g}".format(*box[v.name]), v) for box in boxes)) for v in shown
        ]
        yield table(["", "inside the region", "around it"], sides, indent=1)
        interval = result.volume_interval
        estimate = " (an estimate: {:.3g} to {:.3g})".format(*interval) if interval else ""
        volume = "" if result.volume is None else f"Volume {result.volume:.4g}{estimate}. "
        yield f"  {volume}The largest ball has the radius {result.radius:.4g}."

    def _rule(self, rule: FacetInequality) -> str:
        """Writes a rule's inequality, scaled so that the largest weight is 1."""
        weights = rule.weights if len(self._spec.inputs) <= _FEW_INPUTS else self._largest(rule.weights)
        lead, more = max(weights.values(), key=abs), sum(map(bool, rule.weights.values())) > len(weights)
        terms = _sum({name: weight / lead for name, weight in weights.items()}) + " + ..." * more
        return f"{terms} {'<=' if lead > 0 else '>='} {rule.bound / lead + 0.0:.6g}"

    def _neighbours(self) -> Iterator[RenderableType]:
        result = self._result
        neighbours, rest = self._first(result.neighbours)
        if not neighbours:
            yield from ["\nThe region has no neighbours."] * result.complete
            return
        yield f"\nNeighbours, the sharpest change first{rest}"
        rows = [[f"{step.cosine_distance:.3g}", self._change(step)] for step in neighbours]
        headers = ["cosine distance", "change"]
        if result.region is not None:
            numbers = (str(step.regions[1]) for step in neighbours if step.regions)
            headers, rows = ["region", *headers], [[n, *row] for n, row in zip(numbers, rows, strict=True)]
        if self._is_small:
            points = (point_text(self._spec, step.point, step.main_input) for step in neighbours)
            headers, rows = [*headers, "at"], [[*row, at] for row, at in zip(rows, points, strict=True)]
        yield table(headers, rows, indent=1)

    def _change(self, step: Transition) -> str:
        """Words a transition, without the gains before the output activation, which the JSON has."""
        plain = replace(step, gains=step.squashed_gains) if step.kind is ChangeKind.KINK else step
        return describe_transition(self._spec, plain if len({*plain.gains[step.main_input]}) > 1 else step)


def explanation_view(result: Explanation) -> Iterator[RenderableType]:
    return iter(_View(result))


def _sum(weights: Mapping[str, float], constant: float = 0.0) -> str:
    terms = [f"{weight:.6g}*{name}".removeprefix("1*") for name, weight in weights.items() if weight]
    terms += [f"{constant:.6g}"] * (bool(constant) or not terms)
    return " + ".join(terms).replace("-1*", "-").replace("+ -", "- ")
