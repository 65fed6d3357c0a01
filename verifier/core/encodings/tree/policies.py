"""Recognises a policy that is a decision tree. For a network, this loads none of the code about trees."""

from dataclasses import replace
from typing import TYPE_CHECKING

from verifier.core.network import ir
from verifier.core.onnx.model import TreeModel
from verifier.core.spec.spec import Spec

if TYPE_CHECKING:
    from verifier.core.network.tree import Tree


def bare_tree(spec: Spec) -> "Tree | None":
    """Returns the spec's model, if it is a tree and the policy has no operation besides it."""
    if not isinstance(spec.model, TreeModel):
        return None
    policy, model = (
        [(type(node), getattr(node, "runtime", None)) for node in ir.ancestry([output], ir.replay_args)]
        for output in (spec.output, spec.model.network.output)
    )
    return spec.model.tree if policy == model else None


def as_exported(spec: Spec) -> Spec:
    """Returns the spec about the numbers that its tree's exports give, or `spec` if nothing differs."""
    if not isinstance(spec.model, TreeModel):
        return spec
    from verifier.core.encodings.tree.actions import with_stored_actions
    from verifier.core.encodings.tree.leaves import with_policy

    if (stored := with_stored_actions(spec)) is spec:
        return spec
    model = spec.model.exported
    return replace(with_policy(stored, model.network(spec.model_input)), model=model)
