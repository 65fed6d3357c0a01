"""Judges the points in an audit: by the model's own runtime as deployed, and otherwise exactly."""

from dataclasses import replace

from verifier.audit.evidence import Witness
from verifier.audit.obligations import Obligations
from verifier.certificate.format import read_ratio
from verifier.certificate.recheck import is_counterexample
from verifier.query.question import Arithmetic


def breaks_at(queries: Obligations, witness: Witness) -> bool:
    point = [*map(read_ratio, witness.point)]
    return any(is_counterexample(query, point) for query in queries.for_violated(witness))


def applies_at(queries: Obligations, witness: Witness) -> bool:
    """As in `check`, a point that meets the conditions over the reals is enough."""
    query, point = queries.occasion(), [*map(read_ratio, witness.point)]
    return any(is_counterexample(own, point) for own in (query, replace(query, arithmetic=Arithmetic.REAL)))
