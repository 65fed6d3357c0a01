"""The queries that state a property with `slope(output, input)`. `encoding.py` gives the outline."""

from collections.abc import Sequence, Set
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial

from verifier.core.encodings.slope.convexity import leaves_convex_set, slopes_in
from verifier.core.encodings.slope.derivative_queries import (
    DerivativeQuery,
    KinkCoverage,
    off_kink_clauses,
    typical_points,
)
from verifier.core.encodings.slope.monotonicity import SlopeSigns
from verifier.core.encodings.slope.one_sided import OneSidedSlopes, directions_of, with_slopes
from verifier.core.encodings.slope.output_activation import rewriter_for_derivatives
from verifier.core.encodings.slope.sums import SlopeSums
from verifier.core.encodings.slope.widening import SlopeConstancy, Widening
from verifier.core.network import build, ir
from verifier.core.network.derivative import Derivatives
from verifier.core.network.exact import evaluate_exactly
from verifier.core.query.cancelled import are_numbers, keeping
from verifier.core.query.contradictions import without_contradictions
from verifier.core.query.definedness import reads_partial
from verifier.core.query.formula import (
    FALSE,
    TRUE,
    Entry,
    Formula,
    all_of,
    conjuncts,
    entries_of,
    map_atoms,
    negate,
    nodes_of,
)
from verifier.core.query.query import Arithmetic, Query
from verifier.core.query.restrict import restrict
from verifier.core.spec.kinds import Slope
from verifier.core.spec.properties import require_continuous
from verifier.core.spec.spec import Property, Spec
from verifier.runtime.caching import cached_property


def _split_by_slopes(formula: Formula) -> tuple[Formula, Formula]:
    """Returns the conjuncts with slopes, and those without."""
    parts = conjuncts(formula)
    return all_of(filter(slopes_in, parts)), all_of(part for part in parts if not slopes_in(part))


def _parts(then: Formula, deployed: bool) -> tuple[Formula, ...]:
    """Splits a formula at each `and`, after rewriting `abs`, `min` and `max` as comparisons."""
    return conjuncts(map_atoms(then, rewriter_for_derivatives(deployed).rewrite)) or (TRUE,)


def _without_rounding(spec: Spec) -> Spec:
    """Returns the spec with a copy of the policy that is the real-valued function under either arithmetic."""
    return replace(spec, policy=ir.Network(spec.input, build.real_valued(spec.output)))


