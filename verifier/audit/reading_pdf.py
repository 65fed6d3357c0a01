"""Checks that a PDF shows the given text and pictures and nothing else, whatever its layout.

The text must be that of the rows, in order and running down the page. `pdf_ink` then makes sure that
each page looks like its text.
"""

import io
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from ctypes import POINTER, addressof, c_double, c_float, c_ubyte, c_ulong, cast, create_string_buffer
from itertools import pairwise
from typing import Any

import numpy as np
import pypdfium2 as pdfium
from PIL import Image, ImageChops
from pypdfium2 import raw

from verifier.audit.blocks import PICTURE, Document, ReadFile, TextRow, rows_of, squeezed, unexpected
from verifier.audit.pdf_ink import Glyph, check_ink, has_right_to_left
from verifier.audit.pdf_links import Placed, check_links
from verifier.audit.pdf_objects import fill_grey
from verifier.core.certificate.format import RejectedError

_PDFIUM = threading.Lock()
"""The library is not safe for threads."""
_LARGEST_PAGE = 1200
"""In points: the long side of A3."""
_SAME_LINE = 3
"""In points."""
_COLOUR_ERROR = 8
"""In levels, of 255. Some versions of pdfium convert a picture through its colour profile."""
_BRACKETS = str.maketrans(")]}>", "([{<")


def check_pdf(content: bytes, document: Document, read: ReadFile) -> None:
    rows = [*rows_of(document.blocks)]
    with _PDFIUM:
        try:
            with closing(pdfium.PdfDocument(content)) as pdf:
                if pdf.count_attachments() or pdf.get_formtype() or raw.FPDFDoc_GetJavaScriptActionCount(pdf):
                    raise RejectedError("it has attachments, forms or scripts")
                pictures = (read(row.picture) for row in rows if row.picture)
                pages = (_body(pdf, number, document.footer, pictures) for number in range(len(pdf)))
                check_links(pdf, [*_match(rows, pages)])
                _check_labels(pdf, rows)
        except pdfium.PdfiumError:
            raise RejectedError("it cannot be read as a PDF") from None


def _body(pdf: pdfium.PdfDocument, number: int, footer: str, pictures: Iterator[bytes]) -> list[Glyph]:
    """Checks a page's ink, and returns its letters and pictures without the footer."""
    with closing(pdf[number]) as page:
        if page.get_rotation() or max(page.get_size()) > _LARGEST_PAGE:
            raise RejectedError(f"page {number + 1} is turned or is too large")
        glyphs = _glyphs(page, pictures)
        check_ink(page, [glyph for glyph in glyphs if glyph.text != PICTURE], number + 1)
    letters = [
        glyph._replace(text=letter, page=number) for glyph in glyphs for letter in squeezed(glyph.text)
    ]
    running = f"({re.escape(squeezed(footer))}|Page{number + 1}of{len(pdf)}){{0,2}}"
    body = re.fullmatch(
        f"{running}(?P<body>.*?){running}", "".join(glyph.text for glyph in letters), re.DOTALL
    )
    assert body is not None
    if not body["body"] or all(glyph.text == PICTURE for glyph in letters):
        raise RejectedError(f"page {number + 1} has no text of the report")
    return letters[body.start("body") : body.end("body")]


