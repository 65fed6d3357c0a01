"""What each job is compared with: a name, and a function to time. All run on one core."""

import os
import subprocess
import sys

import numpy as np

from benchmarks.timing import import_yardstick

SAMPLED_POINTS = 100_000
MOST_SPLIT_INPUTS = 20
"""With more, the yardstick for proofs takes minutes."""


def _yardstick(name, policy):
    """None without the corpus, or for a network that the yardsticks cannot read."""
    if "VERIFIER_CORPUS" in os.environ and policy.is_plain:
        return import_yardstick(name, policy.folder.parent / "yardsticks")
    return None


def _session(policy):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(policy.model, options, providers=["CPUExecutionProvider"])


def starting_python():
    return "starting Python", lambda: subprocess.run([sys.executable, "-c", ""], check=True)


def loading(policy):
    return "loading in onnxruntime", lambda: _session(policy)


def sampling(policy):
    points = policy.points(SAMPLED_POINTS).astype(np.float32)
    return f"{SAMPLED_POINTS:,} points in onnxruntime", lambda: _session(policy).run(None, {"x": points})


def proving(policy, claims):
    if policy.inputs > MOST_SPLIT_INPUTS or not (yardstick := _yardstick("prove_boxes", policy)):
        return sampling(policy)
    queries = [policy.write_query(claim, number) for number, claim in enumerate(claims)]
    return "prove_boxes.py", lambda: [yardstick.decide(policy.model, query) for query in queries]


def counting(policy):
    # The yardstick needs hyperplanes in general position.
    if "unbiased" in policy.traits or not (yardstick := _yardstick("count_regions", policy)):
        return sampling(policy)
    corner = np.full(policy.inputs, policy.radius)
    return "count_regions.py", lambda: yardstick.timed_count(policy.layers, -corner, corner)


def reading(trace):
    return "numpy.loadtxt", lambda: np.loadtxt(trace, delimiter=",", skiprows=1)


def printing_weights(policy):
    def write():
        for weights, _ in policy.layers:
            np.savetxt(policy.folder / "weights.txt", weights)

    return "numpy.savetxt of the weights", write


def fitting_cart(policy, samples, nodes):
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    points = policy.points(samples)
    scores = policy.scores(points)
    kind, answers = DecisionTreeRegressor, scores
    if "argmax" in policy.traits:
        kind, answers = DecisionTreeClassifier, scores.argmax(axis=1)
    return "scikit-learn's CART", lambda: kind(max_leaf_nodes=nodes + 1, random_state=0).fit(points, answers)
