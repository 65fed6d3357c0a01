"""Loads a spec and runs the guard on its model. Code outside the core gets its specs here."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.onnx.model import Model
from verifier.core.query.composing import product_domain
from verifier.core.query.domain import Domain
from verifier.core.spec.document import Document, read_document
from verifier.core.spec.load import PathLike, read_spec
from verifier.core.spec.names import abridge, expand_names
from verifier.core.spec.schema import SpecFile, validate
from verifier.core.spec.spec import Spec
from verifier.network.guard import compare_with_runtime
from verifier.network.onnx_io.model import load_model
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError

_GUARD_POINTS = 32
_MAY_SATURATE = (
    "its int8 products can saturate in onnxruntime on x86 processors without VNNI, so its results may "
    "depend on the processor. `holds` as deployed covers both kinds; a violation that only the other kind "
    "shows is `marginal` here. Quantise with reduce_range=True to rule that out"
)
_MIXES_ROWS = (
    "the graph mixes the rows of a batch, so every verdict is for a batch of one row. "
    "With more rows the model gives other outputs"
)
_PROCESSING_SKIPPED = (
    "the model is a distilled tree, which works in physical units, "
    "so the spec's normalize, squash, scale, offset and clip are not applied to it"
)


def load_spec(path: PathLike, model: PathLike | None = None) -> Spec:
    """Reads a spec and its model. `model` replaces the file that the spec names."""
    document = read_document(Path(path))
    return _load(document, validate(document), model)


def load_policy_of(path: PathLike, model: PathLike | None = None, output: str | None = None) -> Spec:
    """Reads a spec without its properties, which may not suit another model or another `output` of it."""
    document = read_document(Path(path))
    written = validate(document)
    named = written.model.model_copy(update={"output": output or written.model.output})
    return _load(document, written.model_copy(update={"model": named}), model, skips_properties=True)


def load_copied_spec(path: Path, model: Path, copies: Path) -> Spec:
    """Reads a spec in an audit's folder. `copies` holds the other files that it names."""
    document = read_document(path)
    return _load(document, validate(document), model, copies)


def as_spec(spec: Spec | PathLike, model: PathLike | None = None) -> Spec:
    """Returns a loaded spec as it is, and loads one that is given by its path."""
    if not isinstance(spec, Spec):
        return load_spec(spec, model)
    if model is not None:
        raise BadInputError("a loaded spec has its model already; pass `model` to load_spec instead")
    return spec


def _load(
    document: Document,
    written: SpecFile,
    model: PathLike | None,
    copies: Path | None = None,
    skips_properties: bool = False,
) -> Spec:
    spec, model_input, skips_processing, learnt = read_spec(
        document, written, model, load_model, copies, skips_properties
    )
    with document.at("model"):
        is_for_one_row = _run_guard(spec, model_input)
    for each, feed in learnt:
        with document.at(*each.place):
            _guard_plant_model(spec, each.model, feed)
    problems = [("model", _MIXES_ROWS)] if is_for_one_row else []
    keys = (key for key, section in written.inputs.items() if section.placeholder)
    if placeholders := [name for key in keys for name in expand_names(key)]:
        remedy = "put in the real ones and remove `placeholder`"
        problems.append(("inputs", f"the ranges of {abridge(placeholders)} are placeholders; {remedy}"))
    if spec.model.may_saturate:
        problems.append(("model", _MAY_SATURATE))
    if skips_processing:
        problems.append(("model", _PROCESSING_SKIPPED))
    warnings = (*spec.warnings, *(document.warning(problem, key) for key, problem in problems))
    for warning in warnings:
        logging.getLogger("verifier").warning("%s", warning)
    return replace(spec, warnings=warnings, mixes_rows=is_for_one_row)


def _run_guard(spec: Spec, model_input: ir.Node) -> bool:
    """Compares the parsed model with onnxruntime, and returns whether the graph mixes a batch's rows."""
    probes = compare_with_runtime(spec.model.network, _values_at(model_input, _points_of(spec.domain)))
    if spec.model.runtime.takes_batches:
        return False
    from verifier.network.onnx_io.batches import mixes_rows

    return any(mixes_rows(spec.model, each) for each in probes)


def _guard_plant_model(spec: Spec, model: Model, feed: ir.Network) -> None:
    """Compares a learnt plant with onnxruntime, around what it is fed in the loop."""
    assert spec.plant is not None
    points = _points_of(product_domain([spec.domain, spec.plant.ranges]))
    outputs = _values_at(spec.output, points[:, : spec.domain.size])
    compare_with_runtime(model.network, _values_at(feed.output, np.hstack([points, outputs])))


def _points_of(domain: Domain) -> Floats:
    random = np.random.default_rng(0)
    points = random.uniform(*domain.outer_box, (_GUARD_POINTS, domain.size))
    for i, values in domain.discrete.items():
        points[:, i] = random.choice(np.array(values, float), _GUARD_POINTS)
    return points


def _values_at(node: ir.Node, points: Floats) -> Floats:
    """Evaluates a node, with zero where an expression of the spec is undefined."""
    with np.errstate(all="ignore"):
        [values] = evaluate([node], points)
    return np.where(np.isnan(values), 0.0, values)
