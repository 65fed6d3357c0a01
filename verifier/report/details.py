"""Why a property does not hold, as labelled rows of text."""

from collections.abc import Iterator
from decimal import ROUND_CEILING

from verifier.core.query.query import Verdict
from verifier.core.spec.names import abridge
from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Spec
from verifier.grid.state import GridState
from verifier.report.near_details import near_details
from verifier.report.phrases import durations, percent, why_vacuous
from verifier.report.unknown_details import unknown_details
from verifier.strategies.results import LocalLaw, PropertyResult, ViolatingRegions, finite

UNEXPECTED_PASS = "it holds, but the spec expects a violation; remove `expect: violated`"
_MOST_REGIONS = 20

Row = tuple[str, str]


def plain_details(spec: Spec, result: PropertyResult) -> str:
    rows = [("model", f"{spec.model_names}, {spec.arithmetic.value} arithmetic"), *details(spec, result)]
    width = max(len(label) for label, _ in rows) + 2
    lines = (f"  {label:{width}}" + text.replace("\n", "\n  " + " " * width) for label, text in rows)
    return "\n".join([f"{result.verdict.value}: {result.name} ({spec.path.name}:{result.line})", *lines])


def details(spec: Spec, result: PropertyResult) -> Iterator[Row]:
    prop = spec.property_named(result.name)
    yield from (
        row for row in (("requirement", prop.requirement), ("description", prop.description)) if row[1]
    )
    if result.text != result.name:
        yield "property", result.text
    if prop.kind.counted_steps() and (time := durations(spec, prop)):
        yield "time", time
    if result.verdict is Verdict.HOLDS and (margin := margin_text(result)):
        yield "margin", ", at ".join(filter(None, [margin, nearest_limit(spec, result)]))
    if found := result.counterexample:
        from verifier.report.value_rows import counterexample_rows  # A check that passes does not load it.

        yield from counterexample_rows(spec, prop, found.to_json(), result.limits)
        if found.region is not None:
            yield "region", str(found.region)
        if found.laws:
            yield "local law", "\n".join(_law(name, law) for name, law in found.laws.items())
    if result.counterexample and result.counterexample.power_flow:
        yield "pandapower", _replay_in_pandapower(result.counterexample.power_flow)
    if result.from_store:
        yield "found by", "replaying a stored counterexample"
    if result.violating_regions:
        yield "fails in", _violating_regions(result.violating_regions)
    if result.verdict is Verdict.VACUOUS:
        yield "why", why_vacuous(spec, result.name)
    if result.verdict is Verdict.UNKNOWN or (result.verdict is Verdict.VIOLATED and result.reason):
        yield "why", result.reason
    if result.near:
        yield from near_details(spec, result.near)
    if result.verdict is Verdict.UNKNOWN:
        yield from unknown_details(spec, result, prop.kind.has_trajectory)
    if result.escape:
        from verifier.report.value_rows import trajectory_rows

        yield from trajectory_rows(spec, prop, result.escape.to_json(), "such a step")
    if why := _rounding(result):
        yield "why", why
    if result.holds_instead:
        yield "what holds", result.holds_instead


def margin_text(result: PropertyResult) -> str:
    """Words the margin with its unit. With `<=` it is only the least that the search met."""
    margin, unit = finite(result.margin), result.margin_unit
    measured = [limit for limit in result.limits if limit.relation not in ("==", "!=")]
    if margin is None and measured:
        margin, unit = min((limit.margin, limit.unit) for limit in measured)
    if margin is None:
        return ""
    is_least = result.margin_is_least or (margin == 0 and result.verdict is Verdict.HOLDS)
    number = write_number(margin, 4) if is_least else f"<= {write_number(margin, 4, ROUND_CEILING)}"
    return f"{number} {unit}".rstrip()


def nearest_limit(spec: Spec, result: PropertyResult) -> str:
    """Names the limit that the margin is about, unless that is all that the property asks for."""
    text = min(result.limits, key=lambda limit: limit.margin).text if result.limits else ""
    return "" if text == spec.property_named(result.name).then_text else text


def _replay_in_pandapower(state: GridState) -> str:
    if state.not_replayed:
        return f"not replayed: {state.not_replayed}"
    place = "" if state.step is None else f" at step {state.step}"
    return f"version {state.version} gives the same voltages and loadings{place}"


def _rounding(result: PropertyResult) -> str:
    if result.verdict is Verdict.MARGINAL:
        if result.reason and result.holds_over_reals is None:
            return result.reason
        if result.reason:
            return f"it {'holds' if result.holds_over_reals else 'fails'} over the reals, and {result.reason}"
        if result.holds_over_reals is False:
            return "it fails over the reals, but by less than the model's rounding, and not in onnxruntime"
        return "it holds over the reals, but by less than the model's rounding could move the result"
    if result.verdict is Verdict.VIOLATED and result.holds_over_reals:
        return "it holds over the reals, and only the model's rounding breaks it"
    if result.verdict is Verdict.VIOLATED and result.loosen_by:
        return (
            "it is missed only by the size of a rounding error, in the model's arithmetic or stored numbers"
        )
    return ""


def _law(name: str, law: LocalLaw) -> str:
    terms = [f"{gain:.6g}*{source}" for source, gain in law.gains.items() if gain]
    formula = " + ".join([*terms, f"{law.offset:.6g}"]).replace("+ -", "- ")
    return f"{name} before squashing = {formula}" if law.squashed else f"{name} = {formula}"


def _violating_regions(regions: ViolatingRegions) -> str:
    if not regions.numbers and regions.complete:
        return "no part that has volume: only on a face, at a tie or through rounding"
    count = f"{'' if regions.complete else 'at least '}{len(regions.numbers):,} of {regions.of:,} regions"
    share = percent(regions.share)
    if regions.share_is_estimate:
        share = "under 0.1%" if regions.share < 0.0005 else f"about {percent(min(regions.share, 0.999))}"
    return (
        f"{count}, which take up {share} of the domain\n{abridge(map(str, regions.numbers), _MOST_REGIONS)}"
    )
