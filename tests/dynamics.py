"""Small specs for the properties of more than one point, and Z3's reading of the same networks."""

import json
from fractions import Fraction

import numpy as np
import z3
from ruamel.yaml import YAML

import verifier
from tests.onnx_models import save_dense
from tests.queries import is_satisfiable
from verifier.audit.certifying import make_evidence
from verifier.runtime.budget import Budget

IDENTITY = [([[1]], [0])]


def write(folder, layers, activation="Relu", final=None, **keys):
    """The spec's path. JSON is YAML too. Without `layers`, the model must be there already."""
    if layers is not None:
        save_dense(folder / "policy.onnx", layers, activation, final=final)
    spec = {"model": "policy.onnx", "inputs": {"x": [-1, 1]}, "outputs": {"u": {}}, **keys}
    (folder / "spec.yaml").write_text(json.dumps(spec, indent=1), "utf-8")
    return folder / "spec.yaml"


def decided(folder, layers, claim, **keys):
    path = write(folder, layers, properties=[claim], **keys)
    return verifier.check(path, timeout=60, jobs=1).properties[0]


def backed(path):
    """The one property's result, once the checker has passed each certificate and point behind it."""
    spec = verifier.load_spec(path)
    [result] = verifier.check(spec, timeout=60, jobs=1).properties
    bundle = make_evidence(spec, spec.properties[0], result, "proof", Budget.start(60, 1))
    assert bundle.evidence.missing_because is None, bundle.evidence.missing_because
    return result


def restated(folder, path, properties, **disturbances):
    """A copy of a committed spec with other properties, and with these disturbances fixed."""
    spec = YAML(typ="safe").load(path)
    spec["plant"].setdefault("disturbances", {}).update({name: [w, w] for name, w in disturbances.items()})
    return write(folder, None, **spec | {"model": str(path.parent / spec["model"]), "properties": properties})


def run_from(folder, path, start, steps, **disturbances):
    """The steps of a committed spec's loop, as the counterexample to a goal that no state meets."""
    claim = {"from": start, "within": steps, "reach": "0 > 1"}
    [result] = verifier.check(restated(folder, path, [claim], **disturbances), jobs=1).properties
    assert len(result.trajectory.steps) == steps + 1
    return result.trajectory.steps


def real(value):
    return z3.RealVal(str(value) if isinstance(value, str) else Fraction(float(np.float32(value))))


def relu_network(layers, inputs, rates=None):
    """The outputs, their rates along `rates`, and each hidden unit's rule."""
    values, rates, rules = list(inputs), [z3.RealVal(rate) for rate in rates or [0] * len(inputs)], []
    for depth, (weights, bias) in enumerate(layers):
        rows = [[real(weight) for weight in row] for row in weights]
        values, rates = (
            [z3.Sum([w * v for w, v in zip(row, own, strict=True)]) for row in rows]
            for own in (values, rates)
        )
        values = [value + real(b) for value, b in zip(values, bias, strict=True)]
        if depth < len(layers) - 1:
            rules += values
            rates = [z3.If(value > 0, rate, 0) for value, rate in zip(values, rates, strict=True)]
            values = [z3.If(value > 0, value, 0) for value in values]
    return values, rates, rules


def within(value, low, high):
    return z3.And(real(low) <= value, value <= real(high))


def largest(value, *conditions):
    """The exact maximum, which must be attained."""
    optimizer = z3.Optimize()
    optimizer.add(*conditions)
    goal = optimizer.maximize(value)
    assert optimizer.check() == z3.sat
    most = Fraction(goal.value().as_string())
    assert not is_satisfiable(*conditions, value > z3.RealVal(most))
    return most


def text(number):
    return f"({number.numerator}/{number.denominator})"
