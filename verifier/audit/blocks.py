"""Makes the blocks of a document, which both templates can lay out. All text in them is plain text."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any, Literal, NamedTuple

from verifier.core.audit.record import Picture
from verifier.core.certificate.format import RejectedError

Block = dict[str, Any]
Style = Literal["plain", "strong", "code", "faint", "good", "bad", "open"]


class Link(NamedTuple):
    """A text that leads to a section."""

    text: str
    anchor: str
    """That of the section's heading."""


Cell = str | tuple[str, Style] | Link
ReadFile = Callable[[str], bytes]
"""Gives a file of the audit's folder."""

PICTURE = "\0"
"""Stands for a picture among a document's text, which has no control characters."""
_QUOTED = 50


class Document(NamedTuple):
    blocks: list[Block]
    footer: str
    """For each page of the PDF."""


def printable(text: str) -> str:
    """Blanks control characters, which could disguise other text, as by turning the writing direction."""
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)


def _text(kind: str, text: str) -> Block:
    return {"kind": kind, "text": printable(text)}


def title(text: str, subtitle: str) -> Block:
    return _text("title", text) | {"subtitle": printable(subtitle)}


def heading(text: str, level: int = 1, anchor: str = "") -> Block:
    return _text("heading", text) | {"level": level, "anchor": anchor}


def paragraph(text: str) -> Block:
    return _text("paragraph", text)


def note(text: str) -> Block:
    return _text("note", text)


def code(text: str) -> Block:
    return _text("code", text)


def banner(headline: str, text: str, style: Style) -> Block:
    return _text("banner", text) | {"headline": printable(headline), "style": style}


def bullets(items: Iterable[str]) -> Block:
    return {"kind": "bullets", "lines": [*map(printable, items)]}


def panels(lists: Mapping[str, Iterable[str | Link]]) -> Block:
    """Makes lists with titles, which stand side by side where there is room."""
    made = [{"title": title, "lines": [*map(_cell, lines)]} for title, lines in lists.items()]
    return {"kind": "panels", "panels": made}


def _cell(cell: Cell) -> dict[str, str]:
    if isinstance(cell, Link):
        return {"text": printable(cell.text), "style": "plain", "link": cell.anchor}
    text, style = (cell, "plain") if isinstance(cell, str) else cell
    return {"text": printable(text), "style": style, "link": ""}


def table(columns: Sequence[tuple[str, int]], rows: Iterable[Sequence[Cell]]) -> Block:
    """Makes a table from columns (heading, relative width). It has no header if all headings are empty."""
    total = sum(width for _, width in columns)
    return {
        "kind": "table",
        "headers": [printable(text) for text, _ in columns] if any(text for text, _ in columns) else [],
        "widths": [round(100 * width / total) for _, width in columns],
        "rows": [[*map(_cell, row)] for row in rows],
    }


def labelled(rows: Iterable[tuple[str, Cell]]) -> Block:
    return table([("", 19), ("", 81)], ([(label, "faint"), cell] for label, cell in rows))


def figure(picture: Picture) -> Block:
    return _text("figure", picture.caption) | {"file": picture.file}


def signatures(
    statement: str,
    roles: Sequence[str],
    fields: Sequence[str],
    hashes: Sequence[tuple[str, str]] = (),
    choices: Mapping[str, Sequence[str]] | None = None,
) -> Block:
    """Makes the box that is signed. `hashes` has a label and a digest for each thing that is signed for.

    `choices` has, for some fields, what is printed in the cell of each role.
    """
    signed = [[*map(printable, pair)] for pair in hashes]
    rows = [[field, *(choices or {}).get(field, [""] * len(roles))] for field in fields]
    return _text("signatures", statement) | {"hashes": signed, "roles": roles, "fields": rows}


class TextRow(NamedTuple):
    """Texts that stand side by side, or one text by itself."""

    cells: Sequence[str]
    header: Sequence[str] = ()
    """Of its table."""
    picture: str | None = None
    """The file of a row that is a picture."""
    links: Sequence[str] = ()
    """For each cell the anchor that it leads to, or an empty text. It is empty if no cell can have one."""
    anchor: str | None = None
    """Of a row that is a heading. One that nothing in the report links to has an empty text."""

    def link(self, column: int) -> str:
        return self.links[column] if self.links else ""


def _row(cells: Sequence[Mapping[str, str]], header: Sequence[str] = ()) -> TextRow:
    return TextRow([cell["text"] for cell in cells], header, links=[cell["link"] for cell in cells])


def rows_of(blocks: Iterable[Block]) -> Iterator[TextRow]:
    """Yields all that any template shows, from top to bottom."""
    for block in blocks:
        if block["kind"] == "table":
            yield TextRow(block["headers"])
            yield from (_row(row, block["headers"]) for row in block["rows"])
        elif block["kind"] == "heading":
            yield TextRow([block["text"]], anchor=block["anchor"])
        elif block["kind"] == "panels":
            for panel in block["panels"]:
                yield from (TextRow([panel["title"]]), *(_row([line]) for line in panel["lines"]))
        elif block["kind"] == "signatures":
            yield TextRow(["Sign-off"], anchor="")
            yield from (TextRow([text]) for text in (block["text"], *chain(*block["hashes"])))
            yield from (TextRow(block["roles"]), *map(TextRow, block["fields"]))
        else:
            if block["kind"] == "figure":
                yield TextRow([PICTURE], picture=block["file"])
            texts = [block[key] for key in ("subtitle", "headline", "text") if key in block]
            yield from (TextRow([text]) for text in (*texts, *block.get("lines", ())))


def squeezed(text: str) -> str:
    """Removes what a layout may change: spaces, line breaks, ligatures and the marks of a list."""
    return re.sub("[ \n•‣▪]", "", text if text.isascii() else "".join(map(_spelled, text)))


def _spelled(letter: str) -> str:
    """Decomposes a letter as a PDF may. Only a ligature becomes ASCII: a raised or maths digit does not."""
    plain, parts = (unicodedata.normalize(form, letter) for form in ("NFKD", "NFD"))
    if "ﬀ" <= letter <= "ﬆ" or not any(map(str.isascii, plain)):
        return plain
    return letter if parts.isascii() else parts


def unexpected(expected: str, shown: str) -> RejectedError:
    """Returns an error that quotes both texts around their first difference."""
    same = next((i for i, (a, b) in enumerate(zip_longest(expected, shown)) if a != b), 0)
    start = max(same - _QUOTED // 2, 0)
    due, found = (repr(text[start : start + _QUOTED]) if text else "nothing" for text in (expected, shown))
    return RejectedError(f"it says {found} where report.json gives {due}")
