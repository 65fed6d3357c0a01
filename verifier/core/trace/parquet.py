"""Reads the columns of a Parquet file."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
from arro3.core import Array, DataType, RecordBatch
from arro3.io import read_parquet

from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.cells import Cells, Chunk, joined
from verifier.core.trace.files import require_size
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.table import Table, other_titles
from verifier.core.trace.titles import Titles
from verifier.runtime import memory
from verifier.runtime.errors import BadInputError, VerifierError
from verifier.runtime.overrun import stop_if_overrun

_BATCH_ROWS = 4096


def parquet_table(
    content: bytes, quantities: Sequence[Quantity], layout: TraceSection
) -> tuple[Titles, Table]:
    """Returns the header and the rows. In long format all columns are among the `others`."""
    try:
        titles = Titles(read_parquet(io.BytesIO(content)).schema.names, layout)
        sizes = [batch.num_rows for batch in _batches(content)]  # This measures, and keeps none.
        memory.require(32 * sum(sizes) * len(titles.cells), "the trace")
        chunks = [[*map(_chunk, batch.columns)] for batch in _batches(content)]
    except (VerifierError, MemoryError, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic of the library's is no `Exception`.
        raise BadInputError(f"this Parquet file cannot be read: {str(error).splitlines()[0]}") from None
    cells = [Cells([batch[c] for batch in chunks], sizes) for c in range(len(titles.cells))]
    placed = titles.place([] if titles.is_long(quantities) else quantities, "column", None)
    readings, lines = {i: cells[c] for i, c in placed.items()}, np.arange(1, sum(sizes) + 1)
    others = {title: cells[c] for c, title in other_titles(titles, placed, layout).items()}
    return titles, Table(readings, others, lines, np.zeros_like(lines), ("Parquet",), decimal=".")


def _batches(content: bytes) -> Iterator[RecordBatch]:
    size = 0
    for batch in read_parquet(io.BytesIO(content), batch_size=_BATCH_ROWS):
        size += sum(max(8 * len(column), column.nbytes // 2) for column in batch.columns)
        require_size(size)
        stop_if_overrun()
        yield batch


def _chunk(column: Array) -> Chunk:
    if DataType.is_nested(column.type):
        return joined([*map(_single_value, column.to_pylist())])
    if DataType.is_duration(column.type):
        return np.divide(_chunk(column.cast(DataType.duration("us")).cast(DataType.int64())), 1e6)
    if DataType.is_floating(column.type) or DataType.is_integer(column.type):
        numbers = column.cast(DataType.float64())
        return np.array(numbers.to_pylist() if numbers.null_count else numbers.to_numpy(), float)
    return joined([text or "" for text in column.cast(DataType.string()).to_pylist()])


def _single_value(value: object) -> str:
    while isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    return "" if value is None else "not a single value" if isinstance(value, list | dict) else str(value)
