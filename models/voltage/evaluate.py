"""Simulates a year of AC power flows, and holds it against the spec: python -m models.voltage.evaluate

Exits with 1 if the year contradicts the certified policy's proof or leaves its premises.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import verifier
from models.export import runner
from models.voltage import grid, monitor
from models.voltage.scenario import DAY, MINUTES, TEST_SEED, make_year, pandapower_voltages

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
SPEC = ROOT / "specs/voltage.yaml"
RUN_IN = 120  # minutes; the loop forgets its start within a few
LOGGED = 360  # minutes around each of the year's two extremes
COLOURS = {"no control": "0.6", "volt-var curve": "#56b4e9", "plain": "#e69f00", "certified": "#009e73"}


def file_policy(path):
    run = runner(path)
    return lambda voltages: grid.setpoints(run(voltages))


def local_policy(curve):
    return lambda voltages: np.column_stack(
        [np.full(len(voltages), grid.RATING), curve(voltages[:, grid.OWN])]
    )


def run_year(year, policy):
    """Voltages, setpoints and power by the minute. Days run side by side, each from the evening before."""
    minutes = np.arange(-RUN_IN, DAY)[:, None] + np.arange(0, MINUTES, DAY)
    columns = grid.simulate(year.grid, policy, year.injections[minutes], year.sunshine[minutes])
    return tuple(column[RUN_IN:].swapaxes(0, 1).reshape(MINUTES, -1) for column in columns)


def print_regulation(runs, available):
    print("| controller | lowest | highest | minutes outside ±5% | RMS deviation | curtailed | RMS q |")
    for name, (voltages, _, power) in runs.items():
        outside, deviation = (
            (np.abs(voltages - 1) > 0.05).any(axis=1).sum(),
            np.mean((voltages - 1) ** 2) ** 0.5,
        )
        curtailed, reactive = 1 - power[:, 0].sum() / available.sum(), np.mean(power[:, 1] ** 2) ** 0.5
        extremes = f"{voltages.min():.4f} | {voltages.max():.4f}"
        print(f"| {name} | {extremes} | {outside:,} | {deviation:.4f} | {curtailed:.2%} | {reactive:.2f} |")


def count_contradictions(name, policy, run, sunshine):
    print(f"\n{name}: lowest and highest value, limits")
    count = 0
    excess = sunshine - monitor.daylight(np.arange(MINUTES) % DAY / 60)
    premises = monitor.premises(run[0]) | {"sunshine - daylight": (excess, -1, 0)}
    for quantity, (values, low, high) in premises.items():
        print(f"| {quantity} | {values.min():.4f} to {values.max():.4f} | {low} to {high} |")
        count += np.sum((values < low) | (values > high))
    broken = monitor.breaches(policy, run[0], np.random.default_rng(0))
    for claim, rows in zip(verifier.load_spec(SPEC).properties, broken, strict=True):
        print(f"| {claim.name} | broken in {rows.sum():,} minutes |")
        count += rows.sum()
    return count


def draw(policies, runs, extremes, path):
    figure = Figure((10, 3.3), layout="constrained")
    *days, curves = figure.subplots(1, 3)
    sweep = np.linspace(0.9, 1.1, 401)
    curve = monitor.volt_var_curve(sweep)
    curves.fill_between(sweep, curve - 0.4, curve + 0.4, color="0.9", label="the spec's envelope")
    for name, colour in COLOURS.items():
        for axes, minute in zip(days, extremes, strict=True):
            axes.plot(np.arange(DAY) / 60, runs[name][0][:, grid.OWN].reshape(-1, DAY)[minute // DAY], colour)
        curves.plot(sweep, policies[name](np.repeat(sweep[:, None], 10, axis=1))[:, 1], colour, label=name)
    for axes, title in zip(days, ("highest", "lowest"), strict=True):
        axes.hlines([0.95, 1.05], 0, 24, "black", "dashed", linewidth=0.8)
        axes.set(title=f"Day of the {title} voltage", xlabel="hour", ylabel="vm_5, pu", ylim=(0.935, 1.07))
        axes.set_xticks(range(0, 25, 6))
    curves.set(title="Reactive setpoint", xlabel="voltage at all buses, pu", ylabel="q, Mvar")
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=95)


def write_trace(run, available, extremes, path):
    minutes = (np.array(extremes)[:, None] + np.arange(LOGGED) - LOGGED // 2).ravel()
    logged = (column[minutes] for column in (*run, available))
    names = ["episode", "minute", *grid.NAMES, "p", "q", "p_delivered", "q_delivered", "available"]
    formats = ["%d"] * 2 + ["%.5f"] * 10 + ["%.3f"] * 5
    rows = np.column_stack([np.arange(len(minutes)) // LOGGED, minutes, *logged])
    np.savetxt(path, rows, formats, ",", header=",".join(names), comments="")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=TEST_SEED, help="of the year's clouds and load noise")
    parser.add_argument("--trace", type=Path, default=HERE / "trace.csv")
    parser.add_argument("--picture", type=Path, default=ROOT / "docs/img/voltage.png")
    options = parser.parse_args()
    year = make_year(options.seed)
    policies = {
        "no control": local_policy(np.zeros_like),
        "volt-var curve": local_policy(monitor.volt_var_curve),
    }
    policies |= {name: file_policy(HERE / f"{name}.onnx") for name in ("plain", "certified")}
    runs = {name: run_year(year, policy) for name, policy in policies.items()}
    available, uncontrolled = grid.RATING * year.sunshine, runs["no control"][0][:, grid.OWN]
    extremes = [uncontrolled.argmax(), uncontrolled.argmin()]
    print_regulation(runs, available)
    counts = {
        name: count_contradictions(name, policies[name], runs[name], year.sunshine)
        for name in ("plain", "certified")
    }
    voltages, _, power = runs["certified"]
    sample = [*extremes, *range(0, MINUTES, 5309)]
    difference = np.abs(list(pandapower_voltages(year.injections[sample], power[sample])) - voltages[sample])
    print(f"\npandapower differs by at most {difference.max():.0e} pu in {len(sample)} minutes")
    draw(policies, runs, extremes, options.picture)
    write_trace(runs["certified"], available, extremes, options.trace)
    if counts["certified"]:
        raise SystemExit(f"The year contradicts the proof or its premises {counts['certified']} times.")


if __name__ == "__main__":
    main()
