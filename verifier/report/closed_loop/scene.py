"""Gathers all that the picture of one closed-loop property shows, and says in words what that is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from verifier.core.encodings.closed_loop.encoding import ClosedLoopEncoding
from verifier.core.encodings.closed_loop.trajectories import Ending, Trajectory
from verifier.core.encodings.obligations import Obligations
from verifier.core.query.formula import Formula
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Property, Spec, StepLength
from verifier.query.scores import scores_of
from verifier.report.closed_loop.bands import proved_hull, quick_hull, ranges_in
from verifier.report.closed_loop.quantities import Quantities, Quantity
from verifier.report.closed_loop.runs import Run, Runs
from verifier.report.phrases import amount
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.strategies.results import PropertyResult

_INVARIANT_STEPS = 40
"""The picture of an invariant has at least so many steps, and twice as many as come before it is due."""
_LEAST_STEPS = 10
"""That of a violation has at least so many, and twice as many as the counterexample, within the horizon."""
_MOST_WIDTH = 2
"""A quick enclosure ends where a state's range is so many times the span of its runs and its limits."""
_UNSEEN = 1e-3
"""Of that span. A band may cross a limit by so much, as it does by its own rounding."""
_LEAST_BAND_STEPS = 3
"""A quick enclosure that ends before this step is not drawn."""


class Source(Enum):
    """Where a band comes from. Each value describes the band in a caption."""

    PROOF = "Blue band: every possible run is proved to lie in it at each step"
    LIMITS = "Blue band: the limits themselves, between which every run is proved to stay"
    QUICK = "Grey band: a rough outline, no part of a proof, of where a run can be at each step"


@dataclass(frozen=True)
class LoopScene:
    """Times are in steps."""

    quantities: Sequence[Quantity]
    left_out: int
    """The number of quantities for which there is no room."""
    plane: tuple[Quantity, Quantity] | None
    condition: Formula
    """Over the named values, of which there are `columns`."""
    columns: int
    period: float | None
    reaches: bool
    after: int
    """The condition is due from this step on."""
    steps: int
    goes_on: bool = False
    """The property is about later steps too."""
    path: Run | None = None
    """A counterexample, or the step out of an invariant that is not inductive."""
    fault: Run | None = None
    """Its last point, or that at which it comes nearest to a goal."""
    is_escape: bool = False
    runs: Sequence[Run] = ()
    band: dict[str, Floats] = field(default_factory=dict)
    """By the name of a quantity: [step, low and high]."""
    source: Source = Source.QUICK
    is_band_cut: bool = False
    """Some trajectories may go on beyond the band."""
    is_hurried: bool = False
    """The budget was spent, so the runs or the band may be missing."""
    settles: bool = False
    """The path is a simulated run into a steady state, and the condition is due only there."""
    step_length: StepLength | None = None

    @property
    def band_steps(self) -> int:
        """The last step that has a band, or -1."""
        return max(map(len, self.band.values()), default=0) - 1

    @property
    def caption(self) -> str:
        """It has none of the user's words."""
        return " ".join(self._sentences())

    def _sentences(self) -> Iterator[str]:
        if self.is_escape:
            yield "Black: a step that leaves the limits, from a state that operation may never reach."
        elif self.settles:
            run = "a simulated run that settles in " * bool(self.steps)
            yield f"Black: {run}the failing steady state. The orange dot is what fails."
        elif self.path:
            between = ", simulated between the steps" * bool(self.period)
            place = "where it falls short of the goal" if self.reaches else "on what fails"
            yield f"Black: the failing run{between}, with an orange dot {place}."
        if self.band:
            yield f"{self.source.value}{' until it reaches the goal' * self.reaches}."
            if self.is_band_cut:
                yield f"It ends at {self.instant(self.band_steps)}."
        if self.runs:
            last = max(int(run.steps[-1]) for run in self.runs)
            ends = " up to the goal" if self.reaches else f" up to step {last}" * (last < self.steps)
            yield f"Thin lines: simulated runs{ends}, which prove nothing."
        due = ", due at rest" if self.settles else f", due from {self.instant(self.after)}" * bool(self.after)
        yield f"{'Green: the goal' if self.reaches else 'Orange lines: the limits'}{due}."
        if not self.settles:
            yield "Dotted, if near: the ends of a covered range."
        if any(each.is_margin for each in self.quantities):
            yield "A margin is the room left to a limit, and negative where that is broken."
        if self.plane and self.after and not self.reaches:
            yield "Green in the plane: where the condition is true."
        if self.plane and self.band and self.source is not Source.LIMITS:
            yield "A box in the plane may overlap a limit that the runs inside it keep."
        if self.goes_on and not self.path:
            yield f"The first {self.steps} steps are shown."
        if self.left_out:
            yield "Only the quantities that matter most are shown."
        if self.is_hurried:
            yield "The runs or the band may be missing, since drawing was cut short."

    def instant(self, step: int) -> str:
        return f"time {step * self.period:.6g} (step {step})" if self.period else f"step {step}"

    @property
    def time_label(self) -> str:
        length = self.step_length
        if not (length and length.unit):
            return "time" if self.period else "step"
        return f"time ({length.unit})" if self.period else f"step ({amount(length.length, length.unit)} each)"

    def miss_of(self, quantity: Quantity) -> tuple[float, float] | None:
        """Returns the value at fault and the limit, or the end of the range, that it is beyond."""
        if not (self.fault and quantity.is_at_fault):
            return None
        value = float(quantity.at(self.fault.named)[0])
        for low, high in (quantity.limits, quantity.ends or quantity.limits):
            if value <= low or value >= high:
                return value, low if value <= low else high
        return None


