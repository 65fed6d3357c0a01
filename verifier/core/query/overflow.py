"""Keeps an output in a query after simplifying has taken it out, if the model may overflow.

`y - y <= 1` is true of every number, but an overflow can make y NaN, which breaks every comparison. The
prover and the recheck refuse a query that reads a node which may overflow, so the query only has to read it.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from verifier.core.network import ir
from verifier.core.network.magnitudes import first_overflow
from verifier.core.query.formula import Entry, Formula, all_of, any_of, comparison, negate, nodes_of
from verifier.core.query.query import Arithmetic, Query


def are_numbers(entries: Iterable[Entry]) -> Formula:
    """Returns a formula that reads the entries, and that only NaN breaks."""
    signs = (comparison([(entry, Fraction(1))], Fraction(0)) for entry in entries)
    return all_of(any_of([sign, negate(sign)]) for sign in signs)


def misses_overflow(query: Query, nodes: Sequence[ir.Node]) -> bool:
    """Tells whether one of the nodes may overflow, although the query does not read it."""
    if query.arithmetic is not Arithmetic.DEPLOYED or not nodes:
        return False
    read = set(ir.ancestry(nodes_of(query.then, query.when), lambda node: () if node in nodes else node.args))
    unread = [node for node in nodes if node not in read]
    return bool(unread) and first_overflow(unread, query.domain.outer_box) is not None
