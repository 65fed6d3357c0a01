"""Certifies neural control policies against safety specs.

The public names are imported on first use, so that `import verifier` and `verifier --help` are quick.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from verifier.analysis.explain import Explanation as Explanation
    from verifier.analysis.explain import explain as explain
    from verifier.analysis.graph import graph as graph
    from verifier.analysis.graph_result import GraphResult as GraphResult
    from verifier.analysis.regions import RegionsResult as RegionsResult
    from verifier.analysis.regions import find_regions as find_regions
    from verifier.analysis.scan import ScanResult as ScanResult
    from verifier.audit.auditing import write_audit as write_audit
    from verifier.audit.rechecking import recheck as recheck
    from verifier.checking.bounds import BoundsResult as BoundsResult
    from verifier.checking.bounds import bounds as bounds
    from verifier.checking.check import check as check
    from verifier.checking.envelopes.plots import plot_envelopes as plot_envelopes
    from verifier.checking.smtlib import smtlib as smtlib
    from verifier.core.query.query import Verdict as Verdict
    from verifier.core.spec.spec import Spec as Spec
    from verifier.diffing.compare import diff as diff
    from verifier.diffing.results import DiffResult as DiffResult
    from verifier.monitoring.export import write_monitor as write_monitor
    from verifier.repairing.repair import repair as repair
    from verifier.repairing.results import RepairResult as RepairResult
    from verifier.report.pictures import draw as draw
    from verifier.report.plots import plot_trajectories as plot_trajectories
    from verifier.report.saved_grids import save_grids as save_grids
    from verifier.runtime.errors import BadInputError as BadInputError
    from verifier.runtime.errors import ContradictionError as ContradictionError
    from verifier.runtime.errors import RuntimeMismatchError as RuntimeMismatchError
    from verifier.runtime.errors import VerifierError as VerifierError
    from verifier.spec.example import write_example as write_example
    from verifier.spec.grid_starter.starter import init_grid as init_grid
    from verifier.spec.load import load_spec as load_spec
    from verifier.spec.starter import init as init
    from verifier.strategies.results import CheckResult as CheckResult
    from verifier.surrogate.distilling import distill as distill
    from verifier.surrogate.results import DistillResult as DistillResult

_HOMES = {
    "BadInputError": "runtime.errors",
    "BoundsResult": "checking.bounds",
    "CheckResult": "strategies.results",
    "ContradictionError": "runtime.errors",
    "DiffResult": "diffing.results",
    "DistillResult": "surrogate.results",
    "Explanation": "analysis.explain",
    "GraphResult": "analysis.graph_result",
    "ScanResult": "analysis.scan",
    "RegionsResult": "analysis.regions",
    "RepairResult": "repairing.results",
    "RuntimeMismatchError": "runtime.errors",
    "Spec": "core.spec.spec",
    "Verdict": "core.query.query",
    "VerifierError": "runtime.errors",
    "bounds": "checking.bounds",
    "check": "checking.check",
    "diff": "diffing.compare",
    "distill": "surrogate.distilling",
    "draw": "report.pictures",
    "explain": "analysis.explain",
    "find_regions": "analysis.regions",
    "graph": "analysis.graph",
    "init": "spec.starter",
    "init_grid": "spec.grid_starter.starter",
    "load_spec": "spec.load",
    "recheck": "audit.rechecking",
    "repair": "repairing.repair",
    "write_audit": "audit.auditing",
    "save_grids": "report.saved_grids",
    "smtlib": "checking.smtlib",
    "plot_envelopes": "checking.envelopes.plots",
    "plot_trajectories": "report.plots",
    "write_example": "spec.example",
    "write_monitor": "monitoring.export",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from verifier.runtime.collecting import import_without_collecting

    return getattr(import_without_collecting(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
