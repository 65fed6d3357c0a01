"""Takes a property's requirement apart into its limits, in the spec's own words. No verdict rests on it."""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from verifier.core.query.formula import atoms
from verifier.core.spec.kinds import EdgeLimit
from verifier.core.spec.names import canonical
from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Property, Spec
from verifier.core.spec.syntax import MAX_LENGTH, Expression, parse
from verifier.spec.loosen import NEGATIONS, SIGNS, literal, operand
from verifier.spec.named_values import arguments_of, names_read, values_of
from verifier.spec.units import Units, unit_of

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_MOST_PARTS, _MOST_DEPTH = 20_000, 100
"""Of a requirement with its definitions written out. A larger one is reported without its limits."""
COSINE_DISTANCE, JUMP = "the cosine distance", "the jump of {}"


@dataclass(frozen=True)
class Limit:
    """One comparison, with the limited quantity on the left and any `not` worked in."""

    quantity: str
    relation: str
    bound: str
    constant: float | None
    """The bound, if it is the same in every state."""
    unit: str
    is_required: bool = True
    """It is not one of the alternatives of an `or`."""
    is_expression: bool = True
    """The quantity is one of the spec's expressions, unlike a jump or a cosine distance."""

    @property
    def text(self) -> str:
        return f"{self.quantity} {self.relation} {self.bound}"

    @property
    def is_equality(self) -> bool:
        return self.relation in ("==", "!=")

    @property
    def is_upper(self) -> bool:
        return self.relation.startswith("<")


class Joined(NamedTuple):
    """Limits of which all are needed, or else any one."""

    needs_all: bool
    parts: tuple["Joined | Limit", ...]

    @property
    def limits(self) -> Iterator[Limit]:
        for part in self.parts:
            yield from [part] if isinstance(part, Limit) else part.limits


def limits_of(spec: Spec, prop: Property) -> tuple[Limit, ...]:
    """Lists a property's limits, in the order in which they are written."""
    return tuple(requirement_of(spec, prop).limits)


def requirement_of(spec: Spec, prop: Property) -> Joined:
    """Returns a property's limits with the `and` and `or` among them."""
    if isinstance(kind := prop.kind, EdgeLimit):
        jumps = ((JUMP.format(spec.output_names[i]), x, spec.outputs[i].unit) for i, x in kind.jumps.items())
        ends = jumps if kind.cosine is None else [(COSINE_DISTANCE, kind.cosine, "")]
        return Joined(
            True,
            tuple(
                Limit(name, "<=", write_number(x), float(x), unit, is_expression=False)
                for name, x, unit in ends
            ),
        )
    reader = _Reader(spec)
    try:
        return Joined(
            True, tuple(reader.read(each, each.tree, _Place()) for each in map(parse, prop.then_parts))
        )
    except _TooLargeError:
        return Joined(True, ())


def range_limits(spec: Spec, name: str) -> list[Limit]:
    """Returns the ends of a name's declared range as limits."""
    variable = Units.of(spec).variables.get(canonical(name))
    ends = zip((">=", "<="), variable.extent, strict=True) if variable and variable.extent else ()
    return [
        Limit(name, relation, write_number(end), float(end), unit_of(spec, name))
        for relation, end in ends
        if "inf" not in write_number(end)
    ]


def units_of_limits(spec: Spec, limits: tuple[Limit, ...]) -> list[str]:
    """Lists the distinct units that a margin may be in. The range of an observed input is a limit too."""
    observed = (name for name, formula in spec.observation.limits.items() if any(atoms(formula)))
    units = [*(limit.unit for limit in limits), *(unit_of(spec, name) for name in observed)]
    return [*dict.fromkeys(units)] if limits else [""]


class _TooLargeError(Exception):
    pass


class _Place(NamedTuple):
    """What lies around a part of a condition."""

    is_negated: bool = False
    is_required: bool = True
    depth: int = 0


class _Reader:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._units, self._parts = spec, Units.of(spec), 0

    def read(self, expression: Expression, node: ast.expr, place: _Place) -> Joined | Limit:
        self._parts, place = self._parts + 1, _Place(place.is_negated, place.is_required, place.depth + 1)
        if self._parts > _MOST_PARTS or place.depth > _MOST_DEPTH or len(expression.text) >= MAX_LENGTH:
            raise _TooLargeError
        match node:
            case ast.UnaryOp(_, negated):
                return self.read(expression, negated, place._replace(is_negated=not place.is_negated))
            case ast.Name(name):
                defined = self._spec.definitions.expressions[name]
                assert isinstance(defined, Expression)
                return self.read(defined, defined.tree, place)
            case ast.BoolOp(join, values):
                needs_all = isinstance(join, ast.And) != place.is_negated
                place = place._replace(is_required=place.is_required and needs_all)
                return Joined(needs_all, tuple(self.read(expression, value, place) for value in values))
        assert isinstance(node, ast.Compare)
        is_required = place.is_required and not (place.is_negated and node.ops[1:])
        limits = []
        for op, (left, right) in zip(
            node.ops, itertools.pairwise([node.left, *node.comparators]), strict=True
        ):
            sign = NEGATIONS[SIGNS[type(op)]] if place.is_negated else SIGNS[type(op)]
            limits.append(self._limit(expression, left, sign, right, is_required))
        return Joined(not place.is_negated, tuple(limits))

    def _limit(
        self, expression: Expression, left: ast.expr, sign: str, right: ast.expr, is_required: bool
    ) -> Limit:
        unit = self._units.shared_by(expression, (left, right))
        if (number := literal(expression, right)) is None:
            ranks = [self._rank(expression, side) for side in (left, right)]
            if ranks[1] > ranks[0]:
                left, sign, right = right, _MIRRORED[sign], left
            number = literal(expression, right)
        quantity, bound = operand(expression, left), operand(expression, right)
        if number is not None:
            return Limit(quantity, sign, bound, float(number), unit, is_required)
        constant = None if min(ranks) else float(values_of(self._spec, [bound], {})[0][0])
        return Limit(quantity, sign, bound, constant, unit, is_required)

    def _rank(self, expression: Expression, side: ast.expr) -> int:
        """Tells how likely a side is the limited one: a constant least, and one with an output most."""
        if literal(expression, side) is not None:
            return 0
        read = {
            part for name in names_read(self._spec, operand(expression, side)) for part in arguments_of(name)
        }
        has_output = not read.isdisjoint(map(canonical, self._spec.output_names))
        return bool(read) * (1 + isinstance(side, ast.Name) + 2 * has_output)
