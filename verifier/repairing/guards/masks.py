"""Builds the guards of discrete outputs: a penalty on the score of each action where it is banned.

The penalty exceeds any difference between two scores, so the best of the allowed actions wins. Where no ban
applies, the scores keep every bit.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from verifier.core.network import build, ir
from verifier.core.query.formula import FALSE, TRUE, LinearSum, any_of
from verifier.core.spec.terms import constant, vector_of
from verifier.repairing.guards.conditions import Comparisons
from verifier.repairing.guards.feed import Feed
from verifier.repairing.guards.requirements import Ban

# Tuning: no verdict's soundness depends on these.
_LINEAR_LEAD, _CURVED_LEAD = 2.0**-14, 2.0**-9
"""A ban begins this share of its condition's range early. The prover needs more room for a curved one."""
_HEADROOM, _LARGEST_PENALTY = 8, 2.0**60


def penalties(
    bans: Sequence[Ban], actions: Sequence[Fraction], largest_score: float, feed: Feed, caution: float
) -> ir.Node:
    """Builds what is added to each score of one output, from its bans. `actions` has each score's action."""
    conditions = [feed.condition(any_of(ban.when for ban in bans if ban.action == each)) for each in actions]
    distinct = [*dict.fromkeys(conditions)]
    tests = Comparisons.of(distinct, feed)
    leads = caution * (tests.extents * np.where(tests.are_curved, _CURVED_LEAD, _LINEAR_LEAD) + tests.errors)
    early = [
        LinearSum.total([x, constant(Fraction(lead))]) for x, lead in zip(tests.sums, leads, strict=True)
    ]
    are_met = build.select(vector_of(early), 1.0, 0.0) if early else build.constant(0.0)
    flags = [
        build.constant(float(each == TRUE))
        if each in (TRUE, FALSE)
        else tests.combined(each, are_met, build.minimum, build.maximum)
        for each in distinct
    ]
    penalty = 2.0 ** math.ceil(math.log2(min(_HEADROOM * (largest_score + 1), _LARGEST_PENALTY)))
    return build.scale(build.gather(flags, [*map(distinct.index, conditions)]), -penalty)
