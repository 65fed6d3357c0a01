"""Replaces each call of a model-local function by the function's body, as onnxruntime does.

`onnx.inliner` is not used, because it drops the default values of a function's attributes.
"""

import graphlib
import itertools
from collections.abc import Iterable, Iterator, Mapping

import onnx

from verifier.core.onnx import limits
from verifier.core.onnx.operators import domain_of
from verifier.runtime.errors import BadInputError, UnsupportedModelError

_RUNTIME_DOMAINS = "ai.onnx", "com.microsoft", "com.ms", "org.pytorch.aten"
"""Besides the default one, these and their subdomains hold operators that a runtime implements itself."""

FunctionKey = tuple[str, str, str]
"""A function's domain, name and overload."""


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns a copy without local functions. A call inside a branch is left, and so is not supported."""
    functions = {(item.domain, item.name, item.overload): item for item in model.functions}
    # onnxruntime 1.20 to 1.23 know a function by this text alone.
    if len({f"{item.domain}:{item.name}" for item in model.functions}) < len(model.functions):
        raise UnsupportedModelError("two local functions have the same name, and onnxruntime may mix them up")
    inlined = onnx.ModelProto()
    inlined.CopyFrom(model)
    for function in model.functions:
        _require_unreserved_name(function)
        _import_opsets(inlined, function)
    _require_finite_expansion(model.graph.node, functions)
    inlined.ClearField("functions")
    graph = inlined.graph
    graph.ClearField("node")
    scopes, waiting = _unused_prefixes(model.graph), list(reversed(model.graph.node))
    while waiting:
        node = waiting.pop()
        if (called := functions.get((node.domain, node.op_type, node.overload))) is None:
            graph.node.append(node)
        else:
            waiting += reversed(_expand(node, called, next(scopes), graph))
    return inlined


def _require_unreserved_name(function: onnx.FunctionProto) -> None:
    domain = function.domain or "ai.onnx"
    if function.name == "Constant":
        raise UnsupportedModelError("onnxruntime takes a call of a local function 'Constant' for a constant")
    if any(f"{domain}.".startswith(f"{reserved}.") for reserved in _RUNTIME_DOMAINS):
        raise UnsupportedModelError(
            f"the local function {function.name!r} is in the domain {domain!r}, where onnxruntime ignores it "
            "if it has an operator of that name. Give the function a domain of its own"
        )


def _import_opsets(model: onnx.ModelProto, function: onnx.FunctionProto) -> None:
    """Adds the function's opsets. Its operators must mean the same in the model's."""
    versions = {domain_of(opset.domain): opset.version for opset in model.opset_import}
    for opset in function.opset_import:
        domain = domain_of(opset.domain)
        if not domain and domain not in versions:
            raise BadInputError(f"the local function {function.name!r} has an opset, but the model has none")
        if domain not in versions:
            model.opset_import.append(opset)
            continue
        for operator in {node.op_type for node in function.node if domain_of(node.domain) == domain}:
            if _revision(operator, domain, opset.version) != _revision(operator, domain, versions[domain]):
                raise UnsupportedModelError(
                    f"the local function {function.name!r} has opset {opset.version} and the model has "
                    f"{versions[domain]}, in which {operator} differs. Export both with one opset"
                )


def _revision(operator: str, domain: str, opset: int) -> int | None:
    try:
        return int(onnx.defs.get_schema(operator, opset, domain).since_version)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _require_finite_expansion(
    nodes: Iterable[onnx.NodeProto], functions: Mapping[FunctionKey, onnx.FunctionProto]
) -> None:
    """Refuses recursion, and a model that would exceed the limits once its functions are inlined."""
    calls = {name: list(_operators(function.node)) for name, function in functions.items()}
    node_counts: dict[FunctionKey, int] = {}
    byte_counts: dict[FunctionKey, int] = {}
    try:
        for name in graphlib.TopologicalSorter(calls).static_order():
            body_bytes = functions[name].ByteSize() if name in functions else 0
            node_counts[name] = 1 + sum(node_counts[called] for called in calls.get(name, ()))
            byte_counts[name] = body_bytes + sum(byte_counts[called] for called in calls.get(name, ()))
    except graphlib.CycleError as error:
        raise BadInputError("a local function of the model calls itself") from error
    used, once_inlined = list(_operators(nodes)), "once local functions are inlined"
    total = sum(node_counts.get(name, 1) for name in used)
    limits.require_at_most(total, limits.MAX_NODES, f"nodes {once_inlined}")
    total = sum(byte_counts.get(name, 0) for name in used)
    limits.require_at_most(total, limits.MAX_FILE_BYTES, f"bytes {once_inlined}")


def _operators(nodes: Iterable[onnx.NodeProto]) -> Iterator[FunctionKey]:
    for node in nodes:
        yield node.domain, node.op_type, node.overload
        for attribute in node.attribute:
            yield from _operators(attribute.g.node)


def _unused_prefixes(graph: onnx.GraphProto) -> Iterator[str]:
    """Yields a prefix for each call, with which no tensor name in the graph begins."""
    names = [
        *(name for node in graph.node for name in (*node.input, *node.output)),
        *(item.name for item in (*graph.input, *graph.output, *graph.value_info, *graph.initializer)),
    ]
    taken = {str(name).partition("/")[0] for name in names}
    return (f"{scope}/" for i in itertools.count(1) if (scope := f"call {i}") not in taken)


def _expand(
    call: onnx.NodeProto, function: onnx.FunctionProto, scope: str, graph: onnx.GraphProto
) -> list[onnx.NodeProto]:
    """Returns the body with the call's tensors and attributes. Adds the shapes it declares to `graph`."""
    formal = [*function.input, *function.output]
    fits = len(call.input) <= len(function.input) and len(call.output) <= len(function.output)
    given = {attribute.name: attribute for attribute in call.attribute}
    defaults = {attribute.name: attribute for attribute in function.attribute_proto}
    repeats = len(given) < len(call.attribute) or len(defaults) < len(function.attribute_proto)
    if not fits or repeats or len(set(formal)) < len(formal):
        raise BadInputError(f"a call of the local function {function.name!r} does not fit its definition")
    names = {"": ""} | dict(itertools.zip_longest(function.input, call.input, fillvalue=""))
    names |= {name: actual for name, actual in zip(function.output, call.output, strict=False) if actual}

    def renamed(name: str) -> str:
        return names.get(name, f"{scope}{name}")

    for declared in function.value_info:
        graph.value_info.append(onnx.ValueInfoProto(name=renamed(declared.name), type=declared.type))
    return [
        onnx.NodeProto(
            op_type=node.op_type,
            domain=node.domain,
            overload=node.overload,
            name=node.name and f"{scope}{node.name}",
            input=map(renamed, node.input),
            output=map(renamed, node.output),
            attribute=_resolved(node.attribute, defaults | given),
        )
        for node in function.node
    ]


def _resolved(
    attributes: Iterable[onnx.AttributeProto], values: Mapping[str, onnx.AttributeProto]
) -> Iterator[onnx.AttributeProto]:
    """Gives each reference to an attribute of the function its value, or drops it if there is none."""
    for attribute in attributes:
        if not attribute.ref_attr_name:
            yield attribute
        elif attribute.ref_attr_name in values:
            bound = onnx.AttributeProto()
            bound.CopyFrom(values[attribute.ref_attr_name])
            bound.name = attribute.name
            yield bound
