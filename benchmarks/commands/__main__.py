"""Times every command on generated inputs, and prints the tables of docs/benchmarks.md. It needs Linux.

    VERIFIER_CORPUS=DIR python -m benchmarks.commands [--only PATTERN] [--sections NAME ...] [--seed N]

A process is timed whole, on all cores, with its peak resident memory. A call is timed alone and warm, on one
core, with the memory that it adds. Both read their files. The ratio is the call's time, or else the
process's, over the reference's. Without the corpus, onnxruntime stands in for the yardsticks.
A run that is `open` ended with something undecided.
The exit status is 1 if a row fails.
"""

import argparse
import compileall
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.commands.rows import LONG_ROWS, ROWS
from benchmarks.timing import seconds_text

ROOT = Path(__file__).parents[2]
KILL_SECONDS = 180
OUTCOMES = {0: "", 1: "", 3: " (open)", -9: " (killed)"}


@dataclass(frozen=True)
class Run:
    code: int
    seconds: float
    cpu_seconds: float
    megabytes: float
    printed: str

    @property
    def time(self):
        return seconds_text(self.seconds) + OUTCOMES.get(self.code, f" (failed with {self.code})")


class Bench:
    """This process imports nothing large, because a child's peak memory starts from its parent's."""

    def __init__(self, folder, seed):
        self.folder, self.seed, self.has_failed = folder, seed, False

    def run(self, arguments, codes, **variables):
        with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as messages:
            command, started = [sys.executable, "-m", *arguments], time.perf_counter()
            child = subprocess.Popen(
                command, stdout=printed, stderr=messages, cwd=ROOT, env=os.environ | variables
            )
            (killer := threading.Timer(KILL_SECONDS, child.kill)).start()
            try:
                _, status, usage = os.wait4(child.pid, 0)
            finally:
                killer.cancel()
            seconds, child.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
            printed.seek(0), messages.seek(0)
            if child.returncode not in codes:
                self.has_failed = True
                print(*arguments, "failed:", messages.read()[-1000:], file=sys.stderr)
            cpu_seconds = usage.ru_utime + usage.ru_stime
            return Run(child.returncode, seconds, cpu_seconds, usage.ru_maxrss / 1024, printed.read())

    def call(self, row, purpose):
        """The figures of `calls.py`, as far as it got."""
        folder = self.folder / re.sub(r"\W+", "_", row.name)
        arguments = ["benchmarks.commands.calls", row.name, purpose, str(folder), str(self.seed)]
        run = self.run(arguments, [0], **({} if purpose == "cores" else {"OPENBLAS_NUM_THREADS": "1"}))
        figures = {"missing": "killed" if run.code == -9 else "failed" if run.code else ""}
        for line in run.printed.splitlines():
            figures |= json.loads(line)
        return figures

    def command(self, figures, *options, **variables):
        for name in figures["fresh"]:
            Path(name).unlink(missing_ok=True)
        return self.run([*figures["arguments"], *options], [0, 1, 3], **variables)


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 9.95 else f"{ratio:.2g}×"  # noqa: RUF001


def input_text(row, figures):
    network = re.sub(r"_(\d+)(x\1){3,}", lambda own: f"_{own[1]}^{own[0].count('x') + 1}", row.network)
    amount = figures.get("amount") and "{:,} {}".format(*figures["amount"])
    return ", ".join(filter(None, (network, amount)))


def print_cells(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(title, *cells):
    print(f"\n### {title}\n")
    print_cells(*cells)
    print("|---" * len(cells) + "|")


def print_table(bench, rows):
    headers = "Process", "Peak MB", "Call", "Added MB", "Reference", "Ratio"
    print_header("Every command", "Command", "Size", "Input", *headers)
    sizes = {}
    for row in rows:
        figures = bench.call(row, "table")
        start = f"`{row.command}` {row.variant}".strip(), row.size, input_text(row, figures)
        if "arguments" not in figures:
            print_cells(*start, figures["missing"], *[""] * 5)
            continue
        run = bench.command(figures)
        for _ in range(2 if row.size == "small" else 0):
            run = min(run, bench.command(figures), key=lambda own: own.seconds)
        call, reference, ratio = (figures["missing"], ""), figures.get("reference", ""), figures["missing"]
        if "seconds" in figures:
            call = figures["time"], f"{figures['megabytes']:.0f}"
        ours = figures.get("seconds", run.seconds)
        if theirs := figures.get("reference_seconds"):
            reference, ratio = f"{reference}, {seconds_text(theirs)}", times(ours / theirs)
        print_cells(*start, run.time, f"{run.megabytes:.0f}", *call, reference, ratio)
        if figures.get("amount"):
            sizes[start[0], row.size] = figures["amount"][0], run.seconds, run.megabytes, ours
    print_header("From the usual size to ten times that", "Command", "Job", "Process", "Peak memory", "Call")
    for (title, size), large in sizes.items():
        if size == "10x" and (usual := sizes.get((title, "usual"))):
            print_cells(title, *(times(after / before) for after, before in zip(large, usual, strict=True)))


def print_cores(bench, rows):
    headers = [
        f"{what}{cell}" for what in ("Call", "Process") for cell in (", one core", ", two", " speed-up")
    ]
    print_header("One core against two", "Command", "Input", *headers)
    for row in rows:
        figures = bench.call(row, "cores")
        one, two = (figures.get(f"seconds on {jobs}") for jobs in (1, 2))
        cells = [figures.get(f"time on {jobs}", figures["missing"]) for jobs in (1, 2)]
        cells.append(f"{one / two:.2f}" if two else "")
        if "arguments" in figures:
            one, two = (bench.command(figures, f"--jobs={jobs}") for jobs in (1, 2))
            cells += one.time, two.time, f"{one.seconds / two.seconds:.2f}"
        print_cells(f"`{row.command}` {row.variant}".strip(), input_text(row, figures), *cells)


def print_compilation(bench, rows):
    print_header("The first run, which compiles", "Command", "Process", "CPU", "Kernels compiled, by module")
    for row in rows:
        figures, title = bench.call(row, "files"), f"`{row.command}` {row.variant}".strip()
        if "arguments" not in figures:
            print_cells(title, figures["missing"], "", "")
            continue
        with tempfile.TemporaryDirectory() as cache:
            run, kernels = bench.command(figures, NUMBA_CACHE_DIR=cache), {}
            for file in sorted(Path(cache).rglob("*.kernel")):
                module, _, name = file.name.partition("-")[0].partition(".")
                kernels.setdefault(module, []).append(name)
        listing = "; ".join(f"{module}: {', '.join(names)}" for module, names in kernels.items())
        print_cells(title, run.time, seconds_text(run.cpu_seconds), listing or "none")


SECTIONS = {
    "table": (print_table, ROWS),
    "cores": (print_cores, LONG_ROWS),
    "compilation": (print_compilation, [*{row.command: row for row in ROWS[::-1]}.values()][::-1]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--only", action="append", metavar="PATTERN", help="rows whose name matches, as in '^check, small'"
    )
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=[*SECTIONS])
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other inputs")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leaves the inputs here, for profiling")
    options = parser.parse_args()
    compileall.compile_dir(ROOT / "verifier", quiet=1)  # As installing does.
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((options.keep or Path(scratch)).resolve(), options.seed)
        bench.folder.mkdir(exist_ok=True)
        for print_section, rows in map(SECTIONS.get, options.sections):
            if chosen := [row for row in rows if re.search("|".join(options.only or ()), row.name)]:
                print_section(bench, chosen)
    return int(bench.has_failed)


if __name__ == "__main__":
    sys.exit(main())
