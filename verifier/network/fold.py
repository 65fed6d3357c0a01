"""Folds the IR into dense layers of ReLUs, steps and smooth units."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from verifier.arrays import Floats
from verifier.errors import UnsupportedModelError
from verifier.network import forms, ir
from verifier.network.accuracy import FUSED_GELU_ERROR, SOFTMAX_ROUNDOFFS, curve_error
from verifier.network.forms import Form, Picks, uniform
from verifier.network.layers import Activation, Layers
from verifier.network.magnitudes import magnitudes
from verifier.network.number_types import NumberType
from verifier.network.rationals import Rationals
from verifier.network.thresholds import SQUASH_RANGES, threshold_below
from verifier.network.units import Units

MAX_SCORES = 256
"""An argmax takes one unit for each pair of scores."""

Value = Form | Picks


def fold(
    output: ir.Node,
    input: ir.Input,
    reach: Floats,
    deployed: bool = False,
    keep: Sequence[ir.Node] = (),
    signs_only: bool = False,
) -> Layers:
    """Layers that compute `output` wherever `abs(inputs) <= reach`.

    `deployed` puts the model's rounding into the layers' noise. The units behind `keep` stay, used or not.
    With `signs_only`, an output that is just a squashed value gives way to one without the squashing that
    is positive wherever the original is, and zero or more wherever the original is.
    """
    slot = _slot(input, deployed)
    if not slot or not slot[0].covers(reach):
        slot[:] = [_Folder(input, reach, deployed)]
    folder = slot[0]
    folder.reach = reach if not folder.used_reach else folder.reach
    return folder.layers(output, tuple(keep), signs_only)


@lru_cache(maxsize=8)
def _slot(input: ir.Input, deployed: bool) -> list["_Folder"]:
    """Holds a graph's folder, so that the many queries about one model fold it once."""
    return []


