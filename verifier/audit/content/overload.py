"""Words the loadings above 100% that a property allows or a failing case has, which a `holds` would hide."""

import re
from collections.abc import Iterator

from verifier.audit.content.grid_terms import in_words
from verifier.core.audit.quoting import one_line
from verifier.core.audit.record import Claim, Report
from verifier.core.spec.numbers import write_number

_RATED = 100
_MOST_LISTED, _LONGEST_QUANTITY = 3, 70


def allowed_by(claim: Claim) -> list[tuple[str, float]]:
    """Lists the property's limits on loadings that lie above the rating."""
    return [(name, most) for name, most in claim.loadings if most > _RATED and not claim.expects_violation]


def notice(report: Report) -> str | None:
    """Returns a few words for the banner, if there is any overload."""
    if limits := [most for claim in report.scope.claims for _, most in allowed_by(claim)]:
        return f"The spec allows overload, up to {write_number(max(limits))}%."
    return "An overload was found." if _highest_found(report) else None


def warning(report: Report) -> str | None:
    allowed = [*_allowed(report)]
    sentences = allowed[:_MOST_LISTED]
    if rest := len(allowed) - len(sentences):
        sentences.append(f"So {'does' if rest == 1 else 'do'} {rest:,} more.")
    if allowed:
        sentences += [
            "“Holds” and “to spare” refer to those limits, not to the ratings.",
            "Nothing here shows that the operator accepts them.",
        ]
    if found := _highest_found(report):
        loading, number, name = found
        sentences.append(
            f"In the failing case of no. {number}, the {in_words(report.scope, name)} is "
            f"{loading:g}% of the rating."
        )
    return " ".join(sentences) or None


def _allowed(report: Report) -> Iterator[str]:
    """Yields a sentence for each property that allows overload."""
    for number, (claim, finding) in enumerate(zip(report.scope.claims, report.properties, strict=True), 1):
        values, parts = {limit.quantity: limit.value or 0 for limit in finding.margin.limits}, []
        for quantity, most in sorted(allowed_by(claim), key=lambda limit: -limit[1]):
            name, value = in_words(report.scope, quantity), values.get(quantity, 0)
            found = f", with {write_number(value, 4)}% found" * (value > _RATED)
            parts.append(f"{one_line(name, _LONGEST_QUANTITY)} up to {write_number(most)}%{found}")
        if parts:
            more = "; and more" * (len(parts) > _MOST_LISTED)
            yield f"No. {number} allows overload: {'; '.join(parts[:_MOST_LISTED])}{more}."


def _highest_found(report: Report) -> tuple[float, int, str] | None:
    """Returns the highest overload in a failing case, with the property's number and the loading's name."""
    loadings = (
        (float(value), number, name)
        for number, finding in enumerate(report.properties, 1)
        for label, text in finding.details
        if label == "loadings"
        for name, value in re.findall(r"(loading_\w+) = ([0-9]+(?:\.[0-9]+)?) %", text)
    )
    return max((each for each in loadings if each[0] > _RATED), default=None)
