"""What a VNN-LIB file asserts, and on which lines."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from verifier.core.network.ir import Input
from verifier.core.query.formula import FALSE, Atom, Formula, map_atoms
from verifier.core.query.query import Arithmetic, Query
from verifier.runtime.errors import BadInputError
from verifier.spec.vnnlib.queries import MINUS_ONE, split_into_queries


@dataclass(frozen=True)
class Assertions:
    """All of a file's assertions, as one formula over the network's inputs and outputs."""

    path: Path
    feed: Input
    formula: Formula
    arithmetic: Arithmetic
    name_of: Callable[[int], str]
    """Names the input at a position."""
    located: Callable[[], Formula]
    """The formula again, with each atom a `LocatedAtom`. Only a warning needs it, so it is made lazily."""

    def queries(self) -> list[Query]:
        """Splits the assertions into queries. The file is satisfiable iff one of them is violated."""
        try:
            return split_into_queries(self.feed, self.formula, self.arithmetic, self.name_of)
        except BadInputError as error:
            raise BadInputError(error.problem, self.path) from None


@dataclass(frozen=True)
class LocatedAtom(Atom):
    """An atom with its line. Without terms, it is false, or true, whatever the variables are."""

    line: int = 0
    factors: tuple[int, ...] = ()
    """The positions of inputs that it reads through a product or a rounded sum."""


def at_line(formula: Formula, line: int, factors: Iterable[int] = ()) -> Formula:
    """Gives this line to each atom that has none yet."""
    read = tuple(factors)
    if formula == FALSE:
        return LocatedAtom((), MINUS_ONE, False, line=line, factors=read)

    def locate(atom: Atom) -> Atom:
        if isinstance(atom, LocatedAtom):
            return atom
        return LocatedAtom(atom.terms, atom.offset, atom.strict, line=line, factors=read)

    return map_atoms(formula, locate)
