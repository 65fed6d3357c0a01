"""Words the margins of limits. An audit stores some of this text, so it is part of that format."""

from collections.abc import Sequence

from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.spec.numbers import write_number
from verifier.report.phrases import amount, digits_to_tell_apart

_LONGEST_NAME = 40


def miss_text(limit: LimitMargin) -> str:
    """Words a missed limit, as in `p >= 3.6 is missed by 0.35 MW: p = 3.25 MW`."""
    is_measured = limit.margin < 0 and limit.relation != "=="
    fault = f"is missed by {amount(-limit.margin, limit.unit)}" if is_measured else "is not met"
    return f"{limit.text} {fault}: {value_text(limit)}"


def value_text(limit: LimitMargin) -> str:
    """Words the quantity's value, with the bound unless the limit's text ends in that very number."""
    if limit.value is None or limit.bound is None:
        return ""
    digits = digits_to_tell_apart(limit.value, limit.bound)
    name = f"{limit.quantity} =" if len(limit.quantity) <= _LONGEST_NAME else "it is"
    text = f"{name} {amount(limit.value, limit.unit, digits)}"
    if not _is_number(limit.text.rpartition(f" {limit.relation} ")[2]):
        text += f", against {amount(limit.bound, limit.unit, digits)}"
    return text + ("" if limit.step is None else f" at step {limit.step}")


def share_text(limit: LimitMargin) -> str:
    """Words the margin's share, as in `90% of its range`. Empty if it has none."""
    if not limit.share:
        return ""
    percent = f"{limit.share * 100:,.0f}" if 1 <= limit.share < 1e6 else write_number(limit.share * 100, 2)
    return f"{percent}% of {limit.share_of}"


def in_units(number: str, units: Sequence[str]) -> str:
    """Puts the unit after a margin that is true of all limits, whose distinct units these are."""
    if len(units) <= 1:
        return " ".join([number, *units]).rstrip()
    return (
        " and ".join(f"{number} {unit}" for unit in units) if all(units) else f"{number} in each limit's unit"
    )


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
