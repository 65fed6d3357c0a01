"""Retrains the plain policy on the verifier's counterexamples until its spec holds.

    python -m models.voltage.retrain

Each round checks the exported file, adds the counterexamples to a pool, and takes gradient steps. The loss
keeps the policy near the plain one on a simulated year, and penalises breaking the spec around the pool's
points and at random ones. The penalties only steer the training: what counts is the verifier's verdict.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import onnx
import torch

import verifier
from models.voltage import grid, monitor
from models.voltage.evaluate import SPEC, file_policy, run_year
from models.voltage.scenario import TRAINING_SEED, make_year
from models.voltage.train import CENTRE, HALF_RANGE, export

HERE = Path(__file__).parent
SPREAD = torch.tensor(monitor.SPREAD).float()
ROOM = 0.06  # MW or Mvar by which training tightens each limit
BATCH = 256
STEPS_PER_ROUND = 1500
PENALTY = 100.0
SWAY_COST = 0.01
"""Of the other buses' sway over the outputs. A year hardly tells the buses apart, but the spec does."""
PER_MW, PER_MVAR, UNCONTROLLED, LEEWAY = 0.0105, 0.0215, (0.935, 1.035), 0.004
"""Bus 5's voltage, roughly and in pu, for a penalty on steps that leave the band. No proof uses these."""
SWITCH_NOISE = 0.05
"""Gains are penalised as if neurons this close to zero could be on or off, to reach thin regions too."""


class Policy(torch.nn.Module):
    def __init__(self, path):
        super().__init__()
        stored = {
            tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
            for tensor in onnx.load(path).graph.initializer
        }
        self.layers = torch.nn.ModuleList()
        for number in (1, 2, 3):
            weight, bias = stored[f"weight{number}"], stored[f"bias{number}"]
            self.layers.append(torch.nn.Linear(*weight.T.shape))
            self.layers[-1].load_state_dict({"weight": weight, "bias": bias})

    def sums(self, voltages):
        """Each layer's values before its activation."""
        sums = [self.layers[0]((voltages - torch.tensor(CENTRE)) / torch.tensor(HALF_RANGE))]
        for layer in self.layers[1:]:
            sums.append(layer(sums[-1].relu()))
        return sums

    def forward(self, voltages):
        """The setpoints before their clip, and the slopes [points, 2, inputs] before and after the tanh."""
        *hidden, raw = self.sums(voltages)
        switches = [sums + SWITCH_NOISE * torch.randn_like(sums) > 0 for sums in hidden]
        squashed, raw_slopes = raw.tanh(), self.layers[-1].weight
        for layer, on in zip(self.layers[-2::-1], switches[::-1], strict=True):
            raw_slopes = (raw_slopes * on[:, None]) @ layer.weight
        raw_slopes, scale = raw_slopes / torch.tensor(HALF_RANGE), torch.tensor(grid.SCALE).float()
        slopes = raw_slopes * (scale * (1 - squashed**2))[..., None]
        return scale * squashed + torch.tensor(grid.OFFSET).float(), raw_slopes, slopes


def shortfall(policy, voltages):
    """By how much the points miss the spec's properties, and then the band, each roughly in MW or Mvar."""
    setpoints, raw_slopes, slopes = policy(voltages)
    v, p, q = voltages[:, grid.OWN], setpoints[:, 0], setpoints[:, 1]
    limited = q.clamp(grid.LOWEST[1], grid.HIGHEST[1])
    curve = torch.tensor(monitor.volt_var_curve(v)).float()
    in_band, moved = (v - 1).abs() <= 0.051, monitor.SENSOR_ERROR * slopes.abs().sum(dim=2)
    pull = PER_MVAR * limited - v
    highest = v + grid.RESPONSE * (UNCONTROLLED[1] + PER_MW * p + pull) + LEEWAY
    lowest = v + grid.RESPONSE * (UNCONTROLLED[0] + pull) - LEEWAY
    misses = [
        (v - 1).abs().le(0.021) * (3.6 + ROOM - p),
        v.le(0.981) * (3.2 + ROOM - p),
        v.ge(1.079) * (p - 2 + ROOM),
        torch.hypot(p, limited) - 4 + ROOM / 3,
        v.ge(1.029) * (q + ROOM),
        v.le(0.971) * (ROOM - q),
        (limited - curve).abs() - 0.4 + ROOM,
        (raw_slopes[:, 1, grid.OWN] + 2) / 20,
        (-slopes[:, 1, grid.OWN] - 50) / 50,
        v.ge(1.018) * (raw_slopes[:, 0, grid.OWN] + 2) / 20,
        v.ge(1.018) * (-slopes[:, 0, grid.OWN] - 100) / 100,
        2 * (moved[:, 1] - 0.15),
        2 * (moved[:, 0] - 0.3),
        in_band * ((highest - 1.05) * 100 + ROOM),
        in_band * ((0.95 - lowest) * 100 + ROOM),
    ]
    sway = (raw_slopes.abs() * SPREAD).sum(dim=(1, 2))
    return (torch.stack(misses).relu().sum(dim=0) + SWAY_COST * sway).mean()


def into_domain(voltages):
    own = voltages[:, [grid.OWN]].clamp(0.9, 1.1)
    return voltages.clamp(own - SPREAD, own + SPREAD).clamp(0.9, 1.1)


def random_points():
    """Half of each bus's values lie on the domain's faces, where a policy is at its worst."""
    return into_domain(0.9 + 0.2 * torch.rand(BATCH, 1) + SPREAD * (4 * torch.rand(BATCH, 10) - 2))


def improve(policy, pool, visited, wanted, rate):
    optimiser = torch.optim.AdamW(policy.parameters(), rate, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS_PER_ROUND)
    for _ in range(STEPS_PER_ROUND):
        near = pool[torch.randint(len(pool), (BATCH,))]
        near = into_domain(near + 0.004 * torch.rand(BATCH, 1) ** 2 * torch.randn(BATCH, 10))
        rows = torch.randint(len(visited), (BATCH,))
        loss = (policy(visited[rows])[0] - wanted[rows]).square().mean()
        loss += PENALTY * shortfall(policy, torch.cat([near, random_points()]))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--start", type=Path, default=HERE / "plain.onnx")
    parser.add_argument("--output", type=Path, default=HERE / "certified.onnx")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(options.seed)
    logged = run_year(make_year(TRAINING_SEED), file_policy(options.start))
    visited, wanted = (torch.tensor(column).float() for column in logged[:2])
    policy, pool = Policy(options.start), []
    with tempfile.TemporaryDirectory() as folder:
        candidate = Path(folder) / "certified.onnx"
        for number in range(options.rounds + 1):
            export(policy.layers, candidate)
            result = verifier.check(SPEC, model=candidate, timeout=30, jobs=1, seed=options.seed)
            failed = [entry for entry in result.properties if entry.verdict is not verifier.Verdict.HOLDS]
            print(
                f"round {number}:", [f"{entry.name}: {entry.verdict.value}" for entry in failed], flush=True
            )
            if result:
                shutil.copyfile(candidate, options.output)
                return
            found = [entry.counterexample.inputs for entry in failed if entry.counterexample]
            pool += [[inputs[name] for name in grid.NAMES] for inputs in found]
            improve(policy, torch.tensor(pool), visited, wanted, 0.01 / (1 + number))
    raise SystemExit("The spec still does not hold, so nothing was written.")


if __name__ == "__main__":
    main()
