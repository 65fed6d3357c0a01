"""Bounds the deployed model's rounding error by interval arithmetic, so that the prover has no part in it."""

import math
from fractions import Fraction

from verifier.core.network.ir import Input
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.magnitudes import first_overflow
from verifier.core.network.rounding_error import output_rounding_error
from verifier.core.query.circuit import compile_circuit
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Atom, Entry


def interval_rounding_error(input: Input, domain: Domain, entry: Entry) -> float:
    """Bounds the distance between an entry's deployed and real values. A jump or overflow gives infinity."""
    if first_overflow([entry[0]], domain.outer_box) is not None:
        return math.inf
    circuit = compile_circuit(Atom(((entry, Fraction(1)),), Fraction(0), strict=False), TRUE)
    layers = lower_to_layers(circuit.values, input, domain.max_abs, deployed=True)
    return output_rounding_error(layers, domain.hull_box)
