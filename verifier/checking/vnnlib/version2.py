"""Answers VNN-LIB 2.0 queries, soundly for the element type that they declare."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np

from verifier.checking.vnnlib.emptiness import warn_if_empty
from verifier.checking.vnnlib.models import ComposedNetworks, compose_networks
from verifier.checking.vnnlib.search import Answer, run_guard, search
from verifier.core.network.evaluate import evaluate
from verifier.core.network.exact import evaluate_exactly
from verifier.core.network.ir import Network
from verifier.core.query.query import Arithmetic
from verifier.core.spec.names import abridge
from verifier.prover.answers import Point
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.spec.vnnlib.assertions import Assertions
from verifier.spec.vnnlib.meaning import is_satisfied, to_formula
from verifier.spec.vnnlib.version2 import DeclaredTensor, load_query_file


@dataclass(frozen=True)
class VerifyResult:
    answer: Answer
    assignment: Mapping[DeclaredTensor, Sequence[Fraction | float]] = field(default_factory=dict)
    """For `sat`: each variable's elements in row-major order. `real` ones are fractions."""
    reason: str = ""
    warnings: tuple[str, ...] = ()
    """For `unsat`: why no input, or none in a branch, meets the assertions. They are logged too."""


def verify(
    query: str | Path, networks: Mapping[str, str | Path], budget: Budget | None = None
) -> VerifyResult:
    """Decides a query. `networks` gives an ONNX file for each network that is not `equal-to` another."""
    budget, document = budget or Budget.start(), load_query_file(Path(query))
    arithmetic = Arithmetic.REAL if document.is_real else Arithmetic.DEPLOYED
    try:
        with clock.paused():
            composed = compose_networks(document, {name: Path(path) for name, path in networks.items()})
        formula = to_formula(document.asserted, composed.offsets)
    except BadInputError as error:
        error.file = error.file or Path(query)
        raise
    located = partial(to_formula, document.asserted, composed.offsets, located=True)
    name_of = partial(_input_name, composed)
    asserted = Assertions(Path(query), composed.feed, formula, arithmetic, name_of, located)
    queries = asserted.queries()
    for output in composed.outputs if queries else ():
        run_guard(queries[0].domain, Network(composed.feed, output))

    def confirm(point: Point) -> bool:
        return document.is_real or is_satisfied(document.asserted, _run(composed, point))

    found = search(queries, budget, confirm)
    if found.answer is Answer.UNSAT:
        warnings = *_warn_of_defaults(Path(query), composed), *warn_if_empty(asserted, queries, budget)
        return VerifyResult(Answer.UNSAT, warnings=warnings)
    if not found.witness:
        return VerifyResult(found.answer, reason=found.reason)
    _, point = found.witness
    if document.is_real:
        return VerifyResult(Answer.SAT, _evaluate_over_reals(composed, point))
    values = _run(composed, point)
    return VerifyResult(Answer.SAT, {variable: array.tolist() for variable, array in values.items()})


def _warn_of_defaults(query: Path, composed: ComposedNetworks) -> tuple[str, ...]:
    if not composed.defaults:
        return ()
    names = abridge(variable.name for variable in composed.defaults)
    warning = (
        f"{query}: warning: no assertion names {names}, so the answer is for the value in the model's file"
    )
    logging.getLogger("verifier").warning("%s", warning)
    return (warning,)


def _input_name(composed: ComposedNetworks, position: int) -> str:
    for variable in composed.inputs:
        if position < variable.size:
            break
        position -= variable.size
    return variable.element_name(position)


def _run(composed: ComposedNetworks, point: Point) -> dict[DeclaredTensor, Floats]:
    """Returns each tensor's values when onnxruntime is given the point, rounded to the inputs' types."""
    types = [variable.number_type for variable in composed.inputs for _ in range(variable.size)]
    inputs = np.array([[kind.round(value) for kind, value in zip(types, point, strict=True)]])
    nodes = [composed.feed, *composed.outputs, *composed.defaults.values()]
    values = dict(zip(nodes, evaluate(nodes, inputs, replay=True), strict=True))
    return {v: values[node][0, start : start + v.size] for v, (node, start) in composed.offsets.items()}


def _evaluate_over_reals(
    composed: ComposedNetworks, point: Point
) -> dict[DeclaredTensor, Sequence[Fraction | float]]:
    nodes = [composed.feed, *composed.outputs, *composed.defaults.values()]
    values = dict(zip(nodes, evaluate_exactly(nodes, point), strict=True))
    return {v: values[node][start : start + v.size] for v, (node, start) in composed.offsets.items()}
