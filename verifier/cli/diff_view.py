"""The result of `diff` for a reader."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR

from rich.console import RenderableType

from verifier.cli.bounds_view import bounds_table
from verifier.cli.check_view import verdict_text
from verifier.cli.printing import table
from verifier.cli.wording import assignments, outward
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Spec
from verifier.diffing.results import DiffResult, Disagreement, PropertyChange
from verifier.report.details import details, margin_text
from verifier.report.near_details import only_near, share_of
from verifier.report.phrases import percent

_MOST_SWITCHES = 8


def view(result: DiffResult) -> Iterator[RenderableType]:
    spec, paths = result.spec, [result.spec.model.path, result.old.model.path]
    new, old = (path if paths[0].name == paths[1].name else path.name for path in paths)
    if len(spec.models) > 1 or len(result.old.models) > 1:
        new, old = f"({spec.model_names})", f"({result.old.model_names})"
    yield f"{spec.name}: {new} minus {old} ({spec.arithmetic.value} arithmetic)\n{only_near(spec)}"
    if result.vacuous:
        yield "vacuous: no point of the input ranges meets the assumptions."
        return
    yield bounds_table(spec, result.outputs)
    yield "\nNo change lies beyond `proved`, which includes `rounding`."
    if result.equal_over_reals:
        yield "The two policies are proved equal over the reals."
    if not result.complete:
        yield "Incomplete: the brackets marked * are sound, but wider than the gap that was asked for."
    if result.disagreement:
        yield from _disagreement(spec, result.disagreement)
    if result.properties:
        yield ""
        yield table(["old", "new", "property", "old margin", "new margin", ""], map(_row, result.properties))
    for change in result.properties:
        if change.regressed:
            yield f"\n{change.new.verdict.value}: {change.name} ({spec.path.name}:{change.new.line})"
            yield table(["", ""], details(spec, change.new), indent=2)
    yield ""
    if unmet := sum(
        outcome.new.verdict is not Verdict.HOLDS and not outcome.regressed for outcome in result.properties
    ):
        yield (
            f"Properties that did not regress, but are not proved for the new policy: {unmet}. "
            "`verifier check` fails on them."
        )
    for gate in result.gates:
        subject = "the share of differing actions" if gate.output is None else f"the change in {gate.output}"
        yield f"Limit of {gate.limit:.15g} on {subject}: {gate.standing.value}."
    yield f"Took {result.seconds:.2f} s."


def _row(change: PropertyChange) -> tuple[RenderableType, ...]:
    note = "regressed" if change.regressed else "changed" if change.changed else ""
    both = change.old, change.new
    return *(verdict_text(outcome.verdict) for outcome in both), change.name, *map(margin_text, both), note


def _disagreement(spec: Spec, found: Disagreement) -> Iterator[RenderableType]:
    low, high = (
        outward(100 * found.share.low, ROUND_FLOOR, 3),
        outward(100 * found.share.high, ROUND_CEILING, 3),
    )
    mark = "" if found.closed else " *"
    yield f"\nThe actions differ on {low}% to {high}% of {share_of(spec)} (proved){mark}."
    rows = [
        (
            f"{switch.output}: {switch.old:g} to {switch.new:g}",
            f"about {percent(switch.sampled_share)}" if switch.sampled_share else "rare",
            assignments(spec.inputs, switch.at, digits=15),
            ", ".join(f"{name} {low:.4g} to {high:.4g}" for name, (low, high) in switch.sampled_box.items()),
        )
        for switch in found.switches[:_MOST_SWITCHES]
    ]
    if rows:
        yield table(["old to new", "sampled share", "for example at", "seen within"], rows)
    if len(rows) < len(found.switches):
        yield f"{len(found.switches) - len(rows)} rarer ones are in the JSON."
