"""Moves each jump away from the values of a discrete input, so that bounds in floating point can decide it.

`ceil(x)` jumps at each value of an integer x, and no bound that allows for rounding can tell on which side
x is. But if the argument is known exactly for each value of one input, a shift that carries none of these
numbers across a jump changes nothing on the domain.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from verifier.core.network import build, ir
from verifier.core.network.number_types import NumberType
from verifier.core.query.composing import with_nodes
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Formula, nodes_of
from verifier.core.query.restrict import restrict

# Tuning: but changing this invalidates stored certificates.
_MOST_NUMBERS = 200_000
"""Over all tables. The nodes after these are left as they are."""


class _Table(NamedTuple):
    """An entry's exact value, in either arithmetic, for each value of one input."""

    input: int | None
    """None for a constant, which has one value."""
    values: tuple[Fraction, ...]


_Tables = Mapping[ir.Node, Mapping[int, _Table]]


def without_ties(domain: Domain, goal: Formula, condition: Formula) -> tuple[Domain, Formula, Formula]:
    """Returns a domain, goal and condition that allow the same points, with the jumps moved."""
    order = ir.ancestry(nodes_of(goal, condition))
    jumps = [node for node in order if isinstance(node, ir.Select | ir.ToInteger)]
    narrowed = restrict(domain, condition)[0] if jumps else domain
    inputs = _input_tables(narrowed) if jumps else {}
    tables, copies = _tabulated(inputs, ir.ancestry(jumps) if inputs else []), dict[ir.Node, ir.Node]()
    if not any(tables.get(jump.args[0]) for jump in jumps):
        return domain, goal, condition
    for node in order:
        args = [copies.get(arg, arg) for arg in node.args]
        if isinstance(node, ir.Select | ir.ToInteger) and (known := tables.get(node.args[0])):
            shifts = [_shift(node, known[i].values) if i in known else 0 for i in range(node.size)]
            args[0] = build.add(args[0], shifts)
        copies[node] = node if args == [*node.args] else replace(node, args=tuple(args))
    return narrowed, with_nodes(goal, copies), with_nodes(condition, copies)


def without_needless_rounding(output: ir.Node, values: Mapping[int, tuple[Fraction, ...]]) -> ir.Node:
    """Replaces each rounding to whole numbers by a shift, where that is the same at the inputs' values.

    A policy whose only such step is the cast of a discrete input is then piecewise linear.
    """
    roundings = [node for node in ir.ancestry([output]) if isinstance(node, ir.ToInteger)] if values else []
    tables = _tabulated({i: _Table(i, each) for i, each in values.items()}, ir.ancestry(roundings))
    copies: dict[ir.Node, ir.Node] = {}
    for node in roundings:
        if len(after := tables.get(node, {})) == node.size:
            before = (tables[node.args[0]][i].values for i in after)
            shifts = [
                {*map(operator.sub, new.values, old)} for new, old in zip(after.values(), before, strict=True)
            ]
            if all(len(each) == 1 for each in shifts):
                copies[node] = build.add(ir.substitute(node.args, copies)[0], [*map(min, shifts)])
    return ir.substitute([output], copies)[0] if copies else output


def _shift(node: ir.Select | ir.ToInteger, values: Sequence[Fraction]) -> Fraction:
    """Returns the shift that leaves the most room on both sides of the jumps."""
    if isinstance(node, ir.ToInteger):
        rests = [math.ceil(value) - value for value in values]
        return Fraction(0) if node.is_nearest else (min(rests) + max(rests) - 1) / 2
    below = max((value for value in values if value <= 0), default=min(values) - 2)
    return -(below + min((value for value in values if value > 0), default=below + 2)) / 2


def _input_tables(domain: Domain) -> dict[int, _Table]:
    fixed = {i: _Table(None, (low,)) for i, low in enumerate(domain.lower) if low == domain.upper[i]}
    return {i: _Table(i, values) for i, values in domain.discrete.items()} | fixed


def _tabulated(inputs: dict[int, _Table], order: Sequence[ir.Node]) -> _Tables:
    tables, room = dict[ir.Node, dict[int, _Table]](), _MOST_NUMBERS
    for node in order:
        if isinstance(node, ir.Input):
            tables[node] = inputs
        elif isinstance(node, ir.Constant):
            tables[node] = {i: _Table(None, (Fraction(x),)) for i, x in enumerate(node.values.fractions)}
        elif any(tables.get(arg) for arg in node.args):
            found = {}
            for i, table in enumerate(_entries(node, tables)):
                if table and _is_exact(node, table):
                    found[i], room = table, room - len(table.values) * _cost(node)
                if room < 0:
                    return tables
            tables[node] = found
    return tables


def _cost(node: ir.Node) -> int:
    return node.args[0].size if isinstance(node, ir.Linear) else 1


def _entries(node: ir.Node, tables: _Tables) -> Iterator[_Table | None]:
    """Yields each entry's table over the reals, where its arguments have tables of one input."""

    def table(arg: ir.Node, i: int) -> _Table | None:
        return tables.get(arg, {}).get(i)

    for i in range(node.size):
        if isinstance(node, ir.Gather):
            yield table(*node.source_of(i))
        elif isinstance(node, ir.Linear) and node.number_type is NumberType.EXACT:
            columns, weights = (part.tolist() for part in node.weights.row(i))
            terms = (table(node.args[0], j) for j in columns)
            yield _combined(lambda *x, w=weights: sum(map(operator.mul, map(Fraction, w), x)), terms)
        elif function := _function(node, i):
            yield _combined(function, (table(arg, i) for arg in ir.value_args(node)))


def _function(node: ir.Node, i: int) -> Callable[..., Fraction | int] | None:
    match node:
        case ir.Round() | ir.ModelCall():
            return lambda x: x
        case ir.Scale() if not node.irrational:
            return lambda x: x * Fraction(node.factors.fractions[i])
        case ir.Leaky():
            return lambda x: x if x > 0 else x * Fraction(node.slopes.fractions[i])
        case ir.Add():
            return operator.add
        case ir.Max() | ir.Min():
            return max if isinstance(node, ir.Max) else min
        case ir.ToInteger():
            return round if node.is_nearest else math.ceil
        case ir.Select():
            return lambda test, a, b: a if test > 0 else b
    return None


def _combined(function: Callable[..., Fraction | int], args: Iterator[_Table | None]) -> _Table | None:
    known, source, count = [], None, 1
    for arg in args:
        if arg is None or (None not in (arg.input, source) and arg.input != source):
            return None
        known.append(arg.values)
        source, count = (source, count) if arg.input is None else (arg.input, len(arg.values))
    rows = ([values[k % len(values)] for values in known] for k in range(count))
    return _Table(source, tuple(Fraction(function(*row)) for row in rows))


def _is_exact(node: ir.Node, table: _Table) -> bool:
    """Tells whether no runtime rounds these values. It may regroup sums and products, so they never count."""
    kind = node.number_type
    if kind is NumberType.EXACT or isinstance(node, ir.Max | ir.Min | ir.Select | ir.ToInteger):
        return True
    is_normal = all(not value or kind.smallest_normal <= abs(value) <= kind.largest for value in table.values)
    return (
        isinstance(node, ir.Round) and is_normal and all(kind.round(value) == value for value in table.values)
    )
