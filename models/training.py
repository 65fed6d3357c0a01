"""The command line that the training scripts share."""

import argparse
from pathlib import Path

import torch


def start_training(description, steps, output):
    """Returns the options, and keeps torch to one thread so that a seed repeats."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--output", type=Path, default=output)
    torch.set_num_threads(1)
    return parser.parse_args()
