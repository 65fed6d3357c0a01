"""Samples the states on which a change is measured, if there is no trace."""

from dataclasses import replace

import numpy as np

from verifier.core.network.derivative import dependencies
from verifier.core.query.circuit import values_of
from verifier.core.query.composing import ranges_of
from verifier.core.query.domain import Halfspace
from verifier.core.query.formula import TRUE, Formula, all_of, atoms, conjuncts
from verifier.core.spec.spec import Spec
from verifier.runtime.arrays import Floats
from verifier.surrogate.teacher import sample

SAMPLES = 20_000
# Tuning: no verdict's soundness depends on these.
_WALK_WORK, _FEWEST_WALKS = 10**6, 1000
"""Samples times the square of the inputs that assumptions tie together. Each may take a random walk."""


def domain_states(spec: Spec, seed: int) -> Floats:
    """Draws states uniformly from the domain.

    Inputs that no assumption ties together are independent, so each group is drawn on its own. Otherwise the
    chance of meeting all assumptions would be the product of the groups' chances.
    """
    random, domain = np.random.default_rng([seed, 3]), spec.domain
    if domain.near or (not domain.halfspaces and spec.assumption == TRUE):
        return sample(spec, SAMPLES, random)
    box = ranges_of(domain, range(domain.size))
    states = sample(replace(spec, domain=box, assumption=TRUE), SAMPLES, random)
    ties = {each: _inputs_of(each, spec) for each in (*domain.halfspaces, *conjuncts(spec.assumption))}
    for group in _groups([*ties.values()]):
        own = [each for each, inputs in ties.items() if inputs & group]
        others = box.fix({i: box.lower[i] for i in range(box.size) if i not in group})
        part = replace(others, halfspaces=tuple(each for each in own if isinstance(each, Halfspace)))
        assumption = all_of(each for each in own if not isinstance(each, Halfspace))
        count = min(max(_WALK_WORK // len(group) ** 2, _FEWEST_WALKS), SAMPLES)
        drawn = sample(replace(spec, domain=part, assumption=assumption), count, random)
        states[:, sorted(group)] = drawn[np.arange(SAMPLES) % len(drawn)][:, sorted(group)]
    return states


def _inputs_of(assumption: Halfspace | Formula, spec: Spec) -> set[int]:
    if isinstance(assumption, Halfspace):
        return {i for i, weight in enumerate(assumption.weights) if weight}
    sums = values_of([*atoms(assumption)])
    read = dependencies(sums, range(sums.size)).get(spec.input, np.zeros(0, bool))
    return set(np.flatnonzero(read).tolist())


def _groups(ties: list[set[int]]) -> list[set[int]]:
    """Merges the sets that overlap."""
    groups: list[set[int]] = []
    for tie in filter(None, ties):
        groups = [
            *(each for each in groups if not each & tie),
            tie.union(*(each for each in groups if each & tie)),
        ]
    return groups
