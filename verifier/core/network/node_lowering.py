"""Rewrites each kind of IR node as affine forms and neurons, of the kinds in the table of activations.

Affine operations are multiplied out into the next pre-activation. Every other operation is rewritten as
neurons by an identity that is exact over the reals, so a new operator needs no change to an engine.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary

import numpy as np

from verifier.core.network import bottlenecks, forms, ir
from verifier.core.network.activations import (
    QUADRATIC,
    RELATIVE,
    Activation,
)
from verifier.core.network.forms import AffineForm, Variables, Vector, uniform
from verifier.core.network.fused_gelu import FUSED_GELU_ERROR, may_be_fused_gelu
from verifier.core.network.fusion import scaling_before
from verifier.core.network.magnitudes import grows_freely, magnitudes
from verifier.core.network.neurons import Neurons
from verifier.core.network.number_types import NumberType
from verifier.core.network.rationals import Rationals
from verifier.core.network.sparse_rationals import matrix_of_entries
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.errors import UnsupportedModelError

SOFTMAX_ROUNDOFFS = 64.0
"""Soundness: how far, in roundoffs, a runtime's Softmax may move a probability, or a score that is ranked."""

_TIE_LEEWAY = 2.0**-60
"""Soundness: any positive leeway lets `ceil(x - 1/2)` take both neighbours of a tie."""

MAX_SCORES = 256
"""An argmax takes one neuron for each pair of scores."""

_LARGEST_CHOICE = 1e100
"""A Select between larger values is refused, so that no sum with its big M can overflow."""

# Tuning: no verdict's soundness depends on this.
_LARGEST_BIG_M = 2.0**16
"""Behind a quotient or an exponential, a choice between larger values is lowered to products."""


KnownBigMs = WeakKeyDictionary[ir.Node, tuple[bytes, float]]
"""For each Select: the sizes of the inputs, as bytes, and its big M for those."""


class BigMs:
    """The constants of the big-M encodings of Selects, wherever `abs(inputs) <= max_abs`."""

    def __init__(self, max_abs: Floats, known: KnownBigMs) -> None:
        self._max_abs, self._known = max_abs, known
        self.used: dict[ir.Node, float] = {}
        """Those that were asked for. A lowered node is only valid with the same one."""

    def of(self, node: ir.Node) -> float:
        """Returns a power of two above any difference between the two values that a Select chooses from.

        It is infinite if the Select is better lowered to products.
        """
        computed_for, big = self._known.get(node, (None, 0.0))
        if computed_for != self._max_abs.tobytes():
            sizes = magnitudes([node], (-self._max_abs, self._max_abs))
            size = float(sizes[node].max())
            if not size < _LARGEST_BIG_M and any(map(grows_freely, sizes)):
                big = math.inf
            elif size < _LARGEST_CHOICE:
                big = 2.0 ** math.frexp(4 * size + 1)[1]
            else:
                raise UnsupportedModelError(f"{node.label} chooses between values that are too large")
            self._known[node] = self._max_abs.tobytes(), big
        self.used[node] = big
        return big


