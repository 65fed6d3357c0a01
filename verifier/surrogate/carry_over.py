"""Carries a tree's verdict over to its teacher, by proving the property for all that the teacher may do.

On each leaf the teacher's output is the leaf's law plus a bounded deviation, or one of a few actions. Those
become extra inputs, so a proof for all their values covers the teacher without reading its network.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.encodings.tree.actions import with_stored_actions
from verifier.core.encodings.tree.leaves import leaf_node, with_policy
from verifier.core.network import build, ir
from verifier.core.network.tree import Leaf, Tree, to_float32
from verifier.core.onnx.model import TreeModel
from verifier.core.query.formula import nodes_of
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Spec
from verifier.prover.decide import decide
from verifier.runtime.budget import Budget
from verifier.strategies.tree.leaf_domain import LeafDomain
from verifier.surrogate.actions import argmax_of
from verifier.surrogate.comparing import LeafComparison


def carries_over(
    spec: Spec, tree: Tree, leaves: Sequence[LeafComparison], index: int, budget: Budget
) -> bool:
    """Tries to prove a pointwise property. A teacher that is a tree must pass with float32 actions too."""
    stored = with_stored_actions(spec) if isinstance(spec.model, TreeModel) else spec
    return all(
        _holds_when_widened(read, tree, leaves, index, read is not spec, budget)
        for read in dict.fromkeys([spec, stored])
    )


def _holds_when_widened(
    spec: Spec, tree: Tree, leaves: Sequence[LeafComparison], index: int, as_float32: bool, budget: Budget
) -> bool:
    """Proves the property on each leaf, with the deviations and actions as extra inputs."""
    inputs, discrete = spec.input.size, [i for i, output in enumerate(spec.outputs) if output.values]
    if any(argmax_of(spec, i, spec.deployed) is None for i in discrete):
        return False  # The model rounds the action on its way out, so it is not exactly the tree's.
    wider = ir.Input(size=inputs + len(spec.outputs))
    alone = replace(spec, properties=(spec.properties[index],))
    x, extra = build.gather([wider], np.arange(inputs)), build.gather([wider], np.arange(inputs, wider.size))
    runtimes = {node.runtime for node in ir.ancestry([spec.output]) if isinstance(node, ir.ModelCall)}
    for (path, leaf), known in zip(tree.leaves, leaves, strict=True):
        domain = LeafDomain(spec, path).outer
        if domain is None or len(known.deviations) + len(known.actions) < len(spec.outputs):
            continue  # It is proved that no point which meets the assumptions gets here.
        if budget.spent or not all(np.isfinite(deviation.proved) for deviation in known.deviations.values()):
            return False
        values = [_extra_values(known, name, as_float32) for name in spec.output_names]
        zeros = (Fraction(0),) * len(values)
        domain = replace(
            domain,
            lower=(*domain.lower, *map(min, values)),
            upper=(*domain.upper, *map(max, values)),
            halfspaces=tuple(replace(row, weights=(*row.weights, *zeros)) for row in domain.halfspaces),
            discrete={**domain.discrete, **{inputs + i: values[i] for i in discrete if len(values[i]) > 1}},
        )
        laws = tuple(Fraction(0) if i in discrete else law for i, law in enumerate(leaf.laws))
        widened = with_policy(alone, build.add(leaf_node(x, Leaf(laws)), extra), wider)
        query = replace(widened, domain=domain).query(widened.properties[0])
        nodes = ir.ancestry(nodes_of(query.then, query.when))
        if any(isinstance(node, ir.ModelCall) and node.runtime in runtimes for node in nodes):
            return False  # It reads the policy at a second point, so it is not pointwise.
        if decide(query, budget, explain=False).verdict is not Verdict.HOLDS:
            return False
    return True


def _extra_values(known: LeafComparison, name: str, as_float32: bool) -> tuple[Fraction, ...]:
    """Returns an output's possible actions, or the two ends of its deviation."""
    if name in known.actions:
        return tuple(Fraction(to_float32(a)) if as_float32 else a for a in known.actions[name].possible)
    return Fraction(known.deviations[name].low), Fraction(known.deviations[name].high)
