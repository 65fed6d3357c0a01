"""Runs VNN-COMP's benchmarks about control and power grids on one core, against the published results.

    VERIFIER_CORPUS=DIR python -m benchmarks.competition [SET ...] [--match TEXT] [--timeout 10]

Each instance loads its model afresh, and that counts towards its time and its time-out. Imports and
compilation do not count, unless `--processes` runs each instance as a command of its own. An instance that
is not solved costs at least the time-out. The exit status is 1 if an answer is wrong.
"""

import argparse
import csv
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

SETS = ["lsnc", "ml4acopf", "tll", "pensieve", "collins_rul"]
NOT_REPLAYED = "sat, but not in onnxruntime"


class Run(NamedTuple):
    verdict: str
    reason: str
    cpu: float
    wall: float


def cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def solve_here(model, query, timeout):
    """Returns the verdict, whether a witness replays, and the reason, as `solve_in_process` does."""
    # Imported late, so that numpy sees the limit of one thread.
    from verifier.checking.vnnlib.version1 import Instance, solve_instances
    from verifier.runtime.budget import Budget

    [result] = solve_instances([Instance(str(model), str(query), timeout)], Budget.start(jobs=1))
    return result.answer.value, result.replays, result.reason


def solve_in_process(model, query, timeout):
    command = [sys.executable, "-m", "verifier", "vnnlib", model, query, "--json", "--jobs", "1"]
    done = subprocess.run([*command, "--timeout", str(timeout)], capture_output=True, text=True, check=False)
    if done.returncode:
        return "error", None, done.stderr.strip()
    result = json.loads(done.stdout)
    return result["verdict"], result.get("replays"), result.get("reason", "")


def timed(solve, folder, row, timeout):
    cpu, wall = cpu_seconds(), time.perf_counter()
    verdict, replays, reason = solve(folder / row["onnx"], folder / row["vnnlib"], timeout)
    verdict = NOT_REPLAYED if replays is False else verdict
    return Run(verdict, reason, cpu_seconds() - cpu, time.perf_counter() - wall)


def warm_up():
    """Loads the kernels, or compiles them."""
    from verifier.compiling import compile_prover

    compile_prover()


def label(row):
    return " ".join(re.sub(r"\.(onnx|vnnlib)(\.gz)?$", "", Path(row[key]).name) for key in ("onnx", "vnnlib"))


def run_set(folder, options):
    """Prints a line for each instance and a summary. Returns the number of wrong answers."""
    with (folder / "expected.csv").open() as stream:
        rows = [row for row in csv.DictReader(stream) if re.search(options.match, label(row))]
    rows = [row for row in rows if options.verdict in (None, row["verdict"])][:: options.every]
    solved = wrong = cpu = wall = published = 0
    for row in rows:
        run = timed(solve_in_process if options.processes else solve_here, folder, row, options.timeout)
        is_solved = run.verdict == row["verdict"] and run.cpu <= options.timeout
        is_wrong = run.verdict in ("sat", "unsat", NOT_REPLAYED) and run.verdict != row["verdict"]
        least = 0 if is_solved else options.timeout
        solved, wrong = solved + is_solved, wrong + is_wrong
        cpu, wall = cpu + max(run.cpu, least), wall + max(run.wall, least)
        published += float(row.get("best_seconds", 0))
        if not (options.quiet and is_solved):
            remark = f"WRONG: published {row['verdict']}" if is_wrong else run.reason
            print(f"  {label(row):72} {run.verdict:8} {run.cpu:7.3f} s CPU {run.wall:7.3f} s wall  {remark}")
    if rows:
        line = f"{folder.name}: {solved} of {len(rows)} solved, {wrong} wrong"
        for clock, seconds in (("CPU", cpu), ("wall", wall)):
            ratio = f" ({seconds / published:.3f} of the published best)" if published else ""
            line += f"; {seconds:.2f} s {clock}{ratio}"
        print(line)
    return wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "sets", nargs="*", default=SETS, metavar="SET", help="a folder of the corpus's vnncomp/"
    )
    parser.add_argument("--match", default="", metavar="REGEX", help="take the instances with such a name")
    parser.add_argument("--verdict", choices=["sat", "unsat"], help="take those with this published verdict")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth of those")
    parser.add_argument("--timeout", type=float, default=10.0, metavar="SECONDS")
    parser.add_argument("--processes", action="store_true", help="start a process for each instance")
    parser.add_argument("--quiet", action="store_true", help="list only the instances that are not solved")
    parser.add_argument("--pin", action="store_true", help="bind the run to one processor")
    options = parser.parse_args()
    if not os.environ.get("VERIFIER_CORPUS"):
        parser.error("set VERIFIER_CORPUS to the folder that holds vnncomp/")
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = "1"
    if options.pin:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    sys.stdout.reconfigure(line_buffering=True)
    warm_up()
    folder = Path(os.environ["VERIFIER_CORPUS"], "vnncomp")
    sys.exit(1 if sum(run_set(folder / name, options) for name in options.sets) else 0)


if __name__ == "__main__":
    main()
