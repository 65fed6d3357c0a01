"""Draws states of a domain, and estimates a value's range from them. No verdict rests on this."""

import numpy as np

from verifier.core.network.evaluate import evaluate
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Entry
from verifier.lp.sampling import sample_domain
from verifier.query.near import sample_near
from verifier.runtime.arrays import Floats

_SAMPLES = 256


def sample_states(domain: Domain, count: int, seed: int = 0) -> Floats:
    """Draws up to `count` points evenly, or around the rows that the domain is near."""
    if domain.near:
        return sample_near(domain, count, np.random.default_rng(seed))
    return sample_domain(domain, count, seed)


def sampled_range(domain: Domain, entry: Entry, known: tuple[float, float]) -> tuple[float, float]:
    """Widens a range to hold the entry's values at some random points."""
    values = np.append(evaluate([entry[0]], sample_states(domain, _SAMPLES))[0][:, entry[1]], known)
    values = values[np.isfinite(values)]
    return float(values.min()), float(values.max())
