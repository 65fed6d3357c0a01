"""Works out for both templates where a line or a page may break, and how wide a table's columns are."""

import re
from collections.abc import Sequence
from typing import Any

from verifier.audit.blocks import Block

_WHOLE = re.compile(
    r"((?<!\S)(?:"
    r"(?:[!-~]{1,20} = |[≤≥<>] )?[(±]?-?[0-9][!-~]{0,20}(?: (?!(?:to|and|or|of|in|at)\b)[A-Za-z°%]\S{0,8})?"
    r"|[!-~]{1,12}[/-][0-9A-Za-z][!-~]{0,8}|[!-~]{0,12}\|[!-~]{1,12}"
    r")(?!\S))"
)
"""A number with its name or relation and its unit, or a short word with a hyphen, slash or bar."""
_PAPER, _PHONE = 76, 42
"""The letters of a table that fit across a printed page with 1-inch margins, and across 390 pixels."""
_PADDING = 2
"""Of a cell, in letters."""
_SHORT_ROWS, _SHORT_TEXT = 24, 1100
"""A block with no more rows and letters is printed on one page."""


def with_layout(blocks: Sequence[Block]) -> list[Block]:
    """Returns copies of the blocks with the fields that the templates need."""
    laid = [_table(block) if block["kind"] == "table" else _with_pieces(block) for block in blocks]
    for block, following in zip(laid, [*laid[1:], {"kind": None}], strict=True):
        introduces = block["kind"] == "paragraph" and following["kind"] in (
            "table",
            "code",
            "bullets",
            "figure",
        )
        block["leads"] = block["kind"] == "heading" or introduces
    return laid


def _pieces(text: str) -> list[str]:
    """Splits a text at spaces, so that every second piece is one that should stay on one line."""
    return _WHOLE.split(text)


def _with_pieces(block: Block) -> Block:
    block = block | {"pieces": _pieces(block.get("text", ""))}
    if block["kind"] == "panels":
        block["panels"] = [each | {"lines": [*map(_cell, each["lines"])]} for each in block["panels"]]
    size = len(block.get("text", "")) + sum(map(len, block.get("lines", ())))
    return block | {"is_short": size <= _SHORT_TEXT}


def _cell(cell: dict[str, str]) -> dict[str, Any]:
    return cell | {"pieces": [cell["text"]] if cell["link"] else _pieces(cell["text"])}


def _longest_word(text: str) -> int:
    return max(map(len, text.split()), default=0) + _PADDING


def _table(table: Block) -> Block:
    """Widens each column to its longest word, and marks the cells whose words must break if that fails."""
    texts = [[cell["text"] for cell in row] for row in table["rows"]]
    columns = zip(table["headers"] or [""] * len(table["widths"]), *texts, strict=True)
    needs = [max(map(_longest_word, column)) for column in columns]
    on_paper, on_phone = _longest_unbroken(needs, _PAPER), _longest_unbroken(needs, _PHONE)

    def breaking(text: str) -> str:
        length = _longest_word(text)
        return "breaks" if length > on_paper else "breaks-if-narrow" if length > on_phone else ""

    return table | {
        "widths": _widened(table["widths"], [100 * min(need, on_paper) / _PAPER for need in needs]),
        "header_breaks": [*map(breaking, table["headers"])],
        "rows": [[_cell(cell) | {"breaks": breaking(cell["text"])} for cell in row] for row in table["rows"]],
        "is_short": len(texts) <= _SHORT_ROWS and sum(len("".join(row)) for row in texts) <= _SHORT_TEXT,
    }


def _longest_unbroken(needs: Sequence[int], room: int) -> int:
    """Returns the greatest length such that the columns fit the room if all longer words are broken."""
    return next((most for most in range(room, 0, -1) if sum(min(need, most) for need in needs) <= room), 0)


def _widened(widths: Sequence[int], least: Sequence[float]) -> list[int]:
    """Gives each column its least width in percent, and shares the rest out among those that want more."""
    wanted = [max(width - need, 0) for width, need in zip(widths, least, strict=True)]
    share = (100 - sum(least)) / max(sum(wanted), 1)
    return [max(round(need + share * more), 1) for need, more in zip(least, wanted, strict=True)]
