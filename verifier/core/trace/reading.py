"""Reads named columns of numbers from a log."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.rows import Quantity, Rows
from verifier.runtime.errors import BadInputError


def read_rows(
    path: Path, quantities: Sequence[Quantity], layout: TraceSection, decimal: str | None = None
) -> Rows:
    """Reads a CSV file whose first line is its header, and whose cells are all numbers."""
    titles = [layout.columns.get(each.name, each.name) for each in quantities]
    try:
        table = pl.read_csv(path, infer_schema=False, decimal_comma=decimal == ",")
        found = tuple(each.required or title in table for each, title in zip(quantities, titles, strict=True))
        values = np.full((len(table), len(titles)), np.nan)
        for i in np.flatnonzero(found):
            values[:, i] = table[titles[i]].cast(pl.Float64).to_numpy()
    except (OSError, pl.exceptions.PolarsError) as error:
        raise BadInputError(f"cannot read this trace: {error}", path) from None
    if not np.isfinite(values[:, np.flatnonzero(found)]).all():
        raise BadInputError("a cell is no finite number", path)
    rows = np.arange(len(table))
    return Rows(path, values, found, rows + 2, rows > 0, f"{len(rows):,} rows of CSV")
