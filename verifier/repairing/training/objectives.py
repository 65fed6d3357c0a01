"""Takes what to train from each property's encoding, so that no property is stated a second time.

An objective is a `Query` that must come to hold, with what its kind needs besides.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from fractions import Fraction
from typing import Any

from verifier.core.encodings.closed_loop.encoding import START, ClosedLoopEncoding, inductive_step
from verifier.core.encodings.encoding import Encoding
from verifier.core.encodings.perturbation.encoding import PerturbationEncoding
from verifier.core.encodings.pointwise import PointwiseEncoding
from verifier.core.encodings.slope.derivative_queries import DerivativeQuery
from verifier.core.encodings.slope.encoding import SlopeEncoding
from verifier.core.encodings.steady_state.encoding import SteadyStateEncoding
from verifier.core.query.formula import (
    TRUE,
    Atom,
    Formula,
    all_of,
    any_of,
    atoms,
    conjuncts,
    map_atoms,
    negate,
    nodes_of,
)
from verifier.core.query.query import Query
from verifier.core.query.rewriting import rewrite_exactly
from verifier.repairing.training.parameters import Parameters
from verifier.repairing.training.rollouts import rollout_query

# Tuning: no verdict's soundness depends on this.
_FEW_ERRORS = 4
"""With more perturbed inputs than this, two copies of the policy seldom give a proof."""


class Stage(IntEnum):
    """When an objective joins the training. The later ones ask for more than the property does."""

    AT_ONCE = auto()
    IF_FAILING = auto()
    """The property does not hold as things stand."""
    IF_MISSED = auto()
    """The prover keeps finding violations that the search for the worst points has missed."""
    IF_UNPROVED = auto()


@dataclass(frozen=True)
class SharedLimit:
    """An allowance that the inputs share, each by its worst atom anywhere. The atoms have no limit yet."""

    allowance: float
    atoms_by_input: list[list[Atom]]


@dataclass(frozen=True)
class Objective:
    """A query that training must make hold, and how it is trained."""

    query: Query
    stage: Stage = Stage.AT_ONCE
    on_boxes: bool = False
    """It is trained by its bounds on boxes, and not by its values at points."""
    equations: tuple[Atom, ...] = ()
    """Sums that are zero at the points to which it applies. They are not in the query's `when`."""
    unknowns: tuple[int, ...] = ()
    """The inputs that the equations determine."""
    shared: SharedLimit | None = None


def objectives_of(encoding: Encoding[Any], parameters: Parameters) -> list[Objective]:
    """Lists the objectives that depend on the parameters. A condition that does so moves into `then`."""
    whole, objectives = encoding.whole, []
    for objective in _BY_ENCODING[type(whole)](whole, parameters) if type(whole) in _BY_ENCODING else ():
        parts = {part: parameters.affect(part) for part in conjuncts(objective.query.when)}
        premise = _rewritten(all_of(part for part, moves in parts.items() if moves), parameters)
        when = all_of(part for part, moves in parts.items() if not moves)
        query = replace(objective.query, then=any_of([negate(premise), objective.query.then]), when=when)
        if objective.on_boxes and encoding.spec.grid:
            continue  # Intervals through a power flow are too wide to learn from.
        if any(atoms(query.then)) and parameters.affect(query.then, *objective.equations):
            objectives.append(replace(objective, query=query))
    return objectives


def slope_objectives(limits: Iterable[DerivativeQuery], parameters: Parameters) -> list[Objective]:
    """Lists the objectives for the limits on a policy's slopes under which a loop contracts."""
    queries = (
        replace(each.query, then=_without_output_activation(each, each.query.then, parameters))
        for each in limits
    )
    return [
        objective
        for query in queries
        if any(atoms(query.then)) and parameters.affect(query.then)
        for objective in (Objective(query), Objective(query, Stage.IF_UNPROVED, on_boxes=True))
    ]


def _rewritten(
    formula: Formula,
    parameters: Parameters,
    rewrite: Callable[[Formula], Formula] = lambda atom: rewrite_exactly(atom, deployed=True),
) -> Formula:
    """Looks through clips and argmaxes as the prover does, unless that takes a weight for a constant."""

    def rewritten(atom: Atom) -> Formula:
        result = rewrite(atom)
        is_whole = parameters.behind(nodes_of(result)) == parameters.behind(nodes_of(atom))
        return result if is_whole or result == TRUE else atom

    return map_atoms(formula, rewritten)


