"""Gives a subproblem to the exact region search, which makes the prover complete for ReLU networks."""

from fractions import Fraction

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.layers import ROUND_UP, UNDERFLOW, Layer, Layers
from verifier.core.query.domain import Domain, Halfspace
from verifier.prover.branching.task_runner import TaskRunner
from verifier.regions.search import CellSearch, search_cells
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget


def search_exactly(runner: TaskRunner, depth: int, budget: Budget, backend: str) -> CellSearch:
    """Searches the linear regions of the subproblem at this depth, with each atom relaxed for rounding."""
    problem, stack = runner.problem, runner.stack
    slack = output_errors(problem.layers, stack.low[depth], stack.high[depth])
    return search_cells(problem.layers, _domain_of(runner, depth), problem.gates, slack, budget, backend)


def _domain_of(runner: TaskRunner, depth: int) -> Domain:
    whole, state = runner.problem.domain, runner.stack.state[depth]
    low, high = ([*map(Fraction, end.tolist())] for end in runner.box(depth))
    # A box that was rounded outwards may miss the exact one; its nearest face then stands in for it.
    lower = tuple(min(max(x, a), b) for x, a, b in zip(low, whole.lower, whole.upper, strict=True))
    upper = tuple(max(min(x, b), a) for x, a, b in zip(high, whole.lower, whole.upper, strict=True))
    learned = runner.stack.cuts[depth, state.domain_cuts : state.cut_count].tolist()
    cuts = tuple(Halfspace(tuple(map(Fraction, row[:-1])), Fraction(row[-1])) for row in learned)
    discrete = {i: tuple(x for x in xs if lower[i] <= x <= upper[i]) for i, xs in whole.discrete.items()}
    return Domain(lower, upper, whole.halfspaces + cuts, discrete)


def output_errors(layers: Layers, low: Floats, high: Floats) -> Floats:
    """Bounds how far the runtime's rounding moves each output, from bounds on inputs and pre-activations."""
    sizes, errors = np.zeros((2, layers.output.start))
    sizes[: layers.inputs] = np.maximum(-low, high)[: layers.inputs]

    def error_of(layer: Layer) -> Floats:
        size, error = sizes[layer.first_read : layer.start], errors[layer.first_read : layer.start]
        gains = (layer.abs_coefficients + layer.coefficient_error)[:, :-1]
        is_moved = layer.runtime_error.any(axis=1) | ((gains > 0) @ (error > 0))
        moved = gains @ error + layer.runtime_error[:, :-1] @ size + layer.runtime_error[:, -1]
        return np.where(is_moved, moved * ROUND_UP + UNDERFLOW, 0.0)

    for layer in layers.hidden:
        neurons = slice(layer.start, layer.start + layer.size)
        error, least, most = error_of(layer), low[neurons], high[neurons]
        is_step = layer.activations == Activation.STEP
        is_identity = np.isin(layer.activations, (Activation.IDENTITY, Activation.FACTOR))
        stays_inactive = ~is_identity & (most <= -error)
        may_flip = (error > 0) & (least <= error)
        errors[neurons] = np.where(stays_inactive, 0.0, np.where(is_step, may_flip, error))
        sizes[neurons] = np.where(is_step, most > 0, np.maximum(most, -least * is_identity))
    return error_of(layers.output)
