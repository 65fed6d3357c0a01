"""Checks that a PDF's only annotations are unseen links, each from a cell to its own section."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from ctypes import POINTER, c_float, c_int, c_ushort, cast, create_string_buffer
from typing import NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from verifier.audit.blocks import TextRow, squeezed
from verifier.audit.pdf_ink import Glyph
from verifier.audit.pdf_objects import Box
from verifier.core.certificate.format import RejectedError

_ABOVE_HEADING = 40
"""In points: how far above its heading's baseline a link may land."""
_WIDEST_SPACE = 6
"""In points. A space within a linked text can be a link of its own, which covers no letter."""
_FORBIDDEN_KEYS = b"A", b"AA", b"PA", b"AP", b"BS", b"QuadPoints"
"""Actions, appearances, border styles, and a second way to give the area."""


class Placed(NamedTuple):
    """A cell of the report, or the part of it that is on one page."""

    row: TextRow
    column: int
    glyphs: Sequence[Glyph]


class _Link(NamedTuple):
    area: Box
    tip: str
    """What a viewer may show when the pointer is on it."""
    page: int
    height: float
    """With `page`, where it leads."""


def check_links(pdf: pdfium.PdfDocument, cells: Sequence[Placed]) -> None:
    headings = {cell.row.anchor: cell.glyphs[0] for cell in reversed(cells) if cell.row.anchor}
    by_page = defaultdict[int, list[Placed]](list)
    for cell in cells:
        by_page[cell.glyphs[0].page].append(cell)
    for number in range(len(pdf)):
        for link in _links_of(pdf, number):
            under = [cell for cell in by_page[number] if any(_covers(link.area, g) for g in cell.glyphs)]
            is_space = not under and link.area[2] - link.area[0] <= _WIDEST_SPACE
            owners = by_page[number] if is_space else under if len(under) == 1 else []
            if not any(_is_own(link, cell, headings.get(cell.row.link(cell.column))) for cell in owners):
                raise RejectedError(f"page {number + 1} has a link that does not lead to its own section")


def _is_own(link: _Link, cell: Placed, heading: Glyph | None) -> bool:
    if heading is None:
        return False
    tips = rf"(Section)?(,?[Pp]age{link.page + 1})?|{re.escape(squeezed(cell.row.cells[cell.column]))}"
    lands = link.page == heading.page and 0 <= link.height - heading.y <= _ABOVE_HEADING
    return lands and re.fullmatch(tips, squeezed(link.tip)) is not None


def _covers(area: Box, glyph: Glyph) -> bool:
    left, bottom, right, top = glyph.box
    return area[0] <= (left + right) / 2 <= area[2] and area[1] <= (bottom + top) / 2 <= area[3]


def _links_of(pdf: pdfium.PdfDocument, number: int) -> Iterator[_Link]:
    with closing(pdf[number]) as page:
        for i in range(raw.FPDFPage_GetAnnotCount(page)):
            annotation = raw.FPDFPage_GetAnnot(page, i)
            try:
                link = _plain_link(pdf, annotation) if annotation else None
            finally:
                raw.FPDFPage_CloseAnnot(annotation)
            if link is None:
                raise RejectedError(f"page {number + 1} has annotations other than links within the report")
            yield link


def _plain_link(pdf: pdfium.PdfDocument, annotation: object) -> _Link | None:
    """Reads an annotation, or returns None unless it draws nothing and only leads to a place in this PDF."""
    if raw.FPDFAnnot_GetSubtype(annotation) != raw.FPDF_ANNOT_LINK:
        return None
    if any(raw.FPDFAnnot_HasKey(annotation, key) for key in _FORBIDDEN_KEYS):
        return None
    border, area = c_float(), raw.FS_RECTF()
    if not raw.FPDFAnnot_GetBorder(annotation, c_float(), c_float(), border) or border.value:
        return None
    target = raw.FPDFLink_GetDest(pdf, raw.FPDFAnnot_GetLink(annotation))
    has_height, height = c_int(), c_float()
    raw.FPDFDest_GetLocationInPage(target, c_int(), has_height, c_int(), c_float(), height, c_float())
    if not has_height.value or not raw.FPDFAnnot_GetRect(annotation, area):
        return None
    tip = create_string_buffer(raw.FPDFAnnot_GetStringValue(annotation, b"Contents", None, 0))
    raw.FPDFAnnot_GetStringValue(annotation, b"Contents", cast(tip, POINTER(c_ushort)), len(tip))
    (left, right), (bottom, top) = sorted((area.left, area.right)), sorted((area.bottom, area.top))
    page = raw.FPDFDest_GetDestPageIndex(pdf, target)
    return _Link((left, bottom, right, top), tip.raw[:-2].decode("utf-16-le", "replace"), page, height.value)
