"""The equivalent circuits that `pandapower.runpp` gives to lines, transformers, impedances and switches.

Values are per unit of 1 MVA and of the buses' rated voltages, `kv`. They are fractions or balls, so they are
the same on every machine, and cancellation does no harm. Call these functions under `high_precision`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from flint import acb, arb, fmpq

from verifier.core.grid.pandapower_json import Net, Row, shown
from verifier.core.grid.pandapower_net import tap_steps
from verifier.runtime.errors import BadInputError

SIDES = ("hv", "mv", "lv")


class Circuit(NamedTuple):
    """One entry of `Branches`, before rounding."""

    impedance: acb
    start_shunt: acb = acb(0)
    end_shunt: acb = acb(0)
    ratio: acb = acb(1)
    rating: tuple[Any, Any] | str = "has no rating"
    """The loading in percent of one per unit of current at each end, or why there is none."""


def line(row: Row, kv: Sequence[fmpq], net: Net) -> Circuit:
    """Returns a line's pi section, with its rating. `kv` has the nominal voltages of its two buses."""
    length, parallel, base = row.exact("length_km"), row.whole("parallel", least=1), kv[0] ** 2
    series = acb(row.exact("r_ohm_per_km"), row.exact("x_ohm_per_km")) * (length / parallel / base)
    susceptance = 2 * arb.pi() * net.f_hz * row.exact("c_nf_per_km") / 10**9
    shunt = acb(row.exact("g_us_per_km") / 10**6, susceptance) * (length * parallel * base / 2)
    if row.exact("max_i_ka", 0) <= 0 or row.exact("df", 0) <= 0:
        return Circuit(series, shunt, shunt, rating="has no max_i_ka and df above 0")
    limit = arb(3).sqrt() * row.exact("max_i_ka") * row.exact("df") * parallel
    return Circuit(series, shunt, shunt, rating=(100 / (limit * kv[0]), 100 / (limit * kv[1])))


def impedance(row: Row) -> Circuit:
    """Returns the pi section of an `impedance` element, which must be the same in both directions."""
    forward, backward = ((row.exact(f"r{way}_pu"), row.exact(f"x{way}_pu")) for way in ("ft", "tf"))
    if forward != backward:
        raise row.refusal("cannot model an impedance that depends on the direction; make the two equal")
    power = row.positive("sn_mva")
    start, end = (acb(row.exact(f"g{end}_pu"), row.exact(f"b{end}_pu")) * power for end in "ft")
    return Circuit(acb(*forward) / power, start, end)


def switch(row: Row, kv: fmpq, net: Net) -> Circuit:
    direction = acb(float(net.options["switch_rx_ratio"]), 1)
    return Circuit(direction / abs(direction) * (row.exact("z_ohm") / kv**2))


def transformer(row: Row, kv: Sequence[fmpq], net: Net) -> Circuit:
    """Returns the circuit of a two-winding transformer at its tap positions, with its rating."""
    power, parallel = row.positive("sn_mva"), row.whole("parallel", least=1)
    rated = row.positive("vn_hv_kv"), row.positive("vn_lv_kv")
    taps = {"hv": acb(1), "lv": acb(1)}
    for tap in ("tap", "tap2"):
        if changed := _tap(row, tap, ("hv", "lv")):
            taps[changed[0]] *= changed[1]
    series = acb(row.exact("vkr_percent"), _reactance(row, "")) / (100 * power * parallel)
    leakage = row.exact("leakage_resistance_ratio_hv"), row.exact("leakage_reactance_ratio_hv")
    ideal = _Ideal(rated[0] / kv[0] * taps["hv"], rated[1] / kv[1] * taps["lv"], row.exact("shift_degree"))
    circuit = _winding(series, _magnetising(row, power) * parallel, leakage, ideal, net)
    limit = power * parallel * row.positive("df")
    return _rated(circuit, 100 * rated[0] / kv[0] / limit, 100 * rated[1] / kv[1] / limit, net)


def three_windings(row: Row, kv: Sequence[fmpq], net: Net) -> list[Circuit]:
    """Makes the equivalent star: from the hv bus to the star point, and from there to the other two buses.

    The star point has the rated voltage of the hv bus.
    """
    powers = [row.positive(f"sn_{side}_mva") for side in SIDES]
    rated = [row.positive(f"vn_{side}_kv") / bus for side, bus in zip(SIDES, kv, strict=True)]
    # The short-circuit voltage that is named for a side is measured between it and the next.
    between = [
        acb(row.exact(f"vkr_{side}_percent"), abs(_reactance(row, f"_{side}")))
        / (100 * min(powers[i], powers[(i + 1) % 3]))
        for i, side in enumerate(SIDES)
    ]
    if (loss_side := row.cells.get("loss_side", net.options["trafo3w_losses"])) not in SIDES:
        raise row.refusal(f"cannot model the loss_side {shown(loss_side)}; set it to hv, mv or lv")
    changed, circuits = _tap(row, "tap", SIDES), []
    for i, side in enumerate(SIDES):
        outer, inner = acb(rated[i]), acb(rated[0])
        if changed and changed[0] == side:
            if not row.flag("tap_at_star_point"):
                outer *= changed[1]
            elif row.has("tap_step_degree") and row.cells["tap_changer_type"] != "Ideal":
                inner /= changed[1]
            else:
                problem = "pandapower does not apply this tap at the star point as it is given"
                raise row.refusal(f"{problem}; give it the type Ratio and a tap_step_degree, which may be 0")
        ideal = (
            _Ideal(inner, outer, row.exact(f"shift_{side}_degree")) if i else _Ideal(outer, inner, fmpq(0))
        )
        series = (between[i] + between[i - 1] - between[(i + 1) % 3]) / 2
        magnetising = _magnetising(row, powers[i]) if side == loss_side else acb(0)
        circuit = _winding(series, magnetising, (fmpq(1, 2), fmpq(1, 2)), ideal, net)
        factor = 100 * rated[i] / powers[i]
        circuits.append(_rated(circuit, 0, factor, net) if i else _rated(circuit, factor, 0, net))
    return circuits


