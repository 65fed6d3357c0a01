"""The packed network, and the arrays of back-substitution through it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verifier.jit.simd import LANES, aligned_zeros
from verifier.runtime.arrays import Floats, Indices

Records = NDArray[Any]
"""An array of numpy records, whose fields a plain class such as `State` declares."""


class Net(NamedTuple):
    """A network's layers in flat arrays."""

    inputs: int
    atom_layer: int
    first_atom: int
    starts: Indices
    """Layer k is the variables `starts[k]:starts[k + 1]`. It reads the layers `first_read[k]:k`."""
    first_read: Indices
    weights: Floats
    """Neuron i's weight on variable j is at `row_at[i] + j`. Rows are padded with zeros to whole `LANES`."""
    weight_error: Floats
    """Laid out like `weights`: it covers lowering, the runtime's rounding, and the prover's own rounding."""
    row_at: Indices
    bias: Floats
    bias_error: Floats
    kind: Indices
    """Each variable's `Activation`."""
    roundoff: Floats
    partner: Indices
    """The input or FACTOR neuron that multiplies a PRODUCT neuron; -1 for other variables."""
    every: Indices
    """0, 1, 2, ... for all variables."""


class BackSubstitution(NamedTuple):
    lanes: Floats
    """[variable, LANES]: the coefficients of eight linear bounds."""
    relaxations: Records
    live: Indices
    """The variables that are not zero on the whole subproblem, in order. `live_rows` has their `row_at`."""
    live_rows: Indices
    live_starts: Indices
    """Where each layer begins in `live`."""
    targets: Indices
    """Room for a list of the variables to be bounded, and in `target_rows` for their `row_at`."""
    target_rows: Indices
    coefficients: Floats
    """[variable, LANES]: the coefficient that each neuron's value had when it was substituted."""
    alphas: Floats
    """[variable, LANES]: each lane's own lower slopes, and in `betas` its split multipliers, if tuned."""
    betas: Floats


def new_back_substitution(net: Net, relaxations: Records) -> BackSubstitution:
    lanes, coefficients, alphas, betas = aligned_zeros(4, len(net.bias), LANES)
    live, live_rows, targets, target_rows = np.zeros((4, len(net.bias)), np.int64)
    return BackSubstitution(
        lanes=lanes,
        relaxations=relaxations,
        live=live,
        live_rows=live_rows,
        live_starts=np.zeros(len(net.starts), np.int64),
        targets=targets,
        target_rows=target_rows,
        coefficients=coefficients,
        alphas=alphas,
        betas=betas,
    )
