"""Repairs the corpus's five policies and one on a grid, and measures each change in onnxruntime.

    VERIFIER_CORPUS=DIR python -m benchmarks.repair [--jobs 2] [--timeout 60] [--audit] [NAME ...]

The times are on the wall clock, without imports and compilation.
"""

import argparse
import csv
import logging
import os
import tempfile
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import verifier
from benchmarks.timing import seconds_text
from verifier.core.network.evaluate import evaluate
from verifier.repairing.sampling import domain_states
from verifier.spec.trace import read_trace

OTHER_SEED = 1
"""So the states of the domain are not those that the repair has seen."""
GRID = {"spec": "grid.yaml", "trace": "", "measure": "rms", "most_change": "no limit"}


def change(path, model, trace, measure):
    """The root mean square over all outputs, or the share of the actions."""
    old, new = verifier.load_spec(path), verifier.load_spec(path, model)
    states = read_trace(trace, old, steps=False).points if trace else domain_states(old, OTHER_SEED)
    before, after = (evaluate([spec.output], states, replay=True)[0] for spec in (old, new))
    return np.mean(before != after) if measure == "share" else np.sqrt(np.square(after - before).mean())


def on_a_grid(corpus, folder):
    """Writes the spec of `init --grid` for one inverter that is large enough to break it."""
    grid, model, statistics = (
        corpus / name for name in ("case33bw.json", "local_17.onnx", "local_17.norm.json")
    )
    return verifier.init_grid(
        grid, model, folder / "grid.yaml", inverters=["17:1.2:0.7"], normalize=statistics
    ).spec


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help="such as inverter; the default is all")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("--audit", action="store_true", help="audit and recheck each result too")
    logging.getLogger("verifier").setLevel(logging.ERROR)  # The grid's spec lists its guesses.
    options, corpus = parser.parse_args(), Path(os.environ["VERIFIER_CORPUS"], "repair")
    rows = csv.DictReader((corpus / "expected.csv").read_text("utf-8").splitlines())
    for row in (*rows, GRID):
        path, trace = corpus / row["spec"], corpus / row["trace"] if row["trace"] else None
        if options.names and path.stem not in options.names:
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = on_a_grid(corpus.with_name("grids"), Path(folder)) if row is GRID else path
            model, audit = Path(folder, "repaired.onnx"), Path(folder, "audit")
            result = verifier.repair(path, model, trace=trace, jobs=options.jobs, timeout=options.timeout)
            cells = [path.stem, seconds_text(result.seconds), "training" if result.trained else "guards"]
            if not result:
                print(*cells, f"not repaired: {', '.join(result.left)}", sep=" | ", flush=True)
                continue
            cells.append(
                f"{row['measure']} {change(path, model, trace, row['measure']):.3g} of {row['most_change']}"
            )
            if options.audit:
                started = time.perf_counter()
                verdict = verifier.write_audit(path, audit, model=model, jobs=options.jobs).verdict
                cells.append(f"audit {verdict} in {seconds_text(time.perf_counter() - started)}")
                cells.append(f"recheck exits with {verifier.recheck(audit, jobs=options.jobs).exit_code}")
            print(*cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
