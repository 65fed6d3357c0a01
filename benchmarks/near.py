"""Decides properties near a trace, with as many rows and with ten times as many, and brackets a change.

    VERIFIER_CORPUS=DIR python -m benchmarks.near [--jobs 2] [--timeout 300] [--audit]

The policy has 37 inputs and 256x256 ReLUs. The longer trace has nine more rows on the line from each row to
the next. The times are on the wall clock, without imports and compilation.
"""

import argparse
import os
import re
import shutil
import tempfile
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import verifier
from benchmarks.timing import seconds_text

SPEC, TRACE, OLD, NEW = "central_near_trace.yaml", "grid_trace.csv", "central.onnx", "central_v2.onnx"
DIFF_SECONDS = 15


def write_rows(folder, source, times):
    """Writes the trace with this many times its rows, and returns their number."""
    rows = np.loadtxt(source / TRACE, delimiter=",", skiprows=1)
    places = np.arange(round(len(rows) * times)) / times
    columns = [np.interp(places, np.arange(len(rows)), column) for column in rows.T]
    header = (source / TRACE).read_text("utf-8").partition("\n")[0]
    np.savetxt(folder / TRACE, np.column_stack(columns), "%.6f", ",", header=header, comments="")
    return len(places)


def for_diff(folder, factor):
    """Writes the spec without properties, and with its distances multiplied by the factor."""
    head, near = (folder / SPEC).read_text("utf-8").partition("properties:")[0].split("near:")
    near = re.sub(r"(?<=: )[0-9.]+", lambda number: f"{float(number[0]) * factor:g}", near)
    (path := folder / "diff.yaml").write_text(f"{head}near:{near}", "utf-8")
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--timeout", type=float, default=300)
    parser.add_argument("--audit", action="store_true", help="audit and recheck the spec too")
    arguments, source = parser.parse_args(), Path(os.environ["VERIFIER_CORPUS"], "grids")
    options = {"jobs": arguments.jobs, "timeout": arguments.timeout}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in (SPEC, OLD, NEW):
            shutil.copyfile(source / file, folder / file)
        print("| Rows | Verdict | Time |\n|---|---|---|")
        for times in (0.1, 10, 1):
            rows, result = write_rows(folder, source, times), verifier.check(folder / SPEC, **options)
            print(f"| {rows:,} | {result.verdict.value} | {seconds_text(result.seconds)} |", flush=True)

        print("\n| `within` times | Largest change found | Proved | Ratio |\n|---|---|---|---|")
        for factor in (1, 0.5, 0.25):
            spec = for_diff(folder, factor)
            found = verifier.diff(
                spec, folder / OLD, model=folder / NEW, **options | {"timeout": DIFF_SECONDS}
            )
            ends = [end for output in found.outputs.values() for end in (output.min, output.max)]
            reached, proved = max(abs(end.reached) for end in ends), max(abs(end.proved) for end in ends)
            print(f"| {factor} | {reached:.3g} | {proved:.3g} | {proved / reached:.1f} |", flush=True)

        if arguments.audit:
            report = verifier.write_audit(folder / SPEC, folder / "audit", jobs=arguments.jobs).report
            started = time.perf_counter()
            is_confirmed = verifier.recheck(folder / "audit", jobs=arguments.jobs).exit_code == 0
            print(f"\nAudit: {report.verdict.value} in {seconds_text(report.seconds)}.", end=" ")
            print(f"Recheck: confirmed is {is_confirmed}, in {seconds_text(time.perf_counter() - started)}.")


if __name__ == "__main__":
    main()
