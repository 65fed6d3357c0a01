"""Decides which problems get a semidefinite bound, and when. It is cheap to import, unlike the method."""

import math

import numpy as np

from verifier.core.certificate.statement import IS_CURVE
from verifier.prover.problem import Problem

# Tuning: no verdict's soundness depends on these.
FEWEST_INPUTS = 10
"""With fewer, splitting them is quicker, and the relaxation is looser."""
_FEWEST_NEURONS = 32
_MOST_VARIABLES = 7000
"""It keeps every matrix within the limit of a proof step."""
PATIENCE_MICROSECONDS, _PATIENCE_PER_NEURON = 150_000, 200
"""Branching goes first, for about as long as the first rounds of the method take."""
_FIRST_TURN, _TURN_GROWTH, _WAIT_GROWTH = 16, 2, 4
"""Then the two take turns. The bound's first is so many times as long, and those of branching grow faster."""


def stage_ends(first_wait: float, stage: int) -> tuple[float, float]:
    """Returns the subproblems that branching has had by the end of a stage, and then those of the bound."""
    return first_wait * _WAIT_GROWTH**stage, first_wait * _FIRST_TURN * _TURN_GROWTH**stage


def boxes_before_semidefinite(problem: Problem) -> float:
    """Returns after how many subproblems the bound is worth trying; infinity for never."""
    layers, domain = problem.layers, problem.domain
    variables = layers.output.start + layers.output.size
    if layers.inputs < FEWEST_INPUTS or layers.neuron_count < _FEWEST_NEURONS or variables > _MOST_VARIABLES:
        return math.inf
    low, high = domain.outer_box
    if np.count_nonzero(high > low) < FEWEST_INPUTS or domain.near or problem.by_tightening:
        return math.inf
    if not all(IS_CURVE[layer.activations].all() for layer in layers.hidden):
        return math.inf
    patience = PATIENCE_MICROSECONDS + _PATIENCE_PER_NEURON * layers.neuron_count
    return math.ceil(patience / problem.box_microseconds(layers.neuron_count))
