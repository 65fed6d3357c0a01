"""The program for an ODE's Taylor coefficients agrees with Picard's iteration on power series."""

import numpy as np
import pytest
from flint import arb, arb_series

from verifier.core.network import build, ir
from verifier.core.network.activations import SMOOTH, Activation
from verifier.core.network.lowering import lower_to_layers
from verifier.core.reach.taylor import expand

ORDER, ROOT_OF_TWO = 5, arb(2).sqrt()


def sigmoid(x):
    return 1 / (1 + (-x).exp())


def tanh(x):
    return 2 * sigmoid(2 * x) - 1


SERIES = {
    Activation.TANH: tanh,
    Activation.SIGMOID: sigmoid,
    Activation.ERF: arb_series.erf,
    Activation.ELU: lambda x: x if x[0] > 0 else x.exp() - 1,
    Activation.SOFTPLUS: lambda x: (1 + x.exp()).log(),
    Activation.SWISH: lambda x: x * sigmoid(x),
    Activation.GELU: lambda x: x * (1 + (x / ROOT_OF_TWO).erf()) / 2,
    Activation.GELU_TANH: lambda x: x * (1 + tanh((x + x * x * x * 0.044715) * (2 / arb.pi()).sqrt())) / 2,
    Activation.SQUARE: lambda x: x * x,
    Activation.CUBE: lambda x: x * x * x,
    Activation.EXP: arb_series.exp,
    Activation.LOG: arb_series.log,
    Activation.SQRT: arb_series.sqrt,
    Activation.RSQRT: arb_series.rsqrt,
    Activation.RECIPROCAL: lambda x: 1 / x,
    Activation.SIN: arb_series.sin,
    Activation.COS: arb_series.cos,
    Activation.SOFTSIGN: lambda x: x / (1 + (x if x[0] > 0 else -x)),
}


def outputs_of(program, inputs):
    values = np.array([*inputs, *np.zeros(len(program.bias) - len(inputs))])
    for i in range(len(inputs), len(values)):
        row, partner = slice(*program.row_starts[i : i + 2]), program.partners[i]
        z = program.weights[row] @ values[program.columns[row]] + program.bias[i]
        values[i] = Activation(program.activations[i]).traits.value(z) * (
            values[partner] if partner >= 0 else 1
        )
    return values[program.outputs]


@pytest.mark.parametrize("activation", [each for each in SMOOTH if each is not Activation.HARD_TANH])
def test_the_coefficients_are_those_of_the_solution(activation):
    """The ODE is x' = y f(x), y' = held - x."""
    values = ir.Input(size=3)
    x, y = (build.gather([values], [i]) for i in range(2))
    applied = ir.Smooth(size=1, args=(x,), activation=activation)
    rates = build.concat([ir.Product(size=1, args=(y, applied)), build.linear(values, [[-1, 0, 1]])])
    program = expand(lower_to_layers(rates, values, np.full(3, 9.0)), ORDER).program
    for first in [0.7] + [-0.4] * (activation.traits.least_argument < 0):
        xs, ys = arb_series([first]), arb_series([1.5])
        for _ in range(ORDER):
            xs, ys = first + (ys * SERIES[activation](xs)).integral(), 1.5 + (0.25 - xs).integral()
        expected = [float(series[k]) for k in range(1, ORDER + 1) for series in (xs, ys)]
        assert outputs_of(program, [first, 1.5, 0.25]) == pytest.approx(expected, rel=1e-11, abs=1e-13)
