"""Writes a condition again with its limits moved outwards, to show the user the limit that does hold."""

import ast
import itertools
from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR
from fractions import Fraction

from verifier.core.spec.numbers import read_number, round_to_digits, write_number
from verifier.core.spec.syntax import Expression, parse
from verifier.runtime.errors import BadInputError

_SIGNS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_NEGATIONS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_DIGITS, _LONGEST_NAME = 40, 60


def loosened(text: str, amount: Fraction) -> str | None:
    """Words the condition with each limit relaxed by `amount`, rounded up to two digits.

    None if it tests for inequality, which has no limit to move, or names a defined condition.
    """
    try:
        expression = parse(text)
    except BadInputError:  # A list of conditions can be too long once it is joined.
        return None
    writer = _LimitRewriter(expression, Fraction(round_to_digits(amount, 2, ROUND_CEILING)))
    written, _ = writer.condition(expression.tree, negated=False)
    return None if writer.is_stuck else written


def value_at_margin(text: str, margin: float, units: Mapping[str, str]) -> str | None:
    """Words the value of a quantity that is `margin` inside its limit. None unless the text is one limit."""
    try:
        tree = (expression := parse(text)).tree
    except BadInputError:
        return None
    if (
        not isinstance(tree, ast.Compare)
        or (sign := _SIGNS[type(tree.ops[0])])[0] not in "<>"
        or tree.ops[1:]
    ):
        return None
    sides = tree.left, tree.comparators[0]
    for quantity, limit in (sides, sides[::-1]):
        if (number := _literal(expression, limit)) is not None:
            is_upper_limit, name = (sign[0] == "<") == (quantity is tree.left), expression.source(quantity)
            value = float(number) + (-margin if is_upper_limit else margin)
            shown = name if len(name) <= _LONGEST_NAME else "the limited value"
            return f"{shown} = {value:.6g} {units.get(name, '')}".rstrip()
    return None


def _literal(expression: Expression, node: ast.expr) -> Fraction | None:
    try:
        return read_number(expression.source(node))
    except BadInputError:
        return None


class _LimitRewriter:
    def __init__(self, expression: Expression, amount: Fraction) -> None:
        self.is_stuck = False
        self._expression, self._amount = expression, amount

    def condition(self, node: ast.expr, negated: bool) -> tuple[str, bool]:
        """Returns the text with every `not` pushed into its comparisons, and whether it is a disjunction."""
        if isinstance(node, ast.UnaryOp):
            return self.condition(node.operand, not negated)
        if isinstance(node, ast.Name):
            self.is_stuck = True
            return node.id, False
        if isinstance(node, ast.BoolOp):
            is_or = isinstance(node.op, ast.Or) != negated
            parts = [self.condition(value, negated) for value in node.values]
        else:
            assert isinstance(node, ast.Compare)
            comparisons = zip(node.ops, itertools.pairwise([node.left, *node.comparators]), strict=True)
            is_or = negated and len(node.ops) > 1
            parts = [(self._comparison(a, _SIGNS[type(op)], b, negated), False) for op, (a, b) in comparisons]
        texts = (f"({text})" if inner_or and not is_or else text for text, inner_or in parts)
        return (" or " if is_or else " and ").join(texts), is_or

    def _comparison(self, left: ast.expr, sign: str, right: ast.expr, negated: bool) -> str:
        sign = _NEGATIONS[sign] if negated else sign
        self.is_stuck |= sign == "!="
        if sign == "==":
            return " and ".join(self._comparison(left, half, right, negated=False) for half in (">=", "<="))
        upwards = sign.startswith("<")
        if _literal(self._expression, left) is not None:
            return f"{self._moved(left, not upwards)} {sign} {self._source(right)}"
        return f"{self._source(left)} {sign} {self._moved(right, upwards)}"

    def _source(self, node: ast.expr) -> str:
        text = self._expression.source(node)
        return f"({text})" if isinstance(node, ast.IfExp) else text

    def _moved(self, node: ast.expr, upwards: bool) -> str:
        value = _literal(self._expression, node)
        if value is None:
            return f"{self._source(node)} {'+' if upwards else '-'} {write_number(self._amount)}"
        change, rounding = (self._amount, ROUND_CEILING) if upwards else (-self._amount, ROUND_FLOOR)
        return write_number(value + change, _DIGITS, rounding)
