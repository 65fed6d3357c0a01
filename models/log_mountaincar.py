"""Runs mountaincar.onnx in MountainCarContinuous-v0 and logs it to mountaincar_trace.csv beside this file.

pip install gymnasium
python models/log_mountaincar.py
"""

import argparse
import csv
import itertools
from pathlib import Path

import gymnasium
import onnxruntime

HERE = Path(__file__).parent


def rows(episodes):
    """Each row has an observation, the policy's action on it, and the reward for that action."""
    session = onnxruntime.InferenceSession(HERE / "mountaincar.onnx")
    environment = gymnasium.make("MountainCarContinuous-v0")
    for episode in range(episodes):
        state, _ = environment.reset(seed=episode)
        for step in itertools.count():
            force = session.run(None, {"state": state[None]})[0][0]
            following, reward, at_goal, out_of_time, _ = environment.step(force)
            yield [episode, step, *state, f"{force[0]:.4f}", f"{reward:.4f}"]
            if at_goal or out_of_time:
                break
            state = following


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument("--output", type=Path, default=HERE / "mountaincar_trace.csv")
    options = parser.parse_args()
    with options.output.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["episode", "step", "position", "velocity", "force", "reward"])
        writer.writerows(rows(options.episodes))


if __name__ == "__main__":
    main()
