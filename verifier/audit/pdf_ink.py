"""Checks that a rendered page of a PDF looks like the text that was extracted from it.

A PDF carries its own fonts, and says itself which letter each shape stands for. So the letters are drawn
again in the DejaVu fonts, and the page must have that ink there. Elsewhere it must look as its pictures,
rules and fills say. Ink is what is darker than the fill behind it.
"""

import re
import string
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pypdfium2 as pdfium
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw, ImageFont

from verifier.audit.documents import fonts_folder
from verifier.audit.pdf_objects import Box, graphics_of
from verifier.core.certificate.format import RejectedError
from verifier.runtime.arrays import Flags, Floats

_PIXELS_PER_POINT = 5
_OFFSET, _EDGE = 2, 6
"""In pixels: how far a letter's ink may be from its outline, and any ink from its letter's box."""
_CONTRAST, _INK, _FAINT_INK = 80, 50, 25
"""In grey levels, of 255, from the fill behind: a letter's colour, ink within its box, and ink elsewhere."""
_SIZES = 6, 72
"""In points."""
_OVERSAMPLING = 4
_REDRAWN = re.compile("[!-~“”…•‣▪≤≥≠±\N{MULTIPLICATION SIGN}²³]")
"""Every letter of the report's own wording and numbers. Others occur only in names and units."""


class Glyph(NamedTuple):
    """A letter or a picture, in points from the page's lower left corner."""

    text: str
    x: float
    y: float
    """Of its baseline."""
    box: Box
    font: str = ""
    size: float = 0.0
    grey: float = 0.0
    page: int = 0
    """Counted from 0."""


def has_right_to_left(text: str) -> bool:
    return not text.isascii() and any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text)


