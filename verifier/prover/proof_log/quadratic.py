"""Encodes a refutation by semidefinite bounds: the root's proof steps, then a *Quadratic* one per case."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from verifier.core.certificate import codes
from verifier.prover.proof_log.segments import ProofSegment, encoded_words
from verifier.runtime.arrays import Floats, Indices

if TYPE_CHECKING:
    from verifier.core.certificate.compiled.quadratic import QuadraticStep


def _rising_list(items: Indices) -> Indices:
    return np.append(len(items), np.diff(items, prepend=-1) - 1)


def quadratic_operands(step: "QuadraticStep") -> tuple[Indices, Floats]:
    """Returns the words, which begin with the rule, and the numbers."""
    words = [codes.QUADRATIC, step.wire], _rising_list(step.free), [step.cut_count, len(step.line_sides)]
    pairs = step.line_sides, [step.first_inequalities - 1], _rising_list(step.pairs)
    numbers = step.affine_parts, step.quadratics, step.lines, step.multiples, step.partner_slopes
    return np.concatenate([*words, *pairs]), np.concatenate([array.ravel() for array in numbers])


def quadratic_segment(step: "QuadraticStep") -> ProofSegment:
    words, numbers = quadratic_operands(step)
    return ProofSegment(encoded_words(words).tobytes(), numbers)


def whole_proof(root: ProofSegment, steps: Sequence["QuadraticStep"]) -> ProofSegment:
    """Joins the root's steps, the *Quadratic* steps, and the two that close the root."""
    parts = [root, *map(quadratic_segment, steps), ProofSegment(bytes([codes.NARROW, codes.CLOSE]))]
    return ProofSegment(
        b"".join(part.steps for part in parts), np.concatenate([part.numbers for part in parts])
    )
