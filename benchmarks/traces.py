"""Times reading and following a trace of a million rows, against numpy.loadtxt and Tree.locate.

python benchmarks/traces.py
"""

import tempfile
from pathlib import Path

import numpy as np

import verifier
from benchmarks.timing import best_time
from verifier.regions.traffic.following import follow
from verifier.spec.trace import read_trace

ROWS = 1_000_000
SPEC = Path(__file__).parent.parent / "specs" / "mountaincar.yaml"


def compare(name, ours, yardstick_name, yardstick):
    own, other = best_time(ours)[1], best_time(yardstick)[1]
    print(f"{name}: {own:.2f} s, {own / other:.1f} times {yardstick_name} ({other:.2f} s)")


def main():
    spec, steps = verifier.load_spec(SPEC), np.arange(ROWS)
    points = np.column_stack([0.85 * np.sin(0.08 * steps) - 0.3, 0.065 * np.cos(0.0713 * steps)])
    with tempfile.TemporaryDirectory() as folder:
        clean, export = Path(folder, "clean.csv"), Path(folder, "export.csv")
        np.savetxt(clean, np.column_stack([steps, points]), "%d,%.6f,%.6f", header="step,position,velocity")
        export.write_text(clean.read_text().replace(",", ";").replace(".", ","), newline="\r\n")
        for path in (clean, export):
            compare(
                f"reading {path.name}",
                lambda path=path: read_trace(path, spec),
                "numpy.loadtxt on the clean file",
                lambda: np.loadtxt(clean, delimiter=","),
            )
    tree, joined = verifier.find_regions(spec).tree, np.ones(ROWS, bool)
    name = f"following {follow(tree, points, joined).crossings.sum():,} crossings"
    compare(name, lambda: follow(tree, points, joined), "locating the rows", lambda: tree.locate(points))


if __name__ == "__main__":
    main()
