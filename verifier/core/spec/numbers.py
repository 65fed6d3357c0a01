"""Reads and writes decimal numbers without passing through floating point."""

import re
from decimal import ROUND_HALF_EVEN, Context, Decimal
from fractions import Fraction

from verifier.runtime.errors import BadInputError

MAX_DIGITS = 1100
"""Enough to write any float64 in full."""
MAX_EXPONENT = 300
"""Numbers stay within the range of a float64, with a little room for sums."""
UNBOUNDED = Fraction(10**4000)
"""Stands for an infinite end of an input's range, until a finite one is found. No engine ever sees it."""
DECIMAL_COMMA = "write decimals with a point, as in 0.5"

Number = Fraction | int | float | str

_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,9})?")
_INFINITE = re.compile(r"\s*([-+\u2212]?)(?:(?:np\.|math\.|\.)?inf|infinity|\u221e)\s*", re.IGNORECASE)
_LARGEST_FLOAT64 = re.compile(r"\s*([-+\u2212]?)1\.79[0-9]*e\+?308\s*", re.IGNORECASE)
_NAN = re.compile(r"[+-]?\.?nan", re.IGNORECASE)


def read_end(value: Number) -> Fraction:
    """Reads an end of a range that may be unbounded. Gymnasium may give float64's largest number for that."""
    if infinite := _INFINITE.fullmatch(str(value)) or _LARGEST_FLOAT64.fullmatch(str(value)):
        return UNBOUNDED if infinite[1] in "+" else -UNBOUNDED
    return read_number(value)


def read_number(value: Number) -> Fraction:
    """Reads the number as it was typed: the float 0.1 and the text "0.1" both give one tenth."""
    if isinstance(value, Fraction):
        return value
    text = re.sub(r"(?<=[0-9])_(?=[0-9])", "", str(value).strip().replace("\N{MINUS SIGN}", "-"))
    if len(text) > MAX_DIGITS:
        raise BadInputError(f"a number may have at most {MAX_DIGITS} digits")
    if _INFINITE.fullmatch(text) or _NAN.fullmatch(text):
        raise BadInputError(f"{text} is not finite; give the largest value that can occur in operation")
    if not _DECIMAL.fullmatch(text):
        remedy = "write a plain decimal such as 0.95 or 1e-6, without a unit"
        if re.search(r"[0-9],[0-9]", text):
            remedy = f"{DECIMAL_COMMA}, and no thousands separators"
        raise BadInputError(f"{text!r} is not a number; {remedy}")
    decimal = Decimal(text)
    if decimal and abs(decimal.adjusted()) > MAX_EXPONENT:
        raise BadInputError(f"{text} is out of range; sizes go from 1e-{MAX_EXPONENT} to 1e{MAX_EXPONENT}")
    return Fraction(decimal) if decimal else Fraction(0)


def round_to_digits(value: Fraction, digits: int, rounding: str = ROUND_HALF_EVEN) -> Decimal:
    """Rounds the value to so many significant digits, by one of `decimal`'s rounding modes."""
    return Context(digits, rounding).divide(value.numerator, value.denominator)


def write_number(value: Fraction | float, digits: int = 17, rounding: str = ROUND_HALF_EVEN) -> str:
    if abs(value) == UNBOUNDED:
        return "inf" if value > 0 else "-inf"
    decimal = round_to_digits(Fraction(value), digits, rounding).normalize(Context(digits))
    return f"{decimal:f}" if -5 < decimal.adjusted() < 16 else f"{decimal:e}"
