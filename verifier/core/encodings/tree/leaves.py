"""Puts something else in a spec's policy's place: a tree, or one leaf on its part of the domain."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.number_types import NumberType
from verifier.core.network.tree import (
    Affine,
    DecisionPath,
    Leaf,
    LeafLaw,
    SplitTest,
    Tree,
    as_received,
    to_float32,
)
from verifier.core.network.tree_nodes import affine_node, rounding_edge
from verifier.core.onnx.tree_models import tree_model
from verifier.core.query.formula import Atom, Formula, all_of, map_atoms, nodes_of, positive
from verifier.core.query.query import Query
from verifier.core.spec.spec import Property, Spec
from verifier.runtime.arrays import Floats

_SUM_ERROR = Fraction(NumberType.FLOAT32.roundoff) * Fraction(1001, 1000)
"""Soundness: bounds an oblique split's rounding error, relative to the sum of its terms' sizes. It covers the
inputs' rounding to float32, and the float64 additions of up to 500,000 terms."""
_TINY = Fraction(NumberType.FLOAT32.smallest_normal)
"""Soundness: an input below this may be flushed to zero."""


def swapped(formula: Formula, swaps: Mapping[ir.Node, ir.Node]) -> Formula:
    """Substitutes nodes in a formula, and keeps each atom's terms and its mark as an equality."""
    nodes = nodes_of(formula)
    copies = dict(zip(nodes, ir.substitute(nodes, swaps), strict=True))

    def swap(atom: Atom) -> Formula:
        return replace(atom, terms=tuple(((copies[node], i), weight) for (node, i), weight in atom.terms))

    return map_atoms(formula, swap)


def with_policy(spec: Spec, output: ir.Node, wider: ir.Input | None = None) -> Spec:
    """Replaces the policy. `output` reads the spec's input, or a `wider` one that begins with it."""
    swaps: dict[ir.Node, ir.Node] = {spec.output: output}
    if wider is not None:
        swaps[spec.input] = build.gather([wider], np.arange(spec.input.size))
    props = (
        replace(prop, when=swapped(prop.when, swaps), then=swapped(prop.then, swaps))
        for prop in spec.properties
    )
    policy = ir.Network(wider or spec.input, output)
    return replace(spec, policy=policy, assumption=swapped(spec.assumption, swaps), properties=tuple(props))


def with_tree(spec: Spec, tree: Tree) -> Spec:
    model = tree_model(tree, Path("tree"), spec.deployed)
    return replace(with_policy(spec, model.network(spec.model_input)), model=model)


@dataclass(frozen=True)
class _LeafRuntime:
    """Computes a leaf's laws as the tree's exports do."""

    leaf: Leaf
    input_types: tuple[NumberType, ...]

    def run(self, inputs: Floats) -> Floats:
        return self.leaf.at(as_received(inputs))


def leaf_node(x: ir.Node, leaf: Leaf) -> ir.Node:
    """Returns a leaf's outputs as a function of `x`, with the rounding of the exports."""

    def node(law: LeafLaw) -> ir.Node:
        value = affine_node(x, law) if isinstance(law, Affine) else build.constant([law])
        if not isinstance(law, Affine) and to_float32(law) != law:
            return value  # A label, which no runtime gives.
        return build.model_call(value, x, _LeafRuntime(Leaf((law,)), (NumberType.FLOAT32,) * x.size))

    return build.concat([*map(node, leaf.laws)])


def leaf_query(spec: Spec, prop: Property, leaf: Leaf) -> Query:
    """States a pointwise property of one leaf's laws, on the whole domain."""
    with_leaf = with_policy(replace(spec, properties=(prop,)), leaf_node(spec.input, leaf))
    return with_leaf.query(with_leaf.properties[0])


def route_side(spec: Spec, path: DecisionPath, band: int) -> Formula:
    """States that a point takes a decision path, up to the band in which rounding decides an oblique split.

    With `band` 1 the formula is true at every point that takes the path, and with -1 only at such points.
    """
    return all_of(_side(spec, test, answer, band) for test, answer in path)


def _side(spec: Spec, test: SplitTest, answer: bool, band: int) -> Formula:
    sign = -1 if answer else 1
    edge, yes_owns_edge, sum_error = Fraction(test.threshold), True, Fraction(0)
    if spec.deployed and test.axis is not None:
        edge, yes_owns_edge = rounding_edge(test.threshold)
    elif spec.deployed:
        reach = spec.domain.max_abs
        sum_error = sum(
            (abs(Fraction(w)) * (_SUM_ERROR * Fraction(reach[j]) + _TINY) for j, w in test.terms), sum_error
        )
    weights = {(spec.input, j): sign * Fraction(weight) for j, weight in test.terms}
    return positive(weights, band * sum_error - sign * edge, strict=answer != yes_owns_edge)  # type: ignore[arg-type]
