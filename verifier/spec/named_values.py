"""Evaluates a spec's expressions in float64, from the values of its names. No verdict rests on it.

The policy does not run: outputs, slopes, changes and a grid's quantities are given like any input.
"""

import ast
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from verifier.core.network import ir
from verifier.core.query.definedness import reads_partial, undefined_cases
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Atom, Entry, any_of
from verifier.core.spec.definitions import ModelOutput
from verifier.core.spec.expressions import read_value
from verifier.core.spec.names import canonical
from verifier.core.spec.scope import Scope
from verifier.core.spec.spec import Spec
from verifier.core.spec.syntax import Expression, parse
from verifier.query.scores import scores_of
from verifier.runtime.arrays import Flags, Floats
from verifier.spec.units import Units

_OF_NAMES = "slope", "delta"


def names_read(spec: Spec, text: str) -> list[str]:
    """Lists all that an expression and its definitions read, as in `vm`, `slope(q, vm)` and `delta(q)`."""
    definitions, variables = spec.definitions.expressions, Units.of(spec).variables
    names = _written_in(parse(text))
    seen = {*names}
    for name in names:
        if name in definitions:
            names += (new := [used for used in _written_in(definitions[name]) if used not in seen])
            seen.update(new)
    return [name for name in names if name not in definitions and (name != "pi" or name in variables)]


def arguments_of(name: str) -> list[str]:
    """Returns the names within `slope(q, vm)` or `delta(q)`, and a plain name itself."""
    return name.rpartition("(")[2].rstrip(")").split(", ")


def values_of(spec: Spec, texts: Sequence[str], named: Mapping[str, ArrayLike]) -> list[Floats]:
    """Evaluates each expression at some points. It is NaN where it is undefined, or lacks a value."""
    given = {canonical(name): np.atleast_1d(np.asarray(value, float)) for name, value in named.items()}
    count, read = max(map(len, given.values()), default=1), [names_read(spec, text) for text in texts]
    columns = {name: i for i, name in enumerate(dict.fromkeys(name for names in read for name in names))}
    points = np.zeros((count, len(columns) or 1))
    for name, i in columns.items():
        points[:, i] = given.get(name, np.nan)
    is_lacking, x = ~np.isfinite(points), ir.Input(size=points.shape[1])
    points[is_lacking] = 0

    def applied(function: str, names: Sequence[str]) -> Entry:
        return x, columns[_call(function, names)]

    scope = Scope(
        {name: (x, i) for name, i in columns.items()},
        functions={function: partial(applied, function) for function in _OF_NAMES},
        definitions=spec.definitions,
    )
    forms = (read_value(text, scope) for text in texts)
    sums = [Atom(tuple(form.weights.items()), form.offset, strict=False) for form in forms]
    values = scores_of([*sums], points)
    for value, each, names in zip(values, sums, read, strict=True):
        value[is_lacking[:, [columns[name] for name in names]].any(axis=1)] = np.nan
        value[_is_undefined(each, points)] = np.nan
    return values


def _call(function: str, names: Sequence[str]) -> str:
    return f"{function}({', '.join(names)})"


def _written_in(expression: Expression | ModelOutput) -> list[str]:
    if isinstance(expression, ModelOutput):
        return [*expression.inputs]
    names, waiting = list[str](), list[ast.AST]([expression.tree])
    while waiting:
        match node := waiting.pop():
            case ast.Call(ast.Name(function), arguments) if function in _OF_NAMES:
                names.append(_call(function, [canonical(expression.source(each)) for each in arguments]))
            case ast.Call(_, arguments):
                waiting += reversed(arguments)
            case ast.Name(name):
                names += map(canonical, expression.run(node) or [name])
            case _:
                waiting += reversed([*ast.iter_child_nodes(node)])
    return [*dict.fromkeys(names)]


def _is_undefined(atom: Atom, points: Floats) -> Flags:
    """Finds the points at which a root, a logarithm or a divisor has only the value of its extension."""
    if not reads_partial(atom):
        return np.zeros(len(points), bool)
    box = Domain(tuple(map(Fraction, points.min(axis=0))), tuple(map(Fraction, points.max(axis=0))))
    cases, _ = undefined_cases(box, atom, TRUE, deployed=False)
    return scores_of([any_of(case.where for case in cases)], points)[0] >= 0