class SlopeQueries:
    """The property holds if `without_slopes` and each of `parts` do.

    It is vacuous if `no_point_applies` holds, which says that no point meets the `when` and has the slopes.

    `all_parts` is the conjunction of the parts, for checking counterexamples. `off_kinks` is the same as a
    plain query that is right off the kinks only, for sampling.

    A comparison is neither true nor false at a point where one of its slopes does not exist. A point breaks
    the property if `when` is true there and `then` is false.
    """

    def __init__(self, spec: Spec, prop: Property, skips_kinks: bool = False) -> None:
        symbols = slopes_in(prop.when, prop.then)
        for symbol in symbols:  # The policy may have been swapped since the spec was read.
            require_continuous(spec.output, symbol.output, spec.output_names[symbol.output])
        premise, when = _split_by_slopes(all_of([spec.assumption, prop.when]))
        # What does not depend on a slope is a limit on the deployed model, like any other.
        then, plain = _split_by_slopes(prop.then) if premise == TRUE else (prop.then, TRUE)
        self._when, self._then, self._has_premise = when, then, premise != TRUE
        self.without_slopes = Query(spec.input, spec.domain, plain, when, spec.arithmetic)
        if not skips_kinks:
            # The formula for a slope may have a value where the output has none, as that of a logarithm does.
            values = [(spec.output, i) for i in prop.named_outputs]
            values += [entry for entry in entries_of(premise, then) if not slopes_in(are_numbers([entry]))]
            differentiated = [(spec.output, symbol.output) for symbol in symbols]
            kept = keeping(values, plain, spec.domain, spec.deployed)
            kept = all_of([kept, keeping(differentiated, TRUE, spec.domain, deployed=False)])
            if kept != TRUE:
                self.without_slopes = replace(self.without_slopes, then=all_of([plain, kept]))

        # A limit that reads an output and a slope is about the deployed output. Only the slope is unrounded.
        limits_output = spec.output in ir.ancestry(nodes_of(then)) and not skips_kinks
        arithmetic = spec.arithmetic if limits_output else Arithmetic.REAL
        self.deployed = arithmetic is Arithmetic.DEPLOYED
        self._spec = _without_rounding(spec) if self.deployed else spec

        self._derivatives = Derivatives(spec.input, typical_points(spec.domain))
        self._directions, self._clauses = directions_of(spec, symbols), cache(self._clauses_for)
        self.slopes = {
            slope: build.entry(
                self._derivatives.tangent(self._spec.output, self._directions[slope.input]), slope.output
            )
            for slope in symbols
        }
        """Their values, off the kinks."""
        self._constancy = cache(lambda slope: SlopeConstancy(self.slopes[slope], self._derivatives))
        self._sums = SlopeSums(self._spec.policy, self._derivatives, self.slopes, merges=not skips_kinks)
        given, required = self._sums.substituted([premise, then])
        self.off_kinks = Query(spec.input, spec.domain, required, all_of([when, given]), arithmetic)

        if skips_kinks:
            limits = required, FALSE, *_parts(required, deployed=False)
            self.all_parts, self.no_point_applies, *self.parts = (
                self._off_kinks_only(all_of([given, negate(limit)]), symbols) for limit in limits
            )
        else:
            violations = [all_of([premise, negate(limit)]) for limit in (then, *_parts(then, self.deployed))]
            self.all_parts, *self.parts = (self._on_kinks_too(part, slopes_in(part)) for part in violations)
            self.no_point_applies = self._on_kinks_too(premise, symbols, needs_all=True)
            self.parts += self._definedness(entries_of(premise, then))

    def _definedness(self, entries: Sequence[Entry]) -> list[DerivativeQuery]:
        """States that each partial function of a slope is defined. The other parts may simplify it away."""
        read = (are_numbers([entry]) for entry in entries)
        defined = all_of(part for part in read if slopes_in(part) and reads_partial(part))
        if defined == TRUE:
            return []
        # In the `when`, which no refinement rewrites.
        when = all_of([self._when, with_slopes(negate(defined), self.slopes)])
        return [DerivativeQuery(replace(self.off_kinks, then=FALSE, when=when), self._derivatives)]

    @cached_property
    def _signs(self) -> SlopeSigns:
        return SlopeSigns(self.slopes, self._derivatives.output_activations)

    @cached_property
    def _sides(self) -> OneSidedSlopes:
        return OneSidedSlopes(self._spec, [*self.slopes])

    @cached_property
    def then_from_the_right(self) -> Formula:
        """The `then` with slopes that are right on kinks too, wherever they exist."""
        return with_slopes(self._then, self._sides.along_plus)

    def slopes_at(self, point: Sequence[Fraction]) -> dict[str, float]:
        """Returns the slopes that exist at the point, by their labels."""
        sides = self._sides.along_plus, self._sides.along_minus
        along_plus, along_minus = (evaluate_exactly([*side.values()], point) for side in sides)
        pairs = zip(self.slopes, along_plus, along_minus, strict=True)
        return {slope.label: float(a) for slope, [a], [b] in pairs if float(a) == -float(b)}

    def _clauses_for(self, *symbols: Slope) -> list[Formula]:
        slopes = [((self._spec.output, slope.output), self._directions[slope.input]) for slope in symbols]
        return off_kink_clauses(self._derivatives, slopes)

    def _refuting(self, violation: Formula) -> Query:
        """States that no point meets the `when` and the violation."""
        return replace(self.off_kinks, then=negate(violation), when=self._when)

    def _off_kinks_only(self, violation: Formula, symbols: Sequence[Slope]) -> DerivativeQuery:
        """States that no point meets the `when`, the violation and the off-kink clauses."""
        return DerivativeQuery(self._refuting(violation), self._derivatives, self._clauses(*symbols))

    def _on_kinks_too(
        self, violation: Formula, symbols: Sequence[Slope], needs_all: bool = False
    ) -> DerivativeQuery:
        """States that no point meets the `when` and the violation, on a kink or off one.

        With `needs_all`, only points that have all the slopes count.
        """
        violation = self._signs.pruned(violation)
        # A slope is one number too. Lines in place of an output activation would hide that.
        violation = without_contradictions(self._spec.domain, violation, TRUE, self.deployed)[0] or violation
        one_sided = cache(partial(self._one_sided, violation, symbols, needs_all))
        inputs = {slope.input for slope in symbols}
        proves = len(inputs) <= 1 or (leaves_convex_set(violation) and self._suits_clarke(violation, inputs))
        on_kinks = KinkCoverage(
            widened=self._widened(violation, symbols),
            one_sided=one_sided,
            input_count=len(inputs),
            widening_proves=proves,
        )
        [off_kinks] = self._sums.substituted([violation])
        return replace(self._off_kinks_only(off_kinks, symbols), on_kinks=on_kinks)

    def _suits_clarke(self, violation: Formula, inputs: Set[int]) -> bool:
        """Tells whether a convex limit may be proved for the generalised gradient in place of the slopes.

        Two slopes that exist always lie in it: their weighted sum is the mean slope along a short segment.
        Three need not, so not if slopes or an equality may choose just the points at which kinks meet.
        """
        if len(inputs) <= 2 or not slopes_in(violation):
            return True
        domain, _ = restrict(self._spec.domain, self._when)
        halfspaces = [
            halfspace for halfspace in domain.halfspaces if any(halfspace.weights[i] for i in inputs)
        ]
        rows = [(*halfspace.weights, halfspace.offset) for halfspace in halfspaces]
        scaled = ((row, max(map(abs, row))) for row in rows)
        planes = {tuple(w and w / largest for w in row) for row, largest in scaled}
        has_equality = any(tuple(-w for w in plane) in planes for plane in planes)
        is_fixed = any(domain.lower[i] == domain.upper[i] for i in inputs)
        is_fixed |= domain.near is not None and any(map(domain.near.is_fixed, inputs))
        return not (self._has_premise or has_equality or is_fixed)

    def _widened(self, violation: Formula, symbols: Sequence[Slope]) -> Query:
        widening = Widening(
            self._spec.input, {slope.input for slope in symbols}, self._spec.domain, self._when, self.deployed
        )
        constancy = {slope: self._constancy(slope) for slope in symbols}
        [loosened] = self._sums.substituted([widening.loosened(violation, dict(constancy.items()))])
        return replace(self._refuting(loosened), domain=widening.domain, when=widening.when)

    def _one_sided(self, violation: Formula, symbols: Sequence[Slope], needs_all: bool) -> DerivativeQuery:
        sides, pushed = OneSidedSlopes(self._spec, symbols), all_of(_parts(violation, self.deployed))
        defined = map_atoms(pushed, lambda atom: sides.where_defined(atom, slopes_in(atom)))
        exist = (sides.where_defined(TRUE, [slope]) for slope in symbols if needs_all)
        return DerivativeQuery(self._refuting(all_of([defined, *exist])), sides.derivatives)