def check_ink(page: pdfium.PdfPage, glyphs: Sequence[Glyph], number: int) -> None:
    """Renders page `number`, and rejects it unless it looks like its letters, `glyphs`, and its graphics."""
    graphics, (left, _, _, top) = [*graphics_of(page, number)], page.get_bbox()
    grey = page.render(_PIXELS_PER_POINT, grayscale=True).to_numpy().squeeze()
    background = np.full(grey.shape, 255, np.int16)
    cores, outlines, boxes, near = np.zeros((4, *grey.shape), bool)

    def pixel(x: float, y: float) -> tuple[int, int]:
        return round((top - y) * _PIXELS_PER_POINT), round((x - left) * _PIXELS_PER_POINT)

    def around(box: Box, edge: int) -> tuple[slice, ...]:
        ends = zip(pixel(box[0], box[3]), pixel(box[2], box[1]), strict=True)
        return tuple(slice(max(first - edge, 0), max(last + edge, 0)) for first, last in ends)

    for kind, box, level in graphics:
        inside = near[around(box, -_EDGE)].copy()
        near[around(box, _OFFSET)] = True
        if kind == "fill":
            background[around(box, 0)], near[around(box, -_EDGE)] = level, inside
    digits: list[tuple[Glyph, tuple[slice, slice], np.ndarray]] = []
    for glyph, is_redrawn in zip(glyphs, _redrawn(glyphs), strict=True):
        if background[around(glyph.box, _OFFSET)].min(initial=255) - glyph.grey < _CONTRAST:
            raise RejectedError(f"page {number} has text that is hidden by the colour behind it")
        if not is_redrawn:
            allowed = around(_allowed_box(glyph), _EDGE)
            near[allowed] = outlines[allowed] = True
            continue
        raster, (down, right) = _rasterised(glyph.font, round(glyph.size, 1), glyph.text)
        row, column = np.add(pixel(glyph.x, glyph.y), (down, right))
        place = slice(row, row + raster.shape[0]), slice(column, column + raster.shape[1])
        if min(row, column) < 0 or cores[place].shape != raster.shape:
            raise RejectedError(f"page {number} has text beyond its edge")
        cores[place] |= raster > 192
        outlines[place] |= raster > 0
        boxes[place] = near[place] = True
        digits += [(glyph, place, raster)] * (glyph.text in string.digits)
    for glyph, place, raster in digits:
        # A long name may run into the next cell. Such ink is not clearly any digit.
        inner = slice(_EDGE // 2, -_EDGE // 2)
        is_overprinted = (cores[place] & (raster == 0))[inner, inner].any()
        if not is_overprinted and _is_another_digit(grey[place], glyph):
            raise RejectedError(f"page {number} has digits that are drawn as other letters")
    darkness = background - grey
    ink = darkness >= _INK
    if (cores & ~_dilated(ink, _OFFSET)).any() or (ink & boxes & ~_dilated(outlines, _OFFSET)).any():
        raise RejectedError(f"page {number} has text that is hidden, or that is drawn as other letters")
    if ((np.abs(darkness) >= _FAINT_INK) & ~near).any():
        raise RejectedError(f"page {number} has marks that are neither text nor a picture")


def _allowed_box(glyph: Glyph) -> Box:
    """Bounds the ink of a letter that is not drawn again. The PDF's font gives its box, so that is capped."""
    size, (left, bottom, right, top) = min(glyph.size, _SIZES[1]), glyph.box
    x, y = glyph.x, glyph.y
    return max(left, x - 2 * size), max(bottom, y - size), min(right, x + 3 * size), min(top, y + 1.5 * size)


def _redrawn(glyphs: Sequence[Glyph]) -> Iterator[bool]:
    """Flags the letters to draw again: not those that combine, as in é or fi, or that may be mirrored."""
    mirrored = "()[]{}<>" * has_right_to_left("".join(glyph.text for glyph in glyphs))
    for i, glyph in enumerate(glyphs):
        before, after = glyphs[max(i - 1, 0) : i], glyphs[i + 1 : i + 2]
        is_marked = any(unicodedata.category(other.text[0]).startswith("M") for other in after)
        is_joined = any(
            (other.x, other.y) == (glyph.x, glyph.y) and {glyph.text, other.text} <= {*"filst"}
            for other in (*before, *after)
        )
        yield bool(_REDRAWN.fullmatch(glyph.text)) and not (is_marked or is_joined or glyph.text in mirrored)


@lru_cache(4096)
def _rasterised(font: str, size: float, letter: str, framing: str = "") -> tuple[np.ndarray, tuple[int, int]]:
    """Returns a letter's coverage [rows, columns] from 0 to 255, with a margin, and its offset in pixels."""
    path = fonts_folder() / f"{font}.ttf"
    if not re.fullmatch(r"DejaVu[\w-]+", font) or not path.is_file() or not _SIZES[0] <= size <= _SIZES[1]:
        raise RejectedError(f"it has text in {font[:40]!a} at {size} pt, which is not a legible DejaVu font")
    face = ImageFont.truetype(path, size * _PIXELS_PER_POINT * _OVERSAMPLING)
    ends = np.array(face.getbbox(framing or letter, anchor="ls")) / _OVERSAMPLING
    first, last = np.floor(ends[:2]).astype(int) - _EDGE // 2, np.ceil(ends[2:]).astype(int) + _EDGE // 2
    canvas = Image.new("L", tuple(((last - first) * _OVERSAMPLING).tolist()))
    ImageDraw.Draw(canvas).text(tuple((-first * _OVERSAMPLING).tolist()), letter, 255, face, anchor="ls")
    return np.asarray(canvas.reduce(_OVERSAMPLING)), (first[1], first[0])


def _is_another_digit(patch: np.ndarray, glyph: Glyph) -> bool:
    """Tells whether the ink correlates better with another digit, as 8 and a dotted 0 nearly coincide."""
    windows = sliding_window_view(patch, np.subtract(patch.shape, 2 * _OFFSET).tolist())
    shifted = _normalised(-windows.reshape((2 * _OFFSET + 1) ** 2, -1).astype(float))
    correlations = (shifted @ _digits(glyph.font, round(glyph.size, 1), glyph.text).T).max(axis=0)
    return bool(correlations.max() > correlations[int(glyph.text)])


@lru_cache(256)
def _digits(font: str, size: float, framing: str) -> Floats:
    """Returns [10, pixels]: each digit's normalised pixels, within the frame of the digit `framing`."""
    rasters = (
        _rasterised(font, size, digit, framing)[0][_OFFSET:-_OFFSET, _OFFSET:-_OFFSET]
        for digit in string.digits
    )
    return _normalised(np.array([raster.ravel() for raster in rasters], float))


def _normalised(rows: Floats) -> Floats:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1.0))


def _dilated(flags: Flags, pixels: int) -> Flags:
    grown = flags.copy()
    for view in (grown, grown.T):
        for _ in range(pixels):
            view[1:] |= view[:-1]
            view[:-1] |= view[1:]
    return grown
