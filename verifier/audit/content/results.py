"""Words the table of verdicts, with the worst first, and each verdict's outcome in one sentence."""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from verifier.audit import blocks
from verifier.audit.blocks import Block, Link
from verifier.audit.content import coverage, voltages
from verifier.audit.formulas import readable
from verifier.audit.wording import counted, kind_of, verdict_cell
from verifier.core.audit.record import Claim, PropertyEntry, Ranges, Report
from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.query.query import Verdict
from verifier.core.spec.numbers import write_number
from verifier.report.limit_phrases import in_units, share_text
from verifier.report.phrases import amount, digits_to_tell_apart

_ORDER = Verdict.VIOLATED, Verdict.UNKNOWN, Verdict.MARGINAL, Verdict.VACUOUS, Verdict.HOLDS
_UNDECIDED = {
    Verdict.UNKNOWN: "Neither proved nor shown to fail. Do not rely on it.",
    Verdict.MARGINAL: "So close to the limit that the computer's rounding could break it.",
    Verdict.VACUOUS: "It applies to no covered state, so it shows nothing.",
}


class Result(NamedTuple):
    number: int
    claim: Claim
    finding: PropertyEntry
    missed: list[LimitMargin]
    """Of a violation, the largest share first."""

    @property
    def share_missed(self) -> float:
        """It is 0 if the miss has no size that can be compared."""
        return (self.missed[0].share or 0.0) if self.missed else 0.0

    @property
    def anchor(self) -> str:
        return f"property-{self.number}"

    @property
    def title(self) -> str:
        requirement = self.claim.requirement
        return f"{self.finding.name} (requirement {requirement})" if requirement else self.finding.name


def numbered(report: Report) -> list[Result]:
    """Lists the results in the spec's order."""
    spans = report.ranges.outputs if isinstance(report.ranges, Ranges) else []
    ends = {span.output: span.proved for span in spans}
    widths = {name: high - low for name, (low, high) in ends.items() if low is not None and high is not None}
    pairs = zip(report.scope.claims, report.properties, strict=True)
    return [
        Result(number, claim, finding, _missed(finding, widths))
        for number, (claim, finding) in enumerate(pairs, 1)
    ]


def _missed(finding: PropertyEntry, widths: Mapping[str, float]) -> list[LimitMargin]:
    """Ranks a violation's limits. One that the spec gives no scale takes its setpoint's proved range."""
    limits = []
    for limit in finding.margin.limits if finding.verdict is Verdict.VIOLATED else ():
        width = widths.get(limit.quantity) if limit.share is None and _has_size(limit) else None
        scaled = {"share": -limit.margin / width, "share_of": "its range"} if width else {}
        limits.append(limit.model_copy(update=scaled))
    return sorted(limits, key=lambda limit: -(limit.share or 0))


def _has_size(limit: LimitMargin) -> bool:
    """Tells whether a miss can be measured. One of an equality between two actions cannot."""
    return limit.margin < 0 and (limit.relation != "==" or bool(limit.share))


def ranked(report: Report) -> list[Result]:
    return sorted(numbered(report), key=lambda each: (_ORDER.index(each.finding.verdict), -each.share_missed))


def section(report: Report) -> Iterator[Block]:
    results, spec = ranked(report), PurePosixPath(report.identity.spec.path).name
    yield blocks.heading("Results")
    if report.scope.description:
        yield blocks.paragraph(report.scope.description)
    outcomes = 52 if report.verdict is Verdict.VIOLATED else 40
    yield blocks.table(
        [("No.", 5), ("Property", 84 - outcomes), ("Verdict", 11), ("Outcome", outcomes)],
        (
            [
                str(each.number),
                Link(each.title, each.anchor),
                verdict_cell(each.finding.verdict),
                outcome(each),
            ]
            for each in results
        ),
    )
    notes = [f"The properties are the requirements in the spec, {spec}, and are numbered in its order."]
    if any(each.share_missed for each in results):
        notes.append(
            "Violations come first, ordered by the percentage, which makes misses in different units "
            "comparable. Each miss is that of one failing case. Worse cases may exist."
        )
    if any(each.finding.margin.proved for each in results):
        notes.append("What is “to spare” is the distance that the policy keeps from a property's limits.")
    yield blocks.note(" ".join(notes))
    if names := coverage.meanings(report.scope):
        yield blocks.note(names)
    yield from voltages.summary(report)


def outcome(result: Result) -> str:
    """Says what a verdict means for this property: what is missed, or how much room is proved."""
    _, claim, finding, limits = result
    if finding.verdict is Verdict.VIOLATED:
        text = miss(limits[0], with_value=not _has_size(limits[0])) if limits else "A failing case was found."
        text += f" Also missed: {counted(len(limits) - 1, 'other limit')}." * (len(limits) > 1)
        return text + remarks_on_violation(result)
    if finding.verdict is not Verdict.HOLDS:
        return _UNDECIDED[finding.verdict]
    surprise = " The spec expects a violation." * claim.expects_violation
    if finding.evidence.missing_because is not None:
        return f"No certificate was made, so this cannot be rechecked.{surprise}"
    proved, found = finding.margin.proved, finding.margin.found
    spare = "to spare" + " after each step" * kind_of(claim).has_trajectory
    if proved is not None:
        return f"Proved, with at least {in_units(proved, claim.units)} {spare}.{surprise}"
    if found == 0:
        return f"Proved. A limit is reached, but never passed.{surprise}"
    if found is not None and found > 0:
        room = in_units(write_number(found, 2), claim.units)
        return f"Proved. The closest case found has {room} {spare}; there may be closer ones.{surprise}"
    return f"Proved.{surprise}"


def remarks_on_violation(result: Result) -> str:
    unbacked = " It cannot be rechecked." * (result.finding.evidence.missing_because is not None)
    return unbacked + " The spec expects this violation." * result.claim.expects_violation


def limit_text(limit: LimitMargin) -> str:
    return readable(limit.text, lambda _: limit.unit)


def value_text(limit: LimitMargin, value: float) -> str:
    """Writes the limited quantity's value with enough digits to show its distance from the limit."""
    return amount(value, limit.unit, digits_to_tell_apart(value, value - limit.margin))


def miss(limit: LimitMargin, with_value: bool) -> str:
    """Words a missed limit in two lines: the limit, and by how much it is missed."""
    text = "Not met"
    if _has_size(limit):
        text = f"Missed by {amount(-limit.margin, limit.unit)}" + f" ({share_text(limit)})" * bool(
            limit.share
        )
    if with_value and limit.value is not None:
        text += f": it is {value_text(limit, limit.value)}" + f" at step {limit.step}" * (
            limit.step is not None
        )
    return f"Limit: {limit_text(limit)}.\n{text}."