def _points_then_boxes(
    query: Query, parameters: Parameters, first: Stage = Stage.AT_ONCE
) -> Iterator[Objective]:
    query = replace(query, then=_rewritten(query.then, parameters))
    yield Objective(query, first)
    yield Objective(query, max(first, Stage.IF_MISSED), on_boxes=True)


def _without_output_activation(limit: DerivativeQuery, formula: Formula, parameters: Parameters) -> Formula:
    """States the sign of a slope in front of a final tanh, where saturation cannot hide it."""
    lines = limit.new_lines()
    return _rewritten(formula, parameters, lambda atom: lines.sufficient(atom, uses_lines=False))


def _pointwise(encoding: PointwiseEncoding, parameters: Parameters) -> Iterator[Objective]:
    yield from _points_then_boxes(encoding.query(), parameters)


def _slopes(encoding: SlopeEncoding, parameters: Parameters) -> Iterator[Objective]:
    """Comes to boxes early, since a slope may be wrong in a region that is too thin for any point to hit."""
    queries = encoding.queries
    then = _without_output_activation(queries.all_parts, queries.off_kinks.then, parameters)
    yield Objective(query := replace(queries.off_kinks, then=then))
    yield Objective(query, Stage.IF_FAILING, on_boxes=True)
    yield from _points_then_boxes(queries.without_slopes, parameters)


def _perturbation(encoding: PerturbationEncoding, parameters: Parameters) -> Iterator[Objective]:
    """Gives the two copies, and for boxes each mean value bound, since intervals of copies do not cancel."""
    at_points, on_boxes = _points_then_boxes(
        encoding.queries.query(all_of(encoding.queries.parts)), parameters
    )
    bounds = {bound.key: bound for bound in map(encoding.mean_value, encoding.queries.parts) if bound}
    yield from [at_points] if bounds else [at_points, on_boxes]
    for bound in bounds.values():
        limits = [[end.query for end in bound.within_share(i, Fraction(0))] for i in bound.terms]
        by_input = [[atom for end in ends for atom in atoms(end.then)] for ends in limits]
        query = replace(limits[0][0], then=all_of(atom for each in by_input for atom in each))
        shared = SharedLimit(float(bound.allowance), [*filter(None, by_input)])
        stage = Stage.IF_MISSED if len(bound.terms) <= _FEW_ERRORS else Stage.IF_FAILING
        yield Objective(query, stage, on_boxes=True, shared=shared)


def _closed_loop(encoding: ClosedLoopEncoding, parameters: Parameters) -> Iterator[Objective]:
    """Gives the runs from the start, and for an invariant the goals of an induction."""
    if not encoding.one_step_decides:
        yield Objective(rollout_query(encoding))
    if encoding.is_invariant and "induction" in encoding.arguments:
        stage = Stage.AT_ONCE if encoding.one_step_decides else Stage.IF_UNPROVED
        for goal in (START, *inductive_step(1)):
            yield from _points_then_boxes(encoding.query(goal), parameters, stage)


def _opposite(atom: Atom) -> Atom:
    return Atom(tuple((entry, -weight) for entry, weight in atom.terms), -atom.offset, strict=False)


def _steady_state(encoding: SteadyStateEncoding, parameters: Parameters) -> Iterator[Objective]:
    """Takes the equations out of the `when`, where each is a pair of opposite comparisons."""
    query = encoding.query
    parts = conjuncts(query.when)
    opposites = {part: _opposite(part) for part in parts if isinstance(part, Atom)}
    paired = [atom for atom, opposite in opposites.items() if opposite in opposites]
    equations = tuple(atom for atom in paired if paired.index(atom) < paired.index(opposites[atom]))
    when = all_of(part for part in parts if part not in paired)
    query = replace(query, when=when, then=_rewritten(query.then, parameters))
    yield Objective(query, equations=equations, unknowns=encoding.plant.updated)


_BY_ENCODING: dict[type[Encoding[Any]], Callable[[Any, Parameters], Iterable[Objective]]] = {
    PointwiseEncoding: _pointwise,
    SlopeEncoding: _slopes,
    PerturbationEncoding: _perturbation,
    ClosedLoopEncoding: _closed_loop,
    SteadyStateEncoding: _steady_state,
}
"""A limit on kinks or jumps has no query, and so no objective."""
