"""Writes a spec's expressions as an engineer would, with units. This is part of the audit's format."""

import ast
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from verifier.core.spec.syntax import Expression, parse
from verifier.runtime.errors import BadInputError

_SIGNS = {"<=": "≤", ">=": "≥", "==": "=", "!=": "≠", "**": "^", "*": " \N{MULTIPLICATION SIGN} "}
_POWERS = {"2": "²", "3": "³"}
_LONGEST_LINE = 90
"""A longer condition gets a line for each of its parts."""

UnitOf = Callable[[str], str]


class _Edit(NamedTuple):
    """Replaces the bytes from `start` to `end`."""

    start: int
    end: int
    text: str


def readable(text: str, unit_of: UnitOf = lambda _: "", curves: list[str] | None = None) -> str:
    """Rewrites an expression, and puts a unit after each number that a quantity is compared with.

    An `interp` becomes a named curve, which is described in `curves`.
    """
    try:
        expression = parse(text)
    except BadInputError:
        return _with_signs(text)
    source, done, parts = expression.text.encode(), 0, []
    edits = [*_edits(expression, unit_of), *_curves(expression, [] if curves is None else curves)]
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        if start >= done:
            parts += [_with_signs(source[done:start].decode()), new]
            done = end
    return "".join([*parts, _with_signs(source[done:].decode())])


def _with_signs(text: str) -> str:
    spaced = re.sub(r" ?(<=|>=|==|!=|<|>) ?", r" \1 ", text)
    return re.sub(r"[<>=!]=| ?\*\*? ?", lambda sign: _SIGNS[sign[0].strip()], spaced)


def _start(node: ast.expr) -> int:
    return node.col_offset


def _end(node: ast.expr) -> int:
    return node.end_col_offset or 0


def _is_number(node: ast.expr) -> bool:
    return not any(isinstance(part, ast.Name) for part in ast.walk(node))


def _edits(expression: Expression, unit_of: UnitOf) -> Iterator[_Edit]:
    """Yields edits that leave every bracket of the source in place, so that nothing is grouped otherwise."""
    tree, source = expression.tree, expression.text.encode()
    if isinstance(tree, ast.BoolOp) and len(expression.text) > _LONGEST_LINE:
        for part in tree.values[:-1]:
            space = source.index(b" ", _end(part)) if b" " in source[_end(part) :] else len(source)
            yield from [_Edit(space, space + 1, "\n")] * source.startswith((b" and", b" or"), space)
    operands = {
        side for node in ast.walk(tree) if isinstance(node, ast.BinOp) for side in (node.left, node.right)
    }
    for node in ast.walk(tree):
        phrase = "({})" if node in operands else "{}"
        match node:
            case ast.Compare(left=left, comparators=others):
                numbers = [side for side in (left, *others) if _is_number(side)]
                quantities = [side for side in (left, *others) if not _is_number(side)]
                if numbers and len(quantities) == 1 and (unit := unit_of(expression.source(quantities[0]))):
                    yield _Edit(_end(numbers[-1]), _end(numbers[-1]), f" {unit}")
            case ast.Call(func=ast.Name(id="abs"), args=[_]):
                yield _Edit(_start(node), source.index(b"(", _start(node)) + 1, "|")
                yield _Edit(_end(node) - 1, _end(node), "|")
            case ast.Call(func=ast.Name(id="slope"), args=[ast.Name() as output, ast.Name() as by]):
                gain = f"gain of {expression.source(output)} on {expression.source(by)}"
                yield _Edit(_start(node), _end(node), phrase.format(gain))
            case ast.Call(func=ast.Name(id="delta"), args=[ast.Name() as name]):
                yield _Edit(_start(node), _end(node), phrase.format(f"change in {expression.source(name)}"))
            case ast.BinOp(op=ast.Pow(), left=ast.Name() as base, right=power):
                if raised := _POWERS.get(source[_end(base) : _end(node)].decode().lstrip("* ")):
                    yield _Edit(_end(base), _end(power), raised)


def _curves(expression: Expression, described: list[str]) -> Iterator[_Edit]:
    """Names each distinct curve, and adds its points to `described`."""
    source = expression.text.encode()
    for node in ast.walk(expression.tree):
        match node:
            case ast.Call(func=ast.Name(id="interp"), args=[_, ast.List() as xs, ast.List() as ys]):
                pairs = (
                    ", ".join(map(expression.source, pair)) for pair in zip(xs.elts, ys.elts, strict=False)
                )
                points = ", ".join(f"({pair})" for pair in pairs)
                described += [points] * (points not in described)
                yield _Edit(_start(node), _end(node.func), curve_name(described.index(points)))
                yield _Edit(source.rindex(b",", 0, _start(xs)), _end(node) - 1, "")


def curve_name(position: int) -> str:
    return f"curve{position + 1}" if position else "curve"
