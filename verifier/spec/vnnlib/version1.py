"""Parses VNN-LIB 1.0: SMT-LIB assertions about `X_0, ...` and `Y_0, ...` that describe the unsafe set."""

import bisect
import itertools
import re
from fractions import Fraction
from operator import length_hint
from pathlib import Path

from verifier.core.network.ir import Network
from verifier.core.query.formula import FALSE, TRUE, Atom, Entry, Formula, all_of, any_of, negate
from verifier.core.query.query import Arithmetic
from verifier.core.spec.numbers import MAX_DIGITS
from verifier.runtime.errors import BadInputError
from verifier.spec.vnnlib.assertions import Assertions, at_line
from verifier.spec.vnnlib.queries import MINUS_ONE, ONE
from verifier.spec.vnnlib.sums import ZERO, Sum, compare, is_constant, negated, scaled, total, within_limits
from verifier.spec.vnnlib.text import MAX_DEPTH, line_at, read_without_comments

_TOKEN = re.compile(r"[()]|[^\s()]+")
_NUMBER = re.compile(r"([+-]?)(?=\.?\d)(\d*)\.?(\d*)(?:[eE]([+-]?\d+))?", re.ASCII)
_VARIABLE = re.compile(r"([XY])_(0|[1-9][0-9]{0,17})")
_RELATIONS = {"<=": "<=", ">=": ">=", "<": "<", ">": ">", "=": "==", "==": "==", "!=": "!=", "distinct": "!="}
_IGNORED_COMMANDS = {"set-logic", "set-info", "set-option", "check-sat", "get-model", "get-value", "exit"}


def load_assertions(path: Path, network: Network) -> Assertions:
    """Reads a file about this network, or raises `BadInputError` with the line of the fault."""
    text = read_without_comments(path, keep_quoted=False)
    parser = _Parser(text, network)
    try:
        asserted = parser.read_commands()
    except StopIteration:
        problem = "a parenthesis in this command is never closed"
        raise BadInputError(problem, path, _line_of(text, parser.command_start)) from None
    except BadInputError as error:
        raise BadInputError(error.problem, path, _line_of(text, parser.position)) from None
    try:
        parser.check_declarations()
    except BadInputError as error:
        raise BadInputError(error.problem, path) from None

    def located() -> Formula:
        return _LocatingParser(text, network).read_commands()

    return Assertions(path, network.input, asserted, Arithmetic.REAL, "X_{}".format, located)


def _line_of(text: str, token: int) -> int:
    """Finds a token's line. Lines are counted only for an error, so that good files pay nothing for them."""
    return line_at(text, next(itertools.islice(_TOKEN.finditer(text), token, None)).start())


def _quoted(token: str) -> str:
    return repr(token if len(token) <= 40 else token[:40] + "...")


def _number(token: str) -> Fraction:
    match = _NUMBER.fullmatch(token)
    if not match:
        if _VARIABLE.fullmatch(token):
            raise BadInputError(f"{token} is not declared")
        raise BadInputError(f"expected a number or a variable, found {_quoted(token)}")
    sign, whole, decimals, exponent = match.groups()
    if len(token) > MAX_DIGITS or abs(power := int(exponent or 0)) > MAX_DIGITS:
        raise BadInputError(f"{_quoted(token)} has more than {MAX_DIGITS} digits")
    digits, power = int(sign + whole + decimals), power - len(decimals)
    return within_limits(Fraction(digits, 10**-power) if power < 0 else Fraction(digits * 10**power))


