"""Words a property's limits: how far each is missed, or how near the policy comes to it."""

import math
import re
from collections.abc import Mapping
from decimal import ROUND_FLOOR

from verifier.audit.formulas import readable
from verifier.audit.wording import kind_of
from verifier.core.audit.record import Claim, PropertyEntry
from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.query.query import Verdict
from verifier.core.spec.numbers import write_number
from verifier.report.limit_phrases import in_units, share_text
from verifier.report.phrases import amount, digits_to_tell_apart

LABEL = "Limit:"
_SQUARED = "²"


def missed(finding: PropertyEntry, widths: Mapping[str, float]) -> list[LimitMargin]:
    """Ranks a violation's limits. One that the spec gives no scale takes its setpoint's, from `widths`."""
    limits = []
    for limit in map(_rooted, finding.margin.limits) if finding.verdict is Verdict.VIOLATED else ():
        width = widths.get(limit.quantity) if limit.share is None and _has_size(limit) else None
        scaled = {"share": -limit.margin / width, "share_of": "its range"} if width else {}
        limits.append(limit.model_copy(update=scaled))
    return sorted(limits, key=lambda limit: -(limit.share or 0))


def approached(claim: Claim, finding: PropertyEntry) -> list[LimitMargin]:
    """Lists the limits of a `holds`, each at the closest case found."""
    # Along a run the search for each limit is weak, and its values would make the limits look far away.
    is_weak = kind_of(claim).has_trajectory
    limits = finding.margin.limits if finding.verdict is Verdict.HOLDS else []
    return [_rooted(limit) for limit in limits if not (limit.has_alternatives or (is_weak and limit.margin))]


def _has_size(limit: LimitMargin) -> bool:
    """Tells whether a miss can be measured. One of an equality between two actions cannot."""
    return limit.margin < 0 and (limit.relation != "==" or bool(limit.share))


def _squared_bound(limit: LimitMargin) -> float | None:
    """Returns the number in an upper limit on a quantity in a squared unit, such as MVA²."""
    is_squared = re.fullmatch(f"[A-Za-z]+{_SQUARED}", limit.unit) and limit.relation in ("<", "<=")
    number = limit.text.rpartition(" ")[2] if is_squared else ""
    is_whole_side = limit.text == f"{limit.quantity} {limit.relation} {number}"
    return float(number) if is_whole_side and re.fullmatch(r"[0-9]+(\.[0-9]*)?", number) else None


def _rooted(limit: LimitMargin) -> LimitMargin:
    """Restates a limit in a squared unit by its root, since MVA² is read as MVA."""
    if not (squared := _squared_bound(limit)) or limit.value is None or limit.value < 0:
        return limit
    value, bound, quantity = math.sqrt(limit.value), math.sqrt(squared), f"sqrt({limit.quantity})"
    text, unit = f"{quantity} {limit.relation} {write_number(bound, 6)}", limit.unit.removesuffix(_SQUARED)
    named = {"text": text, "quantity": quantity, "unit": unit, "share_of": "the limit"}
    sizes = {"value": value, "bound": bound, "margin": bound - value, "share": abs(1 - value / bound)}
    return limit.model_copy(update=named | sizes)


def room(claim: Claim, finding: PropertyEntry, margin: str) -> str:
    """Writes a margin of all limits with their units. That of a lone squared limit is for its root."""
    required = dict(claim.statement).get("Required", "")
    if len(re.findall("[≤≥<>=≠]", required)) == 1 and len(claim.units) == 1 and finding.margin.limits:
        limit = finding.margin.limits[0]
        if (squared := _squared_bound(limit)) and float(margin) <= squared:
            # This is sqrt(squared) - sqrt(squared - margin) without cancellation, and a little less.
            gap = float(margin) / (math.sqrt(squared) + math.sqrt(squared - float(margin))) * (1 - 1e-12)
            return f"{write_number(gap, 2, ROUND_FLOOR)} {limit.unit.removesuffix(_SQUARED)}"
    return in_units(margin, claim.units)


def _stated(limit: LimitMargin) -> str:
    return f"{LABEL} {readable(limit.text, lambda _: limit.unit)}."


def _value(limit: LimitMargin, value: float) -> str:
    """Writes the limited quantity's value with enough digits to show its distance from the limit."""
    text = amount(value, limit.unit, digits_to_tell_apart(value, value - limit.margin))
    return text if limit.step is None else f"{text} at step {limit.step}"


def miss(limit: LimitMargin, with_share: bool = False) -> str:
    size = f"missed by {amount(-limit.margin, limit.unit)}" if _has_size(limit) else "not met"
    size += f" ({share_text(limit)})" if with_share and _has_size(limit) and limit.share else ""
    if limit.value is None:
        return f"{_stated(limit)} It is {size}."
    return f"{_stated(limit)} It reaches {_value(limit, limit.value)}: {size}."


def approach(limit: LimitMargin) -> str:
    if not limit.margin:
        return f"{_stated(limit)} It is reached, but never passed."
    if limit.value is None:
        return f"{_stated(limit)} Closest found: {amount(limit.margin, limit.unit, 2)} away."
    return f"{_stated(limit)} Closest found: {_value(limit, limit.value)}."
