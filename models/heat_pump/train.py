"""Trains the DQN teacher: python -m models.heat_pump.train"""

import copy
from pathlib import Path

import gymnasium
import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from models.export import export_dense
from models.heat_pump.environment import HeatPump
from models.training import start_training

CENTRE = np.array([11.5, 21, 1, 18], np.float32)
HALF_RANGE = np.array([7, 1.5, 5, 3], np.float32)
CHECKPOINTS = 20


def environments(count):
    house = HeatPump()

    def scaled():
        space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
        return gymnasium.wrappers.TransformObservation(
            copy.deepcopy(house), lambda state: (state - CENTRE) / HALF_RANGE, space
        )

    return VecMonitor(DummyVecEnv([scaled] * count))


def train(seed, steps):
    """Keeps the checkpoint that does best on 16 fixed weeks of the training months."""
    judge = environments(16)
    agent = DQN(
        "MlpPolicy",
        environments(8),
        learning_rate=1e-3,
        batch_size=256,
        gamma=0.97,
        n_steps=3,
        train_freq=1,
        learning_starts=5000,
        target_update_interval=2000,
        exploration_fraction=0.3,
        exploration_final_eps=0.03,
        policy_kwargs={"net_arch": [64, 64]},
        seed=seed,
        device="cpu",
    )
    checkpoints = []

    def keep_checkpoint(*_):
        if agent.num_timesteps >= (len(checkpoints) + 1) * steps / CHECKPOINTS:
            judge.seed(seed)
            checkpoints.append((evaluate_policy(agent, judge, 16)[0] / 7, copy.deepcopy(agent.q_net.q_net)))
            print(f"step {agent.num_timesteps}: daily reward {checkpoints[-1][0]:.2f}", flush=True)
        return True

    agent.learn(steps, keep_checkpoint)
    return max(checkpoints, key=lambda checkpoint: checkpoint[0])[1]


def main():
    options = start_training(__doc__, 240_000, Path(__file__).with_name("teacher.onnx"))
    network = train(options.seed, options.steps)
    export_dense(network, CENTRE, HALF_RANGE, options.output, input_name="state", output_name="q_values")


if __name__ == "__main__":
    main()
