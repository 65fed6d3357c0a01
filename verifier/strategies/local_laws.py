"""Finds the affine control law at a counterexample. No verdict rests on it."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from verifier.core.network import ir
from verifier.core.network.sizes import TooLargeInFullError
from verifier.core.spec.spec import Spec
from verifier.regions.laws import Law
from verifier.regions.output_activation import OutputActivation, split_output_activations
from verifier.regions.point import region_at
from verifier.runtime.errors import UnsupportedModelError
from verifier.runtime.overrun import OverrunError
from verifier.strategies.results import LocalLaw

MAX_LAW_PARAMETERS = 1_000_000
"""The region of a point on a boundary takes every weight as a fraction, which takes seconds for more."""
MAX_LAW_WEIGHTS = 10_000_000
"""With the zeros of sparse layers, which the region engine writes out."""


def output_activations_of(spec: Spec) -> tuple[OutputActivation | None, ...]:
    """Returns each output's final activation, or nothing if the policy has no linear regions."""
    try:
        return split_output_activations(spec.output).activations
    except UnsupportedModelError:
        return ()


def laws_at(spec: Spec, point: Sequence[Fraction], law: Law | None = None) -> dict[str, LocalLaw]:
    """Returns the continuous outputs' laws: from `law`, or else from a region that touches the point."""
    if not (activations := output_activations_of(spec)) or all(output.values for output in spec.outputs):
        return {}
    products = (node for node in ir.ancestry([spec.output]) if isinstance(node, ir.Linear))
    with_zeros = sum(node.size * node.args[0].size for node in products)
    if law is None and (spec.parameter_count > MAX_LAW_PARAMETERS or with_zeros > MAX_LAW_WEIGHTS):
        return {}
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            law = law or region_at(spec.policy, spec.domain, point).law
    except (MemoryError, OverrunError, TooLargeInFullError):
        return {}
    return {
        output.name: LocalLaw(
            dict(zip(spec.input_names, gains.tolist(), strict=True)), float(bias), bool(activation)
        )
        for output, gains, bias, activation in zip(
            spec.outputs, law.weights, law.bias, activations, strict=True
        )
        if not output.values and np.isfinite([*gains, bias]).all()
    }
