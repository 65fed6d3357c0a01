"""Separates a policy into a piecewise-linear body and the tanh or sigmoid at its outputs."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.activations import OUTPUT_ACTIVATIONS, Activation
from verifier.core.network.exact import evaluate_exactly
from verifier.core.network.output_thresholds import threshold_below
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import UnsupportedModelError

_ConstantOperation = tuple[type[ir.Node], Fraction]
"""An operation with a constant: Scale, Add, Max or Min, and that constant."""


@dataclass(frozen=True)
class OutputActivation:
    """`clip(gain * squash(z) + offset, low, high)`. Without a clip, the limits are the ends of the range."""

    squash: Activation
    gain: Fraction
    offset: Fraction
    low: Fraction
    high: Fraction

    @property
    def clips(self) -> bool:
        return self != self.without_clip()

    def without_clip(self) -> "OutputActivation":
        low, high = sorted(self.gain * Fraction(end) + self.offset for end in self.squash.traits.range)
        return OutputActivation(self.squash, self.gain, self.offset, low, high)

    def __call__(self, z: Floats) -> Floats:
        values = float(self.gain) * self.squash.traits.value(z) + float(self.offset)
        return np.clip(values, float(self.low), float(self.high))

    def slope(self, z: Floats) -> Floats:
        """Returns the derivative, which is zero where the output is clipped."""
        gain, traits = float(self.gain), self.squash.traits
        level = gain * traits.value(z) + float(self.offset)
        return np.asarray(gain * traits.slope(z) * ((float(self.low) < level) & (level < float(self.high))))


@dataclass(frozen=True)
class Body:
    """A policy up to its output activations, and those activations."""

    output: ir.Node
    """Each output before its activation. If one is clipped, all follow again, constant where clipped."""
    activations: tuple[OutputActivation | None, ...]


def split_output_activations(output: ir.Node) -> Body:
    """Takes the final tanh or sigmoid off each output, together with the scaling and clipping after it.

    Raises UnsupportedModelError if any other node is not piecewise linear.
    """
    # For each node, an operation at or before it that is not piecewise linear, if there is one.
    nonlinear: dict[ir.Node, ir.Node] = {}
    varying: set[ir.Node] = set()
    for node in ir.ancestry([output], ir.ranked_args):
        args = ir.ranked_args(node)
        if isinstance(node, ir.Input) or varying.intersection(args):
            varying.add(node)
        if earlier := next((nonlinear[arg] for arg in args if arg in nonlinear), None):
            nonlinear[node] = earlier
        elif isinstance(node, ir.Curved):
            nonlinear[node] = node
    if output not in nonlinear:
        return Body(output, (None,) * output.size)
    raw, limited, activations = [], [], list[OutputActivation | None]()
    for position in range(output.size):
        node, index, operations = output, position, list[_ConstantOperation]()
        while node in nonlinear and not (
            isinstance(node, ir.Smooth) and node.activation in OUTPUT_ACTIVATIONS
        ):
            earlier_entry = _source_entry(node, index, operations, varying)
            if earlier_entry is None:
                raise _refusal(nonlinear[node])
            node, index = earlier_entry
        if isinstance(node, ir.Smooth):
            if node.args[0] in nonlinear:
                raise _refusal(nonlinear[node])
            raw.append(build.entry(node.args[0], index))
            activation, clipped = _compose(node.activation, raw[-1], operations[::-1])
        else:
            raw.append(build.entry(node, index))
            activation, clipped = None, raw[-1]
            if operations:
                raw[-1] = clipped = _replayed(clipped, operations[::-1])
        limited.append(clipped)
        activations.append(activation)
    return Body(build.concat(raw if limited == raw else raw + limited), tuple(activations))


def _refusal(node: ir.Node) -> UnsupportedModelError:
    if isinstance(node, ir.PowerFlow):
        return UnsupportedModelError(
            "the policy reads the grid, and the AC power flow is not piecewise linear. To examine the policy "
            "alone, copy the spec, delete its `plant` and `properties`, and give each input a `range`"
        )
    kind = node.activation.label if isinstance(node, ir.Smooth) else type(node).__name__.lower()
    problem = "rounds to whole numbers" if isinstance(node, ir.ToInteger) else f"is curved ({kind})"
    scanned = "" if isinstance(node, ir.ToInteger) else ", and `verifier graph` ranks its steepest gains"
    return UnsupportedModelError(
        f"{node.label or 'a step of the policy'} {problem} and is not a final tanh or sigmoid, "
        "so the policy has no linear regions and no exact tree. "
        f"`verifier check` and `verifier bounds` work without one{scanned}"
    )


def _source_entry(
    node: ir.Node, i: int, operations: list[_ConstantOperation], varying: set[ir.Node]
) -> tuple[ir.Node, int] | None:
    """Returns the one entry that entry i is computed from, or None, and appends the operation."""
    if isinstance(node, ir.Gather):
        return node.source_of(i)
    if isinstance(node, ir.Round | ir.SoftmaxScores | ir.ModelCall):
        return node.args[0], i
    if isinstance(node, ir.Scale):
        operations.append((ir.Scale, node.factors.fractions[i]))
        return node.args[0], i
    if isinstance(node, ir.Linear) and len(columns := node.weights.row(i)[0]) == 1:
        operations.append((ir.Scale, Fraction(node.weights.row(i)[1][0])))
        return node.args[0], int(columns[0])
    if isinstance(node, ir.Add | ir.Max | ir.Min):
        constant, source = sorted(node.args, key=varying.__contains__)
        if constant not in varying and source in varying:
            operations.append((type(node), evaluate_exactly([constant], ())[0][i]))
            return source, i
    return None


def _replayed(value: ir.Node, operations: list[_ConstantOperation]) -> ir.Node:
    for kind, constant in operations:
        if kind is ir.Scale:
            value = build.scale(value, constant)
        else:
            value = kind(size=1, args=(value, build.constant(constant)))
    return value


def _compose(
    squash: Activation, z: ir.Node, operations: list[_ConstantOperation]
) -> tuple[OutputActivation, ir.Node]:
    """Composes the operations after the activation. Also returns z with each clip moved before it."""
    gain, offset = Fraction(1), Fraction(0)
    low, high = map(Fraction, squash.traits.range)
    for kind, constant in operations:
        if kind is ir.Scale:
            gain, offset = gain * constant, offset * constant
            low, high = sorted((low * constant, high * constant))
        elif kind is ir.Add:
            offset, low, high = offset + constant, low + constant, high + constant
        else:
            if low < constant < high:
                limit = Fraction(threshold_below(squash, gain, offset - constant))
                clip = build.maximum if (kind is ir.Max) == (gain > 0) else build.minimum
                z = clip(z, limit if gain > 0 else -limit)
            pick = max if kind is ir.Max else min
            low, high = pick(low, constant), pick(high, constant)
    return OutputActivation(squash, gain, offset, low, high), z
