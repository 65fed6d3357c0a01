"""Tests any callable against a spec and against its model. Passing is evidence, never a proof."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import seed as seeded
from hypothesis import strategies as st
from numpy.typing import ArrayLike

from verifier.core.network import build, ir
from verifier.core.network.envelope import enclose_points
from verifier.core.network.evaluate import evaluate
from verifier.core.network.layers import Layers
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.number_types import NumberType
from verifier.core.query.composing import substituted
from verifier.core.query.formula import all_of, negate
from verifier.core.spec.load import PathLike
from verifier.core.spec.numbers import read_number
from verifier.core.spec.spec import Spec, Variable
from verifier.prover.answers import Point
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError
from verifier.spec.load import as_spec
from verifier.testing.regional import facet_pairs, region_points
from verifier.testing.states import State
from verifier.testing.strategies import corners, points

Function = Callable[[Floats], ArrayLike]
"""From the model's inputs to the spec's outputs, both in physical units and in the spec's order."""

_PROCESSING_ERROR = 8 * NumberType.FLOAT32.roundoff
"""The spec's normalisation and scaling are exact, but a deployed function may do them in float32."""


class Tester:
    """Assertions about a function, for use in any test."""

    __test__ = False

    def __init__(self, spec: Spec | PathLike, function: Function) -> None:
        self._spec = spec = as_spec(spec)
        self._function = function
        # The function's outputs take the model's place, as further inputs.
        both = ir.Input(size=spec.input.size + spec.output.size)
        places = np.split(np.arange(both.size), [spec.input.size])
        swaps = {
            old: build.gather([both], entries)
            for old, entries in zip((spec.input, spec.output), places, strict=True)
        }
        self._checkers = {}
        for prop in (prop for prop in spec.properties if prop.is_pointwise):
            when, then = substituted([all_of([spec.assumption, prop.when]), prop.then], swaps)
            self._checkers[prop.name] = prop, WitnessChecker(spec.domain, negate(then), when, deployed=False)

    @property
    def properties(self) -> tuple[str, ...]:
        """The names of the pointwise properties. Only they are tested."""
        return tuple(self._checkers)

    def assert_meets_spec(self, state: Mapping[str, float]) -> None:
        """Asserts that the function's outputs at this state break no pointwise property."""
        __tracebackhide__ = True
        if not self._checkers:
            raise BadInputError("the spec has no property about one state at a time to test", self._spec.path)
        point = self._point(state)
        outputs = self._call(point)
        values = (*point, *map(_exact_output, self._spec.outputs, outputs.tolist()))
        for name, (prop, checker) in self._checkers.items():
            if self._spec.stated_domain.contains(point) and checker.meets(values):
                raise AssertionError(
                    f"the function breaks {name!r} ({prop.text})\n{self._rows(point, outputs)}"
                )

    def assert_matches_model(self, state: Mapping[str, float], tolerance: float = 0.0) -> None:
        """Asserts that the function is within the model's rounding error here, plus `tolerance`."""
        __tracebackhide__ = True
        point = self._point(state)
        outputs, x = self._call(point), np.array(point, float)
        perturbations = np.diag(_PROCESSING_ERROR * self._spec.domain.max_abs)
        centres, radii = enclose_points(self._layers, np.vstack([x, x + perturbations, x - perturbations]))
        moved = abs(centres[1:] - centres[0]).reshape(2, len(x), -1).max(axis=0).sum(axis=0)
        allowed = radii.max(axis=0) + moved + _PROCESSING_ERROR * self._output_sizes + tolerance
        is_off = ~(abs(outputs - centres[0]) <= allowed) | ~np.isfinite(allowed)
        for i, variable in enumerate(self._spec.outputs):
            is_off[i] |= bool(variable.values) and _exact_output(variable, outputs[i]) not in (
                variable.values or ()
            )
        if is_off.any():
            [[model]], i = evaluate([self._spec.output], x[None], replay=True), int(is_off.argmax())
            problem = f"the function's {self._spec.output_names[i]} differs from the model's"
            rows = f"{self._rows(point, outputs)}\n  model     {_listed(self._spec.outputs, model)}"
            raise AssertionError(f"{problem} by more than {allowed[i]:.3g}\n{rows}")

    @cached_property
    def _layers(self) -> Layers:
        return lower_to_layers(self._spec.output, self._spec.input, self._spec.domain.max_abs, deployed=True)

    @cached_property
    def _output_sizes(self) -> Floats:
        box = self._spec.domain.outer_box
        [values] = evaluate([self._spec.output], np.random.default_rng(0).uniform(*box, (256, len(box[0]))))
        return np.asarray(abs(values).max(axis=0))

    def _point(self, state: Mapping[str, float]) -> Point:
        if set(state) != set(self._spec.input_names):
            raise BadInputError(f"a state needs exactly the inputs {', '.join(self._spec.input_names)}")
        if isinstance(state, State) and [*state.items()] == [*State(self._spec, state.exact).items()]:
            return state.exact
        return tuple(read_number(state[name]) for name in self._spec.input_names)

    def _call(self, point: Point) -> Floats:
        __tracebackhide__ = True
        outputs = np.asarray(self._function(np.asarray(State(self._spec, point))), float).ravel()
        if len(outputs) != len(self._spec.outputs):
            names = ", ".join(self._spec.output_names)
            raise BadInputError(
                f"the function gave {len(outputs)} number(s), but the spec's outputs are {names}"
            )
        if not np.isfinite(outputs).all():
            raise AssertionError(f"the function gave NaN or infinity\n{self._rows(point, outputs)}")
        return outputs

    def _rows(self, point: Point, outputs: Floats) -> str:
        inputs = _listed(self._spec.inputs, np.array(point, float))
        return f"  at        {inputs}\n  function  {_listed(self._spec.outputs, outputs)}"


