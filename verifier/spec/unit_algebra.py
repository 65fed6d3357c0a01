"""Multiplies and divides units, which are users' free text. Nothing is ever converted.

A unit is a product of powers of symbols. Text of the form `a`, `a²` or `a/b` is taken apart, so that `m/s`
times `s` is `m`. Any other text, such as `W/m²K`, is one symbol.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

_SYMBOL = r"[^\s/*·.()^²³\d-]+"
_POWER = rf"({_SYMBOL})(?:(²)|(³)|(?:\^|\*\*)([2-9]))?"
_SIMPLE = re.compile(rf"(?:1|{_POWER})(?: ?/ ?{_POWER})?")
_ELECTRIC_POWER = re.compile(r"([kMG]?)(?:(W)|(VA)|((?i:var)))")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_HIGHEST_POWER = 99
"""Definitions that square each other would otherwise give exponents of any length."""


@dataclass(frozen=True)
class Unit:
    powers: frozenset[tuple[str, int]]
    """Empty for a pure number."""
    text: str = field(compare=False)

    @staticmethod
    def read(text: str) -> "Unit":
        if not (match := _SIMPLE.fullmatch(text)):
            return Unit(frozenset({(text, 1)}), text)
        powers = Counter[str]()
        for sign, (symbol, square, cube, digit) in ((1, match.groups()[:4]), (-1, match.groups()[4:])):
            if symbol:
                powers[symbol] += sign * (2 if square else 3 if cube else int(digit or 1))
        return Unit(frozenset(each for each in powers.items() if each[1]), text)

    def times(self, other: "Unit", exponent: int = 1) -> "Unit | None":
        """Multiplies by the other unit, or with an exponent of -1 divides by it."""
        powers = Counter(dict(self.powers))
        powers.update({symbol: exponent * power for symbol, power in other.powers})
        if exponent < 0 and self.powers and self == other:
            return Unit(frozenset(), f"{_as_factor(self.text)}/{_as_factor(other.text)}")
        return _composed(powers, self.text + other.text)

    def to_the(self, exponent: Fraction) -> "Unit | None":
        """Returns None if a symbol is left with a broken power."""
        powers = {symbol: power * exponent for symbol, power in self.powers}
        if any(power.denominator > 1 for power in powers.values()):
            return None
        return _composed({symbol: int(power) for symbol, power in powers.items()}, self.text)

    def plus(self, other: "Unit") -> "Unit | None":
        """Returns the unit of a sum, or None if the two differ. By convention, MW² plus Mvar² is MVA²."""
        if self == other:
            return self
        first, second = _squared_electric_power(self), _squared_electric_power(other)
        if first and second and first[1] == second[1] and first.lastindex != second.lastindex:
            return Unit.read(f"{first[1]}VA²")
        return None


PURE_NUMBER = Unit(frozenset(), "")


def _squared_electric_power(unit: Unit) -> re.Match[str] | None:
    match [*unit.powers]:
        case [(symbol, 2)]:
            return _ELECTRIC_POWER.fullmatch(symbol)
    return None


def _composed(powers: Mapping[str, int], order: str) -> Unit | None:
    """Writes a product of powers, with the symbols in the order in which they stand in `order`."""
    kept = {symbol: powers[symbol] for symbol in sorted(sorted(powers), key=order.find) if powers[symbol]}
    if any(abs(power) > _HIGHEST_POWER for power in kept.values()):
        return None
    if [*kept.values()] == [1]:
        return Unit(frozenset(kept.items()), *kept)
    above = [_raised(symbol, power) for symbol, power in kept.items() if power > 0]
    below = [_raised(symbol, -power) for symbol, power in kept.items() if power < 0]
    text = "·".join(above)
    if below:
        text = f"{text or 1}/" + (below[0] if len(below) == 1 else f"({'·'.join(below)})")
    return Unit(frozenset(kept.items()), text)


def _as_factor(text: str) -> str:
    return text if re.fullmatch(_SYMBOL, text) else f"({text})"


def _raised(symbol: str, power: int) -> str:
    return _as_factor(symbol) + str(power).translate(_SUPERSCRIPTS) * (power > 1)
