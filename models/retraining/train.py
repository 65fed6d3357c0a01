"""Trains SAC on Pendulum-v1, goes on training it, and exports the actor after each round.

    pip install ".[train]"
    python models/retraining/train.py FOLDER

The run is seeded and uses one thread. Other library versions or processors may still give other weights.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

FIRST_STEPS, FURTHER_STEPS, ROUNDS = 7000, 200, 10


def export(agent, path):
    """The file is the bare network. Normalisation, tanh and rescaling are left to the spec."""
    actor = torch.nn.Sequential(agent.actor.latent_pi, agent.actor.mu)
    names = {"input_names": ["observation"], "output_names": ["mean"]}
    torch.onnx.export(actor, (torch.zeros(1, 3),), path, opset_version=17, dynamo=False, **names)


def export_error(agent, normalizer, path, mean, std):
    """The largest distance between SB3's action and the file's, with the steps that the spec declares."""
    states = np.random.default_rng(0).uniform([-1, -1, -8], [1, 1, 8], (500, 3))
    session = onnxruntime.InferenceSession(path)
    feeds = np.float32(np.clip((states - mean) / std, -10, 10))
    ours = [2 * np.tanh(session.run(None, {"observation": feed[None]})[0][0]) for feed in feeds]
    return np.abs(ours - agent.predict(normalizer.normalize_obs(states), deterministic=True)[0]).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    normalizer = VecNormalize(make_vec_env("Pendulum-v1", seed=0), norm_reward=False)
    sizes = {"net_arch": {"pi": [32, 32], "qf": [64, 64]}}
    agent = SAC("MlpPolicy", normalizer, learning_rate=2e-3, batch_size=128, policy_kwargs=sizes, seed=0)
    agent.learn(FIRST_STEPS)

    # Frozen statistics keep one spec right for every later model.
    normalizer.training = False
    mean, std = normalizer.obs_rms.mean, np.sqrt(normalizer.obs_rms.var + normalizer.epsilon)
    print(json.dumps({"mean": mean.tolist(), "std": std.tolist()}))
    for number in range(ROUNDS):
        path = folder / f"round{number}.onnx"
        export(agent, path)
        judge = VecNormalize(make_vec_env("Pendulum-v1", 10, seed=1), training=False, norm_reward=False)
        judge.obs_rms = normalizer.obs_rms
        error = export_error(agent, normalizer, path, mean, std)
        print(f"{path.name}: return {evaluate_policy(agent, judge)[0]:.0f}, export error {error:.1e}")
        agent.learn(FURTHER_STEPS, reset_num_timesteps=False)


if __name__ == "__main__":
    main()
