"""Evaluates formulas on the rows of a table, in floating point. No verdict rests on this."""

import numpy as np

from verifier.core.encodings.replay import robustness
from verifier.core.network import ir
from verifier.core.network.derivative import dependencies
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import Atom, Formula, entries_of, nodes_of
from verifier.runtime.arrays import Floats

_STRICT_TIE = 1e-300
"""Taken off a strict atom's value, so that zero counts as false."""


@np.errstate(all="ignore")
def scores_of(formulas: list[Formula], rows: Floats, replay: bool = False) -> list[Floats]:
    """Returns each formula's robustness at these rows, which is negative where it is false.

    With `replay`, models run in their own runtime.
    """
    nodes = nodes_of(*formulas)
    values = dict(zip(nodes, evaluate(nodes, rows, replay=replay), strict=True))

    def value_of(atom: Atom) -> Floats:
        terms = (float(weight) * values[node][:, i] for (node, i), weight in atom.terms)
        return sum(terms, np.full(len(rows), float(atom.offset))) - _STRICT_TIE * atom.strict

    return [robustness(formula, value_of) + np.zeros(len(rows)) for formula in formulas]


def columns_read(formula: Formula, size: int) -> list[int]:
    """Lists the entries that the formula reads of its input, which has this size."""
    read = np.zeros(size, bool)
    for node, i in entries_of(formula):
        for source, flags in dependencies(node, [i]).items():
            if isinstance(source, ir.Input):
                read |= flags
    return np.flatnonzero(read).tolist()
