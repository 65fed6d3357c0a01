"""What the names in a spec's expressions stand for, and the definitions that have been translated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from verifier.core.network import ir
from verifier.core.query.formula import (
    Entry,
    Formula,
    LinearSum,
)
from verifier.core.spec.definitions import Definitions
from verifier.core.spec.terms import NonlinearTerms
from verifier.runtime.errors import BadInputError

MAX_WRITTEN_OUT = 100_000
"""The terms that all uses of runs and definitions stand for, in each scope."""


@dataclass(frozen=True)
class ImpossibleEquality:
    """A test for equality with a value that a discrete quantity never takes."""

    problem: str
    always_passes: bool
    """Where it stands, it is true in every state. Otherwise it is false in every state."""


@dataclass(frozen=True)
class Translation:
    """What a definition comes to."""

    value: LinearSum | Formula
    impossible: tuple[ImpossibleEquality, ...]
    named: frozenset[Entry]


@dataclass
class _Translations:
    """The definitions that have been translated in one scope. Each is translated once, at its first use."""

    by_name: dict[str, Translation] = field(default_factory=dict)
    written_out: int = 0

    def count(self, terms: int) -> None:
        self.written_out += terms
        if self.written_out > MAX_WRITTEN_OUT:
            raise BadInputError(
                f"with runs and definitions written out, a spec may have at most {MAX_WRITTEN_OUT:,} terms"
            )


@dataclass(frozen=True)
class Scope:
    """What the names in a spec's expressions stand for."""

    names: Mapping[str, Entry]
    """By canonical name."""
    discrete: Mapping[Entry, Sequence[Fraction]] = field(default_factory=dict)
    terms: NonlinearTerms = field(default_factory=NonlinearTerms)
    functions: Mapping[str, Callable[[Sequence[str]], Entry]] = field(default_factory=dict)
    """Functions whose arguments are names, such as `slope`."""
    elsewhere: Mapping[str, str] = field(default_factory=dict)
    """Why each of the spec's other names cannot be used here."""
    definitions: Definitions = field(default_factory=lambda: Definitions({}))
    partial: tuple[ir.Node, ...] = ()
    """The nodes whose names may be undefined. An expression needs them even where they cancel."""
    translations: _Translations = field(default_factory=_Translations, init=False)

    def __post_init__(self) -> None:
        self.terms.add_partial(self.partial)
