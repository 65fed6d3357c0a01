"""The neurons that lowering has made so far, and their arrangement into layers by depth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from verifier.core.network import forms, patterns
from verifier.core.network.activations import Activation
from verifier.core.network.forms import AffineForm, Variables, Vector
from verifier.core.network.layers import ROUND_UP, Entries, Layer, Layers
from verifier.core.network.patterns import Array, Full, Move, Pattern, Sparse
from verifier.core.network.sizes import require_room, require_total
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.overrun import stop_if_overrun


@dataclass(frozen=True, eq=False)
class Block:
    """Neurons that were made together, for one node."""

    first: int
    """The variable of the first neuron."""
    preactivations: AffineForm
    activation: Activation
    roundoff: float
    pairs: Indices
    """The pairwise comparisons of an argmax, as in `Layer`."""
    depth: int
    """One more than that of the deepest variable read. Inputs have the depth 0."""
    partners: Indices | None = None
    """For products, the variables that multiply them."""

    @property
    def variables(self) -> Indices:
        return np.arange(self.first, self.first + len(self.preactivations))


_Members = tuple[tuple[Block, bytes], ...]
"""The blocks of one layer, each with the rows that are taken from it."""


@dataclass(frozen=True, eq=False)
class Arrangement:
    """The hidden layers behind some variables."""

    made_from: tuple[bool, bytes, tuple[Block, ...]]
    """All that the layers depend on: whether zero weights count, the variables, and the blocks up to them."""
    inputs: int
    hidden: tuple[Layer, ...]
    members: tuple[_Members, ...]
    """By layer. A layer depends on nothing but its members and those of the layers before it."""
    position: Indices
    """Each variable's position in the layers, or -1."""
    end: int

    def with_outputs(self, outputs: AffineForm) -> Layers:
        block = Block(0, outputs, Activation.IDENTITY, 0.0, np.full((len(outputs), 3), -1), 0)
        output = _layer([(block, np.arange(len(outputs)))], self.position, self.end)
        return Layers(self.inputs, self.hidden, output)


class Neurons:
    """Numbers the variables: the constant, the inputs, then neurons in the order in which they are made."""

    def __init__(self, inputs: int) -> None:
        self.inputs, self.count = inputs, 1 + inputs
        self.blocks: list[Block] = []
        self._depths = np.zeros(1 + inputs, np.int64)
        """By variable, with room to grow."""

    def add(
        self,
        z: Vector,
        activation: Activation,
        roundoff: float = 0.0,
        pairs: Indices | None = None,
        partners: Indices | None = None,
    ) -> Variables:
        """Makes a neuron for each pre-activation in z, and returns their variables."""
        form = forms.end_run(z)
        read = form.columns if partners is None else np.append(form.columns, partners)
        depth = int(self._depths[read].max()) + 1
        pairs = np.full((len(form), 3), -1) if pairs is None else pairs
        self.append(Block(self.count, form, activation, roundoff, pairs, depth, partners))
        return Variables(self.blocks[-1].variables)

    def append(self, block: Block) -> None:
        """Adds a block, which must start at `count`."""
        self.blocks.append(block)
        self.count += len(block.preactivations)
        if self.count > len(self._depths):
            self._depths = np.concatenate([self._depths, np.zeros(self.count, np.int64)])
        self._depths[block.first : self.count] = block.depth

    def block_of(self, variable: int) -> Block | None:
        return next((block for block in reversed(self.blocks) if block.first <= variable), None)

    def arranged(self, outputs: AffineForm, keep: Sequence[Vector], known: Arrangement | None) -> Arrangement:
        """Arranges the neurons that the outputs depend on, and all behind `keep` even at zero weights.

        Returns `known` if that was made from the same neurons, and else shares the first layers that were.
        """
        needed = np.zeros(self.count, bool)
        needed[outputs.columns[_used(outputs)]] = True
        for kept in keep:
            needed[kept.numbers if isinstance(kept, Variables) else kept.columns] = True
        roots, every_column = np.flatnonzero(needed), bool(keep)
        last = int(roots.max(initial=0))
        made_from = every_column, roots.tobytes(), tuple(b for b in self.blocks if b.first <= last)
        if known is not None and known.made_from == made_from:
            return known
        return Arrangement(made_from, self.inputs, *self._arrange(needed, every_column, known))

    def _arrange(
        self, needed: Flags, every_column: bool, known: Arrangement | None
    ) -> tuple[tuple[Layer, ...], tuple[_Members, ...], Indices, int]:
        by_depth: dict[int, list[tuple[Block, Indices]]] = {}
        for block in reversed(self.blocks):
            wanted = np.flatnonzero(needed[block.first : block.first + len(block.preactivations)])
            if len(wanted):
                columns = block.preactivations.columns
                needed[columns if every_column else columns[_used(block.preactivations, wanted)]] = True
                if block.partners is not None:
                    needed[block.partners[wanted]] = True
                by_depth.setdefault(block.depth, []).insert(0, (block, wanted))
        position = np.full(self.count, -1)
        position[1 : 1 + self.inputs] = np.arange(self.inputs)
        hidden, start, entries, taken = list[Layer](), self.inputs, 0, tuple[_Members, ...]()
        for _, members in sorted(by_depth.items()):
            stop_if_overrun()
            taken += (tuple((block, wanted.tobytes()) for block, wanted in members),)
            known = known if known and known.members[len(hidden) : len(taken)] == taken[-1:] else None
            hidden.append(known.hidden[len(hidden)] if known else _layer(members, position, start))
            require_total(entries := entries + hidden[-1].pattern.count)
            variables = np.concatenate([block.first + wanted for block, wanted in members])
            position[variables] = start + np.arange(len(variables))
            start += len(variables)
        return tuple(hidden), taken, position, start


