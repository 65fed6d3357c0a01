"""Logs the plain policy through the training year, for its repair: python -m models.voltage.log"""

import numpy as np

from models.voltage import grid
from models.voltage.evaluate import HERE, file_policy, run_year
from models.voltage.scenario import TRAINING_SEED, make_year

EVERY = 499  # minutes; no divisor of a day, so all times of day come up


def main():
    voltages = run_year(make_year(TRAINING_SEED), file_policy(HERE / "plain.onnx"))[0]
    header = ",".join(grid.NAMES)
    np.savetxt(HERE / "plain_trace.csv", voltages[::EVERY], "%.5f", ",", header=header, comments="")


if __name__ == "__main__":
    main()
