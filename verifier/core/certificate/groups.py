"""Divides a certificate for a domain `near` a trace into the proofs of its groups of rows.

Each group is proved on one box, which holds the part of the domain that is near any of its rows. The checker
works that box out for itself. So the groups cover the domain if every row is in one of them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from verifier.core.certificate.format import Certificate, RejectedError
from verifier.core.query.domain import Domain
from verifier.runtime.arrays import Floats

Offsets = tuple[int, int, int]
"""Into a certificate's bytes of words, its numbers and its exact proofs."""


class Root(NamedTuple):
    """The top of one tree of proof steps."""

    box: tuple[Floats, Floats]
    start: Offsets
    end: Offsets


def roots_of(domain: Domain, proof: Certificate) -> Iterator[Root]:
    """Yields boxes that cover the domain, each with its part of the proof. Without groups there is one."""
    ends: Offsets = len(proof.steps), len(proof.numbers), len(proof.exact)
    if not proof.groups:
        yield Root(domain.outer_box, (0, 0, 0), ends)
        return
    rows = sorted(row for group in proof.groups for row in group.rows)
    if domain.near is None or rows != [*range(domain.near.count)]:
        raise RejectedError("its groups do not hold each row of the trace once")
    starts = [group.start for group in proof.groups]
    parts = [*zip(starts, [*starts[1:], ends], strict=True)]
    if any(starts[0]) or any(a > b for start, end in parts for a, b in zip(start, end, strict=True)):
        raise RejectedError("its groups do not divide up its steps")
    for group, (start, end) in zip(proof.groups, parts, strict=True):
        yield Root(domain.box_around(np.array(group.rows)), start, end)