def _glyphs(page: pdfium.PdfPage, pictures: Iterator[bytes]) -> list[Glyph]:
    """Lists letters and pictures in the order drawn. pdfium's order mixes cells with right-to-left text."""
    drawn: dict[int, list[Glyph]] = {}
    objects = [*page.get_objects()]
    for item in objects:
        drawn[addressof(item.raw.contents)] = glyphs = []
        if isinstance(item, pdfium.PdfImage):
            if not _shows(item, next(pictures, b"")):
                raise RejectedError("its pictures are not those in the folder")
            box = item.get_bounds()
            glyphs.append(Glyph(PICTURE, box[0], box[1], box))
    with closing(page.get_textpage()) as text:
        x, y = c_double(), c_double()
        for i in range(text.count_chars()):
            owner, code = raw.FPDFText_GetTextObject(text, i), raw.FPDFText_GetUnicode(text, i)
            letter = "-" if raw.FPDFText_IsHyphen(text, i) else chr(code) if 0 < code < 0x110000 else "\ufffd"
            if owner and not letter.isspace():
                raw.FPDFText_GetCharOrigin(text, i, x, y)
                glyphs = drawn.setdefault(addressof(owner.contents), [])
                if glyphs and "\udc00" <= letter <= "\udfff":
                    pair = (glyphs.pop().text + letter).encode("utf-16", "surrogatepass")
                    letter = pair.decode("utf-16", "replace")
                box = text.get_charbox(i)
                glyphs.append(Glyph(letter, x.value, y.value, box, *_font(text, i), fill_grey(owner)))
    for item in objects:
        if item.type == raw.FPDF_PAGEOBJ_TEXT and (letters := _rare_letters(item)):
            drawn[addressof(item.raw.contents)] = letters
    return [glyph for glyphs in drawn.values() for glyph in glyphs]


def _rare_letters(text: pdfium.PdfObject) -> list[Glyph]:
    """Reads letters beyond U+FFFF, such as emoji, from an `ActualText`, where pdfium drops them."""
    for i in range(raw.FPDFPageObj_CountMarks(text)):
        mark, value, length = raw.FPDFPageObj_GetMark(text, i), create_string_buffer(256), c_ulong()
        raw.FPDFPageObjMark_GetParamBlobValue(
            mark, b"ActualText", cast(value, POINTER(c_ubyte)), len(value), length
        )
        letters = (
            value.raw[: length.value].decode("utf-16", "replace") if value.raw[:2] == b"\xfe\xff" else ""
        )
        if letters and max(letters) > "\uffff" and not any(map(str.isascii, letters)):
            box, size = text.get_bounds(), c_float()
            raw.FPDFTextObj_GetFontSize(text, size)
            places = np.linspace(box[0], box[2], len(letters), endpoint=False).tolist()
            style = "", size.value * abs(text.get_matrix().a), fill_grey(text)
            return [
                Glyph(letter, x, text.get_matrix().f, box, *style)
                for letter, x in zip(letters, places, strict=True)
            ]
    return []


def _font(text: pdfium.PdfTextPage, i: int) -> tuple[str, float]:
    """Returns a letter's font, without the prefix of a subset, and its size in points."""
    name, matrix = create_string_buffer(256), raw.FS_MATRIX()
    raw.FPDFText_GetFontInfo(text, i, name, len(name), None)
    raw.FPDFText_GetMatrix(text, i, matrix)
    font = name.value.decode("latin-1").rpartition("+")[2].removesuffix("-Identity-H")
    return font, raw.FPDFText_GetFontSize(text, i) * abs(matrix.a)


def _check_labels(pdf: pdfium.PdfDocument, rows: Sequence[TextRow]) -> None:
    """Checks that the title and the bookmarks, which a viewer shows too, only repeat the report."""
    texts = {"", *(squeezed(cell) for row in rows for cell in row.cells)}
    labels = [pdf.get_metadata_value(key) for key in ("Title", "Author", "Subject", "Keywords")]
    for label in map(squeezed, [*labels, *(entry.get_title() for entry in pdf.get_toc())]):
        if label not in texts:
            raise unexpected("", label)


def _shows(image: pdfium.PdfImage, picture: bytes) -> bool:
    try:
        stored = Image.open(io.BytesIO(picture), formats=["PNG"])
        if stored.size != image.get_px_size():
            return False
        shown: Image.Image = image.get_bitmap().to_pil()
        gaps = ImageChops.difference(stored.convert("RGB"), shown.convert("RGB"))
        return bool(np.asarray(gaps).max() <= _COLOUR_ERROR)
    except (OSError, Image.DecompressionBombError):
        return False


