"""Loads a spec and runs the guard on its model. Code outside the core gets its specs here."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.onnx.model import Model
from verifier.core.query.composing import product_domain
from verifier.core.query.domain import Domain
from verifier.core.spec.document import Document, Place, read_document
from verifier.core.spec.load import PathLike, read_spec
from verifier.core.spec.names import abridge, as_runs, expand_names
from verifier.core.spec.policies import ReadPolicy
from verifier.core.spec.schema import PolicySection, SpecFile, validate
from verifier.core.spec.spec import Spec
from verifier.network.guard import compare_with_runtime
from verifier.network.onnx_io.model import load_model
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError

_WithModel = TypeVar("_WithModel", SpecFile, PolicySection)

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
    written = validate(document)
    if model is not None:
        _require_one_file(document, written)
    return _load(document, written, model)


def load_policy_of(path: PathLike, model: PathLike | None = None, output: str | None = None) -> Spec:
    """Reads a spec without its properties, which may not suit another model or another `output` of it."""
    document = read_document(Path(path))
    written = validate(document)
    if model is not None or output:
        _require_one_file(document, written)
    if output and written.policies:
        written = written.model_copy(update={"policies": [_with_output(p, output) for p in written.policies]})
    elif output:
        written = _with_output(written, output)
    return _load(document, written, model, skips_properties=True)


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


def taken_from_data(inputs: Sequence[str], assumptions: Sequence[str]) -> str:
    """Words what a spec marks with `from_data`, if anything. Audits store these words."""
    ranges = f"the range{'s' * (len(inputs) > 1)} of {abridge(as_runs(inputs))}" * bool(inputs)
    conditions = f"{len(assumptions)} assumption{'s' * (len(assumptions) > 1)}" * bool(assumptions)
    return " and ".join(filter(None, [conditions, ranges]))


def _with_output(section: _WithModel, output: str) -> _WithModel:
    assert section.model is not None
    return section.model_copy(update={"model": section.model.model_copy(update={"output": output})})


def _require_one_file(document: Document, written: SpecFile) -> None:
    if len(files := written.model_files) > 1:
        problem = (
            f"the policies name {len(files)} files ({abridge(files, 4)}), so one model cannot replace them"
        )
        remedy = "use a copy of the spec that names the other files"
        raise BadInputError(f"{problem}; {remedy}", document.path, document.line("policies"))


def _load(
    document: Document,
    written: SpecFile,
    model: PathLike | None,
    copies: Path | None = None,
    skips_properties: bool = False,
) -> Spec:
    spec, policies, learnt = read_spec(document, written, model, load_model, copies, skips_properties)
    places = {policy.written.model: (*policy.place, "model") for policy, _ in reversed(policies)}
    problems = list[tuple[Place, str]]()
    for each, seen in _received(spec, policies).items():
        with document.at(*places[each]):
            problems += [(places[each], _MIXES_ROWS)] * _run_guard(each, seen)
    is_for_one_row = bool(problems)
    for plant_model, feed in learnt:
        with document.at(*plant_model.place):
            _guard_plant_model(spec, plant_model.model, feed)
    for place, section in written.all_policies.items():
        keys = (key for key, each in section.inputs.items() if each.placeholder)
        if placeholders := abridge(name for key in keys for name in expand_names(key)):
            remedy = "put in the real ones and remove `placeholder`"
            problems.append(((*place, "inputs"), f"the ranges of {placeholders} are placeholders; {remedy}"))
    problems += [
        (("unconfirmed", i), f"this guess is not confirmed: {guess}")
        for i, guess in enumerate(written.unconfirmed or ())
    ]
    problems += [(places[each], _MAY_SATURATE) for each in spec.models if each.may_saturate]
    problems += [((*p.place, "model"), _PROCESSING_SKIPPED) for p, _ in policies if p.skips_processing]
    warnings = (*spec.warnings, *(document.warning(problem, *place) for place, problem in problems))
    if spec.near and copies is None and not skips_properties:
        logging.getLogger("verifier").info("%s", spec.near.description)
    for warning in warnings:
        logging.getLogger("verifier").warning("%s", warning)
    if taken := taken_from_data(written.inputs_from_data, written.assumptions_from_data):
        note = "%s takes %s from data, so its verdicts cover only states like the logged ones"
        logging.getLogger("verifier").info(note, document.path, taken)
    return replace(spec, warnings=warnings, mixes_rows=is_for_one_row)


def _received(spec: Spec, policies: Sequence[tuple[ReadPolicy, ir.Node]]) -> dict[Model, Floats]:
    """Returns what each model receives at some points of the domain, in all the policies that it serves."""
    seen, feeds = defaultdict(list), _values_at([feed for _, feed in policies], _points_of(spec.domain))
    for (policy, _), values in zip(policies, feeds, strict=True):
        seen[policy.written.model].append(values)
    return {model: np.vstack(values) for model, values in seen.items()}


def _run_guard(model: Model, seen: Floats) -> bool:
    """Compares the parsed model with onnxruntime, and returns whether the graph mixes a batch's rows."""
    probes = compare_with_runtime(model.network, seen)
    if model.runtime.takes_batches:
        return False
    from verifier.network.onnx_io.batches import mixes_rows

    return any(mixes_rows(model, each) for each in probes)


def _guard_plant_model(spec: Spec, model: Model, feed: ir.Network) -> None:
    """Compares a learnt plant with onnxruntime, around what it is fed in the loop."""
    assert spec.plant is not None
    points = _points_of(product_domain([spec.domain, spec.plant.ranges]))
    [outputs] = _values_at([spec.output], points[:, : spec.domain.size])
    compare_with_runtime(model.network, *_values_at([feed.output], np.hstack([points, outputs])))


def _points_of(domain: Domain) -> Floats:
    random = np.random.default_rng(0)
    points = random.uniform(*domain.outer_box, (_GUARD_POINTS, domain.size))
    for i, values in domain.discrete.items():
        points[:, i] = random.choice(np.array(values, float), _GUARD_POINTS)
    return points


def _values_at(nodes: Sequence[ir.Node], points: Floats) -> list[Floats]:
    """Evaluates nodes, with zero where an expression of the spec is undefined."""
    with np.errstate(all="ignore"):
        return [np.where(np.isnan(values), 0.0, values) for values in evaluate(nodes, points)]
