"""Derives the unit of any expression from those that a spec declares. No verdict rests on it.

A constant may carry a unit that nobody wrote down: the 20 of `20*(vm - 1)` is in Mvar/pu, and the 100 of
`100*vm` turns pu into percent. So a product with a constant has no unit of its own. Like a bare number, it
takes that of whatever it is added to or compared with. A sum of different units has none at all.
"""

import ast
from collections.abc import Iterable
from enum import Enum
from fractions import Fraction
from typing import ClassVar
from weakref import WeakKeyDictionary

from verifier.core.spec.names import canonical
from verifier.core.spec.spec import Spec, Variable
from verifier.core.spec.syntax import Expression, parse
from verifier.spec.loosen import literal
from verifier.spec.unit_algebra import PURE_NUMBER, Unit

_KEEP_THE_UNIT = {"abs", "min", "max", "sum", "floor", "ceil", "round", "delta"}


class _NoUnit(Enum):
    OPEN = "it takes the unit of what it is added to"
    MIXED = "it adds different units, so nothing that is made from it has one"


_Derived = Unit | _NoUnit


def unit_of(spec: Spec, text: str) -> str:
    """Returns the unit of a name or an expression, or "" if that is not sure."""
    expression = parse(text)
    return Units.of(spec).shared_by(expression, [expression.tree])


def unit_of_rate(spec: Spec, name: str) -> str:
    """Returns the unit of a state's derivative in time."""
    own, time = unit_of(spec, name), spec.step.unit if spec.step else ""
    rate = Unit.read(own).times(Unit.read(time), -1) if own and time else None
    return rate.text if rate else ""


def variables_of(spec: Spec) -> dict[str, Variable]:
    """Lists all that a spec names, apart from its definitions, by canonical name."""
    variables = [
        *(
            Variable(name, each.unit, description=each.description, extent=each.range)
            for name, each in spec.observation.sections.items()
        ),
        *(map(Variable, spec.grid.names, spec.grid.units) if spec.grid else ()),
        *((*spec.plant.states, *spec.plant.disturbances) if spec.plant else ()),
        *spec.inputs,
        *spec.outputs,
    ]
    return {canonical(variable.name): variable for variable in variables}


class Units:
    """The units of one spec's names. That of a definition is derived at its first use."""

    _BY_SPEC: ClassVar[WeakKeyDictionary[Spec, "Units"]] = WeakKeyDictionary()

    def __init__(self, spec: Spec) -> None:
        self.variables, self._definitions = variables_of(spec), spec.definitions
        self._derived: dict[str, _Derived] = {}

    @classmethod
    def of(cls, spec: Spec) -> "Units":
        if spec not in cls._BY_SPEC:
            cls._BY_SPEC[spec] = cls(spec)
        return cls._BY_SPEC[spec]

    def shared_by(self, expression: Expression, parts: Iterable[ast.expr]) -> str:
        """Returns the unit in which these parts of an expression are added or compared, or ""."""
        unit = _common(self._unit(expression, part) for part in parts)
        return unit.text if isinstance(unit, Unit) else ""

    def _named(self, name: str) -> _Derived:
        if name not in self._derived:
            is_defined = name in self._definitions.expressions
            for needed in self._definitions.in_order(name, self._derived) if is_defined else [name]:
                self._derived[needed] = self._declared_or_defined(needed)
        return self._derived[name]

    def _declared_or_defined(self, name: str) -> _Derived:
        if name in self.variables and (text := " ".join(self.variables[name].unit.split())):
            return Unit.read(text)
        defined = self._definitions.expressions.get(name)
        return self._unit(defined, defined.tree) if isinstance(defined, Expression) else _NoUnit.OPEN

    def _unit(self, expression: Expression, node: ast.expr) -> _Derived:
        def of(part: ast.expr) -> _Derived:
            return self._unit(expression, part)

        match node:
            case ast.Name(name):
                return _common(self._named(canonical(each)) for each in expression.run(node) or [name])
            case ast.UnaryOp(ast.USub() | ast.UAdd(), operand):
                return of(operand)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return _common(map(of, _summands(node)))
            case ast.BinOp(left, ast.Mult() | ast.Div() as op, right):
                return _product(of(left), of(right), -1 if isinstance(op, ast.Div) else 1)
            case ast.BinOp(base, ast.Pow(), exponent):
                return _power(of(base), literal(expression, exponent))
            case ast.IfExp(_, body, orelse):
                return _common([of(body), of(orelse)])
            case ast.List(parts):
                return _common(map(of, parts))
            case ast.Call(ast.Name(name), parts) if name in _KEEP_THE_UNIT:
                return _common(map(of, parts))
            case ast.Call(ast.Name("slope"), [output, input]):
                return _product(of(output), of(input), -1)
            case ast.Call(ast.Name("sqrt"), [argument]):
                return _power(of(argument), Fraction(1, 2))
            case ast.Call(ast.Name("sign")):
                return PURE_NUMBER
        # The values of `interp` are constants. Other functions hide units too: p*tan(phi) is in Mvar.
        return _NoUnit.OPEN


def _summands(node: ast.expr) -> list[ast.expr]:
    """Lists the terms of a sum without recursion, as a long one is nested deeply on its left."""
    parts = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        parts.append(node.right)
        node = node.left
    return [node, *reversed(parts)]


def _common(units: Iterable[_Derived]) -> _Derived:
    common: _Derived = _NoUnit.OPEN
    for unit in units:
        if unit is _NoUnit.MIXED or common is _NoUnit.OPEN:
            common = unit
        elif isinstance(unit, Unit) and isinstance(common, Unit):
            common = common.plus(unit) or _NoUnit.MIXED
    return common


def _product(left: _Derived, right: _Derived, exponent: int) -> _Derived:
    if isinstance(left, Unit) and isinstance(right, Unit):
        return left.times(right, exponent) or _NoUnit.MIXED
    return _NoUnit.MIXED if _NoUnit.MIXED in (left, right) else _NoUnit.OPEN


def _power(base: _Derived, exponent: Fraction | None) -> _Derived:
    if not isinstance(base, Unit):
        return base
    return (exponent and base.to_the(exponent)) or _NoUnit.OPEN