def _listed(variables: tuple[Variable, ...], values: Floats) -> str:
    pairs = zip(variables, values.tolist(), strict=True)
    return ", ".join(f"{variable.name} = {value!r} {variable.unit}".rstrip() for variable, value in pairs)


def _exact_output(variable: Variable, value: float) -> Fraction:
    """Gives the action that a float is the rounding of, or else the float itself."""
    actions = (
        action for action in variable.values or () if abs(value - action) <= _PROCESSING_ERROR * abs(action)
    )
    return min(actions, key=lambda action: abs(value - action), default=Fraction(value))


@dataclass(frozen=True)
class Tested:
    """A function passed on these examples. That proves nothing about any other state."""

    __test__ = False

    examples: int
    strategies: tuple[str, ...]
    properties: tuple[str, ...]
    left_out: tuple[str, ...]
    """Properties that are about more than one state."""
    against_model: bool

    def __str__(self) -> str:
        against = " and ".join(
            [f"{len(self.properties)} of the spec's properties"] * bool(self.properties)
            + ["the model"] * self.against_model
        )
        left_out = f" Left out: {'; '.join(self.left_out)}." if self.left_out else ""
        return f"Tested, not proved: {self.examples:,} examples passed against {against}.{left_out}"


def exercise(
    spec: Spec | PathLike,
    function: Function,
    *,
    examples: int = 1000,
    against_model: bool = True,
    tolerance: float = 0.0,
    seed: int = 0,
) -> Tested:
    """Runs up to `examples` of each strategy that applies. A failure is shrunk and raised."""
    __tracebackhide__ = True
    loaded, count = as_spec(spec), 0
    tester = Tester(loaded, function)
    if examples < 1 or not tolerance >= 0 or not (against_model or tester.properties):
        raise BadInputError("a test needs examples, a tolerance of zero or more, and a model or a property")
    strategies = {"corners": corners(loaded), "points": points(loaded)}
    for prop in (prop for prop in loaded.properties if prop.when_text and prop.name in tester.properties):
        strategies[f"when of {prop.name}"] = points(loaded, when=prop.name)
    with suppress(BadInputError):  # A smooth policy has no regions, and an affine one no facets.
        strategies["regions"] = region_points(loaded)
        strategies["facets"] = facet_pairs(loaded).flatmap(st.sampled_from)

    def function_is_right(state: State) -> None:
        nonlocal count
        count += 1
        if tester.properties:
            tester.assert_meets_spec(state)
        if against_model:
            tester.assert_matches_model(state, tolerance)

    configured = settings(
        max_examples=examples,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    for strategy in strategies.values():
        seeded(seed)(configured(given(strategy)(function_is_right)))()
    left_out = tuple(prop.name for prop in loaded.properties if prop.name not in tester.properties)
    return Tested(count, tuple(strategies), tester.properties, left_out, against_model)
