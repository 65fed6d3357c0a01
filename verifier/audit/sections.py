"""Computes the sections of an audit that describe the policy. No verdict rests on them, so any may fail."""

import math
import sys
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

from verifier.audit.certifying import certificate_for
from verifier.audit.folder import put
from verifier.checking.bounds import CHEAP_BOXES_ON_GRID, OutputBounds, output_bounds
from verifier.core.audit.files import SURROGATE, range_certificate
from verifier.core.audit.record import (
    OutputRange,
    Ranges,
    Skipped,
    Surrogate,
    TreeDeviation,
)
from verifier.core.encodings.obligations import range_query
from verifier.core.encodings.tree.policies import bare_tree
from verifier.core.spec.spec import Spec
from verifier.query.decimals import decimal_step
from verifier.runtime.budget import Budget
from verifier.runtime.errors import (
    BadInputError,
    ContradictionError,
    RuntimeMismatchError,
    VerifierError,
)
from verifier.strategies.results import finite
from verifier.surrogate.distilling import distill

# Tuning: no verdict's soundness depends on these.
TREE_NODES = 7
"""A tree that fits on half a page."""
_TREE_SAMPLES = 4000
_RANGE_GAP, _DEVIATION_GAP = 0.02, 0.25
_BRACKET_SHARE = 0.4
"""Of the time for the ranges. Their certificates take about as long again."""
_RANGE_RETREATS = 0.0, 0.002, 0.25
"""An end gives way by up to these shares of the range's width in turn, until it has a certificate."""

Section = TypeVar("Section")


def attempted(make: Callable[[], Section], budget: Budget) -> Section | Skipped:
    """Makes a section, or says why it is skipped."""
    if budget.spent:
        return Skipped(skipped_because=budget.reason_as_clause)
    try:
        return make()
    except (ContradictionError, RuntimeMismatchError):
        raise  # No verdict of the audit stands then either.
    except BadInputError as error:
        return Skipped(skipped_because=error.problem)
    except (VerifierError, MemoryError) as error:
        return Skipped(skipped_because=str(error) or "memory ran out")


def ranges(spec: Spec, folder: Path, budget: Budget) -> Ranges:
    """Brackets each output's range. Only an end that gets a certificate counts as proved."""
    boxes = CHEAP_BOXES_ON_GRID if spec.grid else math.inf
    found = output_bounds(spec, _RANGE_GAP, budget.share(_BRACKET_SHARE).single_core(), boxes)
    if not found:
        raise BadInputError("no point meets the assumptions")
    outputs, complete = [], all(ends.closed for ends in found.values())
    for i, (name, ends) in enumerate(found.items()):
        proved: list[float | None] = [None, None]
        for end in (0, 1):
            for attempt, limit in enumerate(_widened_limits(ends, end)):
                share = budget.share(1 / 2).single_core()
                if certificate := certificate_for(range_query(spec, i, end, Fraction(str(limit))), share):
                    put(folder, range_certificate(i, end), certificate)
                    proved[end], complete = limit, complete and attempt < 2
                    break
        reached = finite(ends.min.reached), finite(ends.max.reached)
        outputs.append(OutputRange(output=name, proved=(proved[0], proved[1]), reached=reached))
    return Ranges(outputs=outputs, complete=complete and all(None not in span.proved for span in outputs))


def _widened_limits(ends: OutputBounds, end: int) -> list[float]:
    """Returns one end as a short decimal, and then wider ones that are easier to certify."""
    limit, other = ends.in_decimals[end], ends.in_decimals[1 - end]
    if limit is None or abs(limit) > sys.float_info.max / 2:
        return []
    width = 0 if other is None else abs(limit - other)
    steps = [decimal_step(Fraction(share) * width) for share in _RANGE_RETREATS]
    return [*dict.fromkeys(float(limit + (step if end else -step)) for step in steps)]


def surrogate(spec: Spec, folder: Path, budget: Budget) -> Surrogate:
    if bare_tree(spec) is not None:
        raise BadInputError("the policy is a decision tree already")
    if spec.observation.sections:
        raise BadInputError("they need a spec that covers the policy's own inputs, not a plant's states")
    found = distill(
        spec,
        TREE_NODES,
        samples=_TREE_SAMPLES,
        carry_over=False,
        gap=_DEVIATION_GAP,
        timeout=budget.seconds_left,
        jobs=1,
        seed=budget.seed,
    )
    found.save(folder / SURROGATE)
    deviations, share = found.comparison.deviations, found.comparison.disagreement
    return Surrogate(
        file=SURROGATE,
        decision_nodes=found.decision_nodes,
        rules=found.rules,
        sampled_agreement=found.agreement,
        sampled_points=found.fidelity.points,
        deviations=[
            TreeDeviation(
                output=name,
                bound=finite(deviation.proved),
                reached=finite(deviation.reached) if deviation.at else None,
                sampled_rms=found.fidelity.rmse[name],
            )
            for name, deviation in deviations.items()
        ],
        disagreement_bounds=(share.low, share.high) if share else None,
        complete=found.comparison.complete,
        verdicts={result.name: result.verdict for result in found.properties},
    )