class NodeLowering:
    """Lowers one node at a time, and adds the neurons that it needs to `neurons`."""

    def __init__(self, neurons: Neurons, big_ms: BigMs, deployed: bool, format1: bool) -> None:
        self.neurons, self._big_ms, self.deployed, self._format1 = neurons, big_ms, deployed, format1
        self._skips_tables = True

    def in_order(self, roots: Sequence[ir.Node]) -> list[ir.Node]:
        """Lists the nodes to lower. Tables are skipped, unless part of a costly argument is needed."""
        nodes = ir.ancestry(roots, self.operands)
        tables = {table for x in nodes if isinstance(x, ir.Gather) and x.past_tables for table in x.tables}
        self._skips_tables = all(table.costly_nodes.isdisjoint(nodes) for table in tables)
        return nodes if self._skips_tables else ir.ancestry(roots, self.operands)

    def operands(self, node: ir.Node) -> tuple[ir.Node, ...]:
        """Returns the nodes whose values `lower` takes. They skip any node that is lowered with this one."""
        if _is_affine(node):
            return node.args[0].args
        if isinstance(node, ir.PowerFlow):
            return (node.approximation,)
        if self._skips_tables and isinstance(node, ir.Gather) and node.past_tables:
            return (node.past_tables,)
        if base := self._cubed(node):
            return (base,)
        if isinstance(node, ir.Product) and not self._format1:
            first, second = _factors(node)
            return first, second.args[0] if _is_broadcast(second) else second
        return ir.ranked_args(node)

    def lower(self, node: ir.Node, *operands: Vector) -> Vector:
        """Returns the node's value, given those of its `operands`."""
        operation = NodeLowering.affine if _is_affine(node) else _OPERATIONS[type(node)]
        if self._cubed(node):
            operation = NodeLowering.cube
        value: Vector = operation(self, node, *operands)
        if isinstance(value, Variables) and self.type_of(node) is NumberType.FLOAT16:
            # Each reader may get this value rounded or not, so they must not cancel.
            return forms.with_error(value, 0.0, NumberType.FLOAT16.roundoff)
        return value

    def _cubed(self, node: ir.Node) -> ir.Node | None:
        """Returns x if the node is the product of x and its square, and is lowered to one neuron."""
        if isinstance(node, ir.Product) and not self._format1:
            for square, x in (node.args, node.args[::-1]):
                is_square = isinstance(square, ir.Smooth) and square.activation is Activation.SQUARE
                if is_square and square.args[0] is x and square.number_type is node.number_type:
                    return None if may_be_fused_gelu(node) else x
        return None

    def type_of(self, node: ir.Node) -> NumberType:
        return node.number_type if self.deployed else NumberType.EXACT

    def operand(self, node: ir.Node, x: Vector) -> Vector:
        """Gives a sum identity neurons, so that rounding scales with its value and not with its terms."""
        if self.type_of(node) is NumberType.EXACT or isinstance(x, Variables):
            return x
        if x.pattern.row_counts(x.coefficients != 0).max() <= 1:
            return x
        return self.neurons.add(x, Activation.IDENTITY)

    def shared(self, node: ir.Node, x: Vector, rows: Indices) -> Vector:
        """Gives these rows of the node's operand identity neurons, unless in format 1.

        That ends their run: a runtime holds as one number what it broadcasts or multiplies by a matrix.
        """
        if self._format1 or not len(rows):
            return x
        sums: Vector = self.neurons.add(forms.gather([x], rows), Activation.IDENTITY)
        if any(self.type_of(earlier) is NumberType.FLOAT16 for earlier in ir.ancestry([node])):
            # Each reader may get this value rounded or not.
            sums = forms.with_error(sums, NumberType.FLOAT16.smallest_normal, NumberType.FLOAT16.roundoff)
        index = np.arange(len(x))
        index[rows] = len(x) + np.arange(len(rows))
        return sums if len(rows) == len(x) else forms.gather([x, sums], index)

    def gather(self, node: ir.Gather, *sources: Vector) -> Vector:
        if self._skips_tables and node.past_tables:
            return sources[0]
        often_read = zip(sources, bottlenecks.before_gather(sources, node.index), strict=True)
        return forms.gather([self.shared(node, *pair) for pair in often_read], node.index)

    def multiplied(self, product: ir.Linear, x: Vector) -> Vector:
        """Returns the vector that a matrix multiplies, with neurons where rounding or sparsity needs them."""
        x = self.operand(product, x)
        return self.shared(product, x, bottlenecks.before_product(x, product.weights))

    def linear(self, node: ir.Linear, x: Vector) -> Vector:
        result = forms.linear(self.multiplied(node, x), node.weights, self.type_of(node))
        return self.with_fused_scaling(node, result)

    def with_fused_scaling(self, product: ir.Linear, result: AffineForm) -> AffineForm:
        """Allows for the scalings before the product being applied after it."""
        kind = self.type_of(product)
        if kind is NumberType.EXACT:
            return result
        return forms.with_scaled_underflow(result, product.weights, kind, scaling_before(product))

    def affine(self, node: ir.Node, x: Vector) -> Vector:
        product, bias = node.args
        assert isinstance(product, ir.Linear)
        assert isinstance(bias, ir.Constant)
        result = forms.affine(self.multiplied(product, x), product.weights, bias.values, self.type_of(node))
        return self.with_fused_scaling(product, result)

    def round(self, node: ir.Round, x: Vector) -> Vector:
        kind = self.type_of(node)
        if kind is NumberType.EXACT:
            return x
        return forms.with_error(self.operand(node, x), kind.smallest_normal, kind.roundoff)

    def softmax_scores(self, node: ir.SoftmaxScores, x: Vector) -> Vector:
        roundoff = self.type_of(node).roundoff
        return forms.with_error(x, SOFTMAX_ROUNDOFFS * roundoff, roundoff) if roundoff else x

    def maximum(self, node: ir.Node, x: Vector, y: Vector) -> Vector:
        """Lowers to `y + relu(x - y)`."""
        x, y = (y, x) if isinstance(x, AffineForm) and x.is_constant else (x, y)
        if isinstance(y, AffineForm) and not y.term_sizes.any():
            return self.neurons.add(x, Activation.RELU)
        return forms.add(y, self.neurons.add(forms.subtract(x, y), Activation.RELU))

    def minimum(self, node: ir.Node, x: Vector, y: Vector) -> Vector:
        return forms.negated(self.maximum(node, forms.negated(x), forms.negated(y)))

    def leaky(self, node: ir.Leaky, x: Vector) -> Vector:
        """Lowers to `relu(x) + slope * (x - relu(x))`."""
        positive = self.neurons.add(x, Activation.RELU)
        return forms.add(positive, forms.scale(forms.subtract(x, positive), node.slopes, self.type_of(node)))

    def smooth(self, node: ir.Smooth, x: Vector) -> Vector:
        """Lowers a partial function to its extension. `query.definedness` makes up for that."""
        kind, traits = self.type_of(node), node.activation.traits
        is_relative = traits.growth == RELATIVE or (traits.growth == QUADRATIC and not self._format1)
        if is_relative and kind is not NumberType.EXACT:
            absolute = (
                traits.absolute_roundoffs * kind.roundoff + traits.runtime_roundoffs * kind.smallest_normal
            )
            exact = self.neurons.add(x, node.activation)
            return forms.with_error(exact, absolute, traits.runtime_roundoffs * kind.roundoff)
        result = self.neurons.add(x, node.activation, kind.roundoff)
        # A quadratic error bound vanishes at zero, so it does not cover an underflow.
        underflows = traits.growth == QUADRATIC and self.deployed
        return forms.with_error(result, kind.smallest_normal, 0.0) if underflows else result

    def product(self, node: ir.Product, x: Vector, y: Vector) -> Vector:
        """Lowers to product neurons, or in format 1 to `((x + y)**2 - (x - y)**2) / 4`."""
        kind = self.type_of(node)
        result: Vector
        if self._format1:
            plus = self.neurons.add(forms.add(x, y), Activation.SQUARE)
            minus = self.neurons.add(forms.subtract(x, y), Activation.SQUARE)
            result = forms.scale(forms.subtract(plus, minus), uniform(0.25, node.size), kind)
        elif node.args[0] is node.args[1] and len(x) == len(y):
            result = forms.rounded_product(self.neurons.add(x, Activation.SQUARE), kind)
        else:
            second = _factors(node)[1]
            index = second.index if _is_broadcast(second) else slice(None)
            if isinstance(x, AffineForm) and x.is_constant:
                result = forms.times_constant(forms.gather([y], np.arange(len(y))[index]), x, kind)
            elif isinstance(y, AffineForm) and y.is_constant:
                result = forms.times_constant(x, forms.rows(y, np.arange(len(y))[index]), kind)
            else:
                result = forms.rounded_product(self.times(x, y, index), kind)
        if kind is not NumberType.EXACT and may_be_fused_gelu(node, self._format1):
            return forms.with_error(result, FUSED_GELU_ERROR, FUSED_GELU_ERROR)
        return result

    def cube(self, node: ir.Product, x: Vector) -> Vector:
        """Lowers `x**2 * x` with the errors of both steps. Where the square underflows, x is less than 1."""
        kind, cubes = self.type_of(node), self.neurons.add(x, Activation.CUBE)
        if kind is NumberType.EXACT:
            return cubes
        of_square = Activation.SQUARE.traits.runtime_roundoffs * kind.roundoff
        return forms.rounded_product(forms.with_error(cubes, kind.smallest_normal, of_square), kind)

    def times(self, x: Vector, y: Vector, index: Indices | slice = slice(None)) -> Variables:
        """Makes product neurons for `x * y[index]`."""
        if not (isinstance(y, Variables) and (y.numbers <= self.neurons.inputs).all()):
            y = self.neurons.add(y, Activation.FACTOR)
        return self.neurons.add(x, Activation.PRODUCT, partners=y.numbers[index])

    def to_integer(self, node: ir.ToInteger, x: Vector) -> Vector:
        if node.is_nearest:
            x = forms.with_error(forms.add(x, forms.constant(uniform(-0.5, node.size))), _TIE_LEEWAY, 0.0)
        return self.neurons.add(x, Activation.CEIL)

    def bounded(self, node: ir.Bounded, x: Vector) -> Vector:
        """Lowers to a clip that never acts, so that no bound on the value exceeds the limit."""
        shrunk = forms.scale(x, Rationals([1 / Fraction(limit) for limit in node.limits]))
        return forms.scale(self.neurons.add(shrunk, Activation.HARD_TANH), Rationals(node.limits))

    def inexact(self, node: ir.Inexact, x: Vector, reference: Vector) -> Vector:
        if not self.deployed:
            return x
        size = forms.scale(reference, uniform(node.relative, node.size))
        return forms.add(x, forms.subtract(forms.with_error(size, node.absolute, 1.0), size))

    def log_sum_exp(self, x: Vector, y: Vector) -> Vector:
        return forms.add(x, self.neurons.add(forms.subtract(y, x), Activation.SOFTPLUS))

    def softmax(self, node: ir.Softmax, x: Vector) -> Vector:
        """Lowers each probability to the sigmoid of its score's lead over the log-sum-exp of the others."""
        count = node.size
        if not 2 <= count <= MAX_SCORES:
            raise UnsupportedModelError(f"{node.label} has {count} scores; 2 to {MAX_SCORES} are supported")
        # ends[i] holds the log-sum-exp of the first i + 1 scores, and that of the last i + 1.
        ends = [forms.gather([x], np.array([0, count - 1]))]
        for i in range(1, count - 1):
            ends.append(self.log_sum_exp(ends[-1], forms.gather([x], np.array([i, count - 1 - i]))))
        parts = [forms.gather([ends[-1]], np.array([side])) for side in (1, 0)]
        if count > 2:
            inner = np.arange(count - 2)
            before, after = forms.gather(ends, 2 * inner), forms.gather(ends, 2 * inner[::-1] + 1)
            parts.insert(1, self.log_sum_exp(before, after))
        rest = forms.gather(parts, np.arange(count))
        roundoff = self.type_of(node).roundoff
        error = (SOFTMAX_ROUNDOFFS + 2 * count) * roundoff
        if not node.log:
            return forms.with_error(self.neurons.add(forms.subtract(x, rest), Activation.SIGMOID), error, 0.0)
        logs = forms.negated(self.neurons.add(forms.subtract(rest, x), Activation.SOFTPLUS))
        # Computed as `x - logsumexp(x)`, the error also grows with the size of the scores.
        through_scores = forms.subtract(forms.with_error(x, 0.0, 4 * roundoff), x)
        return forms.add(forms.with_error(logs, error, 8 * roundoff), through_scores)

    def argmax(self, node: ir.ArgMax, scores: Vector) -> Vector:
        """Lowers to a step neuron for each pair of scores, and a ReLU for each score that is 1 if it wins."""
        count = len(scores)
        if count > MAX_SCORES:
            raise UnsupportedModelError(f"{node.label} has {count} scores; up to {MAX_SCORES} are supported")
        if count == 1:
            return forms.constant(node.values)
        incumbents, challengers = np.triu_indices(count, 1)[:: -1 if node.last_wins_ties else 1]
        leads = forms.subtract(forms.gather([scores], challengers), forms.gather([scores], incumbents))
        pairs = np.column_stack([np.full(len(incumbents), self.neurons.count), incumbents, challengers])
        challenger_wins = self.neurons.add(leads, Activation.STEP, pairs=pairs)
        # 1 - 2 * (comparisons lost) is 1 for the winner and at most -1 for the others.
        rows, columns = np.append(challengers, incumbents), np.tile(np.arange(len(leads)), 2)
        weights = matrix_of_entries((count, len(leads)), rows, columns, np.repeat([2.0, -2.0], len(leads)))
        start = forms.constant(Rationals(1.0 - 2.0 * np.bincount(challengers, minlength=count)))
        winner = self.neurons.add(forms.add(forms.linear(challenger_wins, weights), start), Activation.RELU)
        return forms.linear(winner, Rationals(node.values.fractions[None]))

    def select(self, node: ir.Select, test: Vector, a: Vector, b: Vector) -> Vector:
        """Lowers to `b + step(test) * (a - b)`, with the product in a big-M encoding."""
        if not self._format1 and _is_boolean(node.args[0]):
            # No bound can decide a tie at 0.
            test = forms.add(test, forms.constant(uniform(-0.5, node.size)))
        chosen = self.neurons.add(test, Activation.STEP)
        change = forms.subtract(a, b)
        if change.is_constant and not change.runtime_error.any():
            return forms.add(b, forms.scale(chosen, Rationals(change.exact()[:, 0])))
        if (big := self._big_ms.of(node)) == math.inf:
            # Each switch is a neuron that is exactly 0 when off, so that no rounding lets a huge value by.
            lead = forms.subtract(forms.constant(uniform(1, node.size)), forms.add(chosen, chosen))
            return forms.add(self.times(chosen, a), self.times(self.neurons.add(lead, Activation.RELU), b))
        # With big > abs(change), relu(change + (2 * chosen - 1) * big) - chosen * big = chosen * change.
        lifted = forms.scale(chosen, uniform(big, node.size))
        shift = forms.add(forms.add(lifted, lifted), forms.constant(uniform(-big, node.size)))
        gate = self.neurons.add(forms.add(change, shift), Activation.RELU)
        return forms.add(b, forms.subtract(gate, lifted))


