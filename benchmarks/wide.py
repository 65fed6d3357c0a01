"""Times the prover on policies with many inputs, on one core: 30 queries on boxes of growing radius.

    VERIFIER_CORPUS=DIR python benchmarks/wide.py [--only REGEX] [--moved SEED] [--deployed] [--certify]
                                                  [--bounds SCALE]

Times are the processor's, and leave out imports and compilation.
"""

import argparse
import csv
import os
import re
import time
from dataclasses import replace
from fractions import Fraction
from functools import cache
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from verifier.certificate.recheck import recheck
from verifier.core.network.evaluate import evaluate
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Atom
from verifier.core.query.query import Arithmetic, Query, Verdict
from verifier.network.onnx_io.model import load_model
from verifier.prover.decide import decide
from verifier.prover.margins import MarginObjective
from verifier.prover.ranges import bracket
from verifier.prover.recording import certify
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.budget import Budget
from verifier.spec.vnnlib.version1 import load_assertions


def highest_found(network, domain, sign):
    goal = Atom((((network.output, 0), Fraction(sign)),), Fraction(0), strict=False)
    points = MarginObjective(network.input, WitnessChecker(domain, goal, TRUE, False), 0).maximise(
        [], Budget()
    )
    return float((sign * evaluate([network.output], points)[0]).max())


def moved(query, network, random):
    """Moves the box by up to five radii, and puts a limit a tenth of the range beyond one of its extremes."""
    low, high = query.domain.outer_box
    shift, sign = random.uniform(-2.5, 2.5, len(low)) * (high - low), int(random.choice([-1, 1]))
    domain = Domain(*(tuple(map(Fraction, (end + shift).tolist())) for end in (low, high)))
    highest, lowest = highest_found(network, domain, sign), -highest_found(network, domain, -sign)
    limit = Fraction(highest + (highest - lowest) / 10)
    then = Atom((((network.output, 0), Fraction(-sign)),), limit, strict=False)
    return Query(network.input, domain, then, arithmetic=query.arithmetic)


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def run(query, timeout, certifies):
    """Returns whether it is proved, and a line about it."""
    decision, seconds = timed(decide, query, Budget.start(timeout, jobs=1), explain=False)
    line = f"{decision.verdict.value:9}{seconds:6.2f} s"
    if certifies and decision.verdict is Verdict.HOLDS:
        certified, seconds = timed(certify, query, Budget.start(3 * timeout, jobs=1), explain=False)
        line += f"   certified in {seconds:.2f} s"
        if certified.certificate:
            _, seconds = timed(
                recheck, query, certified.certificate, budget=Budget.start(jobs=1), may_be_vacuous=True
            )
            line += f", {len(certified.certificate) / 1e3:.0f} kB, rechecked in {seconds:.2f} s"
    return decision.verdict is Verdict.HOLDS, line


def bracket_width(query, network, scale, timeout):
    """Brackets the output on a box so many times as wide. Returns the proved range over the reached one."""
    low, high = query.domain.outer_box
    more = (scale - 1) * (high - low) / 2
    domain = Domain(*(tuple(map(Fraction, end.tolist())) for end in (low - more, high + more)))
    budget = Budget.start(timeout, jobs=1)
    found = bracket(network.input, domain, TRUE, (network.output, 0), query.arithmetic, 0.01, budget)
    return (found.high.proved - found.low.proved) / (found.high.reached - found.low.reached)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", metavar="REGEX", help="of the queries' file names")
    parser.add_argument("--moved", type=int, metavar="SEED", help="use other boxes of the same sizes")
    parser.add_argument("--deployed", action="store_true", help="account for the model's rounding")
    parser.add_argument("--certify", action="store_true", help="also record each proof, and recheck it")
    parser.add_argument("--bounds", type=float, metavar="SCALE", help="bracket the output on wider boxes")
    parser.add_argument("--timeout", type=float, default=10, metavar="SECONDS")
    options = parser.parse_args()
    folder, load = Path(os.environ["VERIFIER_CORPUS"]) / "wide", cache(load_model)
    with (folder / "expected.csv").open() as stream:
        rows = [
            (k, row) for k, row in enumerate(csv.DictReader(stream)) if re.search(options.only, row["vnnlib"])
        ]
    proved = 0
    for number, row in rows:
        network = load(folder / row["onnx"]).network
        [query] = load_assertions(folder / row["vnnlib"], network).queries()
        if options.moved is not None:
            query = moved(query, network, np.random.default_rng([options.moved, number]))
        query = replace(query, arithmetic=Arithmetic.DEPLOYED) if options.deployed else query
        if options.bounds:
            width = bracket_width(query, network, options.bounds, options.timeout)
            print(f"{Path(row['vnnlib']).stem:28}proved range {width:.2f} times the reached one", flush=True)
            continue
        if number == rows[0][0]:
            run(query, 1, options.certify)  # Loads the kernels.
        holds, line = run(query, options.timeout, options.certify)
        proved += holds
        print(f"{Path(row['vnnlib']).stem:28}{line}", flush=True)
    if not options.bounds:
        print(f"{proved} of {len(rows)} proved")


if __name__ == "__main__":
    main()
