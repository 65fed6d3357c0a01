"""Finds the band that a report compares each bus's voltage with. A recheck derives it again."""

from verifier.core.audit.record import Band
from verifier.core.encodings.bus_voltages import limits_in
from verifier.core.spec.spec import Spec


def band_of(spec: Spec) -> Band | None:
    """Takes the tightest limits that the spec requires at rest, or if it has none those of the file."""
    assert spec.grid is not None
    grid, stated = spec.grid.grid, dict[int, tuple[list[float], list[float]]]()
    for prop in (prop for prop in spec.properties if not prop.expects_violation):
        for end, bus, limit in limits_in(spec, prop, at_rest=True):
            stated.setdefault(bus, ([], []))[end].append(float(limit))
    limits = [
        (bus, max(lows, default=None), min(highs, default=None))
        for bus, (lows, highs) in sorted(stated.items())
    ]
    if limits:
        return Band(source="spec", limits=limits)
    # Files often pin an external grid's bus to its setpoint, which is no band.
    limits = [(bus, *each.band) for bus, each in grid.details.items() if each.band and len({*each.band}) > 1]
    return Band(source="file", limits=limits) if limits else None
