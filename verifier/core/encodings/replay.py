"""Derives what a report shows of a counterexample from its exact inputs.

The audit writes what this gives, and the recheck compares the report with it. The JSON has the form of
`verifier check --json`, which is therefore part of the audit's format.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np

from verifier.core.certificate.format import read_ratio
from verifier.core.certificate.witness import is_counterexample
from verifier.core.network import build
from verifier.core.network.envelope import enclose_preactivations
from verifier.core.network.evaluate import evaluate
from verifier.core.network.exact import IndefiniteError, evaluate_exactly
from verifier.core.network.ir import Input, Node, ancestry
from verifier.core.network.lowering import lower_to_layers
from verifier.core.query.domain import Domain
from verifier.core.query.formula import And, Atom, Formula, all_of, atoms, negate, nodes_of
from verifier.core.query.query import Arithmetic, Query
from verifier.core.spec.spec import Spec, Variable
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import UnsupportedModelError

# Tuning: no verdict's soundness depends on these. They say how far a stored figure may be from ours.
RUNTIME_SPREAD = 16
"""Another runtime may differ from this one by so many times this one's typical rounding error."""
_NEIGHBOURS, _NEIGHBOURHOOD = 64, 2.0**-7
"""That error is measured at so many points, within this share of each range: several float16 spacings."""
_MOST_ENCLOSED = 150
"""Nodes: some 50 steps of a trajectory. Lowering more takes memory that grows with their square."""
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-14, 1e-60
"""An exact value is stored as a float, and an irrational one comes from an enclosure."""

Point = Sequence[Fraction]
Json = dict[str, Any]


@dataclass(frozen=True)
class ReplayedValue:
    """A number that may depend on the runtime."""

    exact: Fraction
    tolerance: Callable[[], float] = float
    """Gives how far another runtime's value may be from it. That takes work, so it is lazy."""
    is_text: bool = False
    """It is stored as a fraction, and not as a float."""

    @property
    def written(self) -> str | float:
        return str(self.exact) if self.is_text else float(self.exact)

    def admits(self, shown: object) -> bool:
        """Tells whether some runtime could have given the stored value."""
        if not isinstance(shown, str if self.is_text else (int, float)) or isinstance(shown, bool):
            return False
        try:
            gap = abs((read_ratio(shown) if isinstance(shown, str) else Fraction(shown)) - self.exact)
        except (ValueError, TypeError, ArithmeticError):
            return False
        floor = _RELATIVE_TOLERANCE * abs(float(self.exact)) + _ABSOLUTE_TOLERANCE
        return gap <= floor or gap <= floor + self.tolerance()


class Evaluation:
    """The values of some nodes at a point. With `replay`, the model runs in its runtime."""

    def __init__(self, nodes: Sequence[Node], domain: Domain, point: Point, replay: bool) -> None:
        self._domain, self._point, self._replay = domain, point, replay
        self._values = dict(zip(nodes, evaluate_exactly(nodes, point, replay), strict=True))

    @cached_property
    def _tolerances(self) -> dict[Node, Floats]:
        found = runtime_tolerances([*self._values], self._domain, np.array(self._point, float))
        return dict(zip(self._values, found, strict=True))

    def _tolerance(self, node: Node, i: int) -> float:
        return float(self._tolerances[node][i]) if self._replay else 0.0

    def named(self, variables: Sequence[Variable], node: Node | None) -> dict[str, ReplayedValue]:
        """Returns a node's entries under these names, or nothing if it was not evaluated."""
        if node is None or node not in self._values:
            return {}
        return {
            variable.name: ReplayedValue(value, partial(self._tolerance, node, i))
            for i, (variable, value) in enumerate(zip(variables, self._values[node], strict=True))
        }

    def value_of(self, atom: Atom) -> Fraction:
        return sum((weight * self._values[node][i] for (node, i), weight in atom.terms), atom.offset)

    def tolerance_of(self, atom: Atom) -> float:
        return sum(abs(weight) * self._tolerance(*entry) for entry, weight in atom.terms)


@dataclass(frozen=True)
class Replay:
    """A point that breaks a property, as a report shows it."""

    values: Json
    """Nested as the stored counterexample is, with a `ReplayedValue` for each number that may vary."""
    margin_value: ReplayedValue | None

    @property
    def counterexample(self) -> Json:
        written: Json = _written(self.values)
        return written

    @property
    def margin(self) -> float | None:
        return float(self.margin_value.exact) if self.margin_value else None

    def first_difference(self, shown: Json | None) -> str | None:
        """Returns the first field in which a stored counterexample differs. Its `laws` are not compared."""
        stored = {**shown, "laws": {}} if shown and "laws" in shown else shown
        return next(_differences(self.values, stored, "counterexample"), None)

    def has_margin(self, shown: float | None) -> bool:
        return self.margin_value.admits(shown) if self.margin_value else shown is None


def outputs_at(spec: Spec, point: Point, replay: bool) -> dict[str, ReplayedValue] | None:
    """Evaluates the policy. Returns None at a tie of irrational numbers, or if an output is not finite."""
    try:
        values = Evaluation([spec.output], spec.domain, point, replay).named(spec.outputs, spec.output)
        return values if all(math.isfinite(value.exact) for value in values.values()) else None
    except (IndefiniteError, OverflowError):
        return None