class _Parser:
    """Parses by recursive descent. The end of the tokens raises StopIteration: no generator may read them."""

    def __init__(self, text: str, network: Network) -> None:
        tokens = text.replace("(", " ( ").replace(")", " ) ").split()
        self._count = len(tokens)
        self._tokens = iter(tokens)
        self._next = self._tokens.__next__
        self._nodes = {"X": network.input, "Y": network.output}
        self._variables: dict[str, Entry] = {}
        self.command_start = 0

    @property
    def position(self) -> int:
        """The position of the token that was read last."""
        return self._count - length_hint(self._tokens) - 1

    def read_commands(self) -> Formula:
        """Reads all commands, and returns the conjunction of the assertions."""
        assertions, ended_by = [], ""
        for token in self._tokens:
            if token != "(":
                raise BadInputError(f"expected '(' to start a command, found {_quoted(token)}")
            self.command_start = self.position
            command = self._next()
            if command == "assert" and ended_by:
                raise BadInputError(
                    f"this assertion follows {ended_by}, which ends the query; move or remove one"
                )
            if command == "assert":
                assertions.append(self._formula(self._next(), 2))
                self._expect(")")
            elif command in ("declare-const", "declare-fun"):
                self._declare(command)
            elif command in _IGNORED_COMMANDS:
                self._skip_command()
                ended_by = command if command in ("check-sat", "exit") else ended_by
            elif command in ("vnnlib-version", "declare-network"):
                raise BadInputError("this is a VNN-LIB 2.0 query; use `verifier verify`")
            else:
                raise BadInputError(f"unknown command {_quoted(command)}; expected declare-const or assert")
        return all_of(assertions)

    def check_declarations(self) -> None:
        """Refuses a query that declares fewer variables than the model has: it was written for another."""
        if len(self._variables) < sum(node.size for node in self._nodes.values()):
            inputs = sum(name[0] == "X" for name in self._variables)
            raise BadInputError(
                f"the query declares {inputs} inputs and {len(self._variables) - inputs} outputs, "
                f"but the model has {self._nodes['X'].size} and {self._nodes['Y'].size}"
            )

    def _expect(self, wanted: str) -> None:
        if (token := self._next()) != wanted:
            raise BadInputError(f"expected {wanted!r}, found {_quoted(token)}")

    def _skip_command(self) -> None:
        depth = 1
        while depth:
            token = self._next()
            if token == "assert":
                raise BadInputError("a parenthesis before this assertion is never closed")
            depth += (token == "(") - (token == ")")

    def _declare(self, command: str) -> None:
        name = self._next()
        match = _VARIABLE.fullmatch(name)
        if not match:
            raise BadInputError(f"variables are named X_0, X_1, ... and Y_0, Y_1, ..., not {_quoted(name)}")
        if name in self._variables:
            raise BadInputError(f"{name} is declared twice")
        node, position = self._nodes[match[1]], int(match[2])
        if position >= node.size:
            raise BadInputError(f"{name} is declared, but the model's last is {match[1]}_{node.size - 1}")
        if command == "declare-fun":
            self._expect("(")
            self._expect(")")
        self._expect("Real")
        self._expect(")")
        self._variables[name] = (node, position)

    def _open(self, depth: int) -> str:
        if depth > MAX_DEPTH:
            raise BadInputError(f"parentheses are nested more than {MAX_DEPTH} deep")
        return self._next()

    def _formula(self, token: str, depth: int) -> Formula:
        if token != "(":
            if token in ("true", "false"):
                return TRUE if token == "true" else FALSE
            raise BadInputError(f"expected a condition, found {_quoted(token)}")
        operator = self._open(depth)
        if operator in _RELATIONS:
            return self._comparison(operator, depth)
        if operator not in ("and", "or", "not", "=>"):
            raise BadInputError(f"expected and, or, not, => or a comparison, found {_quoted(operator)}")
        parts = []
        while (token := self._next()) != ")":
            parts.append(self._formula(token, depth + 1))
        if not parts or (operator == "not" and len(parts) > 1) or (operator == "=>" and len(parts) < 2):
            raise BadInputError(f"{operator!r} cannot take {len(parts)} arguments")
        if operator == "not":
            return negate(parts[0])
        if operator == "=>":
            return any_of([*map(negate, parts[:-1]), parts[-1]])
        return all_of(parts) if operator == "and" else any_of(parts)

    def _comparison(self, operator: str, depth: int) -> Formula:
        sides = self._operands(depth)
        relation = _RELATIONS[operator]
        if len(sides) < 2 or (relation == "!=" and len(sides) > 2):
            raise BadInputError(f"{operator!r} cannot take {len(sides)} arguments")
        if len(sides) == 2 and relation[0] in "<>":
            # Real files are almost wholly comparisons of a variable with a number or another variable.
            large, small = sides if relation[0] == ">" else sides[::-1]
            strict = len(relation) == 1
            if type(large) is tuple:
                if type(small) is Fraction:
                    return Atom(((large, ONE),), -small, strict)
                if type(small) is tuple and small != large:
                    return Atom(((large, ONE), (small, MINUS_ONE)), ZERO, strict)
            elif type(large) is Fraction and type(small) is tuple:
                return Atom(((small, MINUS_ONE),), large, strict)
        return all_of(compare(relation, *pair) for pair in itertools.pairwise(map(_as_sum, sides)))

    def _operands(self, depth: int) -> list[Entry | Fraction | Sum]:
        operands = []
        while (token := self._next()) != ")":
            operands.append(
                self._arithmetic(depth + 1) if token == "(" else self._variables.get(token) or _number(token)
            )
        return operands

    def _arithmetic(self, depth: int) -> Sum:
        operator = self._open(depth)
        if operator not in ("+", "-", "*", "/"):
            raise BadInputError(f"expected +, -, * or /, found {_quoted(operator)}")
        operands = [*map(_as_sum, self._operands(depth))]
        if len(operands) < (2 if operator == "/" else 1):
            raise BadInputError(f"{operator!r} cannot take {len(operands)} arguments")
        result, *others = operands
        if operator == "+":
            return total(operands)
        if operator == "-":
            return total([result, *map(negated, others)]) if others else negated(result)
        factor = ONE
        for other in others:
            if operator == "*" and not is_constant(other):
                result, other = other, result
            if not is_constant(other):
                raise BadInputError(f"{operator!r} needs a constant here: only linear arithmetic is allowed")
            if operator == "/" and not other[None]:
                raise BadInputError("division by zero")
            factor = within_limits(factor * other[None] if operator == "*" else factor / other[None])
        return scaled(result, factor)


class _LocatingParser(_Parser):
    """Gives each atom the line on which its condition starts."""

    def __init__(self, text: str, network: Network) -> None:
        super().__init__(text, network)
        self._tokens_up_to_line = [
            *itertools.accumulate(len(_TOKEN.findall(line)) for line in text.split("\n"))
        ]

    def _formula(self, token: str, depth: int) -> Formula:
        line = bisect.bisect_right(self._tokens_up_to_line, self.position) + 1
        return at_line(super()._formula(token, depth), line)


def _as_sum(operand: Entry | Fraction | Sum) -> Sum:
    if isinstance(operand, dict):
        return operand
    return {operand: ONE} if isinstance(operand, tuple) else {None: operand}
