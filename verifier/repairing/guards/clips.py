"""Builds the guards of continuous outputs: `min(max(output, floor), ceiling)`.

Where its condition is true, a ceiling is the property's bound less a margin. Outside, it rises along a ramp
with the distance from the condition, so the policy stays continuous and is soon left alone. Only `min` and
`max` lie between the model's own output and the guarded one. They do not round, so an output that meets no
limit keeps every bit, and the prover can compare each bound and ramp with the property without the network.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.derivative import first_jump
from verifier.core.network.evaluate import evaluate
from verifier.core.network.intervals import intervals
from verifier.core.query.formula import FALSE, TRUE, Atom, Formula, LinearSum, all_of, map_atoms
from verifier.core.query.rewriting import Rewriter
from verifier.core.spec.processing import postprocess, width
from verifier.core.spec.spec import Spec
from verifier.core.spec.terms import constant, variable, vector_of
from verifier.core.spec.variables import OutputSection
from verifier.repairing.guards.conditions import Comparisons, indicators, reduced
from verifier.repairing.guards.feed import Feed, is_curved, piecewise_linear
from verifier.repairing.guards.requirements import Limit
from verifier.repairing.request import CannotRepairError, squash_ends
from verifier.runtime.arrays import Floats

_AS_TANH: dict[str | None, tuple[int, int]] = {"tanh": (1, 0), "sigmoid": (2, 1)}
"""A factor and a shift for each squash f, with which `factor * f(z) - shift == tanh(z / factor)`."""

# Tuning: no verdict's soundness depends on these.
_CONSTANT_MARGIN, _LINEAR_MARGIN, _CURVED_MARGIN = 2.0**-16, 2.0**-12, 2.0**-9
"""As shares of an output's range. The looser the prover's bounds on a limit, the more room it needs."""
_LINEAR_OFFSET, _CURVED_OFFSET = 1 / 16, 1 / 2
"""A ramp begins this share of its width outside the condition, for the same reason."""
_TANH_KNOTS = 3.2 * np.sinh(np.linspace(-2, 2, 41)) / math.sinh(2)
_TANH_ERROR = Fraction(1, 512)
"""Between those knots, a chord is nearer than this to tanh, and so is 1 beyond the last."""
_SATURATED = 9.0, 1.1
"""One more knot, far along tanh and beyond its range, so that a limit which it cannot reach does nothing."""
_MOST_WHOLE = 2**10
"""The widest range of an output of whole numbers. Even float16 holds each of those."""
_MOST_STEPS = 32
"""The same, if a limit varies. Each value then gets a guard of its own."""


class GuardShape(NamedTuple):
    """The settings of guards, which the search varies if a guarded policy does not pass."""

    ramp: float
    """A limit gives way by its output's whole range within this share of the range of its condition."""
    margin_factor: float = 1.0
    """Multiplies the margins."""


class _Edge(NamedTuple):
    """A limit on a number that the model gives, before the spec's processing."""

    side: int
    bound: LinearSum
    when: Formula


