"""Turns a limit on a final tanh or sigmoid into a threshold on its pre-activation."""

from fractions import Fraction

import numpy as np

from verifier.core.network import forms
from verifier.core.network.activations import (
    OUTPUT_ACTIVATIONS,
    Activation,
    runtime_error,
)
from verifier.core.network.forms import AffineForm, uniform
from verifier.core.network.neurons import Neurons
from verifier.core.network.rationals import Rationals, high_precision, to_fraction


def threshold_below(activation: Activation, gain: Fraction, offset: Fraction) -> Fraction | bool:
    """Solves `gain * f(z) + offset >= 0` for an output activation f, as `sign(gain) * z >= t`.

    Returns t if that is rational, and otherwise a number below t by about 2**-250 of its size. Returns True
    or False if the inequality holds for every z or for none.
    """
    (low, high), inverse = activation.traits.range, activation.traits.inverse
    assert inverse is not None
    # By symmetry, `f(z) <= y` says `f(-z) >= low + high - y`.
    level = -offset / gain if gain > 0 else Fraction(low + high) + offset / gain
    if not low < level < high:
        return level <= low
    with high_precision:
        return to_fraction(inverse(level).lower())


def without_output_activations(outputs: AffineForm, neurons: Neurons) -> AffineForm:
    """Turns each output `a * f(z) + b`, for an output activation f, into `sign(a) * z - threshold`.

    First b is raised by all that the runtime may be off, and the threshold is rounded down.
    """
    if not any(block.activation in OUTPUT_ACTIVATIONS for block in neurons.blocks):
        return outputs
    pattern = outputs.pattern
    used = (outputs.term_sizes != 0) & pattern.by_column(outputs.columns != 0)
    single = np.flatnonzero(pattern.row_counts(used) == 1)
    parts, index = [outputs], np.arange(len(outputs))
    for row in single.tolist():
        columns, entries = pattern.row(row)
        variable = int(outputs.columns[columns[used[entries].argmax()]])
        block = neurons.block_of(variable)
        if block is None or block.activation not in OUTPUT_ACTIVATIONS:
            continue
        form = forms.with_constant(forms.rows(outputs, np.array([row])))
        columns, entries = form.pattern.row(0)
        both = [0, int(np.searchsorted(form.columns[columns], variable))]
        offset, gain = form.exact()[entries][both]
        if not gain or not np.isfinite(form.runtime_error).all():
            continue
        offset_error, gain_error = form.runtime_error[entries][both]
        # The activation is at most 2 in size, however it is rounded.
        slack = Fraction(2.001 * gain_error + 1.001 * offset_error)
        slack += abs(gain) * Fraction(runtime_error(block.activation, block.roundoff, 0.0))
        z = forms.rows(block.preactivations, np.array([variable - block.first]))
        limit = threshold_below(block.activation, gain, offset + slack)
        if isinstance(limit, bool):
            parts.append(forms.constant(uniform(1 if limit else -1, 1)))
        else:
            signed = z if gain > 0 else forms.negated(z)
            parts.append(forms.subtract(signed, forms.constant(Rationals([limit]))))
        index[row] = len(outputs) + len(parts) - 2
    return outputs if len(parts) == 1 else forms.as_form(forms.gather(parts, index))
