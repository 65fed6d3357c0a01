"""Times a proof and a tree on one thread, on two, with a checkpoint, and on two local Dask workers.

python -m benchmarks.cluster
"""

import tempfile
import time
from pathlib import Path

from distributed import Client, LocalCluster

import verifier
from benchmarks.commands.inputs import Policy
from benchmarks.timing import seconds_text


def seconds_of(job, spec, **options):
    start = time.perf_counter()
    job(spec, **options)
    return time.perf_counter() - start


def main():
    local = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with tempfile.TemporaryDirectory() as scratch, local, Client(local) as client:
        print(
            "| Job | One thread | Two | Two, with a checkpoint | Two Dask workers |",
            "|---" * 5 + "|",
            sep="\n",
        )
        for job, network in ((verifier.check, "d7_64x64x64"), (verifier.find_regions, "d4_64x64")):
            (folder := Path(scratch, network)).mkdir()
            policy = Policy(network, folder, 0)
            spec = policy.write_spec(policy.claims(4, 0.1))
            job(spec, cluster=client)  # Workers load their kernels.
            ways = {"jobs": 1}, {"jobs": 2}, {"jobs": 2, "checkpoint": folder / "saved"}, {"cluster": client}
            times = [seconds_of(job, spec, **way) for way in ways]
            print(f"| `{job.__name__}`, {network} |", " | ".join(map(seconds_text, times)), "|", flush=True)


if __name__ == "__main__":
    main()
