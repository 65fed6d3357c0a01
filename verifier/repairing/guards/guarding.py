"""Puts guards into a policy's file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.evaluate import evaluate
from verifier.core.network.magnitudes import magnitudes
from verifier.core.query.composing import substituted
from verifier.core.query.formula import TRUE, all_of
from verifier.core.spec.processing import postprocess, preprocess, width
from verifier.core.spec.spec import Spec
from verifier.core.spec.terms import variable
from verifier.network.onnx_io.inserting import EditedModel
from verifier.query.membership import satisfies
from verifier.repairing.guards.clips import Clips, GuardShape
from verifier.repairing.guards.feed import Feed
from verifier.repairing.guards.masks import penalties
from verifier.repairing.guards.requirements import Ban, Limit, Requirements, limits_outputs, slope_signs
from verifier.repairing.request import CannotRepairError
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import UnsupportedModelError
from verifier.runtime.numerics import thinned
from verifier.spec.output_sections import output_sections
from verifier.surrogate.actions import argmax_of

# Tuning: no verdict's soundness depends on these.
_MOST_STATES = 20_000
_STEEPER, _MOST_STEEPENINGS = 4.0, 3
_NEARLY_LEAST, _NEGLIGIBLE = 1.1, 1e-3
"""A ramp is steep enough if the policy changes by at most `_NEARLY_LEAST` times what it would with the
steepest one, plus the share `_NEGLIGIBLE` of the output's range."""


@dataclass(frozen=True)
class Guard:
    """What a file enforces for one property."""

    property_name: str
    outputs: tuple[str, ...]
    kind: str
    """`limit` or `mask`."""


