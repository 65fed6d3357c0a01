"""Translates a parsed expression: a condition becomes a formula, and a number a linear sum."""

import ast
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from verifier.core.query.formula import (
    Atom,
    Entry,
    Formula,
    LinearSum,
    all_of,
    any_of,
    atoms,
    map_atoms,
    negate,
)
from verifier.core.spec.definitions import ModelOutput
from verifier.core.spec.functions import FUNCTIONS, RECIPROCAL, Function, whole_power
from verifier.core.spec.names import abridge, canonical, suggest
from verifier.core.spec.numbers import DECIMAL_COMMA, read_number, write_number
from verifier.core.spec.scope import ImpossibleEquality, Scope, Translation
from verifier.core.spec.syntax import Expression, parse, quote
from verifier.core.spec.terms import constant, variable, within_limits
from verifier.runtime.errors import BadInputError

MAX_DEPTH = 50
MAX_POWER = 400

_GRAMMAR = "expressions have numbers, names, + - * / **, functions such as abs(x), and `a if c else b`"
_SPELLINGS = {
    "ln": "write log, which is the natural logarithm",
    "log10": "write log(x)/log(10)",
    "pow": "write x**y",
    "clip": "write min(max(x, lowest), highest)",
}
_OUT_OF_PLACE = {
    "slope": "is not supported here; it belongs in the `when` or `then` of a property without `perturb`",
    "delta": "is not supported here; it belongs in a property with `perturb`, or a closed loop's condition",
}
_OPERATOR_REMEDIES: dict[type[ast.AST], str] = {
    ast.BitXor: "write a power with **, as in x**2",
    ast.BitAnd: "write `and`",
    ast.BitOr: "write `or`",
}


@dataclass(frozen=True)
class Condition:
    """A condition as it is written, and as a formula."""

    expression: Expression
    formula: Formula
    impossible_equalities: tuple[ImpossibleEquality, ...]
    named: frozenset[Entry]
    """All entries that its text names, even where that cancels or cannot matter."""


def read_condition(text: str, scope: Scope) -> Condition:
    """Parses and translates a condition, or raises `BadInputError`."""
    expression = parse(text)
    translator = _Translator(expression, scope)
    formula = translator.condition(expression.tree)
    return Condition(expression, formula, tuple(translator.impossible), frozenset(translator.named))


def read_value(text: str, scope: Scope) -> LinearSum:
    """Parses and translates a number, or raises `BadInputError`."""
    expression = parse(text)
    return _Translator(expression, scope).number(expression.tree, 0)


def translate_definition(name: str, scope: Scope) -> None:
    """Translates a definition into the scope. Those that it uses must be there already."""
    expression = scope.definitions.expressions[name]
    if isinstance(expression, ModelOutput):
        scope.translations.by_name[name] = _model_output(expression, scope)
        return
    translator = _Translator(expression, scope)
    value = translator.either(expression.tree)
    impossible = tuple(dict.fromkeys(translator.impossible))
    scope.translations.by_name[name] = Translation(value, impossible, frozenset(translator.named))


def _model_output(output: ModelOutput, scope: Scope) -> Translation:
    fed, forms = [scope.translations.by_name[name] for name in output.inputs], []
    for name, each in zip(output.inputs, fed, strict=True):
        if not isinstance(each.value, LinearSum):
            raise BadInputError(f"{name} is a condition, but a number is needed; write `1 if ... else 0`")
        forms.append(each.value)
    value = variable(scope.terms.through(output.network, forms), output.position)
    impossible = tuple(dict.fromkeys(slip for each in fed for slip in each.impossible))
    return Translation(value, impossible, frozenset().union(*(each.named for each in fed)))


def _formula_depth(formula: Formula) -> int:
    return 0 if isinstance(formula, Atom) else 1 + max(map(_formula_depth, formula.parts), default=0)


def _equal(difference: LinearSum) -> Formula:
    return all_of([difference.is_positive(strict=False), difference.times(-1).is_positive(strict=False)])


_COMPARISONS: dict[type[ast.cmpop], Callable[[LinearSum], Formula]] = {
    ast.Gt: lambda difference: difference.is_positive(strict=True),
    ast.GtE: lambda difference: difference.is_positive(strict=False),
    ast.Lt: lambda difference: difference.times(-1).is_positive(strict=True),
    ast.LtE: lambda difference: difference.times(-1).is_positive(strict=False),
    ast.Eq: _equal,
    ast.NotEq: lambda difference: negate(_equal(difference)),
}


