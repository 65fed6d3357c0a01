"""Bounds rows over a box and its cuts, and shrinks the box by the cuts.

Adding a non-negative multiple of a cut to a row keeps it an upper bound, whatever the multiple. Rows are
padded for `packing.SPARE_ROUNDINGS`, so none of this needs directed rounding. Clip-and-Verify (Zhou et al.
2025) uses linear constraints in the same two ways.
"""

from verifier.jit.decorators import inline, routine
from verifier.jit.simd import (
    LANES,
    broadcast,
    larger,
    load,
    mask_above,
    multiply_add,
    splat,
    store,
    where_above,
)
from verifier.prover.bounds.workspace import RowBatch, SplitOptions, State, Subproblem
from verifier.runtime.arrays import Flags, Floats, Indices

LARGEST_MULTIPLE = 1e30
"""Soundness: keeps sums of cuts from overflowing."""


@inline
def row_maximum(row: Floats, low: Floats, high: Floats) -> float:
    """Returns the most that a row is on a box, in plain floating point."""
    most = row[len(row) - 1]
    for j in range(len(row) - 1):
        most += max(row[j] * low[j], row[j] * high[j])
    return float(most)


@inline
def row_minimum(row: Floats, low: Floats, high: Floats) -> float:
    """Returns the least that a row is on a box, in plain floating point."""
    least = row[len(row) - 1]
    for j in range(len(row) - 1):
        least += min(row[j] * low[j], row[j] * high[j])
    return float(least)


@routine
def clip(row: Floats, low: Floats, high: Floats) -> bool:
    """Shrinks the box around the part where the row is zero or more. False if there is none."""
    most = row_maximum(row, low, high)
    if most < 0:
        return False
    for j in range(len(row) - 1):
        if abs(row[j]) * (high[j] - low[j]) > most:
            if row[j] > 0:
                low[j] = max(low[j], high[j] - most / row[j])
            else:
                high[j] = min(high[j], low[j] - most / row[j])
    return True


@routine
def _snap_discrete(options: SplitOptions, low: Floats, high: Floats) -> bool:
    """Shrinks each discrete input's range to the values within it. False if one has none."""
    for j in range(len(options.starts) - 1):
        first, last = options.starts[j], options.starts[j + 1] - 1
        if first <= last:
            while first <= last and options.high[first] < low[j]:
                first += 1
            while first <= last and options.low[last] > high[j]:
                last -= 1
            if first > last:
                return False
            low[j], high[j] = max(low[j], options.low[first]), min(high[j], options.high[last])
    return True


@routine
def maximise_batch(batch: RowBatch, cuts: Floats, low: Floats, high: Floats) -> None:
    """Bounds the batch's rows from above.

    Each cut in turn, newest first, is added at its best multiple, which is one that cancels a coefficient.
    """
    rows, inputs, zero = batch.with_cuts, len(batch.rows) - 1, splat(0.0)
    best = load(batch.rows, LANES * inputs)
    store(rows, LANES * inputs, best)
    for j in range(inputs):
        a = load(batch.rows, LANES * j)
        store(rows, LANES * j, a)
        best = best + larger(a * broadcast(low, j), a * broadcast(high, j))
    for k in range(len(cuts) - 1, -1, -1):
        cut, choice = cuts[k], splat(-1.0)
        store(batch.cancelled, LANES * k, choice)
        at_corner = broadcast(cut, inputs)
        for j in range(inputs):
            corner = where_above(load(rows, LANES * j), zero, broadcast(high, j), broadcast(low, j))
            at_corner = multiply_add(corner, broadcast(cut, j), at_corner)
        if not mask_above(zero, at_corner):
            continue
        chosen = zero
        for cancelled in range(inputs):
            if abs(cut[cancelled]) * LARGEST_MULTIPLE <= 1:
                continue
            multiple = larger(load(rows, LANES * cancelled) * splat(-1 / cut[cancelled]), zero)
            multiple = where_above(splat(LARGEST_MULTIPLE), multiple, multiple, zero)
            most = multiply_add(multiple, broadcast(cut, inputs), load(rows, LANES * inputs))
            for j in range(inputs):
                a = multiply_add(multiple, broadcast(cut, j), load(rows, LANES * j))
                most = most + larger(a * broadcast(low, j), a * broadcast(high, j))
            chosen = where_above(best, most, multiple, chosen)
            choice = where_above(best, most, splat(cancelled), choice)
            best = where_above(best, most, most, best)
        store(batch.cancelled, LANES * k, where_above(chosen, zero, choice, splat(-1.0)))
        for j in range(inputs + 1):
            store(rows, LANES * j, multiply_add(chosen, broadcast(cut, j), load(rows, LANES * j)))
    store(batch.bounds, 0, best)


@inline
def copy_row(source: Floats | Indices | Flags, target: Floats | Indices | Flags) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@routine
def add_cut(state: State, cuts: Floats, ids: Indices, row: Floats, room: int) -> int:
    """Adds a cut, and drops the oldest beyond `room` besides the domain's. Returns its id."""
    count, fixed = state.cut_count, state.domain_cuts
    if count >= min(fixed + room, len(cuts)):
        count -= 1
        for k in range(fixed, count):
            copy_row(cuts[k + 1], cuts[k])
        for k in range(fixed, count + 1):
            ids[k], ids[k + 1] = ids[k + 1], ids[k]
    copy_row(row, cuts[count])
    state.cut_count = count + 1
    return int(ids[count])


@routine
def apply_cuts(sub: Subproblem, options: SplitOptions) -> bool:
    """Shrinks the box by the cuts, and forgets those that no longer cut it. False if nothing is left."""
    cuts, ids, state, count = sub.cuts, sub.cut_ids, sub.state, sub.state.cut_count
    for turn in range(2 * count if state.domain_cuts else count):
        if not clip(cuts[min(turn, 2 * count - 1 - turn)], sub.low, sub.high):
            return False
    kept = fixed = 0
    for k in range(count):
        if row_minimum(cuts[k], sub.low, sub.high) < 0:
            copy_row(cuts[k], cuts[kept])
            ids[kept], ids[k] = ids[k], ids[kept]
            kept += 1
            fixed += k < state.domain_cuts
    state.cut_count, state.domain_cuts = kept, fixed
    return _snap_discrete(options, sub.low, sub.high)
