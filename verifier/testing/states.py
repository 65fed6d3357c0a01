"""The states that a strategy may draw, and how a point is rounded to one of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.network.number_types import NumberType
from verifier.core.query.formula import FALSE, TRUE, all_of, nodes_of
from verifier.core.query.query import Query
from verifier.core.query.restrict import restrict
from verifier.core.spec.load import PathLike
from verifier.core.spec.names import suggest
from verifier.core.spec.spec import Spec, Symbol
from verifier.prover.answers import Point
from verifier.prover.decide import decide
from verifier.prover.falsification.exact_points import nearby_points
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError
from verifier.spec.load import as_spec
from verifier.surrogate.teacher import sample

MOST_DIGITS = 12
"""A state is rounded to at most this many digits of each input's range."""
_SAMPLES = 4096
_WITNESS_SECONDS = 30.0
_SHARES_OF_THE_WAY = (0.5, 0.25, 0.1, 0.01, 1e-4)


class State(dict[str, float]):
    """The spec's inputs by name, in physical units. `np.asarray(state)` has the model's, in its order."""

    def __init__(self, spec: Spec, exact: Point) -> None:
        super().__init__(zip(spec.input_names, map(float, exact), strict=True))
        self._feed = spec.observation.feed
        self.exact = exact
        """The same as fractions. These meet the assumptions exactly, which floats may be unable to."""

    @property
    def point(self) -> Floats:
        return np.array([*self.values()])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(
            self.point if self._feed is None else evaluate([self._feed], self.point[None])[0][0], dtype
        )


class States:
    """The points that meet a spec's assumptions and, if a property is named, its `when`."""

    def __init__(self, spec: Spec | PathLike, when: str | None) -> None:
        whole, condition = as_spec(spec), TRUE
        premises = {prop.name: prop.when for prop in whole.properties}
        if when is not None and when not in premises:
            raise BadInputError(f"the spec has no property {when!r}; {suggest(when, premises)}", whole.path)
        premise = condition if when is None else premises[when]
        if any(isinstance(node, Symbol) for node in ir.ancestry(nodes_of(premise))):
            raise BadInputError(f"the `when` of {when!r} is about more than one state's inputs", whole.path)
        self.domain, rest = restrict(whole.domain, all_of([whole.assumption, premise]))
        self.spec = replace(whole, domain=self.domain, assumption=rest)
        self._checker = WitnessChecker(self.domain, TRUE, rest, whole.deployed)
        self._what = "the assumptions" + (f" and the `when` of {when!r}" if when else "")
        self.anchor = self._find_anchor()
        """A state with short numbers."""

    @cached_property
    def samples(self) -> Floats:
        """Points that are spread evenly, and allowed as far as floats can tell. There may be none."""
        with suppress(BadInputError):
            return sample(self.spec, _SAMPLES, np.random.default_rng(0))
        return np.empty((0, self.domain.size))

    def _find_anchor(self) -> State:
        spec = self.spec
        if spec.assumption != FALSE:
            for target in [[0.0] * self.domain.size, *self.samples[:8].tolist()]:
                if state := self.near(target):
                    return state
            # Too rare to sample. Whatever breaks `then: false` is such a state.
            query = Query(spec.input, self.domain, FALSE, spec.assumption, spec.arithmetic)
            if point := decide(query, Budget.start(_WITNESS_SECONDS), explain=False).point:
                return self.near(point) or State(spec, point)
        raise BadInputError(f"no state was found that meets {self._what}", spec.path)

    def near(
        self, target: Sequence[float | Fraction], digits: int = 0, accept: Callable[[State], bool] = bool
    ) -> State | None:
        """Rounds the target to a state with as few digits as will do, but no fewer than `digits`."""
        for point in nearby_points(self.domain, target, NumberType.FLOAT64, range(digits, MOST_DIGITS + 1)):
            state = State(self.spec, point)
            if accept(state) and self._checker.meets(point):
                return state
        return None

    def towards(self, target: Floats, digits: int, fallback: Floats) -> State:
        """Finds a state near the target, or else on the way from there to `fallback`. It never fails."""
        return next(
            filter(None, (self.near(x.tolist(), digits) for x in _points_towards(target, fallback))),
            self.anchor,
        )


def _points_towards(target: Floats, fallback: Floats) -> Iterator[Floats]:
    yield target
    for share in (*_SHARES_OF_THE_WAY, 0.0):
        yield fallback + share * (target - fallback)
