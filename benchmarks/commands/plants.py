"""Seeded specs that put a policy in a closed loop, on a grid or near a trace. Each gives its path."""

import numpy as np

from benchmarks.commands.inputs import SAMPLES
from tests.grids import GridFile
from tests.onnx_models import random_layers, save_dense

INVERTERS = 5
NEAR_DISTANCE = 0.01


def write_loop(policy, steps):
    """A ring of damped states with sine couplings, of which the policy drives the first."""
    names = policy.names
    rates = [f"{x}: -{x} + 0.5*sin({names[i - 1]}){' + 0.2*y' * (i == 0)}" for i, x in enumerate(names)]
    start = ", ".join(f"0.1 <= {x} <= {0.1 + 0.2 / len(names):f}" for x in names)
    return policy.write(
        "spec.yaml",
        f"""{policy.header}plant:
  period: 0.05
  rates: {{{", ".join(rates)}}}
properties:
  - {{name: stays in range, from: [{start}], steps: {steps}, always: abs(x0) <= 0.9}}
""",
    )


def write_near(policy, rows):
    """Two limits, which lie a tenth of the output's range beyond its values on the trace."""
    trace, scores = policy.write_trace(rows), policy.scores(policy.states(rows))
    clearance = np.ptp(policy.scores(policy.points(SAMPLES))) / 10
    return policy.write(
        "spec.yaml",
        f"""{policy.header}near:
  trace: {trace.name}
  within: {{x0..{policy.names[-1]}: {NEAR_DISTANCE}}}
properties:
  - {{name: ceiling, then: y <= {scores.max() + clearance:f}}}
  - {{name: floor, when: x0 >= 0, then: y >= {scores.min() - clearance:f}}}
""",
    )


def write_grid_file(policy, buses):
    """A branching 20 kV feeder with 4 MW of loads. Returns its path, and the buses for the inverters."""
    random, grid = np.random.default_rng(policy.seed), GridFile()
    grid.add("ext_grid", bus=grid.bus())
    for bus in range(1, buses):
        parent = bus - 1 if random.random() < 0.8 else int(random.integers(bus))
        grid.line(parent, grid.bus(), length_km=random.uniform(1, 3) / np.sqrt(buses / 20))
        grid.add("load", bus=bus, p_mw=4 / buses, q_mvar=1 / buses)
    chosen = np.linspace(buses - 1, 1, INVERTERS, endpoint=False).astype(int).tolist()
    return grid.save(policy.folder / "grid.json"), chosen


def write_droop(policy):
    """A local policy of `vm - 1` and the sun: a falling line, bent a little by a network of this shape."""
    layers = random_layers([2, *(len(bias) for _, bias in policy.layers)], policy.seed)
    for weights, bias in layers[1:-1]:
        weights[0], bias[0] = np.eye(len(weights[0]))[0], 0
    (first, first_bias), (last, last_bias) = layers[0], layers[-1]
    first[0], first_bias[0] = [1, 0], 1
    last *= 0.05
    last[0, 0], last_bias[0] = -2, 2
    return save_dense(policy.folder / "droop.onnx", layers, final="Tanh")


def write_grid(policy, buses):
    """The voltage band at rest, and a rule of signs, for inverters that each run `write_droop`'s policy."""
    (grid, chosen), model = write_grid_file(policy, buses), write_droop(policy)
    policies = "".join(
        f"""  - model: {model.name}
    inputs: {{vm_{bus}: {{normalize: {{mean: 1, std: 0.2}}}}, pv{bus}: {{}}}}
    outputs: {{q{bus}: {{scale: 0.4}}}}
"""
        for bus in chosen
    )

    def for_each(entry):
        return "{" + ", ".join(entry.replace("N", str(bus)) for bus in chosen) + "}"

    return policy.write(
        "spec.yaml",
        f"""policies:
{policies}plant:
  grid: {{file: {grid.name}, loads: [0.2, 1], inject: {for_each("N: {p: pvN, q: nowN}")}}}
  states: {for_each("pvN: [0, 1], nowN: [-0.41, 0.41]")}
  next: {for_each("nowN: nowN + 0.3*(qN - nowN)")}
properties:
  - {{name: no overvoltage, at_rest: max(vm_1..vm_{buses - 1}) <= 1.07}}
  - {{name: no undervoltage, at_rest: min(vm_1..vm_{buses - 1}) >= 0.9}}
  - {{name: absorbs, when: vm_{chosen[0]} >= 1.02, then: q{chosen[0]} < 0}}
""",
    )
