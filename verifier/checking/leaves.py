"""A spec with something else in its policy's place: a tree, or one leaf on its part of the domain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import numpy as np

from verifier.arrays import Floats
from verifier.network import build, ir
from verifier.network.number_types import NumberType
from verifier.network.onnx_io.write_tree import tree_model
from verifier.network.tree import Affine, Leaf, Route, Rule, Tree, as_received
from verifier.network.tree_steps import affine_node, rounding_edge
from verifier.prover.answers import Point
from verifier.query.domain import Domain
from verifier.query.formula import FALSE, Atom, Formula, all_of, nodes_of, positive, rewrite
from verifier.query.question import Arithmetic
from verifier.query.restrict import restrict, settle
from verifier.regions.chart import interior_point
from verifier.spec.spec import Spec

_SUM_ERROR = Fraction(NumberType.FLOAT32.roundoff) * Fraction(1001, 1000)
"""Of a rule's terms' sizes: the inputs' rounding, and the float64 additions of up to 500,000 terms."""
_TINY = Fraction(NumberType.FLOAT32.smallest_normal)
_STEPS_INWARDS = (Fraction(0), *(Fraction(1, 10**power) for power in range(7, -1, -1)))


def swapped(formula: Formula, swaps: Mapping[ir.Node, ir.Node]) -> Formula:
    nodes = nodes_of(formula)
    copies = dict(zip(nodes, ir.substitute(nodes, swaps), strict=True))

    def swap(atom: Atom) -> Formula:
        return replace(atom, terms=tuple(((copies[node], i), weight) for (node, i), weight in atom.terms))

    return rewrite(formula, swap)


def with_policy(spec: Spec, output: ir.Node, wider: ir.Input | None = None) -> Spec:
    """`output` reads the spec's input, or else a `wider` one that begins with the spec's."""
    swaps: dict[ir.Node, ir.Node] = {spec.output: output}
    if wider is not None:
        swaps[spec.input] = build.gather([wider], np.arange(spec.input.size))
    claims = (
        replace(own, when=swapped(own.when, swaps), then=swapped(own.then, swaps)) for own in spec.properties
    )
    policy = ir.Network(wider or spec.input, output)
    return replace(spec, policy=policy, assumption=swapped(spec.assumption, swaps), properties=tuple(claims))


def with_tree(spec: Spec, tree: Tree) -> Spec:
    model = tree_model(tree, Path("tree"), spec.arithmetic is Arithmetic.DEPLOYED)
    return replace(with_policy(spec, model.network(spec.input)), model=model)


@dataclass(frozen=True)
class _LawRuntime:
    law: Affine
    input_types: tuple[NumberType, ...]

    def run(self, inputs: Floats) -> Floats:
        return self.law.at(as_received(inputs))[:, None]


def leaf_node(x: ir.Node, leaf: Leaf) -> ir.Node:
    types = (NumberType.FLOAT32,) * x.size
    parts = [
        build.model_call(affine_node(x, law), x, _LawRuntime(law, types))
        if isinstance(law, Affine)
        else build.constant([law])
        for law in leaf.laws
    ]
    return build.concat(parts)


class Territory:
    """The part of a spec's domain that one route through a tree leads to.

    An axis rule has an exact edge. An oblique rule's sum depends on how the inputs round, so a thin band
    along it may go either way: `outer` includes such bands and `inner` leaves them out.
    """

    def __init__(self, spec: Spec, route: Route) -> None:
        self._spec, self._route = spec, route

    @cached_property
    def outer(self) -> Domain | None:
        """None if it is empty."""
        return self._domain(1)

    @cached_property
    def inner(self) -> Domain | None:
        is_exact = self._spec.arithmetic is Arithmetic.REAL or all(r.axis is not None for r, _ in self._route)
        return self.outer if is_exact else self._domain(-1)

    def side(self, band: int) -> Formula:
        """With 1 it is true at every point that takes the route, and with -1 only at such points."""
        return all_of(self._side(rule, answer, band) for rule, answer in self._route)

    def _side(self, rule: Rule, answer: bool, band: int) -> Formula:
        spec, sign = self._spec, -1 if answer else 1
        edge, yes_owns_edge, slack = Fraction(rule.threshold), True, Fraction(0)
        if spec.arithmetic is Arithmetic.DEPLOYED and rule.axis is not None:
            edge, yes_owns_edge = rounding_edge(rule.threshold)
        elif spec.arithmetic is Arithmetic.DEPLOYED:
            reach = spec.domain.reach
            slack = sum(
                (abs(Fraction(w)) * (_SUM_ERROR * Fraction(reach[j]) + _TINY) for j, w in rule.terms), slack
            )
        weights = {(spec.input, j): sign * Fraction(weight) for j, weight in rule.terms}
        return positive(weights, band * slack - sign * edge, strict=answer != yes_owns_edge)  # type: ignore[arg-type]

    def _domain(self, band: int) -> Domain | None:
        domain, rest = restrict(self._spec.domain, settle(self._spec.domain, self.side(band)))
        if rest == FALSE or (not domain.discrete and domain.halfspaces and interior_point(domain) is None):
            return None
        return domain

    def moved_inside(self, point: Sequence[Fraction]) -> Point | None:
        """A point close by that surely takes the route."""
        if self.inner is None or self.inner.contains(point):
            return None if self.inner is None else tuple(point)
        centre = interior_point(self.inner.fix({i: point[i] for i in self.inner.discrete}))
        steps = _STEPS_INWARDS if centre else ()
        nearby = (
            tuple(x + step * (c - x) for x, c in zip(point, centre or (), strict=True)) for step in steps
        )
        return next(filter(self.inner.contains, nearby), None)