def _used(form: AffineForm, rows: Indices | None = None) -> Flags:
    """Returns the columns that these rows read, or that any row does."""
    is_used = form.term_sizes != 0
    if rows is not None and len(rows) < len(form):
        is_wanted = np.zeros((len(form), 1), bool)
        is_wanted[rows] = True
        is_used &= form.pattern.by_row(is_wanted)
    return form.pattern.columns_with(is_used)


def _layer(members: Sequence[tuple[Block, Indices]], position: Indices, start: int) -> Layer:
    """Makes one layer of these rows of these blocks, with its columns in the order of `position`."""
    parts = [(block.preactivations, rows) for block, rows in members]
    form = forms.stacked([x if len(rows) == len(x) else forms.rows(x, rows) for x, rows in parts])
    is_used = form.term_sizes != 0
    used = np.flatnonzero(form.pattern.columns_with(is_used) & (form.columns != 0))
    first = int(position[form.columns[used]].min(initial=start))
    shape = len(form), start - first + 1
    is_sparse = patterns.is_better_sparse(shape, int(np.count_nonzero(is_used)) + len(form))
    form = forms.with_constant(form) if is_sparse else form
    # A column of zeros may belong to a neuron that was made after `position`. Its place is never used.
    places = position.take(form.columns, mode="clip") - first
    pattern, arranged = (
        _in_compressed_rows(form, places, shape) if is_sparse else _in_full(form, used, places, shape)
    )

    def rounded_up(bounds: Floats) -> Floats:
        if not bounds.any():
            return pattern.zeros()
        wide = arranged(bounds)
        wide *= ROUND_UP
        return wide

    entries = Entries(
        coefficients=arranged(form.coefficients),
        coefficient_error=rounded_up(form.coefficient_error),
        runtime_error=rounded_up(form.runtime_error),
        terms=shape[1],
        compute_exact=lambda: arranged(form.exact()),
    )
    sizes = [len(rows) for _, rows in members]
    partners = [
        np.full(len(rows), -1) if block.partners is None else position[block.partners[rows]]
        for block, rows in members
    ]
    return Layer(
        first_read=first,
        start=start,
        pattern=pattern,
        entries=entries,
        activations=np.repeat([int(block.activation) for block, _ in members], sizes),
        roundoff=np.repeat([block.roundoff for block, _ in members], sizes),
        argmax_pairs=np.concatenate([block.pairs[rows] for block, rows in members]),
        partners=np.concatenate(partners),
    )


def _in_full(
    form: AffineForm, used: Indices, places: Indices, shape: tuple[int, int]
) -> tuple[Pattern, Move]:
    """Moves the used columns to their places, and the constant to the last column."""
    require_room(shape[0] * shape[1])
    sources, targets = patterns.as_slice(used), patterns.as_slice(places[used])

    def move(values: Array) -> Array:
        matrix, wide = form.pattern.dense(values), np.zeros(shape, values.dtype)
        wide[:, targets] = matrix[:, sources]
        if not form.columns[0]:
            wide[:, -1] = matrix[:, 0]
        return wide

    return Full(shape), move


def _in_compressed_rows(form: AffineForm, places: Indices, shape: tuple[int, int]) -> tuple[Pattern, Move]:
    """Moves the used entries to the places of their columns, and each row's constant to the last one."""
    is_kept = form.term_sizes != 0
    is_kept[form.pattern.firsts] = True
    kept, pick = form.pattern.where(is_kept)
    require_room(kept.count)
    columns = np.append(shape[1] - 1, places[1:])[kept.columns]
    order = np.argsort(kept.rows * shape[1] + columns, kind="stable")
    return Sparse(shape, kept.starts, columns[order]), lambda values: pick(values)[order]