class _Folder:
    def __init__(self, input: ir.Input, reach: Floats, deployed: bool) -> None:
        self.reach, self.used_reach, self.deployed = reach, False, deployed
        self.units = Units(input.size)
        self._values: dict[ir.Node, Value] = {input: Picks(np.arange(1, 1 + input.size))}
        self._views: dict[tuple[ir.Node, tuple[ir.Node, ...], bool], Layers] = {}

    def layers(self, output: ir.Node, keep: tuple[ir.Node, ...], signs_only: bool) -> Layers:
        if (output, keep, signs_only) not in self._views:
            with np.errstate(over="ignore", invalid="ignore", under="ignore"):
                value = self.value_of(output)
                if signs_only:
                    value = self.unsquashed(forms.settled(value))
                view = self.units.layers(value, [self.value_of(node) for node in keep])
            # Views are small only while they share their hidden layers.
            if next(iter(self._views.values()), view).hidden is not view.hidden:
                self._views.clear()
            self._views[output, keep, signs_only] = view
        return self._views[output, keep, signs_only]

    def covers(self, reach: Floats) -> bool:
        return not self.used_reach or bool(np.all(reach <= self.reach))

    def value_of(self, root: ir.Node) -> Value:
        for node in ir.ancestry([root], lambda node: () if node in self._values else _operands(node)):
            if node not in self._values:
                step = _Folder.affine if _is_affine(node) else _STEPS[type(node)]
                value = step(self, node, *(self._values[arg] for arg in _operands(node)))
                if isinstance(value, Picks) and self.type_of(node) is NumberType.FLOAT16:
                    # Each reader may get this value rounded or not, so they must not cancel.
                    value = forms.blurred(value, 0.0, NumberType.FLOAT16.roundoff)
                self._values[node] = value
        return self._values[root]

    def type_of(self, node: ir.Node) -> NumberType:
        return node.number_type if self.deployed else NumberType.EXACT

    def operand(self, node: ir.Node, x: Value) -> Value:
        """Gives a sum variables of its own, so that rounding scales with its value and not with its terms."""
        if self.type_of(node) is NumberType.EXACT or isinstance(x, Picks):
            return x
        if np.count_nonzero(x.value, axis=1).max() <= 1:
            return x
        return self.units.add(x, Activation.IDENTITY)

    def linear(self, node: ir.Linear, x: Value) -> Value:
        return forms.linear(self.operand(node, x), node.weights, self.type_of(node))

    def affine(self, node: ir.Node, x: Value) -> Value:
        product, bias = node.args
        assert isinstance(product, ir.Linear)
        assert isinstance(bias, ir.Constant)
        return forms.affine(self.operand(node, x), product.weights, bias.values, self.type_of(node))

    def round(self, node: ir.Round, x: Value) -> Value:
        kind = self.type_of(node)
        if kind is NumberType.EXACT:
            return x
        return forms.blurred(self.operand(node, x), kind.smallest_normal, kind.roundoff)

    def blur(self, node: ir.Blur, x: Value) -> Value:
        roundoff = self.type_of(node).roundoff
        return forms.blurred(x, SOFTMAX_ROUNDOFFS * roundoff, roundoff) if roundoff else x

    def maximum(self, node: ir.Node, x: Value, y: Value) -> Value:
        x, y = (y, x) if isinstance(x, Form) and x.is_constant else (x, y)
        if isinstance(y, Form) and not y.terms.any():
            return self.units.add(x, Activation.RELU)
        return forms.add(y, self.units.add(forms.subtract(x, y), Activation.RELU))

    def minimum(self, node: ir.Node, x: Value, y: Value) -> Value:
        return forms.negated(self.maximum(node, forms.negated(x), forms.negated(y)))

    def leaky(self, node: ir.Leaky, x: Value) -> Value:
        positive = self.units.add(x, Activation.RELU)
        return forms.add(positive, forms.scale(forms.subtract(x, positive), node.slopes, self.type_of(node)))

    def smooth(self, node: ir.Smooth, x: Value) -> Value:
        kind = self.type_of(node)
        result = self.units.add(x, Activation[node.curve.name], kind.roundoff)
        underflows = node.curve is ir.Curve.SQUARE and self.deployed
        return forms.blurred(result, kind.smallest_normal, 0.0) if underflows else result

    def product(self, node: ir.Product, x: Value, y: Value) -> Value:
        plus = self.units.add(forms.add(x, y), Activation.SQUARE)
        minus = self.units.add(forms.subtract(x, y), Activation.SQUARE)
        kind = self.type_of(node)
        result = forms.scale(forms.subtract(plus, minus), uniform(0.25, node.size), kind)
        if kind is not NumberType.EXACT and any(map(_may_be_gelu_gate, node.args)):
            return forms.blurred(result, FUSED_GELU_ERROR, FUSED_GELU_ERROR)
        return result

    def log_sum_exp(self, x: Value, y: Value) -> Value:
        return forms.add(x, self.units.add(forms.subtract(y, x), Activation.SOFTPLUS))

    def softmax(self, node: ir.Softmax, x: Value) -> Value:
        """Each probability is the sigmoid of its score's lead over the log-sum-exp of the other scores."""
        count = node.size
        if not 2 <= count <= MAX_SCORES:
            raise UnsupportedModelError(f"{node.label} has {count} scores; 2 to {MAX_SCORES} are supported")
        # Step i holds the log-sum-exp of the first i + 1 scores, and that of the last i + 1.
        ends = [forms.gather([x], np.array([0, count - 1]))]
        for i in range(1, count - 1):
            ends.append(self.log_sum_exp(ends[-1], forms.gather([x], np.array([i, count - 1 - i]))))
        parts, inner = (
            [forms.gather([ends[-1]], np.array([1])), forms.gather([ends[-1]], np.array([0]))],
            np.arange(count - 2),
        )
        if count > 2:
            before, after = forms.gather(ends, 2 * inner), forms.gather(ends, 2 * inner[::-1] + 1)
            parts.insert(1, self.log_sum_exp(before, after))
        rest = forms.gather(parts, np.arange(count))
        roundoff = self.type_of(node).roundoff
        error = (SOFTMAX_ROUNDOFFS + 2 * count) * roundoff
        if not node.log:
            return forms.blurred(self.units.add(forms.subtract(x, rest), Activation.SIGMOID), error, 0.0)
        logs = forms.negated(self.units.add(forms.subtract(rest, x), Activation.SOFTPLUS))
        # Computed as `x - logsumexp(x)`, the error also grows with the size of the scores.
        through_scores = forms.subtract(forms.blurred(x, 0.0, 4 * roundoff), x)
        return forms.add(forms.blurred(logs, error, 8 * roundoff), through_scores)

    def argmax(self, node: ir.ArgMax, scores: Value) -> Value:
        count = len(scores)
        if count > MAX_SCORES:
            raise UnsupportedModelError(f"{node.label} has {count} scores; up to {MAX_SCORES} are supported")
        if count == 1:
            return forms.constant(node.values)
        defenders, challengers = np.triu_indices(count, 1)[:: -1 if node.last_wins_ties else 1]
        leads = forms.subtract(forms.gather([scores], challengers), forms.gather([scores], defenders))
        duels = np.column_stack([np.full(len(defenders), self.units.count), defenders, challengers])
        upsets = self.units.add(leads, Activation.STEP, duels=duels)
        # 1 - 2 * (duels lost) is 1 for the winner and at most -1 for the others.
        places = np.arange(count)[:, None]
        tally = forms.linear(upsets, Rationals(2.0 * (places == challengers) - 2.0 * (places == defenders)))
        start = forms.constant(Rationals(1.0 - 2.0 * (places == challengers).sum(axis=1)))
        winner = self.units.add(forms.add(tally, start), Activation.RELU)
        return forms.linear(winner, Rationals(node.values.fractions[None]))

    def select(self, node: ir.Select, test: Value, a: Value, b: Value) -> Value:
        chosen = self.units.add(test, Activation.STEP)
        change = forms.subtract(a, b)
        if change.is_constant and not change.noise.any():
            return forms.add(b, forms.scale(chosen, Rationals(change.exact()[:, 0])))
        # With big > abs(change), relu(change + (2 * chosen - 1) * big) - chosen * big = chosen * change.
        self.used_reach = True
        size = float(magnitudes([node], self.reach)[node].max())
        if not size < 1e100:
            raise UnsupportedModelError(f"{node.label} chooses between values that are too large")
        big = 2.0 ** math.frexp(4 * size + 1)[1]
        lifted = forms.scale(chosen, uniform(big, node.size))
        shift = forms.add(forms.add(lifted, lifted), forms.constant(uniform(-big, node.size)))
        gate = self.units.add(forms.add(change, shift), Activation.RELU)
        return forms.add(b, forms.subtract(gate, lifted))

    def unsquashed(self, outputs: Form) -> Form:
        """Turns each row `a * squash(z) + b` into `z - threshold` or its negative."""
        if self.units.activations.isdisjoint(SQUASH_RANGES):
            return outputs
        used = (outputs.terms != 0) & (outputs.columns != 0)
        single = np.flatnonzero(used.sum(axis=1) == 1)
        parts, index = [outputs], np.arange(len(outputs))
        for row in single:
            variable = int(outputs.columns[used[row].argmax()])
            block = self.units.block_of(variable)
            if block is None or block.activation not in SQUASH_RANGES:
                continue
            form = forms.with_constant(forms.rows(outputs, np.array([row])))
            column = int(np.searchsorted(form.columns, variable))
            offset, gain = form.exact()[0, [0, column]]
            if not gain or not np.isfinite(form.noise).all():
                continue
            # The squashed value is at most 2 in size, however it is rounded.
            inaccuracy = Fraction(curve_error(block.activation, block.roundoff, 0.0))
            slack = (
                Fraction(2.001 * form.noise[0, column] + 1.001 * form.noise[0, 0]) + abs(gain) * inaccuracy
            )
            rule: Form = forms.rows(block.rules, np.array([variable - block.first]))
            limit = threshold_below(block.activation, gain, offset + slack)
            if isinstance(limit, bool):
                parts.append(forms.constant(uniform(1 if limit else -1, 1)))
            else:
                signed = rule if gain > 0 else forms.negated(rule)
                parts.append(forms.subtract(signed, forms.constant(Rationals([limit]))))
            index[row] = len(outputs) + len(parts) - 2
        return outputs if len(parts) == 1 else forms.dense(forms.gather(parts, index))


