"""Trains the plain policy, on its reward alone: python -m models.voltage.train"""

from pathlib import Path

import gymnasium
import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from models.export import export_dense
from models.training import start_training
from models.voltage.environment import VoltageControl
from models.voltage.scenario import TRAINING_SEED, make_year

HIDDEN_LAYERS = [16, 16]
CENTRE, HALF_RANGE = np.ones(10, np.float32), np.full(10, 0.03125, np.float32)


def train(seed, steps):
    year = make_year(TRAINING_SEED)

    def scaled():
        space = gymnasium.spaces.Box(-np.inf, np.inf, (10,))
        return gymnasium.wrappers.TransformObservation(
            VoltageControl(year), lambda voltages: (voltages - CENTRE) / HALF_RANGE, space
        )

    agent = SAC(
        "MlpPolicy",
        DummyVecEnv([scaled] * 8),
        learning_rate=2e-3,
        learning_starts=4000,
        gamma=0.7,
        ent_coef=0.003,
        policy_kwargs={"net_arch": {"pi": HIDDEN_LAYERS, "qf": [64, 64]}},
        seed=seed,
        device="cpu",
    )
    actor = agent.learn(steps).actor
    return [*actor.latent_pi, actor.mu]


def export(modules, path):
    export_dense(modules, CENTRE, HALF_RANGE, path, input_name="voltages", output_name="raw_setpoints")


def main():
    options = start_training(__doc__, 64_000, Path(__file__).with_name("plain.onnx"))
    export(train(options.seed, options.steps), options.output)


if __name__ == "__main__":
    main()
