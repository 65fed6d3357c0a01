"""Builds the guards of discrete outputs: a penalty on the score of each action where it is banned.

The penalty exceeds any difference between two scores, so the best of the allowed actions wins. Where no ban
applies, the scores keep every bit.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

from verifier.core.network import build, ir
from verifier.core.query.formula import any_of
from verifier.repairing.guards.conditions import indicators
from verifier.repairing.guards.feed import Feed
from verifier.repairing.guards.requirements import Ban

# Tuning: no verdict's soundness depends on these.
_HEADROOM, _LARGEST_PENALTY = 8, 2.0**60


def penalties(
    bans: Sequence[Ban], actions: Sequence[Fraction], largest_score: float, feed: Feed, margin_factor: float
) -> ir.Node:
    """Builds what is added to each score of one output, from its bans. `actions` has each score's action."""
    conditions = [feed.condition(any_of(ban.when for ban in bans if ban.action == each)) for each in actions]
    penalty = 2.0 ** math.ceil(math.log2(min(_HEADROOM * (largest_score + 1), _LARGEST_PENALTY)))
    return build.scale(indicators(conditions, feed, margin_factor), -penalty)