class Clips:
    """Builds the guards of one policy's continuous outputs."""

    def __init__(
        self,
        spec: Spec,
        feed: Feed,
        outputs: ir.Node,
        sections: Sequence[OutputSection],
        signs: Mapping[tuple[int, int], int],
    ) -> None:
        """The limits read the policy's outputs as `outputs`. `signs` are from `slope_signs`."""
        self._spec, self._feed, self._outputs, self._sections = spec, feed, outputs, sections
        self._positions = np.cumsum([0, *map(width, sections)]).tolist()
        raw = spec.model.network.output
        self._reach = intervals([raw], (feed.box[0], feed.box[1]), deployed=False)[raw]
        self._signs = signs

    def guarded(self, limits: Sequence[Limit], order: Sequence[int], shape: GuardShape) -> dict[int, ir.Node]:
        """Returns a node for each number of the model's that has a limit, by its position.

        The limits of an output may read those before it in `order`, as they are once guarded.
        """
        nodes, feed = {}, self._feed
        for output in order:
            if (section := self._sections[output]).argmax:
                continue
            position = self._positions[output]
            value = build.entry(feed.input, feed.size + position)
            if own := [limit for limit in limits if limit.output == output]:
                is_whole = self.gives_whole_numbers(output)
                value = (
                    self._switched(value, own, shape.margin_factor)
                    if is_whole
                    else self._clipped(value, own, shape)
                )
                nodes[position] = value
            physical = Rewriter(deployed=False).expand([((postprocess(value, [section]), 0), Fraction(1))])
            feed.define((self._outputs, output), physical)
        return nodes

    def _clipped(self, value: ir.Node, limits: Sequence[Limit], shape: GuardShape) -> ir.Node:
        """Puts one continuous output between the floors and the ceilings of its limits."""
        section, feed = self._sections[limits[0].output], self._feed
        bounds = [feed.restate(limit.bound) for limit in limits]
        [own], sampled = evaluate([postprocess(value, [section])], feed.samples), feed.sampled(bounds)
        height = float(np.ptp(np.hstack([own, np.clip(sampled, *self._extent(own, section))]))) or 1.0
        edges = []
        for k, (limit, bound) in enumerate(zip(limits, bounds, strict=True)):
            opposite = [j for j, o in enumerate(limits) if o.side != limit.side and o.when == limit.when]
            gap = (limit.side * (sampled[:, [k]] - sampled[:, opposite])).min(initial=math.inf)
            when = self._keeping_slope_signs(feed.condition(limit.when), limit, bound)
            if when != FALSE and not _is_met_anyway(limit, section):
                edges.append(self._edge(limit, bound, when, shape.margin_factor * height, max(gap, 0) / 4))
        rise = height / abs(float(section.scale)) * (4 if section.squash == "sigmoid" else 1)
        for side, tighter in ((-1, build.maximum), (1, build.minimum)):
            ends = [self._ramped(edge, rise, shape) for edge in edges if edge.side == side]
            if varying := [end for end in ends if not isinstance(end, ir.Constant)]:
                value = tighter(value, reduced(build.concat(varying), tighter))
            if levels := [side * end.values.nearest[0] for end in ends if isinstance(end, ir.Constant)]:
                value = tighter(value, side * min(levels))
        return value

    def gives_whole_numbers(self, output: int) -> bool:
        """Tells whether it is a switch or a count. A ramp or a margin would give values in between."""
        position = self._positions[output]
        values = self._feed.samples[:, self._feed.size + position]
        is_whole = bool(np.all(values == np.rint(values)))
        return is_whole and first_jump(self._spec.model.network.output, position) is not None

    def _switched(self, value: ir.Node, limits: Sequence[Limit], margin_factor: float) -> ir.Node:
        """Limits an output of whole numbers by whole numbers, with a step in place of a ramp."""
        output, position = limits[0].output, self._positions[limits[0].output]
        section, (low, high) = self._sections[output], (end[position] for end in self._reach)
        most = _MOST_STEPS if any(limit.bound.weights for limit in limits) else _MOST_WHOLE
        if section.squash or not high - low < most:
            name = self._spec.output_names[output]
            raise CannotRepairError(
                f"{name} takes whole numbers, so it needs a range of less than {most} and no squash"
            )
        low, high = math.ceil(low), math.floor(high)
        values = sorted(section.scale * whole + section.offset for whole in range(low, high + 1))
        steps = [step for each in limits for step in _constant_limits(each, values)]
        for limit in steps:
            side = limit.side if section.scale > 0 else -limit.side
            bound = side * (limit.bound.offset - section.offset) / section.scale
            level = side * (math.ceil(bound) - 1 if limit.strict else math.floor(bound))
            if not _is_met_anyway(limit, section):
                applies = indicators([self._feed.condition(limit.when)], self._feed, margin_factor)
                end = build.select(build.add(applies, -0.5), level, high if side > 0 else low)
                value = build.minimum(value, end) if side > 0 else build.maximum(value, end)
        return value

    @staticmethod
    def _extent(values: Floats, section: OutputSection) -> tuple[float, float]:
        """Returns the part of the axis in which bounds count towards the output's range."""
        spread = float(np.ptp(values)) or abs(float(section.scale))
        return float(values.min()) - 4 * spread, float(values.max()) + 4 * spread

    def _keeping_slope_signs(self, when: Formula, limit: Limit, bound: LinearSum) -> Formula:
        """Drops each comparison whose ramp would have a slope of a sign that the spec forbids.

        A monotone output that meets a constant limit at the edge of the condition meets it beyond, too.
        """
        forbidden = set()
        for (output, i), sign in self._signs.items():
            if output == limit.output and not bound.weights:
                try:
                    fed = self._feed.restate(variable(self._spec.input, i))
                except CannotRepairError:
                    continue
                forbidden |= {
                    (entry, sign * limit.side * weight > 0) for entry, weight in fed.weights.items()
                }

        def kept(atom: Atom) -> Formula:
            (entry, weight), *others = atom.terms
            return TRUE if not others and (entry, weight > 0) in forbidden else atom

        return map_atoms(when, kept)

    def _edge(self, limit: Limit, bound: LinearSum, when: Formula, height: float, room: float) -> _Edge:
        """Moves a bound inwards by a margin of at most `room`, and undoes the spec's processing."""
        section, feed = self._sections[limit.output], self._feed
        side = limit.side if section.scale > 0 else -limit.side
        share = _CURVED_MARGIN if is_curved(bound) else _LINEAR_MARGIN if bound.weights else _CONSTANT_MARGIN
        margin = Fraction(min(share * height, room)) / abs(section.scale)
        bound = bound.minus(constant(section.offset)).times(1 / section.scale)
        if not bound.weights:
            return _Edge(side, constant(self._constant_bound(limit, side, bound.offset, margin)), when)
        bound = feed.at_most(bound.times(-side)).times(-side)
        bound = bound.minus(constant(side * (margin + Fraction(feed.rounding_errors([bound])[0]))))
        if section.squash:
            bound = self._before_squash(bound, side, section)
        return _Edge(side, bound, when)

    def _constant_bound(self, limit: Limit, side: int, bound: Fraction, margin: Fraction) -> Fraction:
        """Returns a number that the model's type holds. It stays within what the model could give before."""
        section, kind = self._sections[limit.output], self._feed.number_type
        if section.squash:
            factor, shift = _AS_TANH[section.squash]
            unit = factor * bound - shift
            if side * unit <= -1:
                raise CannotRepairError(f"the spec's {section.squash} never reaches this limit")
            unit -= side * min(factor * margin, (1 + side * unit) / 2)
            bound = Fraction(factor * math.atanh(max(min(float(unit), 1 - 2**-53), 2**-53 - 1)))
        else:
            end = self._reach[side < 0][self._positions[limit.output]]
            if math.isfinite(end) and (reach := side * (bound - Fraction(end))) >= 0:
                margin = min(margin, reach / 2 if reach > margin / 1024 else Fraction(0))
            bound -= side * margin
        held = np.array(kind.round(bound), kind.value)
        if side * (Fraction(float(held)) - bound) > 0 or (limit.strict and not margin):
            held = np.nextafter(held, np.array(-side * math.inf, kind.value))
        return Fraction(float(held))

    def _before_squash(self, bound: LinearSum, side: int, section: OutputSection) -> LinearSum:
        """Inverts tanh or sigmoid by chords, whose slopes have a sign that the prover can read."""
        factor, shift = _AS_TANH[section.squash]
        unit = bound.times(factor).minus(constant(shift + side * _TANH_ERROR))
        before = np.array([-_SATURATED[0], *_TANH_KNOTS, _SATURATED[0]])
        after = np.array([-_SATURATED[1], *np.tanh(_TANH_KNOTS), _SATURATED[1]])
        node, samples = vector_of([unit]), self._feed.samples
        box = np.hstack(
            [self._feed.box, np.full((2, samples.shape[1] - self._feed.size), np.inf) * [[-1], [1]]]
        )
        [low], [high] = intervals([node], (box[0], box[1]), deployed=False)[node]
        first = min(max(int(np.searchsorted(after, low)) - 1, 0), len(after) - 2)
        needed = slice(first, max(int(np.searchsorted(after, high)), first + 1) + 1)
        knots, slopes = after[needed], [*np.diff(before[needed]) / np.diff(after[needed]), 0]
        inverse = piecewise_linear(unit, [*map(Fraction, knots)], [*map(Fraction, slopes)])
        error = self._feed.rounding_errors([inverse])[0]
        return LinearSum.total([inverse, constant(Fraction(before[first] - side * error))]).times(factor)

    def _ramped(self, edge: _Edge, rise: float, shape: GuardShape) -> ir.Node:
        """Builds the floor or the ceiling of one limit."""
        side, bound, when = edge
        level = vector_of([bound]) if bound.weights else build.constant(bound.offset)
        if when == TRUE:
            return level
        tests = Comparisons.of([when], self._feed)
        widths = shape.ramp * tests.extents
        offsets = (
            widths * np.where(tests.are_curved, _CURVED_OFFSET, _LINEAR_OFFSET)
            + shape.margin_factor * tests.errors
        )
        ramps = [
            bound.minus(
                LinearSum.total([test, constant(Fraction(offset))]).times(Fraction(side * rise / length))
            )
            for test, offset, length in zip(tests.sums, offsets.tolist(), widths.tolist(), strict=True)
        ]
        looser, tighter = (build.maximum, build.minimum)[::side]
        return looser(tests.combined(when, vector_of(ramps), looser, tighter), level)


def _constant_limits(limit: Limit, values: Sequence[Fraction]) -> Iterator[Limit]:
    """Restates a limit on an output that takes only these rising values, as limits that do not vary.

    The output stops short of each value where that value breaks the limit. The one that is furthest
    inside the limit is always allowed, so that the output takes no new value.
    """
    if not limit.bound.weights:
        yield limit
        return
    for value in values[:: limit.side][1:]:
        breaks = constant(value).minus(limit.bound).times(limit.side).is_positive(strict=not limit.strict)
        yield limit._replace(bound=constant(value), strict=True, when=all_of([limit.when, breaks]))


def _is_met_anyway(limit: Limit, section: OutputSection) -> bool:
    """Tells whether the spec's clip or output activation meets the limit, whatever the model gives."""
    if limit.bound.weights:
        return False
    bound = limit.side * limit.bound.offset
    if section.clip:
        end = limit.side * section.clip[limit.side > 0]
        if end < bound or (end == bound and not limit.strict):
            return True
    ends = squash_ends(section)
    return bool(ends) and max(limit.side * end for end in ends) <= bound
