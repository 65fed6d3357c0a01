"""Each bus's weight in the region where a policy spends most of a year: python -m models.voltage.gains"""

import numpy as np
import onnx

import verifier
from models.voltage import grid
from models.voltage.evaluate import HERE, SPEC, file_policy, run_year
from models.voltage.scenario import TEST_SEED, make_year


def active_neurons(path, voltages):
    """Whether each hidden neuron is active, [minute, neuron], from the tensors that export.py names."""
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
    first = (voltages - stored["centre"]) / stored["half_range"] @ stored["weight1"].T + stored["bias1"]
    second = first.clip(0) @ stored["weight2"].T + stored["bias2"]
    return np.hstack([first, second]) > 0


def busiest_point(path, voltages):
    """The mean of the minutes in the busiest region. It lies in that region, because regions are convex."""
    on = active_neurons(path, voltages)
    _, regions, visits = np.unique(on @ 2 ** np.arange(on.shape[1]), return_inverse=True, return_counts=True)
    print(f"\n{path.stem}: {len(visits)} regions, the busiest in {visits.max() / len(on):.0%} of the year")
    return dict(zip(grid.NAMES, voltages[regions == visits.argmax()].mean(axis=0).tolist(), strict=True))


def main():
    year = make_year(TEST_SEED)
    for path in (HERE / "plain.onnx", HERE / "certified.onnx"):
        point = busiest_point(path, run_year(year, file_policy(path))[0])
        print("at", " ".join(f"{name}={value:.4f}" for name, value in point.items()))
        print(f"| | {' | '.join(grid.NAMES)} | sum |")
        for name, law in verifier.explain(SPEC, point, model=path, jobs=1).outputs.items():
            for label, gains in (("weight", law.gains), ("gain", law.squashed_gains)):
                cells = (f"{gain:.1f}" for gain in (*gains.values(), sum(gains.values())))
                print(f"| {name}, {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
