"""The few kinds of block that both templates can lay out. All text in them is plain text."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from verifier.audit.record import Picture

Block = dict[str, Any]
Style = Literal["plain", "strong", "code", "faint", "good", "bad", "open"]
Cell = str | tuple[str, Style]


def _clean(text: str) -> str:
    """Control characters, those that turn the writing direction among them, could disguise other text."""
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)


def _text(kind: str, text: str) -> Block:
    return {"kind": kind, "text": _clean(text)}


def title(text: str, subtitle: str) -> Block:
    return _text("title", text) | {"subtitle": _clean(subtitle)}


def heading(text: str, level: int = 1, new_page: bool = False) -> Block:
    return _text("heading", text) | {"level": level, "new_page": new_page}


def paragraph(text: str) -> Block:
    return _text("paragraph", text)


def note(text: str) -> Block:
    return _text("note", text)


def code(text: str) -> Block:
    return _text("code", text)


def banner(headline: str, text: str, style: Style) -> Block:
    return _text("banner", text) | {"headline": _clean(headline), "style": style}


def bullets(items: Iterable[str]) -> Block:
    return {"kind": "bullets", "lines": [*map(_clean, items)]}


def table(columns: Sequence[tuple[str, int]], rows: Iterable[Sequence[Cell]]) -> Block:
    """A column has a heading and a relative width. If all headings are empty, there is no header row."""
    cells = ([(cell, "plain") if isinstance(cell, str) else cell for cell in row] for row in rows)
    total = sum(width for _, width in columns)
    return {
        "kind": "table",
        "headers": [_clean(text) for text, _ in columns] if any(text for text, _ in columns) else [],
        "widths": [round(100 * width / total) for _, width in columns],
        "rows": [[{"text": _clean(text), "style": style} for text, style in row] for row in cells],
    }


def figure(picture: Picture) -> Block:
    return _text("figure", picture.caption) | {"file": picture.file}


def signatures(statement: str, roles: Sequence[str], fields: Sequence[str]) -> Block:
    return _text("signatures", statement) | {"roles": roles, "fields": fields}
