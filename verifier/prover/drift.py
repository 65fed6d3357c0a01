"""How far rounding can move a continuous value, anywhere in a domain."""

import math
from fractions import Fraction

import numpy as np

from verifier.arrays import Floats
from verifier.network.accuracy import curve_error
from verifier.network.envelope import STEEPEST
from verifier.network.ir import Input
from verifier.network.layers import ROUND_UP, UNDERFLOW, Activation, Layer
from verifier.network.magnitudes import first_overflow
from verifier.prover.problem import literal_problem
from verifier.prover.worker import bound_box
from verifier.query.domain import Domain
from verifier.query.formula import TRUE, Atom, Entry

_BOUNDED = (Activation.TANH, Activation.SIGMOID, Activation.ERF)


def largest_drift(input: Input, domain: Domain, entry: Entry) -> float:
    """A bound on the distance between the deployed value and the real one. Infinite if it may jump."""
    if first_overflow([entry[0]], domain.reach) is not None:
        return math.inf
    value = Atom(((entry, Fraction(1)),), Fraction(0), strict=False)
    problem = literal_problem(input, domain, value, TRUE, deployed=True)
    layers, bounds = problem.layers, bound_box(problem, *domain.outer_box)
    sizes, drifts = np.maximum(-bounds.low, bounds.high), np.zeros(len(bounds.low))

    def rule_drifts(layer: Layer) -> Floats:
        read = slice(layer.reads, layer.start)
        passed_on = (layer.magnitude + layer.fold_error)[:, :-1] @ drifts[read]
        return (passed_on + layer.noise[:, :-1] @ sizes[read] + layer.noise[:, -1]) * ROUND_UP + UNDERFLOW

    for layer in layers.hidden:
        of_rules = rule_drifts(layer)
        for kind in map(Activation, np.unique(layer.activations).tolist()):
            if kind is Activation.STEP:
                return math.inf
            units = np.flatnonzero(layer.activations == kind)
            own, drift = layer.start + units, of_rules[units]
            size, inaccuracy = sizes[own], np.zeros(len(units))
            if kind > Activation.STEP:
                inaccuracy = curve_error(kind, layer.roundoff[units].max(), size) + inaccuracy
                value_size = size * size if kind is Activation.SQUARE else 1 + size * (kind not in _BOUNDED)
                sizes[own] = (value_size + inaccuracy) * ROUND_UP
            slope = 2 * (size + drift) if kind is Activation.SQUARE else STEEPEST[kind]
            drifts[own] = (slope * drift + inaccuracy) * ROUND_UP
    largest = float(rule_drifts(layers.output)[0])
    return largest if math.isfinite(largest) else math.inf