def _is_affine(node: ir.Node) -> bool:
    """Tells whether it adds a bias to a matrix product of the same type. The two are lowered together."""
    return (
        isinstance(node, ir.Add)
        and isinstance(node.args[0], ir.Linear)
        and isinstance(node.args[1], ir.Constant)
        and node.args[0].number_type is node.number_type
    )


def _is_boolean(node: ir.Node) -> bool:
    """Tells whether it only chooses between the constants 0 and 1."""

    def choices(x: ir.Node) -> tuple[ir.Node, ...]:
        return x.args[1:] if isinstance(x, ir.Select) else x.args if isinstance(x, ir.Gather) else ()

    ends = (x for x in ir.ancestry([node], choices) if not choices(x))
    return all(isinstance(x, ir.Constant) and (x.values.are_all(0) or x.values.are_all(1)) for x in ends)


def _is_broadcast(node: ir.Node) -> TypeGuard[ir.Gather]:
    return isinstance(node, ir.Gather) and len(node.args) == 1 and node.args[0].size < node.size


def _factors(node: ir.Product) -> tuple[ir.Node, ir.Node]:
    """Orders the factors so that the second, which becomes the partner, needs the fewer neurons."""
    first, second = node.args
    return (second, first) if _is_broadcast(first) or isinstance(first, ir.Input) else (first, second)