def _match(rows: Sequence[TextRow], pages: Iterable[list[Glyph]]) -> Iterator[Placed]:
    """Checks that the pages show exactly these rows, and yields where each cell stands.

    A row may break across pages, each cell at its own place, and a table may then repeat its header.
    """
    pages, page, text, at, floor = iter(pages), list[Glyph](), "", 0, np.inf
    for row in rows:
        cells, header = [*map(squeezed, row.cells)], squeezed("".join(row.header))
        while any(cells):
            if at == len(text):
                page, floor = next(pages, []), np.inf
                text = "".join(glyph.text for glyph in page)
                at = len(header) if _lengths([*map(squeezed, row.header)], text, 0) else 0
            if not any(lengths := _lengths(cells, text, at)):
                raise unexpected("".join(cells), text[at:])
            pieces, rest = [], []
            for cell, length in zip(cells, lengths, strict=True):
                pieces.append(page[at : at + length])
                rest.append(cell[length:])
                at += length
            yield from (Placed(row, column, piece) for column, piece in enumerate(pieces) if piece)
            floor, cells = _check_places([piece for piece in pieces if piece], floor), rest
    if added := text[at:] or "".join(glyph.text for glyph in next(pages, [])):
        raise unexpected("", added)


def _lengths(cells: Sequence[str], text: str, at: int) -> Sequence[int]:
    """Returns how much of each cell the text shows from `at`: all of it, or as much as ends the page."""
    ends: dict[int, tuple[int, ...]] = {at: ()}
    whole = np.cumsum([at, *map(len, cells)]).tolist()
    if all(_is_same(cell, text[a:b]) for cell, (a, b) in zip(cells, pairwise(whole), strict=True)):
        return [*map(len, cells)] if any(cells) else ()
    for place, cell in enumerate(cells):
        later = sum(map(len, cells[place + 1 :]))
        ends = {
            end + length: (*lengths, length)
            for end, lengths in ends.items()
            for length in _beginnings(cell, text, end)
            if end + length + later >= len(text)
        }
    return ends.get(len(text), ())


def _beginnings(cell: str, text: str, at: int) -> Iterator[int]:
    """Yields the lengths of the cell's prefixes that the text has at `at`."""
    is_mixed, surplus = has_right_to_left(cell), Counter[str]()
    yield 0
    for length, (expected, shown) in enumerate(zip(cell, text[at : at + len(cell)], strict=False), 1):
        if not is_mixed and expected != shown:
            return
        surplus[expected.translate(_BRACKETS)] += 1
        surplus[shown.translate(_BRACKETS)] -= 1
        if not any(surplus.values()):
            yield length


def _is_same(expected: str, shown: str) -> bool:
    """Compares texts. Right-to-left text is drawn in another order, so only its letters and numbers count."""
    if expected == shown or not has_right_to_left(expected):
        return expected == shown
    letters: list[Any] = [Counter(text.translate(_BRACKETS)) for text in (expected, shown)]
    return letters[0] == letters[1] and all(number in shown for number in re.findall("[0-9]+", expected))


def _check_places(cells: Sequence[Sequence[Glyph]], floor: float) -> float:
    """Checks that a row lies below `floor` and reads from left to right. Returns its lowest baseline."""
    glyphs = [glyph for cell in cells for glyph in cell]
    is_in_order = all((glyph.box[3] if glyph.text == PICTURE else glyph.y) < floor for glyph in glyphs)
    is_in_order &= all(a[0].x < b[0].x for a, b in pairwise(cells))
    for cell in cells:
        if not has_right_to_left("".join(glyph.text for glyph in cell)):
            pairs = pairwise(glyph for glyph in cell if glyph.text.isascii())
            is_in_order &= all(
                b.y < a.y - _SAME_LINE or (b.y < a.y + _SAME_LINE and b.x >= a.x) for a, b in pairs
            )
    if not is_in_order:
        raise RejectedError(f"{''.join(glyph.text for glyph in glyphs)[:40]!r} is out of its place")
    return min(glyph.y for glyph in glyphs)