class Guarding:
    """The guards that a spec's properties allow for its policy."""

    def __init__(self, spec: Spec, states: Floats, first_gives_way: bool = False) -> None:
        """`states` are those on which the policy is to change as little as possible.

        Where a property limits several outputs together, the last gives way, unless `first_gives_way`.
        """
        self._spec, self._file = spec, EditedModel(spec.model)
        self._states = thinned(states, _MOST_STATES)
        self._sections = output_sections(spec)
        self._starts = np.cumsum([0, *map(width, self._sections)]).tolist()
        self.requirements: dict[str, list[Limit | Ban]] = {}
        """By the name of each property that a guard can enforce."""
        self.refusals: dict[str, str] = {}
        """Why none can, for the other properties that limit the outputs at single states."""
        self._order = [*range(len(self._sections))][:: -1 if first_gives_way else 1]
        derived = Requirements(
            spec, self._states, [*self._order, *range(len(self._order), len(spec.outputs))]
        )
        self._outputs = derived.outputs
        self._feed = Feed(spec, self._starts[-1], self._file.number_type)
        self._clips = Clips(spec, self._feed, derived.outputs, self._sections, slope_signs(spec))
        for prop in filter(limits_outputs, spec.properties):
            try:
                self.requirements[prop.name] = self._tried(derived.of(prop))
            except (CannotRepairError, UnsupportedModelError) as error:
                self.refusals[prop.name] = getattr(error, "problem", str(error))

    def _tried(self, found: list[Limit | Ban]) -> list[Limit | Ban]:
        """Builds the guards of one property, to learn whether that can be done."""
        if not found:
            raise CannotRepairError("it asks nothing of the outputs")
        for each in found:
            if each.output >= len(self._sections):
                raise CannotRepairError("it limits the policy's own state")
        self._networks(found, GuardShape(1.0))
        return found

    def guards(self, names: Collection[str]) -> tuple[Guard, ...]:
        return tuple(
            Guard(
                name,
                tuple(self._spec.output_names[i] for i in sorted({each.output for each in found})),
                "mask" if isinstance(found[0], Ban) else "limit",
            )
            for name, found in self.requirements.items()
            if name in names
        )

    def has_ramps(self, names: Collection[str]) -> bool:
        limited = {
            each.output for each in self._chosen(names) if isinstance(each, Limit) and each.when != TRUE
        }
        return not all(map(self._clips.gives_whole_numbers, limited))

    def couples_outputs(self) -> bool:
        """Tells whether a limit of one output reads another."""
        bounds = (each.bound for each in self._chosen(self.requirements) if isinstance(each, Limit))
        return self._outputs in ir.ancestry(node for bound in bounds for node, _ in bound.weights)

    def _chosen(self, names: Collection[str]) -> list[Limit | Ban]:
        return [each for name, found in self.requirements.items() if name in names for each in found]

    def content(self, names: Collection[str], shape: GuardShape) -> bytes:
        """Returns the file with guards for these properties."""
        feed, x = self._feed, self._feed.input
        output, added = self._networks(self._chosen(names), shape)
        if self._spec.unbounded:
            # A spec may leave a range open only if nothing changes beyond some box.
            x = ir.Input(size=x.size)
            inputs, outputs = (build.gather([x], k) for k in np.split(np.arange(x.size), [feed.size]))
            swaps: dict[ir.Node, ir.Node] = {
                feed.input: build.concat([build.clip(inputs, *feed.box), outputs])
            }
            added = dict(zip(added, ir.substitute(added.values(), swaps), strict=True))
            output = output and ir.substitute([output], swaps)[0]
        return self._file.with_inserted(x, output, added)

    def _networks(
        self, found: Sequence[Limit | Ban], shape: GuardShape
    ) -> tuple[ir.Node | None, dict[int, ir.Node]]:
        """Builds the model's new output, and the penalties for each argmax in the file, by its position."""
        feed, in_file = self._feed, {}
        changed = self._clips.guarded([each for each in found if isinstance(each, Limit)], self._order, shape)
        for output in sorted({each.output for each in found if isinstance(each, Ban)}):
            bans = [each for each in found if isinstance(each, Ban) and each.output == output]
            argmax, start = argmax_of(self._spec, output), self._starts[output]
            assert argmax is not None
            if self._sections[output].argmax:
                scores = build.gather(
                    [self._spec.model.network.output], np.arange(start, self._starts[output + 1])
                )
            else:
                scores = self._file.scores_behind(start)
            largest = float(
                np.nan_to_num(magnitudes([scores], (feed.box[0], feed.box[1]))[scores], nan=np.inf).max()
            )
            added = penalties(bans, argmax.actions, largest, feed, shape.margin_factor)
            if self._sections[output].argmax:
                masked = build.add(
                    build.gather([feed.input], feed.size + start + np.arange(added.size)), added
                )
                changed |= {start + k: build.entry(masked, k) for k in range(added.size)}
            else:
                in_file[start] = added
        entries = [changed.get(k) or build.entry(feed.input, feed.size + k) for k in range(self._starts[-1])]
        return build.concat(entries) if changed else None, in_file

    def _actions(self, names: Collection[str], shapes: Sequence[GuardShape]) -> list[Floats]:
        """Returns the actions at the states: the policy's own, and then with the limits of each shape."""
        limits = [each for each in self._chosen(names) if isinstance(each, Limit)]
        own = build.gather([self._feed.input], self._feed.size + np.arange(self._starts[-1]))
        guarded = [self._networks(limits, shape)[0] or own for shape in shapes]
        return evaluate([postprocess(node, self._sections) for node in (own, *guarded)], self._fed_states)

    @cached_property
    def _fed_states(self) -> Floats:
        """The states as points of the feed's input."""
        [feeds] = evaluate([preprocess(self._spec.model_input, self._feed.sections)], self._states)
        return np.hstack(
            [feeds, evaluate([self._spec.model.network.output], feeds)[0][:, : self._starts[-1]]]
        )

    def gentlest_ramp(self, names: Collection[str], widest: float) -> float:
        """Chooses the widest ramp that changes the policy little more than a much steeper one would."""
        if not self.has_ramps(names):
            return widest
        ramps = [widest * _STEEPER**-k for k in range(_MOST_STEEPENINGS + 1)]
        before, *after = map(np.nan_to_num, self._actions(names, [*map(GuardShape, ramps)]))
        changes = np.sqrt(np.square(np.array(after) - before).mean(axis=1))
        enough = _NEARLY_LEAST * changes[-1] + _NEGLIGIBLE * np.ptp(before, axis=0)
        return next(ramp for ramp, change in zip(ramps, changes, strict=True) if np.all(change <= enough))

    def cost(self, names: Collection[str], shape: GuardShape) -> tuple[int, float]:
        """Counts the states at which limits are still broken, and sums the outputs' relative changes."""
        before, after = map(np.nan_to_num, self._actions(names, [shape]))
        points = np.hstack([self._states, after, np.zeros((len(after), len(self._spec.carried)))])
        x, count, broken = ir.Input(size=points.shape[1]), len(self._spec.inputs), 0
        parts = (build.gather([x], k) for k in np.split(np.arange(x.size), [count]))
        swaps = dict(zip((self._spec.input, self._outputs), parts, strict=True))
        for each in self._chosen(self.requirements):
            if isinstance(each, Limit):
                excess = variable(self._outputs, each.output).minus(each.bound).times(each.side)
                [is_broken] = substituted([all_of([each.when, excess.is_positive(strict=True)])], swaps)
                broken += int(satisfies(is_broken, points).sum())
        spans = np.ptp(before, axis=0)
        return broken, float((np.abs(after - before).mean(axis=0) / np.where(spans > 0, spans, 1)).sum())
