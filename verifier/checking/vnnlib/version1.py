"""Answers VNN-LIB 1.0 queries, singly or as a competition's list of instances."""

import csv
import logging
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from verifier.checking.vnnlib.emptiness import warn_if_empty
from verifier.checking.vnnlib.search import Answer, answer_when_spent, run_guard, search
from verifier.core.network.evaluate import evaluate
from verifier.core.network.ir import Network
from verifier.core.onnx.model import AmbiguousOutputError
from verifier.core.query.query import Query
from verifier.network.onnx_io.model import load_model
from verifier.prover.answers import Point
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.spec.vnnlib.version1 import load_assertions


@dataclass(frozen=True)
class Instance:
    onnx: str
    vnnlib: str
    timeout: float = math.inf
    folder: Path = Path()
    """What the two paths are relative to."""


@dataclass(frozen=True)
class VnnlibResult:
    instance: Instance
    answer: Answer
    seconds: float = 0.0
    """Without loading the model or compiling."""
    witness: Point | None = None
    """For `sat`: inputs that meet the assertions in exact arithmetic."""
    outputs: tuple[float, ...] | None = None
    """What onnxruntime gives at the witness."""
    replays: bool | None = None
    """Whether those outputs meet the assertions too."""
    reason: str = ""
    error: Exception | None = None
    warnings: tuple[str, ...] = ()
    """For `unsat`: why no input, or none in a branch, meets the assertions. They are logged too."""


def solve_vnnlib(
    model: str | Path, query: str | Path, budget: Budget | None = None, output: str | None = None
) -> VnnlibResult:
    """Decides one query over the reals. `output` picks one of a model's several outputs."""
    return _Solver(output).solve(Instance(str(model), str(query)), budget or Budget.start())


def solve_instances(
    instances: Sequence[Instance], budget: Budget | None = None, output: str | None = None
) -> Iterator[VnnlibResult]:
    """Yields a result for every instance, in order, whatever goes wrong with one of them.

    Each has its own time-out, and `budget` limits the whole run.
    """
    budget, solver = budget or Budget.start(), _Solver(output)
    uses_left = Counter((instance.folder, instance.onnx) for instance in instances)
    for number, instance in enumerate(instances):

        def progress(task: str, share: float, done: int = number) -> None:
            budget.progress("instances", (done + share) / len(instances))

        progress("", 0.0)
        if budget.spent:
            found = answer_when_spent(budget)
            result = VnnlibResult(instance, found.answer, reason=found.reason)
        else:
            try:
                result = solver.solve(instance, replace(budget, progress=progress))
            except BadInputError as error:
                result = VnnlibResult(instance, Answer.ERROR, reason=str(error), error=error)
            except Exception as error:
                logging.getLogger("verifier").exception("Internal error on instance %d", number + 1)
                reason = f"internal error: {error!r}"
                result = VnnlibResult(instance, Answer.ERROR, reason=reason, error=error)
        model = (instance.folder, instance.onnx)
        uses_left[model] -= 1
        if not uses_left[model]:
            solver.forget(model)
        yield result


def read_instances(path: str | Path) -> list[Instance]:
    """Reads rows of `onnx,vnnlib,timeout`. A header is optional, and further columns are ignored."""
    path, instances = Path(path), []
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            reader = csv.reader(stream, skipinitialspace=True)
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells) and [cell.lower() for cell in cells[:2]] != ["onnx", "vnnlib"]:
                    instances.append(_instance(cells, path, reader.line_num))
    except (OSError, UnicodeError, csv.Error) as error:
        raise BadInputError(f"cannot be read: {getattr(error, 'strerror', None) or error}", path) from None
    if not instances:
        raise BadInputError("the list has no instances", path)
    return instances


def _instance(cells: list[str], path: Path, line: int) -> Instance:
    if len(cells) < 2 or not all(cells[:2]):
        raise BadInputError("expected a row of onnx,vnnlib,timeout, separated by commas", path, line)
    try:
        timeout = float(cells[2]) if len(cells) > 2 and cells[2] else math.inf
    except ValueError:
        timeout = math.nan
    if not timeout >= 0:
        raise BadInputError(f"the time-out must be zero or more seconds, not {cells[2]!r}", path, line)
    return Instance(cells[0], cells[1], timeout, path.parent)


def _stored_file(path: Path) -> Path:
    """Returns `x.gz` if only that exists. The competition lists its files by their unpacked names."""
    packed = Path(f"{path}.gz")
    return packed if not os.path.lexists(path) and os.path.isfile(packed) else path


class _Solver:
    """Keeps loaded models, because the prover recognises a network it has seen by its nodes."""

    def __init__(self, output: str | None) -> None:
        self._output = output
        self._networks: dict[tuple[Path, str], Network] = {}
        self._compared: set[tuple[Path, str]] = set()

    def forget(self, model: tuple[Path, str]) -> None:
        self._networks.pop(model, None)
        self._compared.discard(model)

    def _load(self, path: Path) -> Network:
        try:
            with clock.paused():
                return load_model(path, self._output).network
        except AmbiguousOutputError as error:
            names = ", ".join(map(repr, error.outputs))
            problem = f"the model has several outputs: {names}. Choose with --output"
            raise BadInputError(problem, path) from None

    def solve(self, instance: Instance, budget: Budget) -> VnnlibResult:
        model = (instance.folder, instance.onnx)
        if model not in self._networks:
            self._networks[model] = self._load(_stored_file(instance.folder / instance.onnx))
        network = self._networks[model]
        start, budget = clock.now(), budget.at_most(instance.timeout)
        asserted = load_assertions(_stored_file(instance.folder / instance.vnnlib), network)
        queries = asserted.queries()
        if queries and model not in self._compared:
            run_guard(queries[0].domain, network)
            self._compared.add(model)
        found = search(queries, budget)
        if found.answer is Answer.UNSAT:
            warnings = warn_if_empty(asserted, queries, budget)
            return VnnlibResult(instance, Answer.UNSAT, clock.now() - start, warnings=warnings)
        if not found.witness:
            return VnnlibResult(instance, found.answer, clock.now() - start, reason=found.reason)
        query, point = found.witness
        outputs, replays = _replay(network, query, point)
        return VnnlibResult(instance, Answer.SAT, clock.now() - start, point, outputs, replays)


def _replay(network: Network, query: Query, point: Point) -> tuple[tuple[float, ...], bool]:
    """Returns onnxruntime's outputs at the point, and whether they violate the query too."""
    [observed] = evaluate([network.output], np.array([[*map(float, point)]]), replay=True)
    checker = WitnessChecker.for_query(query, deployed=True)
    return tuple(observed[0].tolist()), checker.meets(point, replay=True)
