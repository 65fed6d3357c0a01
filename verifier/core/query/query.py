"""The query, which is the one form that every proof obligation takes, and the verdicts that it can have."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from verifier.core.network.ir import Input
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Formula


class Arithmetic(StrEnum):
    """Whether a verdict is about the model as it rounds, or about its function over the reals."""

    DEPLOYED = "deployed"
    """The model rounds as its file says."""
    REAL = "real"


@dataclass(frozen=True)
class Query:
    """Does `then` hold at every point of the domain that meets `when`?

    The formulas' nodes are the network, and all of them read `input`.
    """

    input: Input
    domain: Domain
    then: Formula
    when: Formula = TRUE
    arithmetic: Arithmetic = Arithmetic.DEPLOYED

    @property
    def deployed(self) -> bool:
        """Whether the model's rounding counts."""
        return self.arithmetic is Arithmetic.DEPLOYED


# The answer to a query; see docs/soundness.md. The docstring is part of an audit's stored schema.
class Verdict(StrEnum):
    """From best to worst."""

    HOLDS = "holds"
    VACUOUS = "vacuous"
    MARGINAL = "marginal"
    UNKNOWN = "unknown"
    VIOLATED = "violated"

    @property
    def exit_code(self) -> int:
        return {Verdict.HOLDS: 0, Verdict.VIOLATED: 1}.get(self, 3)

    @staticmethod
    def worst(verdicts: Iterable["Verdict"]) -> "Verdict":
        return max(verdicts, key=list(Verdict).index)
