"""Derives what confirms the range of each bus in an audit: its certificates, and its certified properties."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Final

from verifier.core.audit.files import voltage_certificate
from verifier.core.audit.record import PropertyEntry, Voltages
from verifier.core.audit.verdicts import RangeEnd
from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.bus_voltages import SIGNS, BusVoltages, limits_in
from verifier.core.encodings.obligations import encoding_for
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Spec

ENDS: Final = "low", "high"


def certified_limits(
    spec: Spec, findings: Sequence[PropertyEntry], at_rest: bool
) -> Iterator[tuple[int, tuple[int, int, Fraction]]]:
    """Yields the limits that hold if a property's entry is confirmed, each after that property's position."""
    for position, (prop, finding) in enumerate(zip(spec.properties, findings, strict=True)):
        plan, has_evidence = finding.evidence.proof, finding.evidence.missing_because is None
        if finding.verdict is Verdict.HOLDS and plan and has_evidence and any(limits_in(spec, prop, at_rest)):
            tightened = encoding_for(spec, prop, plan.margin).prop
            yield from ((position, limit) for limit in limits_in(spec, tightened, at_rest))


def grounds_of(
    spec: Spec, findings: Sequence[PropertyEntry], voltages: Voltages
) -> tuple[list[RangeEnd], list[int]]:
    """Returns queries, and positions of properties, that together imply each end that is called proved."""
    states = BusVoltages(spec, voltages.at_rest)
    if [each.bus for each in voltages.buses] != states.buses:
        raise RejectedError("they are not those of the grid's buses")
    queries, limits = [], dict[tuple[int, int], list[tuple[Fraction, int | None]]]()
    for number, proof in enumerate(voltages.proofs):
        end, own = ENDS.index(proof.end), dict(proof.limits)
        if not 0 < len(own) == len(proof.limits):
            raise RejectedError("a proof has no bus, or has one twice")
        label = f"the {proof.end} limit of {len(own)} bus(es)"
        queries.append(RangeEnd(label, states.query(end, own), voltage_certificate(number)))
        for bus, value in own.items():
            limits.setdefault((end, bus), []).append((Fraction(str(value)), None))
    for position, (end, bus, limit) in certified_limits(spec, findings, voltages.at_rest):
        limits.setdefault((end, bus), []).append((limit, position))
    needed = set[int | None]()
    for each in voltages.buses:
        for end, stated in enumerate(each.proved):
            if stated is not None:
                known, sign = limits.get((end, each.bus), ()), SIGNS[end]
                sources = [source for limit, source in known if sign * limit <= sign * Fraction(str(stated))]
                if not sources:
                    raise RejectedError(f"no certificate shows vm_{each.bus} {'><'[end]}= {stated}")
                needed.add(sources[0])
    return queries, sorted(position for position in needed if position is not None)
