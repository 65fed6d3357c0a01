"""Why a property does not hold, as labelled rows of text."""

from collections.abc import Iterator
from typing import Any

from verifier.core.query.query import Arithmetic, Verdict
from verifier.core.spec.names import abridge
from verifier.core.spec.spec import Spec
from verifier.grid.state import GridState
from verifier.report import dynamics_details
from verifier.report.near_details import near_details
from verifier.report.phrases import percent, why_vacuous, with_unit
from verifier.report.readings import failed_sensors
from verifier.report.unknown_details import unknown_details
from verifier.report.value_rows import point_rows
from verifier.strategies.results import Counterexample, LocalLaw, PropertyResult, ViolatingRegions

UNEXPECTED_PASS = "it holds, but the spec expects a violation; remove `expect: violated`"
_MOST_REGIONS = 20

Row = tuple[str, str]


def plain_details(spec: Spec, result: PropertyResult) -> str:
    rows = [("model", f"{spec.model_names}, {spec.arithmetic.value} arithmetic"), *details(spec, result)]
    width = max(len(label) for label, _ in rows) + 2
    lines = (f"  {label:{width}}" + text.replace("\n", "\n  " + " " * width) for label, text in rows)
    return "\n".join([f"{result.verdict.value}: {result.name} ({spec.path.name}:{result.line})", *lines])


def details(spec: Spec, result: PropertyResult) -> Iterator[Row]:
    if result.text != result.name:
        yield "property", result.text
    if result.counterexample:
        yield from failed_sensors(result.counterexample.faults, result.trajectory is not None)
    if result.trajectory:
        yield from dynamics_details.trajectory(spec, result.name, result.trajectory, "trajectory")
    elif result.counterexample and result.counterexample.facet:
        yield from _facet(spec, result.counterexample.facet)
    elif result.counterexample:
        yield from _counterexample(spec, result.name, result.counterexample)
        yield from dynamics_details.sensitivity(spec, result.counterexample)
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
        props = spec.properties if spec.plant else ()
        is_loop = any(prop.name == result.name and prop.kind.has_trajectory for prop in props)
        yield from unknown_details(spec, result, is_loop)
    if result.escape:
        yield from dynamics_details.trajectory(spec, result.name, result.escape, "such a step")
    if why := _rounding(result):
        yield "why", why
    if result.holds_instead:
        yield "what holds", result.holds_instead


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


def _counterexample(spec: Spec, name: str, point: Counterexample) -> Iterator[Row]:
    yield from point_rows(spec, name, point.exact_inputs, point.runtime_outputs, point.real_outputs)
    if spec.arithmetic is Arithmetic.REAL and not point.replays and not point.slopes:
        yield "note", "after rounding, this point does not break the property in onnxruntime"
    if point.region is not None:
        yield "region", str(point.region)
    if point.laws:
        yield "local law", "\n".join(_law(name, law) for name, law in point.laws.items())


def _facet(spec: Spec, facet: dict[str, Any]) -> Iterator[Row]:
    yield "between", "regions {} and {}".format(*facet["regions"])
    yield "at", "\n".join(with_unit(f"{v.name} = {facet['point'][v.name]:.9g}", v) for v in spec.inputs)
    yield "change", facet["text"]
    if facet["cosine_distance"]:
        yield "cosine distance", f"{facet['cosine_distance']:.6g}"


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
