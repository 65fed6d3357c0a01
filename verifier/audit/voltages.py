"""Makes an audit's section on the buses' voltages: their ranges, certificates and picture."""

import math
from collections.abc import Sequence
from pathlib import Path

from verifier.audit.folder import put
from verifier.audit.voltage_band import band_of
from verifier.core.audit.files import FEEDER, voltage_certificate
from verifier.core.audit.record import BusRange, Picture, PropertyEntry, VoltageProof, Voltages
from verifier.core.audit.voltages import ENDS, certified_limits
from verifier.core.spec.spec import Spec
from verifier.report.feeder_figure import BusProfile, feeder_figure
from verifier.report.style import render
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError
from verifier.strategies.bus_ranges import BusRanges

_CAPTION = "The grid from its supply outwards, and below each bus the range of its voltage"


def voltages_section(spec: Spec, findings: Sequence[PropertyEntry], folder: Path, budget: Budget) -> Voltages:
    """Certifies what a fixed effort can. Limits that the certified properties give are not proved twice."""
    assert spec.grid is not None
    ranges = BusRanges(spec, budget := budget.single_core(), keeps_proofs=True)
    at_rest = ranges.voltages.at_rest
    ranges.assume(limit for _, limit in certified_limits(spec, findings, at_rest))
    ranges.prove_cheaply(budget)
    buses = [
        BusRange(bus=bus, proved=_finite(proved), reached=_finite(reached))
        for bus, proved, reached, _ in ranges.ends()
    ]
    if all(each.proved == (None, None) for each in buses):
        raise BadInputError(ranges.unproved_because or "no limit was proved with the time and effort given")
    for number, proof in enumerate(ranges.proofs):
        put(folder, voltage_certificate(number), proof.certificate)
    band = band_of(spec)
    limits = {bus: (low, high) for bus, low, high in band.limits} if band else {}
    profiles = {
        each.bus: BusProfile(each.proved, each.reached, limits.get(each.bus, (None, None))) for each in buses
    }
    content = render(feeder_figure(spec.grid, profiles, at_rest), "png")
    return Voltages(
        at_rest=at_rest,
        buses=buses,
        proofs=[VoltageProof(end=ENDS[each.end], limits=[*each.limits.items()]) for each in ranges.proofs],
        picture=Picture(file=put(folder, FEEDER, content), caption=f"{_CAPTION}{' at rest' * at_rest}."),
    )


def _finite(ends: Floats) -> tuple[float | None, float | None]:
    low, high = (end if math.isfinite(end) else None for end in ends.tolist())
    return low, high
