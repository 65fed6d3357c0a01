"""The table of the kinds of property: each one's encoding, its strategy, and the arguments of its plans.

Classes are given by name and imported on first use, so a run loads only the kinds that its spec has. Nothing
in the core imports a strategy.
"""

from collections.abc import Mapping
from typing import NamedTuple

from verifier.core.spec.kinds import AtRest, ClosedLoop, EdgeLimit, Perturbation, Pointwise, Slopes
from verifier.core.spec.spec import Kind


class Argument(NamedTuple):
    """One way in which obligations imply a property."""

    choices: str = ""
    """The fields of a `Plan` that hold what the strategy chose, if there is anything to choose."""
    proves_margin: bool = True


class Row(NamedTuple):
    """What handles one kind of property."""

    encoding: str
    """As `module:class`, within `verifier.core.encodings`."""
    strategy: str
    """Likewise, within `verifier.strategies`."""
    arguments: Mapping[str, Argument]
    """By their names in `report.json`."""
    for_trees: "Row | None" = None
    """Takes this row's place if the policy is a decision tree."""


KINDS: Mapping[type[Kind], Row] = {
    Pointwise: Row(
        "pointwise:PointwiseEncoding",
        "pointwise:PointwiseStrategy",
        {"direct": Argument(), "guards": Argument()},
        for_trees=Row(
            "tree.encoding:TreeEncoding",
            "tree.strategy:TreeStrategy",
            {"leaves": Argument(), "direct": Argument()},
        ),
    ),
    Slopes: Row(
        "slope.encoding:SlopeEncoding", "slope.strategy:SlopeStrategy", {"slopes": Argument("lines")}
    ),
    Perturbation: Row(
        "perturbation.encoding:PerturbationEncoding",
        "perturbation.strategy:PerturbationStrategy",
        {"perturbation": Argument("shares")},
    ),
    ClosedLoop: Row(
        "closed_loop.encoding:ClosedLoopEncoding",
        "closed_loop.strategy:ClosedLoopStrategy",
        {
            "induction": Argument(),
            "unrolling": Argument("always_stays induction_steps", proves_margin=False),
            "tube": Argument("boxes induction_steps", proves_margin=False),
            "reachability": Argument("target induction_steps", proves_margin=False),
            "contraction": Argument("contraction", proves_margin=False),
        },
    ),
    AtRest: Row(
        "steady_state.encoding:SteadyStateEncoding",
        "steady_state.strategy:SteadyStateStrategy",
        {"direct": Argument()},
    ),
    EdgeLimit: Row(
        "edge_limit:EdgeLimitEncoding",
        "edge_limit.strategy:EdgeLimitStrategy",
        {"continuity": Argument(proves_margin=False)},
    ),
}

FAULT_CASES = Row(
    "fault_cases:FaultCasesEncoding", "fault_cases:FaultCasesStrategy", {"cases": Argument("cases")}
)
"""Comes before the row of its kind, for a property whose `at_most` leaves several sets of sensors."""

ARGUMENTS = {
    name: argument
    for kind_row in (*KINDS.values(), FAULT_CASES)
    for row in filter(None, (kind_row, kind_row.for_trees))
    for name, argument in row.arguments.items()
}
