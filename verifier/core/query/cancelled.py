"""Keeps a value in a query after simplifying has taken it out, if it may overflow or be undefined.

`y - y <= 1` is true of every number, but y may be NaN, which breaks every comparison. The prover and the
recheck see to overflow and to definedness for all that a query reads, so the query only has to read it.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from verifier.core.network import build, ir
from verifier.core.network.derivative import dependencies
from verifier.core.network.magnitudes import first_overflow
from verifier.core.query.circuit import values_of
from verifier.core.query.definedness import may_be_undefined
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Entry, Formula, atoms, comparison, entries_of


def are_numbers(entries: Iterable[Entry]) -> Formula:
    """Returns `0 * entry + ... + 1 >= 0`, which reads the entries, and which only NaN breaks."""
    zeros = (build.scale(build.entry(*entry), 0.0) for entry in dict.fromkeys(entries))
    return comparison((((zero, 0), Fraction(1)) for zero in zeros), Fraction(1))


def may_be_no_numbers(nodes: Sequence[ir.Node], domain: Domain, deployed: bool) -> bool:
    """Tells whether, for all that intervals show, one of the nodes may overflow or be undefined."""
    may_overflow = deployed and first_overflow(nodes, domain.outer_box) is not None
    return may_overflow or may_be_undefined(nodes, domain, deployed)


def keeping(entries: Iterable[Entry], then: Formula, domain: Domain, deployed: bool) -> Formula:
    """Returns `are_numbers` of the entries that `then` does not read, or TRUE if they surely are numbers."""
    compared = set(entries_of(then))
    others = [entry for entry in entries if entry not in compared]
    if not others or not may_be_no_numbers([*dict.fromkeys(node for node, _ in others)], domain, deployed):
        return TRUE
    sums = values_of([*atoms(then)])
    read = dependencies(sums, range(sums.size))
    return are_numbers((node, i) for node, i in others if node not in read or not read[node][i])
