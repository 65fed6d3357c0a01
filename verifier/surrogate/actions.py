"""Discrete outputs: which action a policy takes, as a formula that the prover can decide."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from verifier.core.network import ir
from verifier.core.network.tree import Leaf
from verifier.core.query.formula import Atom, Formula, all_of, any_of, positive
from verifier.core.query.rewriting import Rewriter
from verifier.core.spec.spec import Spec

_ONE, _ZERO = Fraction(1), Fraction(0)


class ArgmaxOutput(NamedTuple):
    """A discrete output that is an affine function of one argmax."""

    node: ir.ArgMax
    actions: tuple[Fraction, ...]
    """The output's value when each of the scores is highest."""


def argmax_of(spec: Spec, output: int, deployed: bool = False) -> ArgmaxOutput | None:
    """Finds the argmax of which an output is exactly an affine function. None if the model rounds it."""
    weights, offset = Rewriter(deployed).expand([((spec.output, output), _ONE)])
    match list(weights.items()):
        case [((ir.ArgMax() as node, _), weight)]:
            return ArgmaxOutput(node, tuple(offset + weight * value for value in node.values.fractions))
    return None


def nearest_action(actions: Sequence[Fraction], value: float) -> Fraction:
    return min(actions, key=lambda action: abs(float(action) - value))


def takes_action(spec: Spec, output: int, action: Fraction) -> Formula:
    """Builds the formula that is true exactly where the policy's discrete output is this action."""
    if argmax := argmax_of(spec, output, spec.deployed):
        scores, last_wins = argmax.node.scores, argmax.node.last_wins_ties

        def beats(a: int, b: int) -> Formula:
            return positive({(scores, a): _ONE, (scores, b): -_ONE}, _ZERO, strict=(a > b) != last_wins)

        winners = [a for a, value in enumerate(argmax.actions) if value == action]
        return any_of(all_of(beats(a, b) for b in range(scores.size) if b not in winners) for a in winners)
    # The model rounds the action on its way out, so the output stands for the action that is nearest to it.
    return all_of(
        Atom((((spec.output, output), action - other),), (other**2 - action**2) / 2, strict=action < other)
        for other in spec.outputs[output].values or ()
        if other != action
    )


def agrees_with(spec: Spec, leaf: Leaf) -> Formula:
    """Builds the formula that is true where every discrete output of the policy is the leaf's."""
    actions = ((i, law) for i, law in enumerate(leaf.laws) if isinstance(law, Fraction))
    return all_of(takes_action(spec, i, action) for i, action in actions if spec.outputs[i].values)
