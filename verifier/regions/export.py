"""Writes a tree as text, DOT or JSON, a batch of nodes at a time."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from verifier.core.query.domain import Domain
from verifier.regions.kernels.node_rows import flatten_layers, node_rows
from verifier.regions.output_activation import OutputActivation
from verifier.regions.patterns import LEAF, PENDING
from verifier.regions.tokens import NINE_DIGITS, NOTHING, Tokens, interleaved
from verifier.regions.tree import Tree
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.parallel import in_order
from verifier.runtime.storage import take

JSON_VERSION = 1

# Tuning: no verdict's soundness depends on these.
_BATCH_NUMBERS = 2**15
"""Coefficients in one batch: few enough that its working arrays stay in the processor's cache."""

Chunks = Iterator[bytes]


class _Nodes(NamedTuple):
    """Some nodes of a tree. Each field has one entry for each of them."""

    numbers: Indices
    neurons: np.ndarray
    regions: Indices
    rows: Floats
    """[nodes, outputs, inputs + 1]: a leaf's law, or a split's pre-activation as the first row."""
    on_sides: Indices
    """A split's second child. Its first, the off side, is the next node."""
    depths: Indices
    is_on_side: Flags


_Escape = Callable[[str], str]
_Line = Sequence[str | Indices]
"""The parts of a node's text, for `Tokens.lines`."""
_Layout = Callable[[Tokens, _Nodes, _Nodes, _Nodes], tuple[_Line, _Line, _Line]]
"""A file format: gives the lines of a batch's splits, leaves and pending nodes."""


