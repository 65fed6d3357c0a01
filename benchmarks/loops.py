"""Decides the closed loops of the reference data beside the yardstick, and certifies and rechecks each proof.

    VERIFIER_CORPUS=DIR python -m benchmarks.loops [NAME ...] [--jobs 1] [--timeout 150]

The times are on the wall clock, without loading the spec, imports and compilation. The yardstick always has
one core. The last line shows how the time grows with the horizon.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import verifier
from verifier.core.encodings.obligations import Obligations, check_obligation
from verifier.core.query.query import Query
from verifier.reach.search import certify_reach
from verifier.runtime.budget import Budget

QUICK_SECONDS = 2
"""A quicker run is repeated, and the best of three counts."""


def best_of(action):
    times = []
    while len(times) < 3 and not (times and min(times) > QUICK_SECONDS):
        began = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - began)
    return result, min(times)


def yardstick_seconds(corpus, path, timeout):
    """Returns None if it leaves the spec open."""
    command = [sys.executable, corpus / "yardsticks/reach_sets.py", path, str(timeout)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return None if "open" in output else float(re.search(r"seconds=(\S+)", output)[1])


def recheck_seconds(spec, result, jobs):
    """Returns the leaves of the certificates for reachable sets, and the time to check them."""
    leaves, seconds, budget = 0, 0.0, Budget.start(jobs=jobs)
    for prop, outcome in zip(spec.properties, result.properties, strict=True):
        obligations = Obligations(spec, prop).for_verdict(outcome.verdict, outcome.plan) if outcome else ()
        for query in (query for _, make in obligations if not isinstance(query := make(), Query)):
            certificate = certify_reach(query, budget)
            began = time.perf_counter()
            leaves += check_obligation(query, certificate, budget).leaves
            seconds += time.perf_counter() - began
    return leaves, seconds


def with_horizon(spec, steps):
    return replace(
        spec, properties=tuple(replace(p, kind=replace(p.kind, steps=steps)) for p in spec.properties)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="a spec in the corpus's loops/")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=150.0, metavar="SECONDS")
    parser.add_argument("--yardstick-timeout", type=float, default=60.0, metavar="SECONDS")
    options = parser.parse_args()
    if not os.environ.get("VERIFIER_CORPUS"):
        parser.error("set VERIFIER_CORPUS to the folder that holds loops/")
    corpus = Path(os.environ["VERIFIER_CORPUS"])
    sys.stdout.reconfigure(line_buffering=True)

    def timed(spec):
        return best_of(lambda: verifier.check(spec, jobs=options.jobs, timeout=options.timeout))

    pendulum = verifier.load_spec(corpus / "loops/pendulum_sac.yaml")
    timed(pendulum)
    print(f"{'spec':28} {'verdicts':15}  seconds yardstick  ratio leaves  recheck")
    for name in options.names or sorted(path.stem for path in corpus.glob("loops/*.yaml")):
        spec = verifier.load_spec(path := corpus / f"loops/{name}.yaml")
        result, seconds = timed(spec)
        other = yardstick_seconds(corpus, path, options.yardstick_timeout)
        leaves, recheck = recheck_seconds(spec, result, options.jobs)
        verdicts = ",".join(each.verdict.value for each in result.properties)
        beside = f"{'open':>9} {'':6}" if other is None else f"{other:9.3f} {seconds / max(other, 1e-3):6.2f}"
        print(f"{name:28} {verdicts:15} {seconds:8.3f} {beside} {leaves:6} {recheck:8.3f}")
    short, long = (timed(with_horizon(pendulum, steps))[1] for steps in (200, 2000))
    print(f"pendulum_sac over 2,000 steps takes {long / short:.1f} times as long as over 200")


if __name__ == "__main__":
    main()
