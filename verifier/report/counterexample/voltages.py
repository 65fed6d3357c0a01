"""Shows a state in which a bus's voltage breaks a limit, as the voltage profile of the whole grid."""

import math
from dataclasses import replace

from matplotlib.figure import Figure

from verifier.core.encodings.bus_voltages import SIGNS, limits_in
from verifier.core.query.formula import TRUE
from verifier.core.spec.names import abridge
from verifier.core.spec.spec import Property, Spec
from verifier.report.feeder_figure import BusProfile, feeder_figure
from verifier.spec.named_values import names_read
from verifier.strategies.results import PropertyResult


def voltages_figure(spec: Spec, prop: Property, result: PropertyResult) -> tuple[Figure, str] | None:
    """Returns the figure and its caption, or None if the worst miss is not a voltage beyond a constant."""
    found, at_rest = result.counterexample, prop.kind.needs_plant
    if not (spec.grid and found and found.grid and result.limits):
        return None
    voltages = {bus: found.grid[f"vm_{bus}"] for bus in spec.grid.grid.buses}
    if not {*names_read(spec, result.limits[0].quantity)} <= {f"vm_{bus}" for bus in voltages}:
        return None
    bands: dict[int, list[float | None]] = {bus: [None, None] for bus in voltages}
    excess = dict.fromkeys(voltages, -math.inf)
    for end, bus, exact in limits_in(spec, replace(prop, when=TRUE, fault=None), at_rest):
        limit, known = float(exact), bands[bus][end]
        bands[bus][end] = limit if known is None or SIGNS[end] * (limit - known) < 0 else known
        excess[bus] = max(excess[bus], SIGNS[end] * (voltages[bus] - limit))
    if max(excess.values()) < 0:
        return None
    profiles = {
        bus: BusProfile((None, None), (None, None), (low, high)) for bus, (low, high) in bands.items()
    }
    state = "steady state" if at_rest else "state"
    caption = f"The grid from its supply outwards, and each bus's voltage in the failing {state}."
    if outside := [str(bus) for bus in sorted(excess) if excess[bus] > 0]:
        caption += f" Past a limit: bus{'es' * (len(outside) > 1)} {abridge(outside)}."
    return feeder_figure(spec.grid, profiles, at_rest, voltages), f"{caption} Other states may fail by more."
