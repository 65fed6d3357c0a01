"""The queries that state a property with `perturb` and `delta(...)`."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from verifier.core.encodings.perturbation.segments import (
    Errors,
    around_segments,
    around_segments_within,
    errors_in,
)
from verifier.core.encodings.slope.derivative_queries import DerivativeQuery, typical_points
from verifier.core.network import build, ir
from verifier.core.network.derivative import Derivatives, first_jump
from verifier.core.network.number_types import NumberType
from verifier.core.onnx.model import TreeModel
from verifier.core.query.cancelled import are_numbers, may_be_no_numbers
from verifier.core.query.composing import in_halfspaces, in_range, product_domain, substituted
from verifier.core.query.definedness import is_partial
from verifier.core.query.domain import Domain
from verifier.core.query.formula import (
    TRUE,
    Atom,
    Entry,
    Formula,
    all_of,
    comparison,
    conjuncts,
    entries_of,
    nodes_of,
)
from verifier.core.query.query import Arithmetic, Query
from verifier.core.query.restrict import restrict
from verifier.core.query.rewriting import rewrite_exactly
from verifier.core.spec.kinds import Delta, Perturbation
from verifier.core.spec.spec import Property, Spec
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError

_ZERO = Fraction(0)

Terms = Sequence[tuple[Entry, Fraction]]
ErrorBound = Callable[[ir.Input, Domain, Entry], float]
"""Bounds an entry's rounding error on a domain. That holds the readings, so may be wider than the spec's."""


@dataclass(frozen=True, eq=False)
class MeanValueBound:
    """States `sum(slope * error) + allowance >= 0`, by a share of the allowance for each input.

    A real change is the mean of `sum(slope * error)` on the segment between the two points. Where that runs
    inside a kink, both sides give the same sum, so it is enough that the limits on the slopes hold at every
    point, kinks included. This is why these queries have no off-kink clauses.
    """

    derivatives: Derivatives
    input: ir.Input
    domain: Domain
    terms: Mapping[int, tuple[Terms, Sequence[Fraction]]]
    """For each perturbed input, the derivative along it and the ends of its error."""
    allowance: Fraction
    strict: bool
    copies: Callable[[], Query]
    """The comparison that it implies, about two copies of the policy."""

    def within_share(self, i: int, share: Fraction) -> list[DerivativeQuery]:
        """States that an input keeps to a share, with one query for each end of its error."""
        terms, ends = self.terms[i]
        limits = (
            comparison(((e, w * end) for e, w in terms), share, self.strict) for end in dict.fromkeys(ends)
        )
        return [
            DerivativeQuery(Query(self.input, self.domain, then, TRUE, Arithmetic.REAL), self.derivatives)
            for then in limits
        ]

    @property
    def key(self) -> Hashable:
        """Equal for two parts of a property that say the same, as a rise and a fall do for even errors."""
        limits = ((i, end.query.then) for i in self.terms for end in self.within_share(i, _ZERO))
        return self.allowance, frozenset(limits)


class PerturbationQueries:
    """Builds the queries of one property. Their inputs are the true point, then the errors added to it."""

    def __init__(self, spec: Spec, prop: Property, kind: Perturbation) -> None:
        self._spec, self._prop, self._kind = spec, prop, kind
        _require_readable(spec, prop, kind)
        self._perturbed, size = tuple(kind.errors), spec.input.size
        lows, highs = zip(*kind.errors.values(), strict=True)
        self._pairs = product_domain([spec.domain, Domain(lows, highs)])
        self._input = ir.Input(size=size + len(self._perturbed))
        self._first = build.gather([self._input], np.arange(size))
        positions = np.full(size, self._input.size)
        positions[list(self._perturbed)] = np.arange(size, self._input.size)
        error = build.gather([self._input, build.constant(0.0)], positions)

        second = build.add(self._first, error)
        self._before, after = spec.policy(self._first), spec.policy(second)
        self._second_is_valid: Formula = TRUE
        if kind.reading_in_domain:
            [assumed] = substituted([spec.assumption], {spec.input: second, spec.output: after})
            ranges = [in_range(spec.domain, second, i) for i in self._perturbed]
            self._second_is_valid = all_of([*ranges, in_halfspaces(spec.domain, second), assumed])
        self._changes = build.concat([error, build.subtract(after, self._before)])

        self.parts = conjuncts(rewrite_exactly(prop.then, deployed=True, through_argmax=False))
        # A part of its own, since rewriting or the slopes may prove the others without these values.
        values = [entry for entry in entries_of(prop.then) if _is_partial_in(spec, entry[0])]
        read = ([spec.output], spec.domain) if kind.reading_in_domain else ([self._changes], self._pairs)
        if prop.named_outputs and may_be_no_numbers(*read, spec.deployed):
            values += [(Delta(size=1, position=size + i), 0) for i in prop.named_outputs]
        self.parts += conjuncts(are_numbers(values))

    def query(self, then: Formula) -> Query:
        """States a formula with deltas, by two copies of the policy."""
        spec, when = self._spec, all_of([self._spec.assumption, self._prop.when])
        deltas = [node for node in ir.ancestry(nodes_of(when, then)) if isinstance(node, Delta)]
        swaps: dict[ir.Node, ir.Node] = {
            delta: build.entry(self._changes, delta.position) for delta in deltas
        }
        when, then = substituted([when, then], swaps | {spec.input: self._first, spec.output: self._before})
        return Query(self._input, self._pairs, then, all_of([when, self._second_is_valid]), spec.arithmetic)

    def mean_value(self, part: Formula, bound_error: ErrorBound) -> MeanValueBound | None:
        """Returns a bound that implies a comparison of deltas alone, with room for both points' rounding."""
        if not isinstance(part, Atom):
            return None
        size = self._spec.input.size
        deltas = [(node.position, weight) for (node, _), weight in part.terms if isinstance(node, Delta)]
        rounding = [
            (self._rounding_error(position - size, bound_error), weight)
            for position, weight in deltas
            if position >= size
        ]
        if len(deltas) < len(part.terms) or not all(math.isfinite(error) for error, _ in rounding):
            return None
        allowance = part.offset - sum(2 * Fraction(error) * abs(weight) for error, weight in rounding)
        (domain, errors), (derivatives, slopes) = self._segments, self._slopes
        sums = {
            i: ([((slopes[i], position), weight) for position, weight in deltas], ends)
            for i, ends in errors.items()
        }
        return MeanValueBound(
            derivatives=derivatives,
            input=self._spec.input,
            domain=domain,
            terms=sums,
            allowance=allowance,
            strict=part.strict,
            copies=partial(self.query, part),
        )

    @cached_property
    def _slopes(self) -> tuple[Derivatives, dict[int, ir.Node]]:
        """For each perturbed input: the derivatives of the inputs and the outputs along it."""
        spec, size, domain = self._spec, self._spec.input.size, self._segments[0]
        derivatives = Derivatives(spec.input, typical_points(domain))
        directions = {i: build.constant(1.0 * (np.arange(size) == i)) for i in self._perturbed}
        slopes = {
            i: build.concat([direction, derivatives.tangent(spec.output, direction)])
            for i, direction in directions.items()
        }
        return derivatives, slopes

    def _rounding_error(self, output: int, bound_error: ErrorBound) -> float:
        spec = self._spec
        if first_jump(spec.output, output) is not None:
            return math.inf
        domain = spec.domain if self._kind.reading_in_domain else self._segments[0]
        return bound_error(spec.input, domain, (spec.output, output)) if spec.deployed else 0.0

    @cached_property
    def _segments(self) -> tuple[Domain, Errors]:
        """A domain that holds every segment from a first point to its second, and the errors' ranges."""
        if self._kind.reading_in_domain:
            whole, errors = self._spec.domain, self._kind.errors
            return around_segments_within(whole, restrict(whole, self._prop.when)[0], errors), errors
        query = self.query(TRUE)
        pairs, _ = restrict(query.domain, query.when)
        return around_segments(pairs, self._perturbed), errors_in(pairs, self._perturbed)


def _is_partial_in(spec: Spec, node: ir.Node) -> bool:
    """Tells whether the spec computes the node with a partial function of its own."""
    return any(map(is_partial, ir.ancestry([node], lambda x: () if x is spec.output else x.args)))


def _require_readable(spec: Spec, prop: Property, kind: Perturbation) -> None:
    """Refuses readings that float32 cannot hold, for which a tree's splits are not modelled exactly.

    A network needs no such check, as each query bounds its overflow.
    """
    if kind.reading_in_domain or not isinstance(spec.model, TreeModel):
        return
    for i, (least, most) in kind.errors.items():
        if max(-spec.domain.lower[i] - least, spec.domain.upper[i] + most) > NumberType.FLOAT32.largest:
            problem = f"a tree takes float32 inputs, and {spec.input_names[i]} with its error is too large"
            raise BadInputError(problem, spec.path, prop.line)
