"""Writes one row's files and times its Python calls, in a process of its own.

Each figure is printed as a line of JSON as soon as it is known, so that a later failure does not lose it.
"""

import json
import os
import re
import sys
import time
from functools import partial
from pathlib import Path

from numba.core import event

from benchmarks.commands.inputs import Policy
from benchmarks.commands.jobs import JOBS
from benchmarks.commands.rows import LONG_ROWS, ROWS
from benchmarks.timing import best_time, seconds_text

CORE_ROUNDS = 2
"""The first run on two cores also pays for memory that the process has not touched before."""


def tell(**figures):
    print(json.dumps(figures, default=str), flush=True)


def job_of(row, folder, seed):
    folder.mkdir(exist_ok=True)
    return JOBS[row.command](row.network and Policy(row.network, folder, seed), **row.options)


def timed(work):
    """The result and the wall time. If a kernel was compiled or loaded meanwhile, it measures again."""
    with event.install_recorder("numba:compiler_lock") as compiled:
        measured = best_time(work, time.perf_counter, runs=1)
    return best_time(work, time.perf_counter, runs=1) if compiled.buffer else measured


def time_text(result, seconds):
    is_open = getattr(result, "complete", True) is False or any(
        getattr(own, "verdict", None) == "unknown" for own in getattr(result, "properties", ())
    )
    return seconds_text(seconds) + " (open)" * is_open


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def warm_up(row, folder, seed):
    """Imports and loads what the row needs, by running its command's small row."""
    small = [own for own in ROWS if own.command == row.command and own.size == "small"]
    chosen = next((own for own in small if own.variant == row.variant), small[0])
    if chosen != row and (job := job_of(chosen, folder.with_name(f"{folder.name} warm"), seed)).call:
        job.call(1)


def main(name, purpose, folder, seed):
    row = next(row for row in ROWS + LONG_ROWS if row.name == name)
    job = job_of(row, folder, seed)
    tell(arguments=job.arguments, fresh=job.fresh)
    if purpose == "files":
        return
    warm_up(row, folder, seed)
    if purpose == "cores":
        best = {}
        for jobs in (1, 2) * CORE_ROUNDS:
            result, seconds = timed(partial(job.call, jobs))
            seconds = best[jobs] = min(seconds, best.get(jobs, seconds))
            tell(
                amount=job.amount(result),
                **{f"seconds on {jobs}": seconds, f"time on {jobs}": time_text(result, seconds)},
            )
        return
    result = None
    if job.call:
        if row.size == "small":
            job.call(1)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = megabytes("VmRSS")
        result, seconds = timed(partial(job.call, 1))
        tell(seconds=seconds, time=time_text(result, seconds), megabytes=megabytes("VmHWM") - before)
    reference, work = job.reference()
    tell(amount=job.amount(result), reference=reference)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    tell(reference_seconds=timed(work)[1])


if __name__ == "__main__":
    main(*sys.argv[1:3], Path(sys.argv[3]), int(sys.argv[4]))
