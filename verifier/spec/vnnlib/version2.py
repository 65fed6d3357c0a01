"""Reads the declarations and assertions of a VNN-LIB 2.0 query, with the `vnnlib` package as its parser."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from verifier.core.network.number_types import NumberType
from verifier.core.spec.numbers import MAX_DIGITS, round_to_digits
from verifier.runtime.errors import BadInputError
from verifier.spec.vnnlib.sums import within_limits
from verifier.spec.vnnlib.text import MAX_DEPTH, line_at, read_without_comments

try:
    import vnnlib
except ModuleNotFoundError:
    raise BadInputError(
        "VNN-LIB 2.0 needs the package vnnlib, which has no build for Linux or Windows on Arm. "
        "`verifier vnnlib` answers queries of version 1.0 without it"
    ) from None

_TYPES = {
    "Real": NumberType.EXACT,
    "F16": NumberType.FLOAT16,
    "F32": NumberType.FLOAT32,
    "F64": NumberType.FLOAT64,
}
_OPERATORS = {
    "And": "and",
    "Or": "or",
    "LessThan": "<",
    "LessEqual": "<=",
    "GreaterThan": ">",
    "GreaterEqual": ">=",
    "Equal": "==",
    "NotEqual": "!=",
    "Plus": "+",
    "Minus": "-",
    "Negate": "-",
    "Multiply": "*",
}
_REAL_DIGITS = 40
_WHOLE_NUMBER = re.compile(r'\[[^\[\]]*\]|"(?:[^"\\]|\\.)*"|(?<![\w.<])([0-9]+)(?![\w.])')
"""A constant without a point, as group 1. The other branches skip indices, shapes and names in quotes."""
_LONG_NUMBER = re.compile(rf"(?<![\d.])[\d.]{{{MAX_DIGITS + 1}}}")


def type_name(number_type: NumberType) -> str:
    return "real" if number_type is NumberType.EXACT else number_type.value


@dataclass(frozen=True, eq=False)
class DeclaredTensor:
    """A variable that a query declares: a network's input, hidden tensor or output."""

    name: str
    number_type: NumberType
    """EXACT stands for `real`."""
    shape: tuple[int, ...]
    tensor_name: str = ""
    """Of a hidden tensor: its name in the graph."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def element_name(self, position: int) -> str:
        index = ",".join(map(str, np.unravel_index(position, self.shape)))
        return f"{self.name}[{index}]" if self.shape else self.name


@dataclass(frozen=True)
class DeclaredNetwork:
    """A network that a query declares, with its variables."""

    name: str
    equal_to: str | None
    inputs: tuple[DeclaredTensor, ...]
    hidden: tuple[DeclaredTensor, ...]
    outputs: tuple[DeclaredTensor, ...]


@dataclass(frozen=True)
class Element:
    """One entry of a variable."""

    variable: DeclaredTensor
    position: int
    """In row-major order."""


@dataclass(frozen=True)
class Application:
    """An operator with its operands."""

    operator: str
    operands: tuple["Term", ...]
    number_type: NumberType = NumberType.EXACT
    """What a comparison compares, and what arithmetic rounds to."""
    line: int = 0
    """Of a comparison."""


Term = Application | Element | Fraction
"""A constant is already rounded to the type of its comparison."""


def elements_in(term: Term) -> Iterator[Element]:
    """Yields the entries that a term reads, with repeats."""
    if isinstance(term, Element):
        yield term
    elif isinstance(term, Application):
        for operand in term.operands:
            yield from elements_in(operand)


@dataclass(frozen=True)
class QueryFile:
    """A query's declarations, and the conjunction of its assertions."""

    networks: tuple[DeclaredNetwork, ...]
    asserted: Application

    @property
    def inputs(self) -> list[DeclaredTensor]:
        return [variable for network in self.networks for variable in network.inputs]

    @property
    def variables(self) -> list[DeclaredTensor]:
        """In the order of their declarations."""
        return [v for network in self.networks for v in (*network.inputs, *network.hidden, *network.outputs)]

    @property
    def is_real(self) -> bool:
        return self.inputs[0].number_type is NumberType.EXACT


def load_query_file(path: Path) -> QueryFile:
    """Reads a query, or raises `BadInputError` that names the file."""
    text = read_without_comments(path)
    try:
        parsed = _parse(text)
        networks = tuple(map(_network, parsed.networks))
        reader = _TermReader(QueryFile(networks, Application("and", ())).variables)
        assertions = tuple(reader.condition(assertion.expr) for assertion in parsed.assertions)
    except BadInputError as error:
        raise BadInputError(error.problem, path, error.line) from None
    return QueryFile(networks, Application("and", assertions))


