"""Parses an expression with Python's grammar. Nothing is ever evaluated as Python."""

import ast
import re
import threading
from dataclasses import dataclass
from functools import lru_cache

from verifier.core.spec.names import expand_names
from verifier.core.spec.numbers import DECIMAL_COMMA
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError
from verifier.runtime.quiet import ignoring

MAX_LENGTH = 20_000

_FILE_NAME = "<verifier expression>"
_PARSING = threading.Lock()
"""Some releases of Python 3.11 raise a SystemError if two threads are in `ast.parse` at once."""
_TYPOGRAPHY = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{EN DASH}": "-",
        "\N{MULTIPLICATION SIGN}": "*",
        "\N{LESS-THAN OR EQUAL TO}": "<=",
        "\N{GREATER-THAN OR EQUAL TO}": ">=",
        "\N{NOT EQUAL TO}": "!=",
        "\N{SUPERSCRIPT TWO}": "**2",
    }
)
_RUN_DOTS = re.compile(r"(?<=[^\s.,(\[]) ?\.{2,3} ?(?=[^\W\d])")
"""Between the ends of a numbered run. With as many underscores in their place, the run parses as one name."""
_REMEDIES = {
    r"=>|->|\bimplies\b": "write an implication with `when` and `then`, and 'at least' as >=",
    r"\bif\b|\?": "write a choice as `a if c else b`, and an implication with `when` and `then`",
    r"\w ?\.\.": "write both ends of a run in full, as in max(vm_2..vm_33)",
    r"=<": "write 'at most' as <=",
    r"(?<![<>=!])=(?!=)": "write equality as ==",
    r"&|\||\b(?:AND|OR|NOT)\b|!(?!=)": "write `and`, `or`, `not` and abs(x)",
    r"<>|~=": "write 'not equal' as !=",
    r"[0-9],[0-9]": DECIMAL_COMMA,
    r"(?<![\w.])0[0-9]": "leave out leading zeros",
    r"(?<![\w.])[0-9.]+ ?(?!and\b|or\b|[eE][-+0-9])(?:[^\W\d]|%)": "write products with *, and no units",
}


@dataclass(frozen=True)
class Expression:
    text: str
    tree: ast.expr

    def __reduce__(self) -> tuple[object, tuple[str]]:
        """Pickles the text alone, since the tree of a long sum is nested too deeply."""
        return _parsed, (self.text,)

    @cached_property
    def _bytes(self) -> bytes:
        return self.text.encode()

    def source(self, node: ast.expr) -> str:
        """Returns a part as it was typed. The parser counts columns in bytes."""
        return self._bytes[node.col_offset : node.end_col_offset].decode()

    def run(self, node: ast.expr) -> list[str]:
        """Returns the names in a numbered run such as `vm_2..vm_33`, and none for any other part."""
        is_run = isinstance(node, ast.Name) and ".." in self.source(node)
        return expand_names(self.source(node)) if is_run else []


@lru_cache(maxsize=256)  # Properties share conditions, and reports read the same few names again and again.
def parse(typed: str) -> Expression:
    if len(typed) > MAX_LENGTH:
        raise BadInputError(f"an expression may have at most {MAX_LENGTH:,} characters; split it into a list")
    text = " ".join(typed.translate(_TYPOGRAPHY).split())
    if "#" in text:
        # In text that spans lines, Python would drop every condition after the comment.
        raise BadInputError("an expression cannot contain '#'; move the comment to a line of its own")
    try:
        return _parsed(text)
    except (RecursionError, MemoryError):
        raise BadInputError("the expression is too long or too deeply nested; split it into a list") from None
    except (SyntaxError, ValueError) as error:
        remedies = (remedy for sign, remedy in _REMEDIES.items() if re.search(sign, text))
        reason = error.msg if isinstance(error, SyntaxError) else str(error)
        raise BadInputError(f"cannot read {quote(text)}: {next(remedies, reason)}") from None


def _parsed(text: str) -> Expression:
    with _PARSING, ignoring(module=_FILE_NAME):
        joined = _RUN_DOTS.sub(lambda dots: "_" * len(dots[0]), text)
        return Expression(text, ast.parse(joined, _FILE_NAME, mode="eval").body)


def quote(text: str) -> str:
    return f"`{text}`" if len(text) <= 80 else f"`{text[:77]}...`"
