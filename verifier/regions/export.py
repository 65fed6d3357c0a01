"""Writes a tree as text, DOT or JSON, a batch of nodes at a time."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from verifier.query.domain import Domain
from verifier.regions.patterns import LEAF
from verifier.regions.tails import Tail
from verifier.regions.tree import Tree, batches

JSON_VERSION = 1

_DIGITS = "%.9g"
"""For text and DOT: enough to tell any two float32 numbers apart. JSON has every digit."""

Rows = list[list[float]]


@dataclass(frozen=True)
class Export:
    tree: Tree
    inputs: Sequence[str]
    outputs: Sequence[str]

    def nodes(self) -> Iterator[tuple[int, int, int, int, Rows]]:
        """In preorder: node, unit or mark, region, a split's on side, and its rule or a leaf's law."""
        tree, layers = self.tree, self.tree.policy.layers
        for batch in batches(len(tree.splits), 2 * tree.policy.batch_size(layers.inputs + 1)):
            nodes = np.arange(*batch.indices(len(tree.splits)))
            units, regions = tree.splits[batch], tree.node_regions[batch]
            distinct, which = np.unique(np.maximum(regions, 0), return_inverse=True)
            active = tree.pattern(distinct) if tree.regions else np.zeros((1, layers.units), bool)
            rules = tree.policy.rules(active) + 0.0
            planes = iter(rules[units[units >= 0], which[units >= 0], None].tolist())
            laws = iter(
                rules[layers.units :][: len(self.outputs), which[units == LEAF]].swapaxes(0, 1).tolist()
            )
            rows: list[Rows] = [
                next(planes) if unit >= 0 else next(laws) if unit == LEAF else [] for unit in units.tolist()
            ]
            seconds = tree.ends[np.minimum(nodes + 1, len(tree.splits) - 1)]
            yield from zip(
                nodes.tolist(), units.tolist(), regions.tolist(), seconds.tolist(), rows, strict=True
            )

    def slices(self) -> dict[int, dict[str, Fraction]]:
        """For each root, the values of the discrete inputs."""
        parts = zip(self.tree.roots.tolist(), self.tree.slices, strict=True)
        return {
            root: {self.inputs[i]: part.lower[i] for i in self.tree.domain.discrete}
            for root, (part, _) in parts
        }

    def affine(self, row: Sequence[float]) -> str:
        terms = [
            f"{_DIGITS % weight}*{name}" for weight, name in zip(row, self.inputs, strict=False) if weight
        ]
        if row[-1] or not terms:
            terms.append(_DIGITS % row[-1])
        return " + ".join(terms).replace("+ -", "- ")

    def law(self, rows: Rows) -> list[str]:
        parts = zip(self.outputs, rows, self.tree.policy.tails, strict=True)
        return [f"{name} = {squashed_text(self.affine(row), tail)}" for name, row, tail in parts]


def squashed_text(value: str, tail: Tail | None) -> str:
    if tail is None:
        return value
    text = f"{tail.squash.value}({value})"
    text = text if tail.gain == 1 else f"{_DIGITS % tail.gain}*{text}"
    text = f"{text} {'-' if tail.offset < 0 else '+'} {_DIGITS % abs(tail.offset)}" if tail.offset else text
    return f"clip({text}, {_DIGITS % tail.low}, {_DIGITS % tail.high})" if tail.clips else text


def _condition(values: dict[str, Fraction]) -> str:
    return " and ".join(f"{name} == {_DIGITS % value}" for name, value in values.items())


def _summary(tree: Tree) -> str:
    return f"{tree.regions} regions, {tree.nodes} nodes{'' if tree.complete else ', incomplete'}"


def as_text(export: Export) -> Iterator[str]:
    yield f"# {_summary(export.tree)}\n"
    slices, depth, otherwise = export.slices(), 0, dict[int, int]()
    for node, unit, region, second, rows in export.nodes():
        if node in slices:
            depth = int(bool(slices[node]))
            yield f"if {_condition(slices[node])}:\n" * depth
        elif node in otherwise:
            depth = otherwise.pop(node)
            yield f"{'  ' * (depth - 1)}else:\n"
        if unit >= 0:
            yield f"{'  ' * depth}if {export.affine(rows[0])} <= 0:\n"
            depth = otherwise[second] = depth + 1
        elif unit == LEAF:
            yield f"{'  ' * depth}{'; '.join(export.law(rows))}  # region {region}\n"
        else:
            yield f"{'  ' * depth}...  # not reached\n"


def _quoted(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def as_dot(export: Export) -> Iterator[str]:
    yield f"digraph tree {{\n  label={_quoted(_summary(export.tree))};\n  node [shape=box];\n"
    if export.tree.domain.discrete:
        yield '  slices [label="discrete inputs"];\n'
        for root, values in export.slices().items():
            yield f"  slices -> {root} [label={_quoted(_condition(values))}];\n"
    for node, unit, region, second, rows in export.nodes():
        if unit >= 0:
            yield f"  {node} [label={_quoted(export.affine(rows[0]) + ' <= 0')}];\n"
            yield f"  {node} -> {node + 1} [label=yes];\n  {node} -> {second} [label=no];\n"
        elif unit == LEAF:
            yield f"  {node} [style=rounded, label={_quoted(f'region {region}', *export.law(rows))}];\n"
        else:
            yield f'  {node} [style=dashed, label="not reached"];\n'
    yield "}\n"


def as_json(export: Export) -> Iterator[str]:
    tree = export.tree
    head = {
        "format": "verifier-tree",
        "version": JSON_VERSION,
        "inputs": export.inputs,
        "outputs": export.outputs,
        "tails": [None if tail is None else _tail_json(tail) for tail in tree.policy.tails],
        "domain": _domain_json(tree.domain),
        "regions": tree.regions,
        "complete": tree.complete,
        "roots": [{"node": root, "where": values} for root, values in export.slices().items()],
    }
    yield json.dumps(head, default=float)[:-1] + ', "nodes": ['
    for node, unit, region, second, rows in export.nodes():
        yield ",\n" if node else "\n"
        if unit >= 0:
            yield f'{{"unit": {unit}, "rule": {rows[0]}, "off": {node + 1}, "on": {second}}}'
        elif unit == LEAF:
            yield f'{{"region": {region}, "law": {rows}}}'
        else:
            yield '{"pending": true}'
    yield "\n]}\n"


def _tail_json(tail: Tail) -> dict[str, object]:
    clip = [tail.low, tail.high] if tail.clips else None
    return {"squash": tail.squash.value, "scale": tail.gain, "offset": tail.offset, "clip": clip}


def _domain_json(domain: Domain) -> dict[str, object]:
    halfspaces = [{"rule": [*h.weights, h.offset], "strict": h.strict} for h in domain.halfspaces]
    return {"lower": domain.lower, "upper": domain.upper, "halfspaces": halfspaces}


FORMATS: dict[str, Callable[[Export], Iterator[str]]] = {
    ".txt": as_text,
    ".dot": as_dot,
    ".gv": as_dot,
    ".json": as_json,
}