def _parse(text: str) -> vnnlib.Query:
    if "declare-network" not in text and "declare-const" in text:
        raise BadInputError("this is a VNN-LIB 1.0 query; use `verifier vnnlib MODEL QUERY`")
    # The package recurses in C++ without a limit, so depth is checked before it sees the text.
    depth = 0
    for match in re.finditer(r'"(?:[^"\\]|\\.)*"|[()]', text):
        depth += (match[0] == "(") - (match[0] == ")")
        if depth > MAX_DEPTH:
            problem = f"parentheses are nested more than {MAX_DEPTH} deep"
            raise BadInputError(problem, line=line_at(text, match.start()))
    if long := _LONG_NUMBER.search(text):
        raise BadInputError(f"a number has more than {MAX_DIGITS} digits", line=line_at(text, long.start()))
    # The standard allows `1` for a number of any type, but the package's type check asks for `1.0`.
    text = _WHOLE_NUMBER.sub(lambda match: f"{match[1]}.0" if match[1] else match[0], text)
    try:
        return vnnlib.parse_query_string(text.encode("ascii", "backslashreplace").decode())
    except vnnlib.VNNLibException as error:
        raise _explain(str(error)) from None
    except (IndexError, ValueError):
        raise BadInputError("a shape, index or number is malformed or out of range") from None


def _explain(message: str) -> BadInputError:
    """Words an error of the package, which reports type errors as JSON and syntax errors as a sentence."""
    if message.startswith("{"):
        first = json.loads(message)["errors"][0]
        problem = f"{first['message']}: {first['offendingSymbol']}. {first['hint']}"
        return BadInputError(problem, line=first["line"] if first.get("line", 0) > 0 else None)
    if not (match := re.search(r"at line (\d+), column \d+: '(.*)'", message)):
        return BadInputError(message)
    place = repr(match[2][:40]) if match[2] else "the end of the file"
    hint = "; VNN-LIB 2.0 numbers have no exponent" if re.fullmatch(r"[eE]\d*", match[2]) else ""
    return BadInputError(f"syntax error at {place}{hint}", line=int(match[1]))


def _network(parsed: vnnlib.Network) -> DeclaredNetwork:
    groups = (tuple(map(_variable, group)) for group in (parsed.inputs, parsed.hidden, parsed.outputs))
    return DeclaredNetwork(parsed.name, parsed.equal_to or None, *groups)


def _variable(parsed: Any) -> DeclaredTensor:
    if parsed.dtype.name not in _TYPES:
        known = ", ".join(map(type_name, _TYPES.values()))
        raise BadInputError(f"the element type of {parsed.name} is not supported; use one of {known}")
    if any(length < 1 for length in parsed.shape):
        raise BadInputError(f"{parsed.name} has a dimension that is not positive")
    return DeclaredTensor(
        parsed.name, _TYPES[parsed.dtype.name], tuple(parsed.shape), (parsed.onnx_name or "").strip('"')
    )


def _variables_in(node: Any) -> Iterator[vnnlib.Var]:
    if isinstance(node, vnnlib.Var):
        yield node
    for child in node.children():
        yield from _variables_in(child)


class _TermReader:
    def __init__(self, variables: list[DeclaredTensor]) -> None:
        self._variables = {variable.name: variable for variable in variables}
        self._types = {variable.number_type for variable in variables}
        if NumberType.EXACT in self._types and len(self._types) > 1:
            raise BadInputError("either every variable has the type real, or none has")

    def condition(self, node: Any) -> Application:
        operator = _OPERATORS[type(node).__name__]
        if isinstance(node, vnnlib.Connective):
            return Application(operator, tuple(map(self.condition, node.args)))
        types = {self._variables[variable.name].number_type for variable in _variables_in(node)}
        if len(types := types or self._types) > 1:
            raise BadInputError("a comparison has no single element type")
        (number_type,) = types
        sides = tuple(self._term(side, number_type) for side in node.children())
        while not isinstance(node, vnnlib.Var | vnnlib.Literal):
            node = node.children()[0]
        return Application(operator, sides, number_type, node.line)

    def _term(self, node: Any, number_type: NumberType) -> Term:
        if isinstance(node, vnnlib.Var):
            variable = self._variables[node.name]
            try:
                position = np.ravel_multi_index(node.indices or [0], variable.shape or [1])
                return Element(variable, int(position))
            except ValueError:
                problem = f"{node.name} has no element {node.indices}"
                raise BadInputError(problem, line=node.line) from None
        if isinstance(node, vnnlib.Literal):
            try:
                return rounded(Fraction(node.lexeme), number_type)
            except BadInputError as error:
                raise BadInputError(error.problem, line=node.line) from None
        operands = tuple(self._term(child, number_type) for child in node.children())
        return Application(_OPERATORS[type(node).__name__], operands, number_type)


def rounded(value: Fraction, number_type: NumberType) -> Fraction:
    """Rounds to the nearest number of the type."""
    within_limits(value)
    if number_type is NumberType.EXACT:
        return value
    if math.isinf(nearest := number_type.round(value)):
        raise BadInputError(f"a number is too large for {number_type.value}")
    return Fraction(nearest)


def write_value(value: Fraction | float, number_type: NumberType) -> str:
    """Writes a value without an exponent, as the language requires. Reading it in its type gives it back.

    Only a real number without a finite decimal form is rounded, to `_REAL_DIGITS` digits.
    """
    if number_type is not NumberType.EXACT:
        return np.format_float_positional(np.dtype(number_type.value).type(value), trim="0")
    exact = Fraction(value)
    if Fraction(decimal := round_to_digits(exact, MAX_DIGITS)) != exact:
        decimal = round_to_digits(exact, _REAL_DIGITS)
    return f"{decimal:f}" if decimal != decimal.to_integral_value() else f"{decimal:.1f}"
