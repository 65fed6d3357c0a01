"""A column of a log, as text. A Python string for each cell would take ten times the file's size."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, count, islice

import numpy as np

from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.overrun import stop_if_overrun

JOINT = "\x1f"
CHUNK_ROWS = 500
SAMPLE_ROWS = 200

Chunk = str | Floats
"""Consecutive cells: their texts with `JOINT` between them, or numbers from a format that has them."""


def joined(cells: Sequence[str]) -> str:
    text = JOINT.join(cells)
    return text if text.count(JOINT) < len(cells) else JOINT.join(c.replace(JOINT, " ") for c in cells)


def float_text(value: float) -> str:
    """Writes a number without a decimal mark, so that it reads the same beside text with either."""
    digits, _, exponent = repr(value).removesuffix(".0").partition("e")
    whole, _, fraction = digits.partition(".")
    power = int(exponent or 0) - len(fraction)
    return f"{whole}{fraction}e{power}" if power else whole + fraction


def _split(chunk: Chunk) -> list[str]:
    stop_if_overrun()
    return chunk.split(JOINT) if isinstance(chunk, str) else [*map(float_text, chunk.tolist())]


class Cells:
    """An immutable column. `sizes` counts the cells of each chunk, none of which is empty."""

    def __init__(self, chunks: Sequence[Chunk], sizes: Sequence[int]) -> None:
        self.chunks, self.sizes, self._starts = chunks, sizes, np.cumsum([0, *sizes])

    @classmethod
    def of(cls, cells: Iterable[str]) -> "Cells":
        rest, chunks, sizes = iter(cells), [], []
        while part := [*islice(rest, CHUNK_ROWS)]:
            chunks.append(joined(part))
            sizes.append(len(part))
        return cls(chunks, sizes)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(map(_split, self.chunks))

    def at(self, rows: Iterable[int]) -> Iterator[str]:
        """Yields these rows' cells, without padding. It is fast if the rows are in order."""
        start, cells = 0, list[str]()
        for row in rows:
            if not start <= row < start + len(cells):
                k = int(np.searchsorted(self._starts, row, "right")) - 1
                start, cells = int(self._starts[k]), _split(self.chunks[k])
            yield cells[row - start].strip()

    def __getitem__(self, row: int) -> str:
        return next(self.at([row]))

    @cached_property
    def sample(self) -> list[str]:
        """Cells from all over the column, in their order."""
        picks = range(0, len(self.chunks), len(self.chunks) // 8 + 1)
        cells = [cell for k in picks for cell in _split(self.chunks[k])]
        return [cell.strip() for cell in cells[:: len(cells) // SAMPLE_ROWS | 1]]

    @cached_property
    def coded(self) -> tuple[Indices, list[str]]:
        """The number of each cell's text, without padding, and the distinct texts as they first appear."""
        numbers = defaultdict[str, int](count().__next__)
        codes = np.fromiter(map(numbers.__getitem__, map(str.strip, self)), np.int64, len(self))
        return codes, [*numbers]

    def where(self, test: Callable[[str], object]) -> Flags:
        """Flags the cells that pass a test, which sees each distinct text once."""
        codes, texts = self.coded
        return np.array([bool(test(text)) for text in texts], bool)[codes]

    def filtered(self, kept: Flags) -> "Cells":
        chunks, sizes = list[Chunk](), []
        for chunk, flags in zip(self.chunks, np.split(kept, self._starts[1:-1]), strict=False):
            if size := int(np.count_nonzero(flags)):
                chunks.append(chunk if size == len(flags) else joined([*compress(_split(chunk), flags)]))
                sizes.append(size)
        return Cells(chunks, sizes)

    def overwritten(self, flags: Flags, reasons: str | Sequence[str]) -> "Cells":
        """Puts words in place of the flagged readings, which makes them unreadable and says why."""
        rows, chunks = np.flatnonzero(flags), [*self.chunks]
        words = np.broadcast_to(np.array(reasons, object), rows.shape)
        bounds = np.searchsorted(rows, self._starts)
        for k in np.flatnonzero(np.diff(bounds)):
            cells, part = np.array(_split(chunks[k]), object), slice(bounds[k], bounds[k + 1])
            cells[rows[part] - self._starts[k]] = words[part]
            chunks[k] = joined(cells.tolist())
        return Cells(chunks, self.sizes)


def numbered(keys: Iterable[np.ndarray], rows: int) -> Indices:
    """Numbers the distinct combinations of keys, sorted by the first key, then the second, and so on."""
    numbers = np.zeros(rows, np.int64)
    for key in keys:
        distinct, ranks = np.unique(key, return_inverse=True)
        numbers = np.unique(numbers * len(distinct) + ranks, return_inverse=True)[1]
    return numbers


def last_known(is_known: Flags) -> Indices:
    """Returns for each row the last flagged one up to it, or else the first flagged one."""
    return np.maximum.accumulate(np.where(is_known, np.arange(len(is_known)), is_known.argmax()))
