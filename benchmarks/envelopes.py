"""Times the envelopes of `bounds --against`, on one core and on all.

    VERIFIER_CORPUS=../shared python benchmarks/envelopes.py

The excess is the mean distance of the lines from the values found, as a share of the output's range.
"""

import os
from pathlib import Path

import numpy as np

import verifier

TIMEOUT = 60


def excess(envelope):
    sides = enumerate((envelope.reached_min, envelope.reached_max))
    gaps = [abs(ends[side] - y) for side, points in sides for x, y in points if (ends := envelope.at(x))]
    return np.mean(gaps) / np.ptp([y for _, y in envelope.reached_min + envelope.reached_max])


def main():
    specs, grids = Path(__file__).parents[1] / "specs", Path(os.environ["VERIFIER_CORPUS"]) / "grids"
    cases = [
        (specs / "mountaincar.yaml", "force", "velocity"),
        (specs / "voltage.yaml", "q", "vm_5"),
        (specs / "voltage_grid.yaml", "q", "vm_5"),
        (grids / "central_near_trace.yaml", "q17", "vm_17"),
    ]
    print(f"{'spec':26}{'cores':>6}{'seconds':>9}{'pieces':>8}{'closed':>8}{'excess':>8}")
    for spec, output, against in cases:
        for jobs in (1, os.cpu_count()):
            result = verifier.bounds(
                spec, against=against, of=[output], buses=False, jobs=jobs, timeout=TIMEOUT
            )
            found = [envelope for envelope in result.envelopes.values() if envelope.pieces]
            closed = [piece.closed for envelope in found for piece in envelope.pieces]
            worst = max(map(excess, found), default=np.nan)
            print(f"{spec.name:26}{jobs:6}{result.seconds:9.2f}{len(closed):8}{sum(closed):8}{worst:8.1%}")


if __name__ == "__main__":
    main()
