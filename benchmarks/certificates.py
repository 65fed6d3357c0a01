"""Certifies and rechecks every `unsat` of some of VNN-COMP's benchmarks, beside the plain run.

    VERIFIER_CORPUS=DIR python benchmarks/certificates.py [SET ...] [--every N] [--mutants N]

Times are CPU seconds on one core, without loading and compilation. Each of the three runs gets a freshly
loaded model. The exit status is 1 if a certificate is missing or rejected, a false claim is accepted, or
ACAS Xu misses a target.
"""

import argparse
import csv
import os
import sys
import time
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from verifier.certificate.recheck import recheck
from verifier.core.certificate.format import Certificate, RejectedError
from verifier.core.certificate.statement import fingerprint
from verifier.core.certificate.witness import is_counterexample
from verifier.core.query.formula import loosened
from verifier.network.onnx_io.model import load_model
from verifier.prover.decide import decide
from verifier.prover.recording import certify
from verifier.runtime.budget import Budget
from verifier.spec.vnnlib.version1 import load_assertions

SETS = ["acasxu", "rl_benchmarks", "tll", "collins_rul", "ml4acopf", "pensieve"]
MOST_TO_CERTIFY, MOST_TO_RECHECK = 1.5, 10


def queries_of(folder, row):
    return load_assertions(folder / row["vnnlib"], load_model(folder / row["onnx"]).network).queries()


def timed(function, *arguments):
    start = time.process_time()
    return [*map(function, *arguments)], time.process_time() - start


def measure(folder, row):
    """The three times, the leaves and the bytes; and the certificates."""
    _, plain = timed(lambda query: decide(query, Budget(), explain=False), queries_of(folder, row))
    made, making = timed(lambda query: certify(query, Budget(), explain=False), queries_of(folder, row))
    files = [own.certificate or b"" for own in made]
    checked, checking = timed(
        lambda query, file: recheck(query, file, may_be_vacuous=True), queries_of(folder, row), files
    )
    return [plain, making, checking, sum(own.leaves for own in checked), sum(map(len, files))], files


def falsified(query):
    """The query with its limits tightened, by doubling, until a counterexample replays; or None."""
    for power in range(-14, 12):
        tighter = replace(query, then=loosened(query.then, -(Fraction(2) ** power)))
        decision = decide(tighter, Budget.start(2, jobs=1), explain=False)
        if decision.point is not None and is_counterexample(tighter, decision.point):
            return tighter
    return None


def accepted_mutants(query, file, count, random):
    """Offers a false query the certificate, then damaged copies, all with matching hashes."""
    proof, accepted = replace(Certificate.from_bytes(file), query=fingerprint(query)), 0
    for mutant in range(count):
        steps = bytearray(proof.steps)
        for _ in range(min(mutant, 3) if steps else 0):
            steps[random.integers(len(steps))] = random.integers(random.choice([11, 256]))
        try:
            recheck(query, replace(proof, steps=bytes(steps)).to_bytes(), may_be_vacuous=True)
            accepted += 1
        except RejectedError:
            pass
    return accepted


def run(folder, options):
    with (folder / "expected.csv").open() as stream:
        rows = [row for row in csv.DictReader(stream) if row["verdict"] == "unsat"][:: options.every]
    measure(folder, rows[0])
    table, offered, accepted, random = [], 0, 0, np.random.default_rng(0)
    for row in rows:
        try:
            figures, files = measure(folder, row)
        except RejectedError as error:
            print(f"  {row['onnx']} {row['vnnlib']}: {error}")
            continue
        table.append(figures)
        if options.mutants and (false := falsified(queries_of(folder, row)[0])):
            offered += options.mutants
            accepted += accepted_mutants(false, files[0], options.mutants, random)
    table = np.array(table)
    plain, making, checking, leaves, size = table.sum(axis=0)
    worst = (table[:, 1:3] / table[:, :1]).max(axis=0)
    print(f"{folder.name}: {len(table)} of {len(rows)} unsat certified and rechecked")
    print(f"  plain   {plain:7.2f} s")
    print(f"  certify {making:7.2f} s  {making / plain:.2f}x, at worst {worst[0]:.2f}x")
    print(f"  recheck {checking:7.2f} s  {checking / plain:.2f}x, at worst {worst[1]:.2f}x")
    print(
        f"  {leaves:,.0f} leaves in {size / 1e6:.2f} MB;"
        f" median file {np.median(table[:, 4]) / 1e3:.1f} kB, largest {table[:, 4].max() / 1e3:,.0f} kB"
    )
    if options.mutants:
        print(f"  {accepted} of {offered} certificates for a false limit accepted")
    is_quick = making <= MOST_TO_CERTIFY * plain and checking <= MOST_TO_RECHECK * plain
    return len(table) == len(rows) and not accepted and (is_quick or folder.name != "acasxu")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", default=SETS, metavar="SET", help="a folder of vnncomp/")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth instance")
    parser.add_argument("--mutants", type=int, default=0, metavar="N", help="false certificates per instance")
    options = parser.parse_args()
    if not os.environ.get("VERIFIER_CORPUS"):
        parser.error("set VERIFIER_CORPUS to the folder that holds vnncomp/")
    corpus = Path(os.environ["VERIFIER_CORPUS"], "vnncomp")
    outcomes = [run(corpus / name, options) for name in options.sets]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
