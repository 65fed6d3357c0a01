"""Says which inputs that `observe` computes are outside their ranges at a counterexample."""

from collections.abc import Iterator, Mapping
from fractions import Fraction

from verifier.core.certificate.witness import is_witness
from verifier.core.query.formula import negate
from verifier.core.spec.names import abridge
from verifier.core.spec.spec import Spec


def out_of_range(spec: Spec, inputs: Mapping[str, Fraction | str]) -> Iterator[tuple[str, str]]:
    """Yields a row of text if there are any. It is part of the audit's format."""
    point, limits = [Fraction(inputs[name]) for name in spec.input_names], spec.observation.limits
    if names := [name for name in limits if is_witness(spec.domain, negate(limits[name]), point, False)]:
        yield "out of range", f"{abridge(names)}, as `observe` gives it here; that alone is a violation"
