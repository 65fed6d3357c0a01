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
    draw(result, folder / "map.svg", view="map")
    find_regions(spec, output=folder / "tree.json", compress=True, jobs=1)
    explain(spec, {"position": -0.5, "velocity": 0.01})


def _closed_loop(_: Path) -> None:
    from verifier.checking.check import check

    check(_SPECS / "mountaincar_loop.yaml", jobs=1)


def _grid(_: Path) -> None:
    from verifier.checking.check import check

    check(_SPECS / "voltage_grid.yaml", properties=["steady voltages within 6%"], jobs=1)


def _diff(_: Path) -> None:
    from verifier.diffing.compare import diff

    diff(_SPECS / "pendulum.yaml", _MODELS / "retraining" / "mended.onnx", gap=1, jobs=1)


def _prover(_: Path) -> None:
    compile_prover()


def compile_prover() -> None:
    """Compiles all that a VNN-LIB query may need, so that a timed run finds it in the cache.

    The first network is a random one, since no example has enough inputs for a semidefinite bound.
    """
    import numpy as np

    from verifier.certificate.recheck import recheck
    from verifier.core.network import build, ir
    from verifier.core.query.domain import Domain, Halfspace
    from verifier.core.query.formula import TRUE, positive
    from verifier.core.query.query import Query
    from verifier.prover.branching.exact_fallback import search_exactly
    from verifier.prover.branching.task_runner import TaskRunner, whole_tree
    from verifier.prover.margins import MarginObjective
    from verifier.prover.recording import certify
    from verifier.prover.witnesses import WitnessChecker

    one, random, budget = Fraction(1), np.random.default_rng(0), Budget.start(jobs=1)
    x = ir.Input(size=32)
    y = build.linear(build.relu(build.linear(x, random.normal(size=(128, 32)))), random.normal(size=(1, 128)))
    at_most = positive({(y, 0): -one}, 300 * one, strict=False)  # Its maximum is about 262.
    query = Query(x, Domain((-one,) * 32, (one,) * 32), at_most)
    recheck(query, certify(query, budget, explain=False).certificate or b"", may_be_vacuous=True)

    # That proof needs no half-space, no second worker and no exact search.
    x = ir.Input(size=2)
    y = build.linear(build.relu(build.linear(x, [[1.0, 1.0], [1.0, -1.0], [-1.0, 0.5]])), [[1.0, -1.0, 1.0]])
    domain = Domain((-one, -one), (one, one), (Halfspace((one, one), one),))
    goal = positive({(y, 0): one}, -one / 2, strict=True)
    objective = MarginObjective(x, WitnessChecker(domain, goal, TRUE, deployed=False), budget.seed)
    objective.maximise([[0.0, 0.0]], budget)
    runner = TaskRunner(objective.problem)
    runner.start_task(whole_tree(objective.problem))
    runner.advance(1)
    runner.split_off(runner.depth)
    search_exactly(runner, 0, budget, "lp")


JOBS = (_audit, _graph, _closed_loop, _grid, _diff, _prover)
"""The longest come first, and neighbours need different kernels, so that no process waits for another."""
