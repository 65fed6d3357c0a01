"""Reads the columns of a Parquet file."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

import numpy as np
from arro3.core import Array, DataType
from arro3.io import read_parquet

from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.cells import Cells, Chunk, float_text, joined
from verifier.core.trace.files import require_size
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.table import Table, other_titles
from verifier.core.trace.titles import Titles
from verifier.runtime import memory
from verifier.runtime.errors import BadInputError, VerifierError
from verifier.runtime.overrun import stop_if_overrun

_BATCH_ROWS = 4096
_MEASURE = f"""
import io, sys, arro3.io
for batch in arro3.io.read_parquet(io.BytesIO(sys.stdin.buffer.read()), batch_size={_BATCH_ROWS}):
    print(sum(max(8 * len(column), column.nbytes // 2) for column in batch.columns), flush=True)
"""


def parquet_table(
    content: bytes, quantities: Sequence[Quantity], layout: TraceSection
) -> tuple[Titles, Table]:
    """Returns the header and the rows. In long format all columns are among the `others`."""
    memory.require(4 * _measured_size(content), "the trace")
    try:
        reader, sizes, chunks = read_parquet(io.BytesIO(content), batch_size=_BATCH_ROWS), [], []
        titles = Titles(reader.schema.names, layout)
        for batch in reader:
            stop_if_overrun()
            sizes.append(batch.num_rows)
            chunks.append([*map(_chunk, batch.columns)])
    except (VerifierError, MemoryError):
        raise
    except Exception as error:  # The library has no class of its own for a value that it cannot convert.
        raise BadInputError(f"this Parquet file cannot be read: {str(error).splitlines()[0]}") from None
    cells = [Cells([batch[c] for batch in chunks], sizes) for c in range(len(titles.cells))]
    placed = titles.place([] if titles.is_long(quantities) else quantities, "column", None)
    readings, lines = {i: cells[c] for i, c in placed.items()}, np.arange(1, sum(sizes) + 1)
    others = {title: cells[c] for c, title in other_titles(titles, placed, layout).items()}
    return titles, Table(readings, others, lines, np.zeros_like(lines), ("Parquet",))


def _measured_size(content: bytes) -> int:
    """Unpacks the file in another process, which keeps nothing. On some damage arro3 aborts its process."""
    size, paths = 0, {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-P", "-c", _MEASURE]
    with Popen(
        command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=os.environ | paths, start_new_session=True
    ) as child:
        assert child.stdin is not None
        with suppress(OSError), child.stdin:
            child.stdin.write(content)
        for line in child.stdout or ():
            size += int(line) if line.strip().isdigit() else 0  # A start-up file may print too.
            require_size(size)
            stop_if_overrun()
    if child.returncode:
        raise BadInputError("this Parquet file cannot be read: it is damaged, cut short or encrypted")
    return size


def _chunk(column: Array) -> Chunk:
    if DataType.is_nested(column.type):
        return joined([*map(_single_value, column.to_pylist())])
    if DataType.is_duration(column.type):
        return np.divide(_chunk(column.cast(DataType.duration("us")).cast(DataType.int64())), 1e6)
    if DataType.is_floating(column.type) or DataType.is_integer(column.type):
        numbers = column.cast(DataType.float64())
        return np.array(numbers.to_pylist() if numbers.null_count else numbers.to_numpy(), float)
    texts = column.cast(DataType.string()).to_pylist()
    if DataType.is_decimal128(column.type) or DataType.is_decimal256(column.type):
        return np.array(texts, float)
    return joined([text or "" for text in texts])


def _single_value(value: object) -> str:
    while isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if isinstance(value, float):
        return float_text(value)
    return "" if value is None else "not a single value" if isinstance(value, list | dict) else str(value)
