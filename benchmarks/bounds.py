"""Times `verifier bounds --gap 0.01` on the reference policies, on one core.

    VERIFIER_CORPUS=../shared python benchmarks/bounds.py

Most of them saturate, which makes the whole box easy. So each is also run on the middle tenth of every range.
"""

import csv
import os
import tempfile
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import verifier

TIMEOUT = 10


def write_spec(folder, model, row, share):
    lines = [f"model: {{file: '{model}', output: '{row['action_output']}'}}", "inputs:"]
    ranges = zip(map(float, row["lower"].split()), map(float, row["upper"].split()), strict=True)
    for i, (low, high) in enumerate(ranges):
        trim = (high - low) * (1 - share) / 2
        lines.append(f"  x{i}: [{low + trim:.8g}, {high - trim:.8g}]")
    path = folder / "spec.yaml"
    path.write_text("\n".join(lines))
    return path


def main():
    policies = Path(os.environ["VERIFIER_CORPUS"]).resolve() / "policies"
    print(f"{'policy':46}{'inputs':>7}{'whole box':>12}{'middle tenth':>14}")
    with (policies / "index.csv").open() as index, tempfile.TemporaryDirectory() as folder:
        for row in csv.DictReader(index):
            cells = []
            for share in (1, 0.1):
                spec = write_spec(Path(folder), policies / row["file"], row, share)
                result = verifier.bounds(spec, gap=0.01, jobs=1, timeout=TIMEOUT)
                cells.append(f"{result.seconds:.3f} s" if result.complete else "open")
            print(f"{row['file']:46}{len(row['lower'].split()):7}{cells[0]:>12}{cells[1]:>14}", flush=True)


if __name__ == "__main__":
    main()
