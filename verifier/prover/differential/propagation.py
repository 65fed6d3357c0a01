"""Propagates eight boxes at a time through two networks of one shape.

Each variable is kept as the old network's value and as new minus old. With the old pre-activation `W @ old`,
the new one is larger by `W_new @ change + (W_new - W) @ old`, so every error in it is a multiple of something
small. Errors go forward as intervals; where a layer is narrow, they are summed again backwards, which lets
those that arrive by several paths cancel.
"""

from typing import NamedTuple

from verifier.core.network.layers import ROUND_UP, UNDERFLOW
from verifier.jit.decorators import inline, kernel, routine
from verifier.jit.simd import LANES, Lanes, load, multiply_add, splat, store, total
from verifier.prover.bounds.layer_products import accumulate
from verifier.prover.differential import relaxation
from verifier.prover.differential.relaxation import CHANGE, ERROR, OLD, ON_Z, PAD, RADIUS, SIZE, SLOPE
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.numerics import NOT_ZERO

WEIGHTS, MAGNITUDES, ERRORS = range(3)
OLD_FROM_OLD, CHANGE_FROM_CHANGE, CHANGE_FROM_OLD = range(3)
ROW_AT = 2
_BACKWARD_ROUNDING = 2.0**-24
"""Soundness: a share of the forward error, which sums the same products. A backward pass loses less."""

# Tuning: no verdict's soundness depends on these.
_NARROW = 8


class PackedPair(NamedTuple):
    """Layer 0 is the inputs, and the last is the outputs."""

    matrices: Floats
    """[3, 3, entries], by the names above. Neuron i's entry for variable j is at `row_at[i] + j`."""
    row_at: Indices
    biases: Floats
    """[2, variable]: the old, and new minus old."""
    bias_errors: Floats
    """[2, variable]: the old, and the new. Errors cover the runtime's rounding and ours."""
    kinds: Indices
    partners: Indices
    roundoffs: Floats
    starts: Indices
    reads: Indices
    """Layer g is the variables `starts[g]:starts[g + 1]`, and reads those from `reads[g]` on."""
    places: Indices
    """[2, variable]: where each side of a variable is among all lanes."""


class PairWorkspace(NamedTuple):
    """The last axis of each array of numbers is the box."""

    forms: Floats
    radii: Floats
    planes: Floats
    """These three are laid out for `relax`."""
    local_errors: Floats
    """[2, variable]: the part of a pre-activation's error that arises in its own layer."""
    movements: Floats
    """[inputs, variable]: the sizes of the old pre-activations' gains."""
    factors: Floats
    scores: Floats
    """[inputs]: the split scores."""
    live: Indices
    """[3, count]: the `places` and `row_at` of the variables that are not zero on all the boxes."""
    spans: Indices
    """[layer, 2]: where among those the layer's reading starts, and where its own do."""


@routine
def _compute_preactivations(pair: PackedPair, work: PairWorkspace, layer: int) -> None:
    """Applies one layer's weights to the linear forms, and to the bounds on their errors."""
    start, end, inputs = pair.starts[layer], pair.starts[layer + 1], pair.starts[1]
    first, last = work.spans[layer, 0], work.spans[layer, 1]
    read, rows = work.live[OLD, first:last], pair.row_at[start:end]
    for column in range(inputs + 5):
        lanes = work.forms[column] if column < inputs + 2 else work.radii[column - inputs - 2]
        kind = WEIGHTS if column < inputs + 2 else ERRORS if column == inputs + 2 + SIZE else MAGNITUDES
        for side in range(2):
            for i in range(start, end):
                bias = pair.biases[side, i] if inputs <= column < inputs + 2 else 0.0
                store(lanes, LANES * pair.places[side, i], splat(bias))
        for part in range(3):
            targets = pair.places[OLD if part == OLD_FROM_OLD else CHANGE, start:end]
            sources = work.live[CHANGE if part == CHANGE_FROM_CHANGE else OLD, first:last]
            accumulate(pair.matrices[kind, part], lanes, targets, rows, sources, read)
    for i in range(start, end):
        local = splat(0.0)
        for side in range(2):
            # The change has both networks' errors.
            at, bias_error = LANES * pair.places[side, i], pair.bias_errors[side, i] + UNDERFLOW
            local = local + (load(work.radii[SIZE], at) + splat(bias_error)) * splat(ROUND_UP)
            store(work.local_errors, at, local)
            for column in (ERROR, RADIUS):
                store(work.radii[column], at, load(work.radii[column], at) * splat(ROUND_UP) + local)
        for j in range(inputs):
            store(work.movements[j], LANES * i, abs(load(work.forms[j], LANES * i)))


