"""Checks a certificate for reachable sets: a tree of splits of the start, each of whose leaves is proved.

Its proof steps are the tree in preorder, as 16-bit numbers: 0 for a leaf, and j + 1 for a split of coordinate
j. Any such tree covers the start, so the checker only has to carry each leaf through the loop.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from verifier.core.certificate.format import MAX_PENDING, Certificate, RejectedError
from verifier.core.certificate.results import PROGRESS_TASK, Rechecked, UnfinishedError
from verifier.core.reach.query import Propagator, ReachQuery, Start
from verifier.core.reach.workspace import FAILURES, GOES_ON, PROVED
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.parallel import in_order

WORD = np.dtype("<u2")
_LEAVES_AT_ONCE = 32


def check_reach_certificate(query: ReachQuery, certificate: bytes, budget: Budget) -> Rechecked:
    """Propagates each leaf's box again, and raises `RejectedError` unless all are proved."""
    proof = Certificate.from_bytes(certificate)
    if proof.query != query.fingerprint:
        raise RejectedError("it was made for another model, plant or property")
    if len(proof.steps) % WORD.itemsize or len(proof.numbers) or proof.exact or proof.example is not None:
        raise RejectedError("it holds more than a tree of splits")
    leaves = []
    for leaf in _leaves(query.start, np.frombuffer(proof.steps, WORD).tolist()):
        _require_time(budget)
        leaves.append(leaf)
    size = min(_LEAVES_AT_ONCE, -(-len(leaves) // budget.jobs))
    parts = [leaves[first : first + size] for first in range(0, len(leaves), size)]
    for done, _ in enumerate(in_order(partial(_check_leaves, query, budget), parts, budget), 1):
        budget.progress(PROGRESS_TASK, done / len(parts))
    return Rechecked(len(leaves), exact_leaves=0)


def _leaves(start: Start, words: Sequence[int]) -> Iterator[Floats]:
    waiting = [start.box]
    for word in words:
        if not waiting or word > start.box.shape[1] or len(waiting) > MAX_PENDING:
            raise RejectedError("its tree of splits is malformed")
        if word:
            waiting += reversed(start.halves(waiting.pop(), word - 1))
        else:
            yield waiting.pop()
    if waiting:
        raise RejectedError("its tree of splits leaves a part of the start open")


def _check_leaves(query: ReachQuery, budget: Budget, leaves: Sequence[Floats]) -> None:
    propagator = Propagator(query)
    for box in leaves:
        propagator.begin(box)
        status = GOES_ON
        while status == GOES_ON:
            _require_time(budget)
            status = propagator.advance()
        if status != PROVED:
            ranges = ", ".join(f"[{low:.9g}, {high:.9g}]" for low, high in box.T[:12])
            raise RejectedError(f"at step {propagator.step} from {ranges}, {FAILURES[status]}")


def _require_time(budget: Budget) -> None:
    if budget.spent:
        raise UnfinishedError(budget.reason_as_clause)