@dataclass(frozen=True)
class TreeExport:
    """A tree with the names of its inputs and outputs."""

    tree: Tree
    inputs: Sequence[str]
    outputs: Sequence[str]
    budget: Budget = field(default_factory=Budget)
    """For its cores and its progress. A file is never cut short."""

    def nodes(self, layout: _Layout, heads: dict[int, str] | None = None) -> Chunks:
        """Yields the nodes' text in preorder. With `heads`, each root comes after its own."""
        tree, flat = self.tree, flatten_layers(self.tree.policy)
        ends, node_regions, width = tree.ends, tree.node_regions, len(self.outputs) * (len(self.inputs) + 1)
        size, roots = max(_BATCH_NUMBERS // width, 1), tree.roots.tolist()
        batches = [
            (root, slice(start, min(start + size, end)))
            for root, end in pairwise([*roots, len(tree.splits)])
            for start in range(root, end, size)
        ]

        def read(batch: slice) -> _Nodes:
            neurons, regions = take(tree.splits, batch), take(node_regions, batch)
            if tree.regions:
                patterns = take(tree.patterns, np.clip(regions, 0, tree.regions - 1))
            else:
                patterns = np.zeros((len(neurons), tree.patterns.shape[1]), np.uint8)
            numbers = np.arange(batch.start, batch.stop)
            # A node's depth counts the subtrees that began before it and have not ended.
            above = take(ends, tree.path(batch.start))
            ending = np.minimum(np.concatenate([above, take(ends, batch)]), batch.stop) - batch.start
            depths = len(above) + np.arange(len(numbers)) - np.bincount(ending).cumsum()[:-1]
            return _Nodes(
                numbers=numbers,
                neurons=neurons,
                regions=regions,
                rows=node_rows(flat, len(self.outputs), neurons, patterns),
                on_sides=take(ends, np.minimum(numbers + 1, len(ends) - 1)),
                depths=depths,
                is_on_side=(depths > 0) & (take(tree.splits, np.maximum(numbers - 1, 0)) < 0),
            )

        def text_of(batch: slice) -> bytes:
            nodes, tokens = read(batch), Tokens()
            kinds = [np.flatnonzero(np.minimum(nodes.neurons, 0) == kind) for kind in (0, LEAF, PENDING)]
            groups = (_Nodes._make(column.take(kind, axis=0) for column in nodes) for kind in kinds)
            parts = layout(tokens, *groups)
            lines = [tokens.lines(len(kind), *line) for kind, line in zip(kinds, parts, strict=True)]
            table = np.full((len(nodes.numbers), max(line.shape[1] for line in lines)), NOTHING)
            for kind, line in zip(kinds, lines, strict=True):
                table[kind, : line.shape[1]] = line
            return tokens.text(table)

        texts = in_order(text_of, [batch for _, batch in batches], self.budget)
        for (root, batch), text in zip(batches, texts, strict=True):
            if heads and batch.start == root:
                yield heads[root].encode()
            yield text
            self.budget.progress("writing", batch.stop / len(tree.splits))

    def slices(self) -> dict[int, dict[str, Fraction]]:
        """Returns the values of the discrete inputs for each root."""
        parts = zip(self.tree.roots.tolist(), self.tree.slices, strict=True)
        return {
            root: {self.inputs[i]: part.lower[i] for i in self.tree.domain.discrete}
            for root, (part, _) in parts
        }

    def sums(self, tokens: Tokens, rows: Floats, escaped: _Escape = str) -> Indices:
        """Writes each affine function [..., inputs + 1] as a sum such as `2*a - 1`, without zero terms."""
        is_shown = rows != 0
        is_shown[..., -1] |= ~is_shown.any(axis=-1)
        follows_term = is_shown.cumsum(axis=-1) > 1
        signs = tokens.words("", "-", " + ", " - ")[2 * follows_term + (rows < 0)]
        names = tokens.words(*(f"*{escaped(name)}" for name in self.inputs), "")
        terms = interleaved(signs, tokens.nine_digits(np.abs(rows)), names)
        terms[~is_shown] = NOTHING
        return terms

    def laws(self, tokens: Tokens, leaves: _Nodes, between: str, escaped: _Escape = str) -> _Line:
        """Writes each leaf's law as one assignment for each output."""
        line, sums = list[str | Indices](), self.sums(tokens, leaves.rows, escaped)
        activations = self.tree.policy.activations
        for row, (name, activation) in enumerate(zip(self.outputs, activations, strict=True)):
            before, after = activation_text("_", activation).split("_")
            line += [f"{between * bool(row)}{escaped(name)} = {before}", sums[:, row], after]
        return line


def leaf_bytes(inputs: Sequence[str], outputs: Sequence[str]) -> int:
    """Estimates the most bytes that a leaf and a split take in any format."""
    row = sum(max(len(name.encode()) + 16, 22) for name in [*inputs, ""])
    return 200 + (len(outputs) + 1) * row + sum(len(name.encode()) for name in outputs)


def activation_text(value: str, activation: OutputActivation | None) -> str:
    """Wraps the text of a value in an output activation, such as `2*tanh(value)`."""
    if activation is None:
        return value
    text = f"{activation.squash.label}({value})"
    text = text if activation.gain == 1 else f"{NINE_DIGITS % activation.gain}*{text}"
    if activation.offset:
        text += f" {'-' if activation.offset < 0 else '+'} {NINE_DIGITS % abs(activation.offset)}"
    limits = f"{NINE_DIGITS % activation.low}, {NINE_DIGITS % activation.high}"
    return f"clip({text}, {limits})" if activation.clips else text


def _condition(values: dict[str, Fraction]) -> str:
    return " and ".join(f"{name} == {NINE_DIGITS % value}" for name, value in values.items())


def _summary(tree: Tree) -> str:
    return f"{tree.regions} regions, {tree.nodes} nodes{'' if tree.complete else ', incomplete'}"


def as_text(export: TreeExport) -> Chunks:
    """Writes the tree as nested `if` and `else`, with each leaf's law."""
    yield f"# {_summary(export.tree)}\n".encode()
    heads = {root: f"if {_condition(values)}:\n" for root, values in export.slices().items() if values}

    def indent(tokens: Tokens, nodes: _Nodes) -> Indices:
        """Indents each node. An on side also gets the `else` of its parent."""
        margins = ["  " * (depth + bool(heads)) for depth in range(nodes.depths.max(initial=0) + 1)]
        starts = (start for margin in margins for start in (margin, f"{margin[2:]}else:\n{margin}"))
        return tokens.words(*starts)[2 * nodes.depths + nodes.is_on_side]

    def layout(tokens: Tokens, splits: _Nodes, leaves: _Nodes, pending: _Nodes) -> tuple[_Line, _Line, _Line]:
        laws = export.laws(tokens, leaves, "; ")
        return (
            [indent(tokens, splits), "if ", export.sums(tokens, splits.rows[:, 0]), " <= 0:\n"],
            [indent(tokens, leaves), *laws, "  # region ", tokens.numbers(leaves.regions), "\n"],
            [indent(tokens, pending), "...  # not reached\n"],
        )

    yield from export.nodes(layout, heads)


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def as_dot(export: TreeExport) -> Chunks:
    """Writes the tree in Graphviz's DOT language."""
    yield f'digraph tree {{\n  label="{_summary(export.tree)}";\n  node [shape=box];\n'.encode()
    if export.tree.domain.discrete:
        yield b'  slices [label="discrete inputs"];\n'
        for root, values in export.slices().items():
            yield f'  slices -> {root} [label="{_escaped(_condition(values))}"];\n'.encode()

    def layout(tokens: Tokens, splits: _Nodes, leaves: _Nodes, pending: _Nodes) -> tuple[_Line, _Line, _Line]:
        split, leaf, region = map(tokens.numbers, (splits.numbers, leaves.numbers, leaves.regions))
        yes: _Line = [split, " -> ", tokens.numbers(splits.numbers + 1), " [label=yes];\n  "]
        no: _Line = [split, " -> ", tokens.numbers(splits.on_sides), " [label=no];\n"]
        test = export.sums(tokens, splits.rows[:, 0], _escaped)
        laws = export.laws(tokens, leaves, "\\n", _escaped)
        return (
            ["  ", split, ' [label="', test, ' <= 0"];\n  ', *yes, *no],
            ["  ", leaf, ' [style=rounded, label="region ', region, "\\n", *laws, '"];\n'],
            ["  ", tokens.numbers(pending.numbers), ' [style=dashed, label="not reached"];\n'],
        )

    yield from export.nodes(layout)
    yield b"}\n"


def as_json(export: TreeExport) -> Chunks:
    """Writes the tree as JSON: its domain, and then its nodes."""
    tree = export.tree
    head = {
        "format": "verifier-tree",
        "version": JSON_VERSION,
        "inputs": export.inputs,
        "outputs": export.outputs,
        "tails": [activation and _activation_json(activation) for activation in tree.policy.activations],
        "domain": _domain_json(tree.domain),
        "regions": tree.regions,
        "complete": tree.complete,
        "roots": [{"node": root, "where": values} for root, values in export.slices().items()],
    }
    yield (json.dumps(head, default=float)[:-1] + ', "nodes": [').encode()
    chunks = export.nodes(_json_layout)
    yield next(chunks, b",")[1:]
    yield from chunks
    yield b"\n]}\n"


def _json_layout(tokens: Tokens, splits: _Nodes, leaves: _Nodes, _: _Nodes) -> tuple[_Line, _Line, _Line]:
    """Lays the nodes out as JSON, each after a comma."""
    outputs, commas = leaves.rows.shape[1], [", "] * (leaves.rows.shape[2] - 1)
    neuron, off, on = map(tokens.numbers, (splits.neurons, splits.numbers + 1, splits.on_sides))
    row = interleaved(tokens.words(', "rule": [', *commas), tokens.numbers(splits.rows[:, 0]))
    before = tokens.words(', "law": [[', *commas, *["], [", *commas] * (outputs - 1)).reshape(outputs, -1)
    law = interleaved(before, tokens.numbers(leaves.rows))
    return (
        [',\n{"unit": ', neuron, row, '], "off": ', off, ', "on": ', on, "}"],
        [',\n{"region": ', tokens.numbers(leaves.regions), law, "]]}"],
        [',\n{"pending": true}'],
    )


def _activation_json(activation: OutputActivation) -> dict[str, object]:
    squash, clip = activation.squash.label, [activation.low, activation.high] if activation.clips else None
    return {"squash": squash, "scale": activation.gain, "offset": activation.offset, "clip": clip}


def _domain_json(domain: Domain) -> dict[str, object]:
    halfspaces = [{"rule": [*h.weights, h.offset], "strict": h.strict} for h in domain.halfspaces]
    return {"lower": domain.lower, "upper": domain.upper, "halfspaces": halfspaces}


FORMATS = {".txt": as_text, ".dot": as_dot, ".gv": as_dot, ".json": as_json}
