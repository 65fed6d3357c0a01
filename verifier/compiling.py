"""Fills the cache of compiled kernels ahead of time, by running each command on a small example."""

import platform
from collections.abc import Callable
from fractions import Fraction
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from verifier.budget import Options
from verifier.runtime.budget import Budget
from verifier.runtime.digests import code_digest, digest
from verifier.runtime.processes import ProcessPool
from verifier.spec.example import examples_folder

_SPECS, _MODELS = examples_folder() / "specs", examples_folder() / "models"


def cache_key() -> str:
    """Returns a name that differs wherever the cache of another installation or machine would be useless."""
    from llvmlite import binding

    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    software = platform.python_version(), version("numba"), version("llvmlite"), code_digest()
    return f"verifier-{digest([processor, software, str(Path(__file__).parent)])[:24]}"


def compile_kernels(options: Options) -> None:
    """Compiles what the cache lacks. A kernel's machine code does not depend on the network or the spec."""
    budget = options.start()
    with TemporaryDirectory() as folder, ProcessPool(Path(folder), budget) as pool:
        pool.map("compiling", _run, budget, JOBS)


def _run(folder: Path, _: Budget, job: Callable[[Path], None]) -> None:
    job(folder)


def _audit(folder: Path) -> None:
    from verifier.audit.auditing import write_audit

    trace = _MODELS / "mountaincar_trace.csv"
    write_audit(_SPECS / "mountaincar_safe.yaml", folder / "audit", trace=trace, jobs=1)


def _graph(folder: Path) -> None:
    from verifier.analysis.explain import explain
    from verifier.analysis.graph import graph
    from verifier.analysis.regions import find_regions
    from verifier.report.pictures import draw

    spec = _SPECS / "mountaincar.yaml"
    result = graph(spec, output=folder / "graph.json", trace=_MODELS / "mountaincar_trace.csv", jobs=1)
    draw(result, folder / "graph.html")
    find_regions(spec, output=folder / "tree.json", compress=True, jobs=1)
    explain(spec, {"position": -0.5, "velocity": 0.01})


def _closed_loop(_: Path) -> None:
    from verifier.checking.check import check

    check(_SPECS / "mountaincar_loop.yaml", jobs=1)


def _grid(_: Path) -> None:
    from verifier.checking.check import check

    check(_SPECS / "voltage_grid.yaml", properties=["within 6% at rest"], jobs=1)


def _diff(_: Path) -> None:
    from verifier.diffing.compare import diff

    diff(_SPECS / "pendulum.yaml", _MODELS / "retraining" / "mended.onnx", gap=1, jobs=1)


def _many_inputs(_: Path) -> None:
    """Certifies a random network by a semidefinite bound, since no example has enough inputs for one."""
    import numpy as np

    from verifier.certificate.recheck import recheck
    from verifier.core.network import build, ir
    from verifier.core.query.domain import Domain
    from verifier.core.query.formula import Atom
    from verifier.core.query.query import Query
    from verifier.prover.recording import certify

    random, x = np.random.default_rng(0), ir.Input(size=32)
    hidden = build.relu(build.linear(x, random.normal(size=(128, 32))))
    y = build.linear(hidden, random.normal(size=(1, 128)))
    at_most = Atom((((y, 0), Fraction(-1)),), Fraction(300), strict=False)  # Its maximum is about 262.
    query = Query(x, Domain((Fraction(-1),) * 32, (Fraction(1),) * 32), at_most)
    recheck(query, certify(query, Budget(), explain=False).certificate or b"", may_be_vacuous=True)


JOBS = (_audit, _graph, _closed_loop, _grid, _diff, _many_inputs)
"""The longest come first, and neighbours need different kernels, so that no process waits for another."""