class _Ideal(NamedTuple):
    """The rated voltages of a transformer's two sides at its tap position, and its vector group's shift."""

    start: acb
    end: acb
    degrees: fmpq


def _winding(series: acb, magnetising: acb, leakage: tuple[fmpq, fmpq], ideal: _Ideal, net: Net) -> Circuit:
    """Refers a transformer to the bus at its end, and turns its T section into the equal pi section."""
    scale = abs(ideal.end) ** 2
    series, magnetising = series * scale, magnetising / scale
    ratio = (
        ideal.start / ideal.end * _turn(ideal.degrees if net.options["calculate_voltage_angles"] else fmpq(0))
    )
    if net.options["trafo_model"] == "pi":
        return Circuit(series, magnetising / 2, magnetising / 2, ratio)
    near = acb(series.real * leakage[0], series.imag * leakage[1])
    far = acb(series.real * (1 - leakage[0]), series.imag * (1 - leakage[1]))
    total = series + near * far * magnetising
    return Circuit(total, far * magnetising / total, near * magnetising / total, ratio)


def _rated(circuit: Circuit, start: Any, end: Any, net: Net) -> Circuit:
    if net.options["trafo_loading"] == "power":
        return circuit._replace(
            rating="is rated by power, as user_pf_options has it, and only current is modelled"
        )
    return circuit._replace(rating=(start, end))


def _reactance(row: Row, side: str) -> arb:
    """Finds the reactive part of a short-circuit voltage, in percent."""
    total, resistive = row.exact(f"vk{side}_percent"), row.exact(f"vkr{side}_percent")
    if abs(resistive) > abs(total):
        raise row.refusal(f"vkr{side}_percent must not exceed vk{side}_percent")
    return arb(total**2 - resistive**2).sqrt() * (1 if total > 0 else -1)


def _magnetising(row: Row, power: fmpq) -> acb:
    """Finds the no-load admittance. It has no susceptance if the iron losses exceed the no-load power."""
    losses, apparent = row.exact("pfe_kw") / 1000, row.exact("i0_percent") / 100 * power
    return acb(losses, -arb(max(apparent**2 - losses**2, fmpq(0))).sqrt())


def _tap(row: Row, tap: str, sides: Sequence[str]) -> tuple[str, acb] | None:
    """Finds the side whose rated voltage a tap changer alters, and the complex factor by which it does."""
    steps = tap_steps(row, tap)
    side = row.cells.get(f"{tap}_side")
    kind = row.cells.get(f"{tap}_changer_type")
    percent, degree = row.exact(f"{tap}_step_percent", 0), row.exact(f"{tap}_step_degree", 0)
    if (percent or degree) and row.exact(f"{tap}_pos", 0) and not row.has(f"{tap}_neutral"):
        raise row.refusal(f"pandapower ignores {tap}_pos without a {tap}_neutral; set that, usually to 0")
    if steps and not (row.has(f"{tap}_step_percent") or row.has(f"{tap}_step_degree")):
        raise _ignored(row, tap, "step_percent", "the size of one step")
    if not steps or not (percent or degree):
        return None
    if side is None or side not in sides:
        raise _ignored(row, tap, "side", " or ".join(map(repr, sides)))
    if kind not in ("Ratio", "Symmetrical", "Ideal"):
        raise _ignored(row, tap, "changer_type", "'Ratio' (for a phase shifter, 'Symmetrical' or 'Ideal')")
    if kind != "Ideal":
        factor = 1 + steps * percent / 100 * _turn(degree)
    elif percent and degree:
        raise row.refusal(f"an ideal phase shifter has {tap}_step_percent or {tap}_step_degree, not both")
    elif degree:
        return side, _turn(steps * degree)
    elif abs(steps * percent) <= 200:
        sine = steps * percent / 200
        return side, acb(arb(1 - sine**2).sqrt(), sine) ** 2
    else:
        factor = acb(0)
    if not factor.real > 0:
        raise row.refusal(f"{tap}_pos is too far from {tap}_neutral for the size of its steps")
    return side, factor


def _ignored(row: Row, tap: str, lacking: str, value: str) -> BadInputError:
    """Refuses a tap that the file's author would expect to act, and that pandapower passes over."""
    column = f"{tap}_{lacking}"
    found = f"is {shown(row.cells[column])}" if row.has(column) else "has no value"
    return row.refusal(
        f"{tap}_pos is off neutral, but pandapower ignores it, since {column} {found}; if the tap acts, "
        f"set {column} to {value}, and if not, set {tap}_pos to the value of {tap}_neutral"
    )


def _turn(degrees: fmpq) -> acb:
    sine, cosine = arb.sin_cos_pi_fmpq(degrees / 180)
    return acb(cosine, sine)
