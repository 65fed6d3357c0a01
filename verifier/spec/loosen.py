"""Writes a condition again with its limits moved outwards, to show the user the limit that does hold."""

import ast
import itertools
from decimal import ROUND_CEILING, ROUND_FLOOR
from fractions import Fraction

from verifier.core.spec.numbers import read_number, round_to_digits, write_number
from verifier.core.spec.syntax import Expression, parse
from verifier.runtime.errors import BadInputError

SIGNS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
NEGATIONS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_DIGITS = 40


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


def literal(expression: Expression, node: ast.expr) -> Fraction | None:
    """Returns the part's value if it is a plain number."""
    if not isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant):
        return None
    try:
        return read_number(expression.source(node))
    except BadInputError:
        return None


def operand(expression: Expression, node: ast.expr) -> str:
    """Returns a part as it was typed, in brackets if it needs them beside a comparison."""
    text = expression.source(node)
    return f"({text})" if isinstance(node, ast.IfExp) else text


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
            parts = [(self._comparison(a, SIGNS[type(op)], b, negated), False) for op, (a, b) in comparisons]
        texts = (f"({text})" if inner_or and not is_or else text for text, inner_or in parts)
        return (" or " if is_or else " and ").join(texts), is_or

    def _comparison(self, left: ast.expr, sign: str, right: ast.expr, negated: bool) -> str:
        sign = NEGATIONS[sign] if negated else sign
        self.is_stuck |= sign == "!="
        if sign == "==":
            return " and ".join(self._comparison(left, half, right, negated=False) for half in (">=", "<="))
        upwards = sign.startswith("<")
        if literal(self._expression, left) is not None:
            return f"{self._moved(left, not upwards)} {sign} {operand(self._expression, right)}"
        return f"{operand(self._expression, left)} {sign} {self._moved(right, upwards)}"

    def _moved(self, node: ast.expr, upwards: bool) -> str:
        value = literal(self._expression, node)
        if value is None:
            return f"{operand(self._expression, node)} {'+' if upwards else '-'} {write_number(self._amount)}"
        change, rounding = (self._amount, ROUND_CEILING) if upwards else (-self._amount, ROUND_FLOOR)
        return write_number(value + change, _DIGITS, rounding)
