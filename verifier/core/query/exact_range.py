"""Finds the range that clips, squashings and lists of actions give a value, whatever the network computes.

Soundness: this is interval arithmetic in fractions, through the steps that `Rewriter` knows not to round,
and through a tanh or sigmoid that is exact. Any other value may be any real number. That it is one, and is
neither undefined nor an overflow, still needs a proof: see `limit_to_prove`.
"""

import math
from fractions import Fraction
from functools import cache

from verifier.core.network import ir
from verifier.core.network.activations import Activation
from verifier.core.network.number_types import NumberType
from verifier.core.query.formula import Entry
from verifier.core.query.rewriting import MAX_LEVELS, Rewriter

End = Fraction | float
"""A float is infinite."""

_SQUASHINGS = {Activation.TANH: (Fraction(-1), Fraction(1)), Activation.SIGMOID: (Fraction(0), Fraction(1))}


def exact_maximum(entry: Entry, sign: int, deployed: bool) -> End:
    """Returns a number that `sign * entry` never exceeds."""
    rewriter = Rewriter(deployed)

    def of_term(term: Entry, weight: Fraction, level: int) -> End:
        weights, offset = rewriter.expand([(term, weight)])
        ends = [(abs(w), of_entry(each, 1 if w > 0 else -1, level)) for each, w in weights.items()]
        return math.inf if any(end == math.inf for _, end in ends) else sum((w * e for w, e in ends), offset)

    @cache
    def of_entry(term: Entry, sign: int, level: int) -> End:
        node = term[0]
        if isinstance(node, ir.ArgMax):
            return Fraction(max(sign * value for value in node.values.fractions))
        is_exact = not deployed or node.number_type is NumberType.EXACT
        if isinstance(node, ir.Smooth) and is_exact and node.activation in _SQUASHINGS:
            return max(sign * end for end in _SQUASHINGS[node.activation])
        if level < MAX_LEVELS and (kink := rewriter.pieces(*term)):
            ends = (of_term(piece, sign * factor, level + 1) for piece, factor in kink[1])
            return max(ends) if kink[0] == (sign > 0) else min(ends)
        return math.inf

    return of_term(entry, Fraction(sign), 0)


def limit_to_prove(entry: Entry, sign: int, limit: Fraction, deployed: bool) -> Fraction:
    """Returns a number such that a proof of `sign * entry <= number` shows `sign * entry <= limit`.

    That is the limit, unless `exact_maximum` gives it. Then a far looser one does, which shows only that the
    value is a real number. No checker that rounds outwards could show that a saturated tanh stays below 1.
    """
    return limit + 1 + abs(limit) if exact_maximum(entry, sign, deployed) <= limit else limit
