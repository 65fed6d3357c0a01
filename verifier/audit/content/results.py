"""Ranks the verdicts, with the worst first, and words each one's outcome."""

from collections.abc import Iterator
from typing import NamedTuple

from verifier.audit.content import limits
from verifier.audit.wording import kind_of
from verifier.core.audit.record import Claim, PropertyEntry, Ranges, Report
from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.query.query import Verdict
from verifier.core.spec.numbers import write_number
from verifier.report.limit_phrases import in_units

_ORDER = Verdict.VIOLATED, Verdict.UNKNOWN, Verdict.MARGINAL, Verdict.VACUOUS, Verdict.HOLDS
_MOST_LIMITS = 3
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
        Result(number, claim, finding, limits.missed(finding, widths))
        for number, (claim, finding) in enumerate(pairs, 1)
    ]


def ranked(report: Report) -> list[Result]:
    return sorted(numbered(report), key=lambda each: (_ORDER.index(each.finding.verdict), -each.share_missed))


def outcome(result: Result, in_full: bool = False) -> Iterator[str]:
    """Yields lines on what a verdict means: what is missed, or how much room there is."""
    _, claim, finding, missed = result
    if finding.verdict is Verdict.VIOLATED:
        yield from (limits.miss(limit, with_share=in_full) for limit in missed[:_MOST_LIMITS])
        yield from ["A failing case was found."] * (not missed)
        yield from [f"report.json lists {len(missed) - _MOST_LIMITS} more."] * (len(missed) > _MOST_LIMITS)
        if missed and missed[0].has_alternatives:
            yield "Meeting one of its alternatives would do, but none is met."
        yield from ["It cannot be rechecked."] * (finding.evidence.missing_because is not None)
        yield from ["The spec expects this violation."] * claim.expects_violation
    elif finding.verdict is Verdict.HOLDS:
        approached = limits.approached(claim, finding)[:_MOST_LIMITS]
        yield _proof(claim, finding, is_explained=bool(approached))
        yield from map(limits.approach, approached)
        has_others = bool(approached) and len(approached) < len(finding.margin.limits)
        yield from ["The rest of the requirement is proved too."] * (in_full and has_others)
        yield from ["The spec expects a violation."] * claim.expects_violation
    else:
        yield _UNDECIDED[finding.verdict]


def _proof(claim: Claim, finding: PropertyEntry, is_explained: bool) -> str:
    if finding.evidence.missing_because is not None:
        return "No certificate was made, so this cannot be rechecked."
    proved, found = finding.margin.proved, finding.margin.found
    each_step = " after each step" * kind_of(claim).has_trajectory
    if proved is not None:
        if len(claim.units) > 1:
            units = f" ({', '.join(claim.units)})" * all(claim.units)
            return (
                f"Proved, with one margin for all limits together: at least {proved} to spare"
                f"{each_step}, in each one's unit{units}. A limit's own margin may be much larger."
            )
        return f"Proved, with at least {limits.room(claim, finding, proved)} to spare{each_step}."
    if is_explained or found is None or found < 0:
        return "Proved."
    if not found:
        return "Proved. A limit is reached, but never passed."
    return f"Proved. Closest found: {in_units(write_number(found, 2), claim.units)} from a limit{each_step}."
