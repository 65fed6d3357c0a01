"""Evaluates the comparisons of a property one by one, to tell which has its margin. Only reports use it."""

import math

import numpy as np

from verifier.core.encodings.replay import robustness
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import atoms, nodes_of
from verifier.core.query.query import Query
from verifier.runtime.arrays import Floats


def _comparisons_at(query: Query, points: Floats) -> list[Floats]:
    """Returns how far each atom of the query's `then` is from false at the points."""
    nodes = nodes_of(query.then)
    values = dict(zip(nodes, evaluate(nodes, points, replay=query.deployed), strict=True))
    return [
        sum(
            (float(w) * values[node][:, i] for (node, i), w in atom.terms),
            np.full(len(points), float(atom.offset)),
        )
        for atom in atoms(query.then)
    ]


def deciding_comparison(query: Query, point: Floats, margin: float) -> int | None:
    """Returns the position of the atom that gives `then` its margin at the point, if that is `margin`."""
    values = [float(value[0]) for value in _comparisons_at(query, point[None])]
    least = robustness(query.then, dict(zip(atoms(query.then), values, strict=True)).__getitem__)
    return values.index(least) if math.isclose(least, margin, rel_tol=1e-6, abs_tol=1e-9) else None
