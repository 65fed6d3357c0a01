"""Converts normalisation by statistics that are given: BatchNormalization."""

import math
from fractions import Fraction

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.fusion import accumulator_of
from verifier.core.onnx import spelled_out, tensors
from verifier.core.onnx.call import Converter, NodeCall
from verifier.core.onnx.composition import Steps
from verifier.core.onnx.tensors import Array, DType, Value
from verifier.runtime.errors import BadInputError, UnsupportedModelError


def _root(square: Fraction) -> Fraction:
    """Returns the square root if it is rational, and otherwise a number within `IRRATIONAL_RADIUS` of it."""
    scale = 4 * ir.IRRATIONAL_RADIUS.denominator
    # sqrt(p / q) = sqrt(p q) / q. The integer root is at least `scale`, and less than 1 off.
    return Fraction(math.isqrt(square.numerator * square.denominator * scale**2), square.denominator * scale)


def _require_normal_variances(variance: Array, epsilon: float, exact: Array, dtype: DType) -> None:
    """Requires that the runtime's sum of variance and epsilon is within four roundoffs, as assumed."""
    kind = tensors.FLOAT_TYPES[dtype]
    stored = variance.ravel().astype(dtype)
    for total in (stored + dtype.type(epsilon), (stored.astype(np.float64) + epsilon).astype(dtype)):
        is_near = np.abs(total - exact) <= 4 * kind.roundoff * exact
        if not np.all(is_near & (exact >= accumulator_of(kind).smallest_normal)):
            raise UnsupportedModelError(f"a variance plus epsilon is too small or too large for {dtype}")


def _with_computed_statistics(call: NodeCall) -> Value:
    """Converts as onnxruntime computes it. Keras 2 ends a LayerNormalization with such a node."""
    x, step = call.floats(), Steps(call)
    gain, bias, mean, variance = (call.tensor(position) for position in range(1, 5))
    factor = step(
        "Mul", step("Reciprocal", step("Sqrt", step("Add", variance, call.attributes["epsilon"]))), gain
    )
    shift = step("Sub", bias, step("Mul", mean, factor))
    scaled = step("Mul", x, tensors.per_channel(factor, x.shape))
    return spelled_out.recognised(call, step("Add", scaled, tensors.per_channel(shift, x.shape)))


def _batch_normalization(call: NodeCall) -> list[Value]:
    """Converts BatchNormalization, which must be in inference mode."""
    if call.attributes.get("training_mode") or not call.attributes.get("is_test", 1) or call.output_count > 1:
        raise UnsupportedModelError("it is in training mode. Export the model after calling eval()")
    x = call.floats()
    if any(call.varies[1:]):
        return [_with_computed_statistics(call)]
    gain, bias, mean, variance = (call.constant(position) for position in range(1, 5))
    if not np.isfinite([gain, variance]).all():
        raise BadInputError("a constant is NaN or infinite")
    call.counter.add_objects(x.size + gain.size)
    squares = [Fraction(value) + Fraction(call.attributes["epsilon"]) for value in variance.ravel().tolist()]
    if min(squares) <= 0:
        raise BadInputError("a variance plus epsilon is not positive")
    _require_normal_variances(variance, call.attributes["epsilon"], np.array(squares, np.float64), x.dtype)
    roots = [_root(square) for square in squares]
    factors = [Fraction(value) / root for value, root in zip(gain.ravel().tolist(), roots, strict=True)]
    irrational = any(root * root != square for root, square in zip(roots, squares, strict=True))

    def spread(values: Array) -> Array:
        return np.asarray(tensors.per_channel(values, x.shape)).ravel()

    origin = call.origin(x.dtype)
    node = build.add(x.flat, spread(-mean), **origin)
    node = build.scale(node, spread(np.array(factors, object).reshape(gain.shape)), irrational, **origin)
    return [tensors.shaped(build.add(node, spread(bias), **origin), x.shape, x.dtype)]


CONVERTERS: dict[str, Converter] = {"BatchNormalization": _batch_normalization}