@inline
def _add_to_scores(scores: Floats, gains: Floats, at: int, spread: Lanes, slack: Lanes) -> None:
    """Shares out a neuron's slack among the inputs, by their gains on what it is relaxed over."""
    share = slack / (spread + splat(NOT_ZERO))
    for j in range(len(scores)):
        store(scores, LANES * j, multiply_add(share, abs(load(gains[j], at)), load(scores, LANES * j)))


@inline
def _pass_to_partner(pair: PackedPair, work: PairWorkspace, i: int, slack: Lanes) -> None:
    """Adds a product's part to the factors of its partner's value."""
    factors, planes, partner = work.factors, work.planes, pair.partners[i]
    at, old_at, change_at = LANES * i, LANES * pair.places[OLD, partner], LANES * pair.places[CHANGE, partner]
    on_old, on_change = load(factors, at), load(factors, LANES * pair.places[CHANGE, i])
    old = on_old * load(planes[relaxation.PARTNER_SLOPE], at) + on_change * load(
        planes[relaxation.ON_PARTNER], at
    )
    change = on_change * load(planes[relaxation.ON_PARTNER_SHIFT], at)
    store(factors, old_at, load(factors, old_at) + old)
    store(factors, change_at, load(factors, change_at) + change)
    _add_to_scores(work.scores, work.forms, old_at, load(work.radii[RADIUS], old_at), slack)


@routine
def _tighten(pair: PackedPair, work: PairWorkspace, top: int, neuron: int, side: int) -> None:
    """Lowers the error of one pre-activation of layer `top`, and adds to the split scores.

    A pre-activation minus its linear form is exactly a weighted sum of all earlier local errors.
    """
    weights, factors, planes, live = pair.matrices[WEIGHTS], work.factors, work.planes, work.live
    for k in range(work.spans[top, 1]):
        old = change = 0.0
        if k >= work.spans[top, 0]:
            at = pair.row_at[neuron] + live[OLD, k]
            old = weights[CHANGE_FROM_OLD if side == CHANGE else OLD_FROM_OLD, at]
            change = weights[CHANGE_FROM_CHANGE, at] if side == CHANGE else 0.0
        store(factors, LANES * live[OLD, k], splat(old))
        store(factors, LANES * live[CHANGE, k], splat(change))
    error = load(work.local_errors, LANES * pair.places[side, neuron])
    for layer in range(top - 1, 0, -1):
        first, start, end = work.spans[layer, 0], work.spans[layer, 1], work.spans[layer + 1, 1]
        for k in range(start, end):
            old_at, change_at = LANES * live[OLD, k], LANES * live[CHANGE, k]
            on_old, on_change = load(factors, old_at), load(factors, change_at)
            slack = abs(on_old) * load(planes[relaxation.OLD_ERROR], old_at)
            slack = slack + abs(on_change) * load(planes[relaxation.CHANGE_ERROR], old_at)
            on_z = on_old * load(planes[SLOPE], old_at) + on_change * load(planes[ON_Z], old_at)
            on_shift = on_change * load(planes[relaxation.ON_SHIFT], old_at)
            error = error + slack + abs(on_z) * load(work.local_errors, old_at)
            error = error + abs(on_shift) * load(work.local_errors, change_at)
            if pair.partners[live[OLD, k]] >= 0:
                _pass_to_partner(pair, work, live[OLD, k], slack)
            store(factors, old_at, on_z)
            store(factors, change_at, on_shift)
            _add_to_scores(
                work.scores, work.movements, old_at, load(planes[relaxation.SPREAD], old_at), slack
            )
        columns, rows = live[OLD, first:start], live[ROW_AT, start:end]
        for part in range(3 if layer > 1 else 0):
            targets = live[CHANGE if part == CHANGE_FROM_CHANGE else OLD, first:start]
            sources = live[OLD if part == OLD_FROM_OLD else CHANGE, start:end]
            accumulate(weights[part], factors, targets, columns, sources, rows)
    forward = work.radii[ERROR, side, neuron]
    store(factors, 0, error * splat(ROUND_UP) + splat(_BACKWARD_ROUNDING) * load(forward, 0))
    for box in range(LANES):
        if factors[0, 0, box] < forward[box]:
            forward[box] = factors[0, 0, box]