class _Translator:
    """Translates one expression by recursive descent, and notes what it names on the way."""

    def __init__(self, expression: Expression, scope: Scope) -> None:
        self.impossible: list[ImpossibleEquality] = []
        self.named: set[Entry] = set()
        self._expression, self._scope, self._terms = expression, scope, scope.terms

    def _quoted(self, node: ast.expr) -> str:
        return quote(self._expression.source(node))

    def _error(self, node: ast.expr, problem: str) -> BadInputError:
        return BadInputError(f"{self._quoted(node)} {problem}")

    def _deeper(self, depth: int) -> int:
        if depth >= MAX_DEPTH:
            raise BadInputError(f"an expression may be nested at most {MAX_DEPTH} levels deep")
        return depth + 1

    def either(self, node: ast.expr) -> LinearSum | Formula:
        """Translates a definition, which may be a number or a condition."""
        match node:
            case ast.Name(name) if name in self._scope.definitions.expressions:
                return self._defined(name)
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                formula = self.condition(node)
                self._deeper(_formula_depth(formula))
                return formula
        return self.number(node, 0)

    def _defined(self, name: str, negated: bool = False) -> LinearSum | Formula:
        translations = self._scope.translations
        for needed in self._scope.definitions.in_order(name, translations.by_name):
            try:
                translate_definition(needed, self._scope)
            except BadInputError as error:
                raise BadInputError(f"in the definition of {needed}: {error.problem}") from None
        found = translations.by_name[name]
        value = found.value
        terms = (
            len(value.weights) if isinstance(value, LinearSum) else sum(len(a.terms) for a in atoms(value))
        )
        translations.count(max(terms, len(found.named), len(found.impossible)))
        self.named |= found.named
        self.impossible += (
            replace(s, always_passes=s.always_passes and not negated) for s in found.impossible
        )
        return value

    def condition(self, node: ast.expr, depth: int = 0, negated: bool = False) -> Formula:
        depth = self._deeper(depth)
        match node:
            case ast.BoolOp(op, values):
                join = all_of if isinstance(op, ast.And) else any_of
                parts = [self.condition(value, depth, negated) for value in values]
                return self._terms.keeping_formulas(join(parts), parts)
            case ast.Name(name) if name in self._scope.definitions.expressions:
                if not isinstance(value := self._defined(name, negated), LinearSum):
                    return value
            case ast.IfExp():
                remedy = "put it in brackets, as in `q <= (1 if c else 2)`, or use `when` and `then`"
                raise self._error(node, f"is a choice, which gives a number; {remedy}")
            case ast.UnaryOp(ast.Not(), operand):
                return negate(self.condition(operand, depth, not negated))
            case ast.Compare():
                return self._comparison(node, depth, negated)
            case ast.Tuple():
                raise self._error(node, f"has a stray comma; {DECIMAL_COMMA}, and join conditions with `and`")
        self.number(node, depth)
        raise self._error(node, "is a number, not a condition; compare it with something, as in `q <= 0.4`")

    def _comparison(self, node: ast.Compare, depth: int, negated: bool) -> Formula:
        if any(type(op) not in _COMPARISONS for op in node.ops):
            raise self._error(node, "is not supported; compare with < <= == != >= >, and join with `or`")
        sides = [self.number(side, depth) for side in (node.left, *node.comparators)]
        comparisons = []
        for op, (left, right) in zip(node.ops, itertools.pairwise(sides), strict=True):
            difference = within_limits(self._total([left, right.times(-1)]))
            comparisons.append(_COMPARISONS[type(op)](difference))
            if (
                isinstance(op, ast.Eq | ast.NotEq)
                and difference.weights.keys() <= self._scope.discrete.keys()
            ):
                self._note_impossible(node, difference, always_passes=isinstance(op, ast.NotEq) != negated)
                comparisons[-1] = map_atoms(comparisons[-1], lambda atom: replace(atom, is_equality=True))
        return self._terms.keeping_formulas(all_of(comparisons), comparisons)

    def _note_impossible(self, node: ast.expr, difference: LinearSum, always_passes: bool) -> None:
        if len(difference.weights) != 1:
            return
        [(entry, weight)] = difference.weights.items()
        values, wanted = self._scope.discrete.get(entry), -difference.offset / weight
        if values is not None and wanted not in values:
            name = next(name for name, named in self._scope.names.items() if named == entry)
            problem = f"compares {name} with {write_number(wanted)}, but its only values are "
            error = self._error(node, problem + abridge(map(write_number, values)))
            self.impossible.append(ImpossibleEquality(error.problem, always_passes))

    def number(self, node: ast.expr, depth: int) -> LinearSum:
        return within_limits(self._number(node, self._deeper(depth)))

    def _number(self, node: ast.expr, depth: int) -> LinearSum:
        match node:
            case ast.Constant(value) if type(value) in (int, float):
                return constant(read_number(self._expression.source(node)))
            case ast.Name(name):
                if self._expression.run(node):
                    raise self._error(node, "is a run of names, which only min, max and sum take")
                return self._named_number(name)
            case ast.IfExp(test, body, orelse):
                # A test for a value that is never taken is a slip, but does not make the comparison true.
                noted, formula = len(self.impossible), self.condition(test, depth)
                self.impossible[noted:] = [replace(s, always_passes=False) for s in self.impossible[noted:]]
                a, b = self.number(body, depth), self.number(orelse, depth)
                return self._terms.choice(formula, a, b, self._quoted(node))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return self.number(operand, depth).times(-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self._sum(node, depth)
            case ast.BinOp(left, ast.Mult(), right):
                return self._terms.product(self.number(left, depth), self.number(right, depth))
            case ast.BinOp(left, ast.Div() | ast.Pow() as op, right):
                apply = self._quotient if isinstance(op, ast.Div) else self._power
                return apply(node, self.number(left, depth), self.number(right, depth))
            case ast.BinOp(op=op) if type(op) in _OPERATOR_REMEDIES:
                raise self._error(node, f"is not supported; {_OPERATOR_REMEDIES[type(op)]}")
            case ast.Call(ast.Name(name), _, []):
                return self._call(node, name, depth)
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                raise self._error(node, "is a condition, but a number is needed here")
            case ast.Tuple():
                raise self._error(node, f"has a stray comma; {DECIMAL_COMMA}")
        raise self._error(node, f"is not supported; {_GRAMMAR}")

    def _named_number(self, name: str) -> LinearSum:
        scope = self._scope
        if name in scope.names:
            return self._read(scope.names[name])
        if name in scope.definitions.expressions:
            if not isinstance(value := self._defined(name), LinearSum):
                raise BadInputError(f"`{name}` is a condition, but a number is needed here")
            return value
        if name in scope.elsewhere:
            raise BadInputError(f"`{name}` {scope.elsewhere[name]}")
        if name == "pi":
            return self._terms.pi
        known = [*scope.names, *filter(str.isidentifier, scope.definitions.expressions)]
        raise BadInputError(f"unknown name {name!r}; {suggest(name, known)}")

    def _total(self, forms: Sequence[LinearSum]) -> LinearSum:
        return self._terms.keeping(LinearSum.total(forms), *forms)

    def _read(self, entry: Entry) -> LinearSum:
        self.named.add(entry)
        return variable(*entry)

    def _sum(self, node: ast.expr, depth: int) -> LinearSum:
        """Translates a sum as one level of depth, by walking down the left side, where it is nested."""
        parts = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            parts.append((node.right, -1 if isinstance(node.op, ast.Sub) else 1))
            node = node.left
        parts.append((node, 1))
        return self._total([self.number(part, depth).times(sign) for part, sign in reversed(parts)])

    def _quotient(self, node: ast.expr, left: LinearSum, right: LinearSum) -> LinearSum:
        if not right.weights and not right.offset:
            raise self._error(node, "divides by zero")
        return self._terms.product(left, self._apply(RECIPROCAL, right, node))

    def _apply(self, function: Function, argument: LinearSum, node: ast.expr) -> LinearSum:
        return self._terms.apply(function, argument, self._quoted(node))

    def _power(self, node: ast.expr, base: LinearSum, exponent: LinearSum) -> LinearSum:
        """Translates a power. Unless the exponent is a multiple of one half, the base must be positive."""
        power = exponent.offset
        if not exponent.weights and abs(power) > MAX_POWER:
            raise self._error(node, f"is not supported; a power may be at most {MAX_POWER}")
        if exponent.weights or power.denominator > 2:
            logarithm = within_limits(
                self._terms.product(exponent, self._apply(FUNCTIONS["log"], base, node))
            )
            return self._apply(FUNCTIONS["exp"], logarithm, node)
        if power.denominator == 2:
            base = self._apply(FUNCTIONS["sqrt"], base, node)
        size = within_limits(self._whole_power(node, base, abs(power.numerator)))
        return size if power >= 0 else self._quotient(node, constant(1), size)

    def _whole_power(self, node: ast.expr, base: LinearSum, power: int) -> LinearSum:
        if not base.weights or not power:
            return self._terms.keeping(constant(base.offset**power), base)
        if power <= 2:
            return base if power == 1 else self._terms.square(base)
        return self._apply(whole_power(power), base, node)

    def _call(self, node: ast.Call, name: str, depth: int) -> LinearSum:
        if name in self._scope.functions:
            names = [a.id for a in node.args if isinstance(a, ast.Name) and not self._expression.run(a)]
            if len(names) < len(node.args):
                raise self._error(node, f"takes plain names; write sums outside it, as in 2*{name}(...)")
            return self._read(self._scope.functions[name](names))
        if name in _OUT_OF_PLACE:
            raise self._error(node, _OUT_OF_PLACE[name])
        if name in ("min", "max", "sum"):
            return self._of_several(node, name, depth)
        if name == "interp":
            return self._interp(node, depth)
        if name != "abs" and name not in FUNCTIONS:
            known = ["abs", "min", "max", "sum", "interp", *self._scope.functions, *FUNCTIONS]
            raise BadInputError(f"unknown function {name!r}; {_SPELLINGS.get(name) or suggest(name, known)}")
        if len(node.args) != 1:
            has_comma = re.search("[0-9],[0-9]", self._expression.source(node))
            raise self._error(node, "must have one argument" + (f"; {DECIMAL_COMMA}" if has_comma else ""))
        argument = self.number(node.args[0], depth)
        return (
            self._terms.absolute(argument) if name == "abs" else self._apply(FUNCTIONS[name], argument, node)
        )

    def _of_several(self, node: ast.Call, name: str, depth: int) -> LinearSum:
        items = node.args[0].elts if len(node.args) == 1 and isinstance(node.args[0], ast.List) else node.args
        if len(items) < 2 and not any(map(self._expression.run, items)):
            raise self._error(node, f"needs two or more arguments, or a run as in {name}(vm_2..vm_33)")
        forms = self._items(node, items, depth)
        return self._total(forms) if name == "sum" else self._terms.extreme(forms, largest=name == "max")

    def _items(self, node: ast.expr, items: Sequence[ast.expr], depth: int) -> list[LinearSum]:
        """Translates a list, but refuses `max(q, 0,5)`, whose uneven spacing shows that 0.5 was meant."""
        pairs = list(itertools.pairwise(items))
        tight = [(a, b) for a, b in pairs if b.col_offset - 1 == a.end_col_offset]
        for a, b in tight if len(tight) < len(pairs) else []:
            before, after = self._expression.source(a).rstrip("0123456789"), self._expression.source(b)
            ends_whole = before != self._expression.source(a) and not f"_{before[-1:] or ' '}".isidentifier()
            if ends_whole and not before.endswith(".") and after[0].isdigit():
                remedy = f"{DECIMAL_COMMA}, or put a space after each comma"
                raise self._error(node, f"seems to have a decimal comma; {remedy}")
        forms: list[LinearSum] = []
        for item in items:
            run = self._expression.run(item)
            self._scope.translations.count(len(run))
            forms += [self._named_number(canonical(name)) for name in run] or [self.number(item, depth)]
        return forms

    def _interp(self, node: ast.Call, depth: int) -> LinearSum:
        if len(node.args) != 3:
            raise self._error(node, "must have the form interp(x, [x1, x2, ...], [y1, y2, ...])")
        knots, values = (self._constants(argument, depth) for argument in node.args[1:])
        if len(knots) != len(values) or len(knots) < 2:
            raise self._error(node, "needs two lists of the same length, with two or more points")
        if any(a >= b for a, b in itertools.pairwise(knots)):
            raise self._error(node.args[1], "must rise strictly; write a jump as two properties with `when`")
        return self._terms.interpolate(self.number(node.args[0], depth), knots, values)

    def _constants(self, node: ast.expr, depth: int) -> list[Fraction]:
        if isinstance(node, ast.List | ast.Tuple):
            forms = self._items(node, node.elts, depth)
            if not any(form.weights for form in forms):
                return [form.offset for form in forms]
        raise self._error(node, "must be a list of constants, as in [0.95, 1.05]")
