"""Puts an older policy into a spec."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from verifier.core.encodings.tree.leaves import with_policy
from verifier.core.network import ir
from verifier.core.onnx.model import AmbiguousOutputError
from verifier.core.spec.load import PathLike
from verifier.core.spec.names import abridge, canonical
from verifier.core.spec.spec import Spec, Variable
from verifier.core.spec.unbounded import with_finite_domain
from verifier.network.onnx_io.model import load_model
from verifier.runtime.errors import BadInputError
from verifier.spec.load import load_policy_of


def with_old_policy(spec: Spec, against: PathLike, output: str | None) -> Spec:
    """Loads `against`: a model, which gets the spec's pre- and post-processing, or a spec with its own."""
    path = Path(against)
    if path.suffix.lower() in (".yaml", ".yml"):
        other = load_policy_of(path, output=output)
        if other.arithmetic is not spec.arithmetic:
            raise BadInputError(f"its `arithmetic` must be the other spec's, {spec.arithmetic.value}", path)
    else:
        if output is None and path.suffix.lower() != ".json":
            # Exporters name the output as they like, so a file's only one needs no name.
            with suppress(AmbiguousOutputError):
                output = load_model(path).output_name
        try:
            other = load_policy_of(spec.path, path, output)
        except BadInputError as error:
            if error.file == path:
                raise
            problem = f"with {path} as the model: {error.problem}"
            raise BadInputError(problem, error.file, error.line) from None
    _require_same("input", spec.inputs, other.inputs, path)
    _require_same("output", spec.outputs, other.outputs, path)
    for new, old in zip(spec.inputs, other.inputs, strict=True):
        # The old policy has been simplified for its own values.
        if old.values and _rounds(other) and not {*(new.values or [None])} <= {*old.values}:
            raise BadInputError(f"it gives {old.name} fewer values than the new policy's spec does", path)
    outputs = (replace(new, values=old.values) for new, old in zip(spec.outputs, other.outputs, strict=True))
    swaps: dict[ir.Node, ir.Node] = {other.input: spec.input}
    if other.grid:  # The old policy is put on the new one's grid, as on the rest of its plant.
        if not spec.grid or spec.grid.names != other.grid.names:
            raise BadInputError("its grid has other buses or branches than the new policy's spec", path)
        swaps[other.grid.quantities] = spec.grid.quantities
    feed, action = ir.substitute([other.model_input, other.output], swaps)
    observation = replace(spec.observation, sections=other.observation.sections, feed=feed)
    old_spec = with_policy(spec, action)
    return replace(
        old_spec, model=other.model, policies=other.policies, outputs=tuple(outputs), observation=observation
    )


def on_one_domain(new: Spec, old: Spec) -> tuple[Spec, Spec]:
    """Widens the ranges that stand for unbounded ones, until neither policy changes beyond them."""
    if not new.unbounded:
        return new, old
    a, b = new.domain, with_finite_domain(old).domain
    domain = a.with_ranges(
        {i: (min(a.lower[i], b.lower[i]), max(a.upper[i], b.upper[i])) for i in new.unbounded}
    )
    return replace(new, domain=domain), replace(old, domain=domain)


def _rounds(spec: Spec) -> bool:
    return any(isinstance(node, ir.ToInteger) for node in ir.ancestry(m.network.output for m in spec.models))


def _require_same(kind: str, new: tuple[Variable, ...], old: tuple[Variable, ...], path: Path) -> None:
    if [canonical(x.name) for x in new] != [canonical(x.name) for x in old]:
        ours, theirs = (abridge(x.name for x in variables) for variables in (new, old))
        raise BadInputError(f"its {kind}s are {theirs}, in that order, but the new policy's are {ours}", path)
    for x, other in zip(new, old, strict=True):
        if x.unit and other.unit and x.unit != other.unit:
            raise BadInputError(f"it has {x.name} in {other.unit}, but the new policy has {x.unit}", path)