def describe_point(spec: Spec, point: Point, in_runtime: bool) -> Json:
    """Returns the fields of a counterexample at the spec's inputs. Those of other kinds are left empty."""
    real, replayed = outputs_at(spec, point, replay=False), outputs_at(spec, point, replay=True)
    inputs = dict(zip(spec.input_names, point, strict=True))
    return {
        "inputs": {name: float(value) for name, value in inputs.items()},
        "outputs": (replayed if spec.deployed else real) or {},
        "exact_inputs": {name: str(value) for name, value in inputs.items()},
        "real_outputs": real,
        "runtime_outputs": replayed,
        "replays": in_runtime,
        "region": None,
        "regions": None,
        "facet": None,
        "laws": {},
        "slopes": {},
        "perturbed": None,
        "trajectory": None,
    }


def breaks_in_runtime(query: Query, counterexample: Point) -> bool:
    """Tells whether a counterexample to the query is one in the model's runtime too."""
    deployed = replace(query, arithmetic=Arithmetic.DEPLOYED)
    return query.deployed or is_counterexample(deployed, counterexample)


def margin_at(query: Query, point: Point) -> ReplayedValue | None:
    """Returns how far `then` is from failing at the point, if that is a definite number of modest size."""
    try:
        values = Evaluation(nodes_of(query.then), query.domain, point, query.deployed)
    except IndefiniteError:
        return None
    margin = robustness(query.then, values.value_of)
    if not isinstance(margin, Fraction) or abs(margin) > 2**1000:
        return None
    return ReplayedValue(margin, lambda: max(map(values.tolerance_of, atoms(query.then))))


def may_break_in_another_runtime(query: Query, point: Point) -> bool:
    """Tells whether a runtime that rounds otherwise than this one may break the query at the point."""
    violation, domain = all_of([query.when, negate(query.then)]), query.domain
    if query.arithmetic is Arithmetic.REAL or len(point) != domain.size or not domain.contains(point):
        return False
    try:
        values = Evaluation(nodes_of(violation), domain, point, replay=True)
    except IndefiniteError:
        return False

    def may_be_true(atom: Atom) -> int:
        most = values.value_of(atom) + Fraction(values.tolerance_of(atom))
        return int(most > 0 if atom.strict else most >= 0)

    return bool(robustness(violation, may_be_true) > 0)


def robustness(formula: Formula, value_of: Callable[[Atom], Any]) -> Any:
    """Returns how far a formula is from false: the minimum over `and` and the maximum over `or`."""
    if isinstance(formula, Atom):
        return value_of(formula)
    combine, start = (np.minimum, math.inf) if isinstance(formula, And) else (np.maximum, -math.inf)
    return reduce(combine, (robustness(part, value_of) for part in formula.parts), start)


def runtime_tolerances(nodes: Sequence[Node], domain: Domain, point: Floats) -> list[Floats]:
    """Estimates how far another runtime's value of each entry may be from this one's at the point.

    Runtimes differ in the order of their sums, so by about as much as each differs from exact arithmetic.
    The upper quartile of that error leaves out the few points at which rounding crosses a jump. A steep
    neuron nearby can inflate it, but no two runtimes differ by more than the width of the rounding envelope.
    """
    low, high = domain.outer_box
    radii = np.where(np.isin(np.arange(domain.size), [*domain.discrete]), 0.0, high - low) * _NEIGHBOURHOOD
    first, last = np.clip([point - radii, point + radii], low, high)
    points = np.random.default_rng(0).uniform(first, last, (_NEIGHBOURS, len(low)))
    with np.errstate(all="ignore"):
        pairs = zip(evaluate(nodes, points, replay=True), evaluate(nodes, points), strict=True)
        errors = [np.nan_to_num(np.abs(replayed - real), posinf=0.0) for replayed, real in pairs]
    tolerances = [RUNTIME_SPREAD * np.quantile(error, 0.75, axis=0) for error in errors]
    for number, radius in enumerate(_envelope_radii(nodes[:_MOST_ENCLOSED], domain, point)):
        tolerances[number] = np.fmin(tolerances[number], 2 * radius)
    return tolerances


def _envelope_radii(nodes: Sequence[Node], domain: Domain, point: Floats) -> list[Floats]:
    """Bounds each node's rounding error at the point. Empty if they cannot be lowered, as a wide argmax."""
    input = next((node for node in ancestry(nodes) if isinstance(node, Input)), Input(size=domain.size))
    try:
        layers = lower_to_layers(build.concat(nodes), input, domain.max_abs, deployed=True)
    except UnsupportedModelError:
        return []
    _, radii = enclose_preactivations(layers, point[None], np.spacing(np.abs(point)))[-1]
    return np.split(radii[0], np.cumsum([node.size for node in nodes])[:-1])


def _written(derived: Any) -> Any:
    if isinstance(derived, dict):
        return {key: _written(value) for key, value in derived.items()}
    if isinstance(derived, list):
        return [*map(_written, derived)]
    return derived.written if isinstance(derived, ReplayedValue) else derived


def _differences(derived: Any, shown: Any, field: str) -> Iterator[str]:
    if isinstance(derived, dict) and isinstance(shown, dict) and derived.keys() == shown.keys():
        for key, value in derived.items():
            yield from _differences(value, shown[key], f"{field}.{key}")
    elif isinstance(derived, list) and isinstance(shown, list) and len(derived) == len(shown):
        for number, pair in enumerate(zip(derived, shown, strict=True)):
            yield from _differences(*pair, f"{field}.{number}")
    elif isinstance(derived, ReplayedValue):
        yield from [] if derived.admits(shown) else [field]
    elif derived != shown or isinstance(derived, bool) != isinstance(shown, bool):
        yield field