_OPERATIONS: dict[type[ir.Node], Callable[..., Any]] = {
    ir.Constant: lambda lowering, node: forms.constant(node.values),
    ir.Gather: NodeLowering.gather,
    ir.Linear: NodeLowering.linear,
    ir.Scale: lambda lowering, node, x: forms.scale(x, node.factors, lowering.type_of(node), node.irrational),
    ir.Add: lambda lowering, node, x, y: forms.add(x, y, lowering.type_of(node)),
    ir.Round: NodeLowering.round,
    ir.SoftmaxScores: NodeLowering.softmax_scores,
    ir.Max: NodeLowering.maximum,
    ir.Min: NodeLowering.minimum,
    ir.Leaky: NodeLowering.leaky,
    ir.Smooth: NodeLowering.smooth,
    ir.Product: NodeLowering.product,
    ir.ToInteger: NodeLowering.to_integer,
    ir.Bounded: NodeLowering.bounded,
    ir.Inexact: NodeLowering.inexact,
    ir.Softmax: NodeLowering.softmax,
    ir.ArgMax: NodeLowering.argmax,
    ir.Select: NodeLowering.select,
    ir.ModelCall: lambda lowering, node, result: result,
    ir.PowerFlow: lambda lowering, node, approximation: forms.with_error(
        approximation, node.solver.unrolled[1], 0.0
    ),
}
