"""The named expressions under a spec's `define`, and the order in which they can be translated."""

import ast
import graphlib
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from verifier.core.network import ir
from verifier.core.spec.names import abridge, canonical
from verifier.core.spec.syntax import Expression
from verifier.runtime.errors import BadInputError


class CycleError(BadInputError):
    """A definition uses itself, directly or through others."""

    def __init__(self, cycle: list[str]) -> None:
        super().__init__(f"{cycle[0]} is defined in terms of itself: {abridge(cycle).replace(',', ' ->')}")
        self.name = cycle[0]


class ModelOutput(NamedTuple):
    """Defines a name as one output of a learnt plant."""

    network: ir.Network
    inputs: tuple[str, ...]
    """The definitions that it is fed."""
    position: int


class Definitions:
    def __init__(self, expressions: Mapping[str, Expression | ModelOutput]) -> None:
        """Takes them by canonical name, finds which use which, and refuses a cycle."""
        self.expressions = expressions
        self._uses = {
            name: [*dict.fromkeys(used for used in names_in(expression) if used in expressions)]
            for name, expression in expressions.items()
        }
        try:
            graphlib.TopologicalSorter(self._uses).prepare()
        except graphlib.CycleError as error:
            raise CycleError(error.args[1][::-1]) from None

    def in_order(self, name: str, done: Container[str]) -> list[str]:
        """Lists a definition after all that it needs, without those that are done. It does not recurse."""
        needed: dict[str, list[str]] = {}
        waiting = [] if name in done else [name]
        while waiting:
            if (current := waiting.pop()) not in needed:
                needed[current] = [used for used in self._uses[current] if used not in done]
                waiting += needed[current]
        return [*graphlib.TopologicalSorter(needed).static_order()]

    def read_by(self, names: Iterable[str]) -> set[str]:
        """Returns these names, with all that they read through definitions."""
        found, waiting = set[str](), [*names]
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += names_in(self.expressions[name]) if name in self.expressions else ()
        return found


def names_in(expression: Expression | ModelOutput) -> Iterator[str]:
    """Yields the names that it reads as values. A function may have the name of a definition."""
    if isinstance(expression, ModelOutput):
        yield from expression.inputs
        return
    called = {node.func for node in ast.walk(expression.tree) if isinstance(node, ast.Call)}
    for node in ast.walk(expression.tree):
        if isinstance(node, ast.Name) and node not in called:
            yield from map(canonical, expression.run(node) or [node.id])