def scenes_of(
    spec: Spec,
    prop: Property,
    result: PropertyResult,
    most_panels: int,
    budget: Budget,
    is_brief: bool = False,
) -> Iterator[LoopScene]:
    """Yields the step out of an invariant, if there is one, and then what happens from the start, if any.

    The scenes depend on the result alone. Once the budget is spent, they have only what the result has.
    With `is_brief`, a counterexample has no band.
    """
    if result.verdict is Verdict.VACUOUS:
        return
    encoding = Obligations(spec, prop).encoding.whole
    assert isinstance(encoding, ClosedLoopEncoding)
    quantities, kind, period = Quantities(encoding), encoding.kind, encoding.loop.plant.period
    lines = Runs(encoding, quantities)

    def first_scene(steps: int, path: Trajectory | None, is_escape: bool = False) -> LoopScene:
        plane = quantities.plane
        line, fault = lines.replayed(path, is_from_start=not is_escape) if path else (None, None)
        if line and path and path.ending is Ending.NOT_REACHED:
            fault = _nearest_to_goal(line, quantities.condition)
        return LoopScene(
            *quantities.chosen(most_panels - bool(plane), path, fault.named if fault else None),
            plane=plane,
            condition=quantities.condition,
            columns=len(quantities.variables),
            period=float(period) if period else None,
            reaches=encoding.reaches,
            after=0 if is_escape else kind.after,
            steps=steps,
            goes_on=encoding.is_invariant,
            path=line,
            fault=fault,
            is_escape=is_escape,
            step_length=spec.step,
        )

    if result.escape:
        yield first_scene(len(result.escape.steps) - 1, result.escape, is_escape=True)
    steps = max(_INVARIANT_STEPS, 2 * kind.after) if encoding.is_invariant else kind.steps or 0
    if result.trajectory:
        last = len(result.trajectory.steps) - 1
        steps = min(max(_LEAST_STEPS, 2 * last), max(steps, last))
    scene = first_scene(steps, result.trajectory)
    if not scene.quantities:
        return
    if not budget.spent:
        scene = replace(scene, runs=lines.simulated(steps, scene.quantities[0], budget))
    if not (is_brief and scene.path):
        scene = _with_band(scene, encoding, quantities, result, budget)
    if scene.path or scene.runs or scene.band:
        yield replace(scene, is_hurried=budget.spent)


def _nearest_to_goal(run: Run, goal: Formula) -> Run:
    samples = np.flatnonzero(run.is_sample)
    scores = np.nan_to_num(scores_of([goal], run.named[samples])[0], nan=-np.inf)
    nearest = samples[[scores.argmax()]]
    return Run(run.steps[nearest], run.named[nearest], run.is_sample[nearest])


def _with_band(
    scene: LoopScene,
    encoding: ClosedLoopEncoding,
    quantities: Quantities,
    result: PropertyResult,
    budget: Budget,
) -> LoopScene:
    """Adds the proof's sets if they cover all steps, or else a quick enclosure or the proved limits."""
    plan, is_kept = result.plan, result.verdict is Verdict.HOLDS and not encoding.reaches
    source, hull = Source.PROOF, None
    if plan and plan.argument == "reachability" and not plan.induction_steps:
        hull = proved_hull(encoding, plan, budget) if result.reachable is None else result.reachable
    if hull is None and not budget.spent:
        source, hull = Source.QUICK, quick_hull(encoding, scene.steps, budget)
    if hull is not None:
        shown = [each for each in scene.quantities if not each.is_cause]
        band = ranges_in(hull[: scene.steps + 1], encoding, quantities, shown)
        for each in shown:
            # A box may reach beyond a limit on several values, although the trajectories in it do not.
            if is_kept and each.name in band and (each.is_margin or source is Source.PROOF):
                band[each.name][scene.after :] = np.clip(band[each.name][scene.after :], *each.limits)
        scene = replace(scene, band=band, source=source, is_band_cut=len(hull) <= scene.steps)
    if scene.source is Source.PROOF:
        return scene
    options = [_while_useful(scene, is_kept), *[_between_limits(scene)] * (is_kept and not scene.after)]
    return max(options, key=lambda each: each.band_steps)


def _while_useful(scene: LoopScene, keeps_limits: bool) -> LoopScene:
    """Ends a band before it dwarfs the runs, or crosses a limit that is proved to be kept."""
    lines, is_useless = [*scene.runs, *filter(None, [scene.path])], np.zeros(scene.band_steps + 1, bool)
    for each in scene.quantities:
        if each.name not in scene.band or each.is_margin:
            continue
        low, high = scene.band[each.name].T
        seen = np.concatenate([*(each.at(line.named) for line in lines), [low[0], high[0]], each.limits])
        span = np.ptp(seen[np.isfinite(seen)])
        if lines and span and not each.is_held:
            is_useless |= high - low > _MOST_WIDTH * span
        if keeps_limits:
            excess = np.maximum(each.limits[0] - low, high - each.limits[1])
            is_useless[max(scene.after, 1) :] |= excess[max(scene.after, 1) :] > _UNSEEN * span
    length = int(np.append(is_useless, True).argmax())
    is_cut = scene.is_band_cut or bool(is_useless.any())
    if is_cut and length <= _LEAST_BAND_STEPS:
        return replace(scene, band={})
    return replace(scene, band={name: ends[:length] for name, ends in scene.band.items()}, is_band_cut=is_cut)


def _between_limits(scene: LoopScene) -> LoopScene:
    limited = (each for each in scene.quantities if np.isfinite(each.limits).all())
    band = {each.name: np.tile(each.limits, (scene.steps + 1, 1)) for each in limited}
    return replace(scene, band=band, source=Source.LIMITS, is_band_cut=False)