@inline
def _enter_boxes(work: PairWorkspace, low: Floats, high: Floats, first: int) -> None:
    """Writes the inputs' forms. A short batch repeats its last box. All else stays zero."""
    inputs = low.shape[1]
    for lane in range(LANES):
        box = min(first + lane, len(low) - 1)
        for j in range(inputs):
            centre = low[box, j] / 2 + high[box, j] / 2
            half = max(high[box, j] - centre, centre - low[box, j]) * (1 + PAD)
            work.forms[j, OLD, j, lane] = work.radii[RADIUS, OLD, j, lane] = half
            work.forms[inputs, OLD, j, lane] = work.forms[inputs + 1, OLD, j, lane] = centre
            work.radii[SIZE, OLD, j, lane] = abs(centre) + half


@kernel
def bound_boxes(
    pair: PackedPair,
    work: PairWorkspace,
    side: int,
    low: Floats,
    high: Floats,
    results: Floats,
    scores: Floats,
) -> None:
    """Fills `results`, [inputs + 5, outputs, boxes], and `scores`, [inputs, boxes], up to whole `LANES`.

    The first has that side's forms and radii, but in place of the size, the sum of all variables' sizes.
    """
    inputs, top, width = pair.starts[1], len(pair.starts) - 2, scores.shape[1]
    for first in range(0, len(low), LANES):
        _enter_boxes(work, low, high, first)
        count, sizes = 0, splat(0.0)
        for layer in range(top + 1):
            start, end, reading = pair.starts[layer], pair.starts[layer + 1], 0
            while reading < count and work.live[OLD, reading] < pair.reads[layer]:
                reading += 1
            work.spans[layer, 0], work.spans[layer, 1] = reading, count
            if layer:
                _compute_preactivations(pair, work, layer)
            if layer == top:
                break
            if layer > 2 and end - start <= _NARROW < start - pair.reads[layer]:
                for turn in range(2 * (end - start)):
                    _tighten(pair, work, layer, start + turn // 2, turn % 2)
            if layer:
                relaxation.relax(
                    pair.kinds, pair.partners, pair.roundoffs, start, end, work.forms, work.radii, work.planes
                )
            for i in range(start, end):
                old_at, change_at = pair.places[OLD, i], pair.places[CHANGE, i]
                size = load(work.radii[SIZE], LANES * old_at) + load(work.radii[SIZE], LANES * change_at)
                if total(size) != 0:
                    work.live[OLD, count], work.live[CHANGE, count] = old_at, change_at
                    work.live[ROW_AT, count], count, sizes = pair.row_at[i], count + 1, sizes + size
        for j in range(inputs):
            store(work.scores, LANES * j, splat(0.0))
        for neuron in range(pair.starts[top], pair.starts[top + 1]):
            _tighten(pair, work, top, neuron, side)
            at, to = LANES * pair.places[side, neuron], (neuron - pair.starts[top]) * width + first
            for column in range(inputs + 4):
                lanes = work.forms[column] if column < inputs + 2 else work.radii[column - inputs - 2]
                store(results[column], to, load(lanes, at))
            store(results[inputs + 4], to, sizes)
        for j in range(inputs):
            store(scores, j * width + first, load(work.scores, LANES * j))
