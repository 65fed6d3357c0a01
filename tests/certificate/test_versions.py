"""Certificates of format 1 still recheck, and a neuron without a rule is never passed over."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from tests.certificate.proofs import forged, proved, recheck_with_both, smooth_query
from tests.queries import at_most, cube, real_query
from verifier.certificate.recheck import recheck
from verifier.core.certificate.compiled import facts
from verifier.core.certificate.format import Certificate, RejectedError
from verifier.core.certificate.reference import branch
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation

PRODUCT_IN_FORMAT_1 = Path(__file__).parent / "stored" / "product_format1.cert"
"""Release 0.1 made it, for `product_query(Fraction(26, 100))`. Never make it again."""


def product_query(limit):
    """`relu(a + b) * (1 - a - b)` reaches 1/4."""
    x = ir.Input(size=2)
    total, rest = (build.affine(x, np.full((1, 2), w), np.array([b])) for w, b in ((1.0, 0.0), (-1.0, 1.0)))
    return real_query(x, cube(2), at_most(build.product(build.relu(total), rest), limit))


def test_a_product_in_format_1_is_two_squares():
    query, content = product_query(Fraction(26, 100)), PRODUCT_IN_FORMAT_1.read_bytes()
    proof = Certificate.from_bytes(content)
    assert proof.version == 1
    assert recheck_with_both(query, content).leaves > 1
    false = product_query(Fraction(24, 100))
    for reference in (False, True):
        with pytest.raises(RejectedError, match="leaf"):
            recheck(query, replace(proof, version=2).to_bytes(), reference=reference)
        with pytest.raises(RejectedError, match="do not rule out"):
            recheck(false, forged(proof, false), reference=reference)


@pytest.mark.parametrize("checker", [facts, branch])
def test_a_neuron_without_a_rule_is_rejected(monkeypatch, checker):
    query = smooth_query(Activation.TANH)
    certificate = proved(query)
    assert certificate.startswith(b"verifier certificate 2\n")
    monkeypatch.setattr(checker, "KNOWN_ACTIVATIONS", checker.KNOWN_ACTIVATIONS - {Activation.TANH})
    with pytest.raises(RejectedError, match="no rule for tanh neurons"):
        recheck(query, certificate, reference=checker is branch)
