"""Distils the teacher, compares tree shapes, and writes the shipped tree: python -m models.heat_pump.study"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

import verifier
from models.export import runner
from models.heat_pump import building
from models.heat_pump.environment import TEST_DAYS, TRAINING_DAYS, HeatPump
from verifier.surrogate.dagger import dagger
from verifier.surrogate.export import save_tree
from verifier.surrogate.training import Recipe, train_tree

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
INPUTS = ["hour", "zone", "outside", "lower_bound"]
SIZES = [3, 7, 15, 31]
METHODS = {
    "full, as published": {"shape": "full", "refine": False},
    "asymmetric, as published": {"refine": False},
    "asymmetric, refined (default)": {},
}
TICKS = [0, -2, -5, -10, -20, -50, -100, -200]
COLOURS = ["#e69f00", "#56b4e9", "#009e73"]


class Study:
    def __init__(self):
        self.house = HeatPump()
        self.spec = verifier.load_spec(ROOT / "specs/heat_pump.yaml")
        scores = runner(HERE / "teacher.onnx")
        self.teacher = lambda state: building.LEVELS[scores(state[None]).argmax()]
        self.log = self.run(self.teacher, TRAINING_DAYS)
        self.points = np.column_stack([self.log[name] for name in INPUTS])

    def run(self, policy, days):
        hours = slice(24 * days.start, 24 * days.stop)
        weather = self.house.outside[hours], self.house.irradiance[hours]
        return building.simulate(lambda state: np.ravel(policy(state))[0], hours.start, *weather)

    def daily(self, policy, days=TEST_DAYS):
        return self.run(policy, days).reward.reshape(-1, 24).sum(axis=1)

    def report(self, name, policy):
        test, training = self.run(policy, TEST_DAYS), self.daily(policy, TRAINING_DAYS).mean()
        figures = f"{24 * test.reward.mean():.2f} | {test.discomfort.sum():.1f} | {test.cost.sum():.3f}"
        print(f"| {name} | {training:.2f} | {figures} |")


def compare_shapes(study, seeds, pictures):
    """The paper's figures 2 and 3. Every tree learns from the teacher's two training months alone."""
    figure, teacher = Figure((9, 3.6), layout="constrained"), study.daily(study.teacher)
    by_day, by_seed = figure.subplots(1, 2)
    for place, ((name, options), colour) in enumerate(zip(METHODS.items(), COLOURS, strict=True)):
        trees = [
            [
                train_tree(study.spec, Recipe(size, seed=seed, **options), study.points)
                for seed in range(seeds)
            ]
            for size in SIZES
        ]
        rewards = np.array([[study.daily(tree) for tree in row] for row in trees])
        means = rewards.mean(axis=2)
        cells = (f"{np.median(row):.2f} ({row.min():.2f} to {row.max():.2f})" for row in means)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        style = {"widths": 0.22, "patch_artist": True, "manage_ticks": False}
        style |= {"boxprops": {"facecolor": colour}, "medianprops": {"color": "black"}}
        style |= {"positions": np.arange(len(SIZES)) + (place - 1) * 0.26, "flierprops": {"markersize": 2}}
        by_day.boxplot(rewards.reshape(len(SIZES), -1).T, **style)
        by_seed.boxplot(means.T, **style)
        if name == "asymmetric, as published":
            save_tree(trees[SIZES.index(7)][0], pictures / "heat-pump-tree-7.svg")
    by_day.boxplot([teacher], **style | {"positions": [len(SIZES)], "boxprops": {"facecolor": "0.8"}})
    line = by_seed.axhline(teacher.mean(), color="0.3", linestyle="--", linewidth=1, label="teacher")
    by_day.set_xticks(range(len(SIZES) + 1), [*SIZES, "teacher"])
    by_day.set(title="Each held-out day", xlabel="decision nodes", ylabel="daily reward")
    by_seed.set_xticks(range(len(SIZES)), SIZES)
    by_seed.set(title=f"Mean of the 14 days, over {seeds} seeds", xlabel="decision nodes")
    for axes in (by_day, by_seed):
        axes.set_yscale("symlog", linthresh=2, linscale=0.25)
        axes.set_yticks(TICKS, TICKS)
        axes.set_ylim(-300, 0)
    patches = [Patch(color=colour, label=name) for name, colour in zip(METHODS, COLOURS, strict=True)]
    figure.legend(handles=[*patches, line], loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(pictures / "heat-pump-rewards.png", dpi=100)


def certified_tree(study, nodes):
    """DAgger on the training months, then repair until the comfort rules are proved."""
    driven = dagger(study.spec, study.house, Recipe(nodes), rounds=3, steps=24 * 7 * 20)
    result = verifier.distill(study.spec, nodes, points=driven.points, repair=True, jobs=1)
    if not result.check:
        raise SystemExit("The repaired tree does not meet the comfort rules.")
    return result.tree


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="for the comparison of shapes; 0 skips it")
    parser.add_argument("--nodes", type=int, default=15)
    parser.add_argument("--output", type=Path, default=HERE)
    parser.add_argument("--pictures", type=Path, default=ROOT / "docs/img")
    options, study = parser.parse_args(), Study()
    if options.seeds:
        compare_shapes(study, options.seeds, options.pictures)
    tree = certified_tree(study, options.nodes)
    for path in (options.output / "tree.json", options.output / "tree.onnx"):
        save_tree(tree, path)
    save_tree(tree, options.pictures / "heat-pump-tree.svg")
    print("| controller | training months | held-out days | discomfort, K·h | cost, €/m² |")
    study.report("thermostat at 21.5 °C", lambda state: float(state[1] < 21.5))
    study.report("teacher", study.teacher)
    study.report(f"tree of {tree.decision_nodes} nodes", tree)
    for name, log in (("training", study.log), ("held_out", study.run(study.teacher, TEST_DAYS))):
        header = ",".join(log.dtype.names)
        np.savetxt(options.output / f"trace_{name}.csv", log, "%.6g", ",", header=header, comments="")


if __name__ == "__main__":
    main()
