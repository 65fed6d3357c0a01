"""A year of minutes on pandapower's CIGRE grid: generated loads and clouds, and pvlib's weather."""

from dataclasses import dataclass

import numpy as np
import pandapower
from scipy.signal import lfilter

from models.voltage.grid import BUSES, Grid
from models.voltage.network import study_network
from models.weather import GREENSBORO, typical_year

DAY = 1440
MINUTES = 365 * DAY
FEEDER = list(range(1, 12))
TRAINING_SEED, TEST_SEED = 0, 1  # The two years share their hourly weather, but not their noise.
# Shares of the stock grid's loads by the hour, made up for this study.
HOURS = [0, 4, 7, 9, 12, 15, 17, 19, 21, 24]
HOMES = [0.35, 0.25, 0.5, 0.4, 0.35, 0.35, 0.65, 0.9, 0.7, 0.35]
BUSINESSES = [0.35, 0.3, 0.55, 0.75, 0.7, 0.7, 0.65, 0.5, 0.4, 0.35]


def reduce(network):
    """Takes the admittances from pandapower, which offers them only through its internal case."""
    pandapower.runpp(network, numba=False)
    case, rows = network._ppc["internal"], network._pd2ppc_lookups["bus"]
    admittance, slack = case["Ybus"].toarray() * case["baseMVA"], rows[0]
    source = np.zeros(len(admittance), complex)
    source[slack] = case["V"][slack]
    admittance[slack] = np.arange(len(admittance)) == slack
    impedance, feeder = np.linalg.inv(admittance), rows[FEEDER]
    # Feeder 2 has its own transformer on the slack bus, so its loads do not move these voltages.
    return Grid((impedance @ source)[feeder], impedance[np.ix_(feeder, feeder)])


def wander(random, minutes):
    """Smooth noise of unit variance that forgets in about that many minutes."""
    keep = np.exp(-1 / minutes)
    noise = lfilter([1], np.convolve([1, -keep], [1, -keep]), random.standard_normal(MINUTES))
    return noise / noise.std()


@dataclass(frozen=True)
class Year:
    grid: Grid
    injections: np.ndarray
    """[minutes, 11] complex MVA at buses 1 to 11, without the controlled inverter."""
    sunshine: np.ndarray
    """The share of its peak that a PV plant can deliver."""


def make_year(seed):
    random, network, weather = np.random.default_rng(seed), study_network(), typical_year(GREENSBORO)
    hours = np.arange(MINUTES) / 60

    def by_minute(hourly):
        return np.interp(hours, np.arange(8760) + 0.5, hourly)

    sunshine = np.clip(by_minute(weather.ghi) / 1000 * (1 + 0.15 * np.tanh(wander(random, 10))), 0, 1)
    at_hub = 1.4 * by_minute(weather.wind_speed)
    wind = np.clip((at_hub**3 - 3**3) / (12**3 - 3**3), 0, 1)
    season = 1 + 0.1 * np.cos(2 * np.pi * (hours / 24 - 15) / 365)
    injections = np.zeros((MINUTES, len(FEEDER)), complex)
    for load in network.load[network.load.bus.isin(FEEDER)].itertuples():
        shape = np.interp(hours % 24, HOURS, HOMES if load.name.startswith("Load R") else BUSINESSES)
        share = shape * season * (1 + 0.1 * np.tanh(wander(random, 30)))
        injections[:, load.bus - 1] -= share * complex(load.p_mw, load.q_mvar)
    for plant in network.sgen.itertuples():
        injections[:, plant.bus - 1] += plant.p_mw * (wind if plant.type == "WP" else sunshine)
    return Year(reduce(network), injections, sunshine)


def pandapower_voltages(injections, inverter):
    """The same power flow as `Grid.voltages` by pandapower's Newton-Raphson, to check it against."""
    network = study_network()
    network.load.loc[network.load.bus.isin(FEEDER), "in_service"] = False
    network.sgen["in_service"] = False
    sources = pandapower.create_sgens(network, [*FEEDER, 5], p_mw=0.0)
    for others, (p, q) in zip(injections, inverter, strict=True):
        network.sgen.loc[sources, "p_mw"] = [*others.real, p]
        network.sgen.loc[sources, "q_mvar"] = [*others.imag, q]
        pandapower.runpp(network, numba=False)
        yield network.res_bus.vm_pu[BUSES].to_numpy()
