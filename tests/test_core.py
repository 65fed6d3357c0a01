"""The allow-list of the trusted core. docs/internals/trusted-core.md shows it, as `table` writes it."""

import sys

from tests.test_imports import ROOT, imported_names

CORE = {
    "onnx": (
        "The ONNX file is read as the function that onnxruntime runs",
        "activations affine argmax arithmetic bilinear branches call casts composition conditions "
        "convolution declarations deferred_division elementary files functions fused graph indexing inputs "
        "integers isolation layer_norm limits model movement normalisation operators pools quantised_groups "
        "quantised_products quantisers recurrent reductions rewrites runtime scikit_learn session "
        "shape_dependence signatures spelled_out standardising tensors tree_graphs tree_marks tree_models "
        "versions",
    ),
    "spec": (
        "The spec is read as it is written",
        "conditions constants declarations definitions document expressions faults functions grid_plant "
        "integers kinds learnt load named_files names near numbers observation plant policies processing "
        "properties rates recurrent schema scope sections spec statistics syntax terms trace_layout trees "
        "unbounded variables",
    ),
    "trace": (
        "A log is read as the rows that it holds",
        "cells files flags labels long_format numbers parquet quality quantity reading rows sheets table "
        "times titles units",
    ),
    "network": (
        "Lowering to layers, the bounds on rounding and overflow, and exact evaluation",
        "activations bottlenecks build compressed_rows derivative envelope evaluate exact forms fused_gelu "
        "fusion inlining integer_product intervals ir layers lowering magnitudes matrix_product neurons "
        "node_lowering number_types output_thresholds patterns rationals rounding_error row_groups sizes "
        "sparse_rationals tree tree_files tree_nodes weights",
    ),
    "query": (
        "The exact rewriting of formulas",
        "cancelled circuit complements composing contradictions definedness domain exact_range formula "
        "guards neighbourhoods projection query restrict rewriting saturation simplify tautology ties",
    ),
    "grid": (
        "A grid's file is read as pandapower reads it, and its power flow is enclosed",
        "branch_flow enclosure existence feed grid inverse pandapower pandapower_branches pandapower_json "
        "pandapower_net quantities sensitivity solver unrolling",
    ),
    "reach": (
        "Reachable sets hold every trajectory. Their search and their checker share this code",
        "certificate conditions evaluation flow functions models program propagation query sets summaries "
        "taylor workspace",
    ),
    "encodings": (
        "The obligations of a plan imply the property, and a witness breaks it",
        "bus_voltages edge_limit encoding envelopes fault_cases limit_margin obligations plan pointwise "
        "replay sensor_names sensors table",
    ),
    "encodings/slope": (
        "The same for slopes",
        "convexity derivative_queries encoding gating guards monotonicity one_sided output_activation "
        "queries "
        "sums widening",
    ),
    "encodings/perturbation": (
        "The same for `perturb`",
        "encoding queries rounding segments",
    ),
    "encodings/closed_loop": (
        "The same for closed loops",
        "anchoring box_step encoding exact_run history reachability rows system trajectories unrolling "
        "validated_run",
    ),
    "encodings/closed_loop/contraction": (
        "The proof that a loop settles",
        "changes encoding norm policy",
    ),
    "encodings/steady_state": (
        "The same for steady states, and the proof that a box contains one",
        "affine_arithmetic encoding existence local",
    ),
    "encodings/tree": (
        "The same for a tree, leaf by leaf",
        "actions encoding leaves policies",
    ),
    "certificate": (
        "A certificate's format, what it refutes, and the witness check",
        "codes format groups recheck results statement witness",
    ),
    "certificate/compiled": (
        "The compiled checker, unless `--reference` is given",
        "bounds cells exact facts formulas intervals job logic multi_neuron multivariate operands "
        "quadratic relaxation residuals rows smooth steps univariate",
    ),
    "certificate/reference": (
        "The reference checker, if it is",
        "bounds branch cells exact intervals operands quadratic relaxation rules smooth traversal",
    ),
    "audit": (
        "The report's verdicts are those that the evidence shows, for the folder's own files",
        "envelopes files format1 logged_output quoting record stored unchecked verdicts voltages",
    ),
}
"""For each package of the core: what is taken on trust, and its modules."""
LIBRARIES = {
    "arro3",
    "flint",
    "google",
    "numpy",
    "onnx",
    "onnxruntime",
    "openpyxl",
    "pydantic",
    "ruamel",
    "scipy",
}
FILES = sorted((ROOT / "verifier" / "core").rglob("*.py"))


def table():
    rows = (
        f"| `{package}/` | {trust} | {', '.join(names.split())} |\n"
        for package, (trust, names) in CORE.items()
    )
    return "| In `verifier/core` | What is trusted | Modules |\n|---|---|---|\n" + "".join(rows)


def imports_of(file):
    package = ".".join(file.relative_to(ROOT).parts[:-1])
    return imported_names(file.read_text("utf-8"), package)


def test_the_core_has_just_the_listed_modules():
    found = {
        file.relative_to(ROOT / "verifier" / "core").as_posix() for file in FILES if file.stem != "__init__"
    }
    assert found == {f"{package}/{name}.py" for package, (_, names) in CORE.items() for name in names.split()}


def test_the_core_imports_only_itself_runtime_jit_and_the_listed_libraries():
    imported = {name for file in FILES for name in imports_of(file)}
    ours = {name.split(".")[1] for name in imported if name.startswith("verifier.")}
    assert ours == {"core", "jit", "runtime"}
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"verifier", *LIBRARIES}


def test_the_docs_show_this_list():
    assert table() in (ROOT / "docs" / "internals" / "trusted-core.md").read_text("utf-8")
