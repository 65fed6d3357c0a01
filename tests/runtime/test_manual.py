"""Runs the examples for SLURM and TLS in docs/clusters.md, on 127.0.0.1."""

import os
import shutil
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import verifier
from tests.runtime.clusters import ProcessPool
from tests.test_docs import BLOCK, ROOT
from verifier.runtime.errors import BadInputError

dask = pytest.importorskip("dask")
EXAMPLES = dict(BLOCK.findall((ROOT / "docs" / "clusters.md").read_text("utf-8")))
STAND_INS = {
    # The caller deletes the script as soon as this returns.
    "sbatch": 'job=$(cat "$1"); setsid bash -c "$job" >>jobs.log 2>&1 & echo "Submitted batch job $!"',
    "scancel": 'kill -9 -- "-$1" 2>/dev/null; true',
}


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins for SLURM need bash and setsid")
def test_the_slurm_example(tmp_path, monkeypatch, errands):
    pytest.importorskip("dask_jobqueue")
    for folder in ("models", "specs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name, script in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    # Its searches are so short that they would end before any went to a worker.
    monkeypatch.setattr("verifier.runtime.parallel.TURNS_ALONE", 0)
    # Without workers the example would wait for ever.
    monkeypatch.setattr(verifier, "check", partial(verifier.check, timeout=120))
    local = {
        "processes": 1,
        "scheduler-options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        "worker-extra-args": ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
        "shared-temp-directory": str(tmp_path),
    }
    with dask.config.set({f"jobqueue.slurm.{name}": value for name, value in local.items()}):
        exec(EXAMPLES["python"], {"__name__": "__main__"})
    assert errands


def test_the_tls_example(tmp_path, monkeypatch, errands, hard_spec):
    from distributed import Security

    keys = Security.temporary()
    (tmp_path / "authority.pem").write_text(keys.tls_ca_file)
    for role in ("scheduler", "worker", "client"):
        (tmp_path / f"{role}.pem").write_text(getattr(keys, f"tls_{role}_cert"))
        (tmp_path / f"{role}.key").write_text(getattr(keys, f"tls_{role}_key"))
    settings = tmp_path / "tls.yaml"
    settings.write_text(EXAMPLES["yaml"].replace("/etc/dask", tmp_path.as_posix()))
    monkeypatch.setenv("DASK_CONFIG", str(settings))
    comm = YAML(typ="safe").load(Path(settings))["distributed"]["comm"]
    merged = dask.config.merge(dask.config.get("distributed.comm"), comm)
    with dask.config.set({"distributed.comm": merged}):
        processes = ProcessPool(tmp_path)
    with closing(processes):
        assert processes.address.startswith("tls://")
        with dask.config.set({"distributed.comm": merged}):
            processes.bring_workers_to(1)
            assert verifier.check(hard_spec, cluster=processes.address).properties[0].verdict == "holds"
        assert errands
        with pytest.raises(BadInputError, match="cannot connect"):
            verifier.check(hard_spec, cluster=processes.address)
