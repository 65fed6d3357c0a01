"""The architecture's import rules, read from the source, and the cost of starting up."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import networkx
import pytest

ROOT = Path(__file__).parent.parent

LAYERS = [
    {"runtime"},
    {"jit"},
    {"core"},
    {"budget", "certificate", "grid", "lp", "network", "outputs", "query"},
    {"spec"},
    {"regions"},
    {"polytopes", "prover", "reach"},
    {"adjacency", "scanning"},
    {"analysis", "strategies"},
    {"checking", "report"},
    {"surrogate"},
    {"diffing", "audit", "monitoring", "repairing", "testing"},
    {"compiling"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
"""Each part of the package may import from its own line and from those above it."""
RANK = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}
HEAVY = {
    "distributed",
    "matplotlib",
    "networkx",
    "numba",
    "onnx",
    "onnxruntime",
    "pandapower",
    "pysmt",
    "scipy",
    "torch",
    "vnnlib",
    "z3",
}
NOT_FOR_A_SMALL_CHECK = (HEAVY - {"numba", "onnx", "onnxruntime", "scipy"}) | {
    *(
        "PIL",
        "arro3",
        "jinja2",
        "loky",
        "pandas",
        "rich.progress",
        "scipy.optimize",
        "scipy.sparse",
        "typst",
    ),
    *(f"verifier.{part}" for part in ("adjacency", "analysis", "audit", "polytopes", "reach", "surrogate")),
    *(
        f"verifier.core.{part}"
        for part in ("audit", "certificate.compiled", "certificate.reference", "reach")
    ),
    *("verifier.core.trace", "verifier.prover.tightening", "verifier.regions.kernels.enumeration"),
    *("verifier.report.junit", "verifier.report.plots", "verifier.report.saved_grids"),
}
"""Numba itself imports the top of scipy."""


def imported_names(source, package):
    """Every dotted name that the source imports, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def broken_rule(importer, imported):
    """`importer` is a module's path inside the package, such as `core.onnx.model`."""
    part = importer.split(".")[0]
    library, target, *_ = [*imported.split("."), "__init__"]
    if library in {"onnx", "onnxruntime"} and not importer.startswith(("core.onnx.", "network.onnx_io.")):
        return "only core/onnx and network/onnx_io read ONNX"
    if library in {"pandapower", "pandas"} and importer != "grid.replay":
        return "only grid/replay.py uses pandapower, which is optional"
    if library in {"torch", "gymnasium", "stable_baselines3"}:
        return "training libraries are not dependencies"
    if library != "verifier":
        return None
    if RANK.get(target, RANK["__init__"]) > RANK[part]:
        return "imports point only to earlier layers"
    return None


def test_the_source_follows_the_import_rules():
    files = sorted((ROOT / "verifier").rglob("*.py"))
    assert files
    faults = []
    for file in files:
        path = file.relative_to(ROOT).with_suffix("").parts
        assert path[1] in RANK, f"{file} has no place in LAYERS"
        for name in imported_names(file.read_text("utf-8"), ".".join(path[:-1])):
            if rule := broken_rule(".".join(path[1:]), name):
                faults.append(f"{'.'.join(path)} imports {name}: {rule}")
    assert not faults, "\n".join(faults)


def test_no_modules_import_each_other_in_a_circle():
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in ROOT.glob("verifier/**/*.py")
    }
    imports = networkx.DiGraph()
    for module, file in files.items():
        for name in imported_names(file.read_text("utf-8"), module.rpartition(".")[0]):
            imports.add_edges_from(
                (module, other) for other in (name, name.rpartition(".")[0]) if other in files
            )
    assert len(imports) > 100
    assert [part for part in networkx.strongly_connected_components(imports) if len(part) > 1] == []


@pytest.mark.parametrize(
    ("importer", "source", "allowed"),
    [
        ("prover.decide", "from verifier.regions import tree", True),
        ("network.onnx_io.model", "import onnxruntime", True),
        ("network.ir", "import onnx.helper", False),
        ("network.ir", "def late():\n    from verifier.regions import tree", False),
        ("spec.load", "from verifier import prover", False),
        ("spec.load", "from verifier import check", False),
        ("spec.load", "from ..prover import decide", False),
        ("core.certificate.results", "from verifier.core.query import formula", True),
        ("core.certificate.results", "import verifier.regions.tree", False),
        ("core.certificate.results", "import verifier.prover", False),
        ("surrogate.train", "import torch", False),
    ],
)
def test_the_rules_catch_each_kind_of_import(importer, source, allowed):
    (name,) = imported_names(source, f"verifier.{importer}".rpartition(".")[0])
    assert (broken_rule(importer, name) is None) == allowed


@pytest.mark.parametrize(
    "code", ["import verifier", "import sys, verifier.cli; sys.argv[1:] = ['--help']; verifier.cli.main()"]
)
def test_starting_up_loads_no_heavy_library(code):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in run.stderr.splitlines()}
    assert "verifier" in loaded
    assert not loaded & HEAVY


def test_a_small_check_imports_only_what_it_uses():
    code = (
        "import sys, verifier.cli; sys.argv[1:] = ['check', 'specs/mountaincar_safe.yaml'];"
        "assert verifier.cli.main() == 0; print(*sys.modules, file=sys.stderr)"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    loaded = set(run.stderr.split())
    assert "verifier.prover.decide" in loaded
    assert not loaded & NOT_FOR_A_SMALL_CHECK