def _is_affine(node: ir.Node) -> bool:
    """Whether it adds a bias to a matrix product of the same type. The two are folded as one step."""
    return (
        isinstance(node, ir.Add)
        and isinstance(node.args[0], ir.Linear)
        and isinstance(node.args[1], ir.Constant)
        and node.args[0].number_type is node.number_type
    )


def _operands(node: ir.Node) -> tuple[ir.Node, ...]:
    return node.args[0].args if _is_affine(node) else ir.ranked_args(node)


def _may_be_gelu_gate(factor: ir.Node) -> bool:
    """Whether the factor is a shifted and scaled erf or tanh."""
    steps = ir.ancestry(
        [factor], lambda node: node.args if isinstance(node, ir.Add | ir.Scale | ir.Round) else ()
    )
    return any(isinstance(node, ir.Smooth) and node.curve in (ir.Curve.ERF, ir.Curve.TANH) for node in steps)


_STEPS: dict[type[ir.Node], Callable[..., Any]] = {
    ir.Constant: lambda folder, node: forms.constant(node.values),
    ir.Gather: lambda folder, node, *parts: forms.gather(parts, node.index),
    ir.Linear: _Folder.linear,
    ir.Scale: lambda folder, node, x: forms.scale(x, node.factors, folder.type_of(node), node.irrational),
    ir.Add: lambda folder, node, x, y: forms.add(x, y, folder.type_of(node)),
    ir.Round: _Folder.round,
    ir.Blur: _Folder.blur,
    ir.Max: _Folder.maximum,
    ir.Min: _Folder.minimum,
    ir.Leaky: _Folder.leaky,
    ir.Smooth: _Folder.smooth,
    ir.Product: _Folder.product,
    ir.Softmax: _Folder.softmax,
    ir.ArgMax: _Folder.argmax,
    ir.Select: _Folder.select,
    ir.ModelCall: lambda folder, node, result: result,
}
