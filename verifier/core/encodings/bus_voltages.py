"""States limits on the voltages of a grid's buses as queries, and reads such limits from properties."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction

from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.steady_state.encoding import SteadyStateEncoding
from verifier.core.encodings.table import KINDS
from verifier.core.encodings.tree.policies import as_exported
from verifier.core.query.formula import TRUE, Atom, Entry, all_of, conjuncts, entries_of
from verifier.core.query.query import Query
from verifier.core.query.rewriting import Rewriter
from verifier.core.spec.kinds import AtRest
from verifier.core.spec.rates import rate_that_may_jump
from verifier.core.spec.spec import Property, Spec

SIGNS = -1, 1
"""Of the low end and the high end. A limit times its end's sign is an upper bound."""


def has_steady_states(spec: Spec) -> bool:
    """Tells whether the query of `at_rest` covers every state in which the spec's plant can rest.

    Soundness: an unbounded range was made finite with regard to the plant only if a property needs that.
    """
    if not (spec.plant and spec.plant.updated) or rate_that_may_jump(spec.plant) is not None:
        return False
    return not spec.unbounded or any(prop.kind.needs_plant for prop in spec.properties)


class BusVoltages:
    """The voltages in all steady states, or in the whole domain. No range of a reading narrows either."""

    def __init__(self, spec: Spec, at_rest: bool) -> None:
        if spec.grid is None or (at_rest and not has_steady_states(spec)):
            raise RejectedError(f"the spec has no {'steady states' if spec.grid else 'grid'}")
        self.at_rest, self.buses = at_rest, [*spec.grid.grid.buses]
        """The buses' indices in the file, in the order of their voltages in `node`."""
        first = Atom((((spec.grid.quantities, 0), Fraction(1)),), Fraction(0), strict=False)
        spec = as_exported(replace(spec, properties=(), observation=replace(spec.observation, limits={})))
        query = Query(spec.input, spec.domain, first, spec.assumption, spec.arithmetic)
        if at_rest:
            prop = Property("", 0, AtRest(), TRUE, first, "", "")
            query = SteadyStateEncoding(KINDS[AtRest], spec, prop).query
        [(self.node, _)] = entries_of(query.then)
        self.states = replace(query, then=TRUE)

    def query(self, end: int, limits: Mapping[int, float]) -> Query:
        """States that these buses keep their limits, each of which is the decimal that it prints as."""
        if unknown := limits.keys() - {*self.buses}:
            raise RejectedError(f"the grid has no energised bus {min(unknown)}")
        sign = Fraction(SIGNS[end])
        atoms = (
            Atom((((self.node, position), -sign),), sign * Fraction(str(limits[bus])), strict=False)
            for position, bus in enumerate(self.buses)
            if bus in limits
        )
        return replace(self.states, then=all_of(atoms))


def limits_in(spec: Spec, prop: Property, at_rest: bool) -> Iterator[tuple[int, int, Fraction]]:
    """Yields (end, bus, limit) for limits that follow from the property, at rest or on the whole domain.

    Soundness: the property has no `when` and no sensor fault, so it covers those states. Each limit follows
    from one conjunct of its `then`, since a bound on a maximum bounds both arguments, and dually.
    """
    assert spec.grid is not None
    covers = prop.kind.is_pointwise or (at_rest and isinstance(prop.kind, AtRest))
    if not covers or prop.changes_readings or prop.when != TRUE:
        return
    rewriter, buses = Rewriter(deployed=True), dict[Entry, list[int]]()
    for position, bus in enumerate(spec.grid.grid.buses):
        [entry] = rewriter.expand([((spec.grid.quantities, position), Fraction(1))]).weights
        buses.setdefault(entry, []).append(bus)
    waiting = [(part.terms, part.offset) for part in conjuncts(prop.then) if isinstance(part, Atom)]
    seen = {*waiting}
    while waiting:
        weights, offset = rewriter.expand(*waiting.pop())
        if len(weights) != 1:
            continue
        [(entry, weight)] = weights.items()
        yield from ((int(weight < 0), bus, -offset / weight) for bus in buses.get(entry, ()))
        if (kink := rewriter.pieces(*entry)) and kink[0] == (weight < 0):
            pieces = {(((piece, weight * factor),), offset) for piece, factor in kink[1]} - seen
            seen |= pieces
            waiting += pieces
