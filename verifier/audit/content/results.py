"""Words the table of verdicts, with the worst first, and each verdict's outcome in one sentence."""

from collections.abc import Iterator
from decimal import ROUND_CEILING
from pathlib import PurePosixPath
from typing import NamedTuple

from verifier.audit import blocks
from verifier.audit.blocks import Block, Link
from verifier.audit.content import coverage, voltages
from verifier.audit.formulas import readable
from verifier.audit.wording import counted, verdict_cell
from verifier.core.audit.record import Claim, PropertyEntry, Report
from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.query.query import Verdict
from verifier.core.spec.numbers import write_number
from verifier.report.limit_phrases import in_units, share_text
from verifier.report.phrases import amount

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

    @property
    def anchor(self) -> str:
        return f"property-{self.number}"

    @property
    def title(self) -> str:
        requirement = self.claim.requirement
        return f"{self.finding.name} ({requirement})" if requirement else self.finding.name


def numbered(report: Report) -> list[Result]:
    pairs = zip(report.scope.claims, report.properties, strict=True)
    return [Result(number, *pair) for number, pair in enumerate(pairs, 1)]


def share_missed(finding: PropertyEntry) -> float:
    """Returns the largest miss of a violation as a share of its limit's scale, or 0 if there is none."""
    limits = finding.margin.limits if finding.verdict is Verdict.VIOLATED else []
    return max((limit.share or 0.0 for limit in limits), default=0.0)


def ranked(report: Report) -> list[Result]:
    return sorted(
        numbered(report), key=lambda each: (_ORDER.index(each.finding.verdict), -share_missed(each.finding))
    )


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
    if any(share_missed(each.finding) for each in results):
        notes.append(
            "Violations come first, ordered by the percentage, which makes misses in different units "
            "comparable. Each miss is that of one failing case. Worse cases may exist."
        )
    if any(each.finding.margin.proved for each in results):
        notes.append("What is “to spare” is how far its limits could be tightened before a property fails.")
    yield blocks.note(" ".join(notes))
    if names := coverage.meanings(report.scope):
        yield blocks.note(names)
    yield from voltages.summary(report)


def outcome(result: Result) -> str:
    """Says what a verdict means for this property: what is missed, or how much room is proved."""
    _, claim, finding = result
    if finding.verdict is Verdict.VIOLATED:
        limits = finding.margin.limits
        text = f"{miss(limits[0])}." if limits else "A failing case was found."
        text += f" Also missed: {counted(len(limits) - 1, 'other limit')}." * (len(limits) > 1)
        return text + remarks_on_violation(result)
    if finding.verdict is not Verdict.HOLDS:
        return _UNDECIDED[finding.verdict]
    surprise = " The spec expects a violation." * claim.expects_violation
    if finding.evidence.missing_because is not None:
        return f"No certificate was made, so this cannot be rechecked.{surprise}"
    proved, found = finding.margin.proved, finding.margin.found
    if proved is not None:
        return f"Proved, with at least {in_units(proved, claim.units)} to spare.{surprise}"
    if found == 0:
        return f"Proved. A limit is reached, but never passed.{surprise}"
    if found is not None and found > 0:
        room = in_units(write_number(found, 2, ROUND_CEILING), claim.units)
        return f"Proved, with at most {room} to spare. No least amount is proved.{surprise}"
    return f"Proved.{surprise}"


def remarks_on_violation(result: Result) -> str:
    unbacked = " It cannot be rechecked." * (result.finding.evidence.missing_because is not None)
    return unbacked + " The spec expects this violation." * result.claim.expects_violation


def limit_text(limit: LimitMargin) -> str:
    return readable(limit.text, lambda _: limit.unit)


def miss(limit: LimitMargin) -> str:
    """Words a missed limit in two lines: the limit, and by how much it is missed."""
    if limit.margin >= 0 or limit.relation == "==":
        return f"{limit_text(limit)}\nis not met"
    share = f" ({share_text(limit)})" if limit.share else ""
    return f"{limit_text(limit)}\nis missed by {amount(-limit.margin, limit.unit)}{share}"
