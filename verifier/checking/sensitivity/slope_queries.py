"""The queries that state a property with `slope(output, input)`. Nothing here searches."""

from dataclasses import replace

import numpy as np

from verifier.checking.sensitivity.rate_queries import RateQuery, off_kinks, typical_points
from verifier.network import build, ir
from verifier.network.derivative import Derivatives
from verifier.query.composing import substituted
from verifier.query.formula import FALSE, TRUE, Formula, all_of, any_of, conjuncts, negate, nodes_of
from verifier.query.pushback import push_back
from verifier.query.question import Arithmetic, Query
from verifier.spec.kinds import Slope
from verifier.spec.sensitivity import require_continuous
from verifier.spec.spec import Property, Spec


def _slopes_in(*formulas: Formula) -> list[Slope]:
    return [node for node in ir.ancestry(nodes_of(*formulas)) if isinstance(node, Slope)]


def _parted(formula: Formula) -> tuple[Formula, Formula]:
    """The conjuncts with slopes, and those without."""
    parts = conjuncts(formula)
    return all_of(filter(_slopes_in, parts)), all_of(part for part in parts if not _slopes_in(part))


class SlopeQueries:
    """The property holds if `plain` and each of `parts` do. It is vacuous if `emptiness` holds."""

    def __init__(self, spec: Spec, claim: Property) -> None:
        derivatives = Derivatives(spec.input, typical_points(spec.domain))
        symbols = _slopes_in(claim.when, claim.then)
        for symbol in symbols:  # The policy may have been swapped since the spec was read.
            require_continuous(spec.output, symbol.output, spec.output_names[symbol.output])
        units = np.eye(spec.input.size)
        seeds = {symbol.input: build.constant(units[symbol.input]) for symbol in symbols}
        self.slopes = {
            symbol: build.entry(derivatives.rate(spec.output, seeds[symbol.input]), symbol.output)
            for symbol in symbols
        }
        clauses = off_kinks(derivatives, [((spec.output, own.output), seeds[own.input]) for own in symbols])

        premise, when = _parted(all_of([spec.assumption, claim.when]))
        # What does not hang on a slope is a claim about the deployed model, like any other.
        then, plain = _parted(claim.then) if premise == TRUE else (claim.then, TRUE)
        premise, then = substituted([premise, then], dict(self.slopes.items()))
        self.whole = Query(spec.input, spec.domain, then, all_of([when, premise]), Arithmetic.REAL)
        self.plain = Query(spec.input, spec.domain, plain, when, spec.arithmetic)

        def stating(then: Formula) -> RateQuery:
            query = replace(self.whole, then=any_of([negate(premise), then]), when=when)
            return RateQuery(query, derivatives, clauses)

        self.claim, self.emptiness = stating(then), stating(FALSE)
        parts = conjuncts(push_back(then, deployed=False, through_argmax=False)) or (TRUE,)
        self.parts = [*map(stating, parts)]
