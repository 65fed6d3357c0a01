"""Places violations among a piecewise-linear policy's regions. No verdict rests on any of this."""

import logging
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from verifier.arrays import Floats, Indices
from verifier.budget import Budget
from verifier.checking.results import Law, ViolatingRegions
from verifier.errors import SolverError, UnsupportedModelError
from verifier.prover.by_regions import search_by_regions
from verifier.query.formula import all_of, any_of, negate, positive
from verifier.regions.point import region_at
from verifier.regions.sampling import sample
from verifier.regions.tails import Tail, split_tails
from verifier.regions.tree import NO_REGION, Tree, build_tree
from verifier.spec.spec import Property, Spec

MAX_REGIONS = 5_000_000
"""A larger tree is not worth its memory only to give regions their numbers."""
MAX_LAW_PARAMETERS = 1_000_000
"""Finding a point's region puts every weight into a fraction, which takes seconds for more."""
SHARE_SAMPLES = 2**14
"""The share's standard error is then at most 0.4 percentage points."""

_log = logging.getLogger("verifier")


class Locator:
    """Builds the exact tree only if it is asked for a region's number."""

    def __init__(self, spec: Spec, budget: Budget, backend: str) -> None:
        self._spec, self._budget, self._backend = spec, budget, backend

    @cached_property
    def _tails(self) -> tuple[Tail | None, ...]:
        """Each output's final squashing. Empty if the policy has no linear regions."""
        try:
            return split_tails(self._spec.output).tails
        except UnsupportedModelError:
            return ()

    @cached_property
    def _tree(self) -> Tree | None:
        if not self._tails:
            return None
        try:
            tree = build_tree(self._spec.policy, self._spec.domain, self._budget, self._backend, MAX_REGIONS)
            if tree.complete:
                return tree
        except (SolverError, MemoryError):
            pass
        _log.warning("The exact tree could not be finished, so the violating regions are not listed.")
        return None

    def region(self, point: Sequence[Fraction]) -> int | None:
        region = NO_REGION if self._tree is None else int(self._tree.locate([[*map(float, point)]])[0])
        return None if region == NO_REGION else region

    def laws(self, point: Sequence[Fraction], region: int | None) -> dict[str, Law]:
        """Of the continuous outputs: in this region, or else in one that touches the point."""
        if not self._tails or all(output.values for output in self._spec.outputs):
            return {}
        if region is None and self._spec.model.parameter_count > MAX_LAW_PARAMETERS:
            return {}
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                if region is not None and self._tree:
                    law = self._tree.law(region)
                else:
                    law = region_at(self._spec.policy, self._spec.domain, point).law
        except MemoryError:
            return {}
        rows = zip(self._spec.outputs, law.weights, law.bias, self._tails, strict=True)
        return {
            output.name: Law(
                dict(zip(self._spec.input_names, gains.tolist(), strict=True)), float(bias), bool(tail)
            )
            for output, gains, bias, tail in rows
            if not output.values and np.isfinite([*gains, bias]).all()
        }

    def violating(self, claim: Property, witnesses: Floats, all_searched: bool) -> ViolatingRegions | None:
        """`witnesses` has a point in each violating cell of the prover's search."""
        if self._tree is None:
            return None
        clips_behind_squashing = self._tree.policy.layers.output.size > len(self._spec.outputs)
        if clips_behind_squashing or not claim.reads_policy:
            witnesses, all_searched = self._search_finer(claim, witnesses)
        located = self._tree.locate(witnesses)
        numbers = np.unique(located[located != NO_REGION])
        complete = all_searched and NO_REGION not in located
        is_exact = len(numbers) in (0, self._tree.regions)
        share = float(len(numbers) > 0) if is_exact else float(np.isin(self._sampled, numbers).mean())
        return ViolatingRegions(tuple(numbers.tolist()), self._tree.regions, share, not is_exact, complete)

    def _search_finer(self, claim: Property, coarse: Floats) -> tuple[Floats, bool]:
        """For a property that ignores some of the tree's splits, so that one of its cells can span regions.

        A condition that is always true, but reads all that the tree splits on, makes the search split there.
        """
        query = self._spec.query(claim)
        sign = positive({(split_tails(self._spec.output).output, 0): Fraction(1)}, Fraction(0), strict=True)
        when = all_of([query.when, any_of([sign, negate(sign)])])
        try:
            found = search_by_regions(
                query.input, query.domain, negate(query.then), when, False, self._budget, self._backend
            )
        except (SolverError, MemoryError):
            found = None
        if found is None or found.witnesses is None:
            return coarse, False
        return found.witnesses, not self._budget.spent

    @cached_property
    def _sampled(self) -> Indices:
        """The regions of evenly spread points. Each combination of discrete inputs counts equally."""
        assert self._tree is not None
        each = -(-SHARE_SAMPLES // len(self._tree.slices))
        points = [
            chart.to_float_inputs(sample(chart, each, self._budget.seed)) for _, chart in self._tree.slices
        ]
        return self._tree.locate(np.vstack(points))
