"""What all generated C and IEC 61131-3 Structured Text shares: names, comments, numbers and templates."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple


class Language(NamedTuple):
    """Templates for `str.format`, and operators."""

    assign: str
    opening: str
    middle: str
    closing: str
    float32_literal: str
    float64_literal: str
    widen: str
    equal: str
    both: str
    either: str

    def float32(self, value: float) -> str:
        return self.float32_literal.format(_exact(value))

    def float64(self, value: float) -> str:
        return self.float64_literal.format(_exact(value))


C = Language("=", "if ({}) {{", "} else {", "}", "{}f", "{}", "(double){}", "==", "&&", "||")
STRUCTURED_TEXT = Language(
    ":=", "IF {} THEN", "ELSE", "END_IF;", "REAL#{}", "LREAL#{}", "REAL_TO_LREAL({})", "=", "AND", "OR"
)


def _exact(value: float) -> str:
    """Writes every digit of a float, so the literal has one value in its own and in each wider format.

    The shortest decimal does not: with excess precision, C reads `1.1f` as a long double, below float32(1.1).
    """
    mantissa, _, exponent = f"{Decimal(value):g}".partition("e")
    return mantissa + ("" if "." in mantissa else ".0") + (f"E{int(exponent)}" if exponent else "")


def _plain(text: str) -> str:
    """Keeps only ASCII letters, digits and single underscores. Accents are dropped."""
    ascii_only = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[A-Za-z0-9]+", ascii_only))


def _spelt(character: str) -> str:
    """Spells a Greek letter by its name, and another letter outside ASCII by its code point."""
    if character.isascii() or not character.isalnum():
        return character
    if greek := re.fullmatch(
        r"GREEK (SMALL|CAPITAL) LETTER (?:FINAL )?(\w+)", unicodedata.name(character, "")
    ):
        name = greek[2].lower().replace("lamda", "lambda")
        return f"_{name if greek[1] == 'SMALL' else name.capitalize()}_"
    return f"_u{ord(character):04X}_"


def comment(name: str, unit: str) -> str:
    """Describes a quantity in text that can neither end a comment nor open one."""
    return re.sub(r"[^\w %°/\[\].^-]", "_", name + (f" [{unit}]" if unit else "")).replace("//", "/")


def function_name(name: str, word: str) -> str:
    """Makes a name with the word in it, so that it is neither a keyword nor in the standard library."""
    plain = _plain(name)
    return plain if plain[:1].isalpha() and word in plain.lower() else f"{word}_{plain}".rstrip("_")


def identifiers(prefix: str, names: Sequence[str]) -> list[str]:
    """Names quantities. The prefix avoids keywords. Structured Text ignores case, so clashes get numbers."""
    stems = [_plain("".join(map(_spelt, unicodedata.normalize("NFKD", name)))) for name in names]
    if all(stems) and len({stem.lower() for stem in stems}) == len(stems):
        return [f"{prefix}_{stem}" for stem in stems]
    return [f"{prefix}{j}_{stem}".rstrip("_") for j, stem in enumerate(stems)]
