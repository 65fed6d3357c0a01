"""The packed network, and the arrays of back-substitution through it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verifier.jit.references import by_reference
from verifier.jit.simd import LANES, aligned_zeros
from verifier.runtime.arrays import Flags, Floats, Indices

Records = NDArray[Any]
"""An array of numpy records, whose fields a plain class such as `State` declares."""
NOT_LIVE = 1 << 62
"""The `last_cone` of a neuron that no cone may reach."""


@by_reference
class Net(NamedTuple):
    """A network's layers in flat arrays."""

    inputs: int
    atom_layer: int
    first_atom: int
    has_products: bool
    is_steep: bool
    """Whether it has a product, a ceiling or a function of more than linear growth. Behind those, one pass
    of intervals is of little use."""
    starts: Indices
    """Layer k is the variables `starts[k]:starts[k + 1]`. It reads the layers `first_read[k]:k`."""
    first_read: Indices
    is_sparse: Flags
    """[layer]"""
    weights: Floats
    """In a dense layer, neuron i's weight on variable j is at `row_at[i] + j`, and rows are padded with zeros
    to whole `LANES`. In a sparse one, the weight of its entry k is at `row_at[i] + k`."""
    weight_error: Floats
    """Laid out like `weights`: it covers lowering, the runtime's rounding, and the prover's own rounding."""
    row_at: Indices
    entry_starts: Indices
    """Neuron i has the entries `entry_starts[i]:entry_starts[i + 1]`; none if its layer is dense."""
    columns: Indices
    """[entry]: the variable that it reads."""
    bias: Floats
    bias_error: Floats
    kind: Indices
    """Each variable's `Activation`. A pivot counts as a FACTOR, since its bounds matter."""
    roundoff: Floats
    partner: Indices
    """The input or FACTOR neuron that multiplies a PRODUCT neuron; -1 for other variables."""
    pivot: Indices
    """The FACTOR neuron of which the pre-activation is a piecewise-linear function, or -1."""
    layer_of: Indices
    every: Indices
    """0, 1, 2, ... for all variables."""


@by_reference
class BackSubstitution(NamedTuple):
    """The arrays in which eight linear bounds are taken back through the network at once."""

    lanes: Floats
    """[variable, LANES]: the coefficients of eight linear bounds."""
    relaxations: Records
    live: Indices
    """The variables that are not zero on the whole subproblem, in order."""
    live_starts: Indices
    """Where each layer begins in `live`."""
    targets: Indices
    """Room for a list of the variables to be bounded, and in `univariate` for those with a pivot."""
    univariate: Indices
    rows: Indices
    """Room for the `row_at` of some neurons."""
    cone: Indices
    """The variables of layer k in the dependency cone are at `live_starts[k]:cone_ends[k]`."""
    cone_ends: Indices
    cone_number: Indices
    """[1]: counts the cones."""
    last_cone: Indices
    """[variable]: the number of the last cone that reached it singly, or `NOT_LIVE`."""
    coefficients: Floats
    """[variable, LANES]: the coefficient that each neuron's value had when it was substituted."""
    alphas: Floats
    """[variable, LANES]: each lane's own lower slopes, and in `betas` its split multipliers, if tuned."""
    betas: Floats


def new_back_substitution(net: Net, relaxations: Records) -> BackSubstitution:
    """Allocates the arrays for this network, around the given relaxations."""
    lanes, coefficients, alphas, betas = aligned_zeros(4, len(net.bias), LANES)
    live, targets, univariate, rows, cone, last_cone = np.zeros((6, len(net.bias)), np.int64)
    live_starts, cone_ends = np.zeros((2, len(net.starts)), np.int64)
    return BackSubstitution(
        lanes=lanes,
        relaxations=relaxations,
        live=live,
        live_starts=live_starts,
        targets=targets,
        univariate=univariate,
        rows=rows,
        cone=cone,
        cone_ends=cone_ends,
        cone_number=np.zeros(1, np.int64),
        last_cone=last_cone,
        coefficients=coefficients,
        alphas=alphas,
        betas=betas,
    )
