"""Writes a piecewise-linear query as an SMT-LIB 2.6 script in QF_LRA. `unsat` means that nothing violates it.

Over the reals the network's nodes are written one by one, so that a solver's answer rests on none of our
rewriting. Rounding, a final tanh or sigmoid, irrational constants and undefined values need lowering.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any, cast

import numpy as np
from flint import fmpz

from verifier.core.network import ir
from verifier.core.network.activations import PIECEWISE_LINEAR, Activation
from verifier.core.network.layers import Layers
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.magnitudes import first_overflow
from verifier.core.query.circuit import Gates, compile_circuit
from verifier.core.query.definedness import may_be_undefined
from verifier.core.query.domain import Domain
from verifier.core.query.formula import And, Atom, Formula, all_of, negate, nodes_of
from verifier.core.query.query import Arithmetic, Query
from verifier.core.query.simplify import simplify_exactly
from verifier.runtime.arrays import Floats, Fractions, Indices
from verifier.runtime.errors import UnsupportedModelError

Terms = list[str]


def to_smtlib(query: Query, names: Sequence[str] = (), notes: Sequence[str] = ()) -> str:
    """Returns the script. Its inputs are `x0`, `x1`, ...; their `names` and the `notes` go into comments."""
    script, violation = _Script(), all_of([query.when, negate(query.then)])
    inputs = [f"x{j}" for j in range(query.domain.size)]
    nodes = ir.ancestry(nodes_of(violation), ir.ranked_args)
    is_exact = query.arithmetic is Arithmetic.REAL and all(map(_is_rational_piecewise_linear, nodes))
    if is_exact and not may_be_undefined(nodes_of(query.when, query.then), query.domain, deployed=False):
        meaning = "sat: the model is a counterexample. unsat: there is none. The arithmetic is real."
        script.lines += _domain(query.domain, inputs)
        script.require(_formula(violation, script.nodes(nodes, inputs)))
    else:
        meaning = "unsat: there is no counterexample. sat: there is one, or one within the error bounds."
        _write_lowered(script, query, inputs)
    # JSON's quoting keeps a line break in a name from ending the comment.
    head = [f"; {json.dumps(note)[1:-1]}" for note in (*notes, meaning)]
    head += ["(set-info :smt-lib-version 2.6)", "(set-logic QF_LRA)"]
    for j, input in enumerate(inputs):
        head.append(f"(declare-const {input} Real)" + (f" ; {json.dumps(names[j])}" if names else ""))
    return "\n".join([*head, *script.lines, "(check-sat)", ""])


def _is_rational_piecewise_linear(node: ir.Node) -> bool:
    is_irrational = isinstance(node, ir.Scale) and node.irrational
    return isinstance(node, ir.Input) or (type(node) in _OPERATIONS and not is_irrational)


def _number(value: Fraction | float) -> str:
    top, bottom = value.as_integer_ratio()
    if isinstance(value, Fraction):  # Python refuses to print thousands of digits.
        top, bottom = cast(tuple[int, int], (fmpz(top), fmpz(bottom)))
    signed = f"(- {-top})" if top < 0 else str(top)
    return signed if bottom == 1 else f"(/ {signed} {bottom})"


def _joined(operator: str, parts: Iterable[str], neutral: str) -> str:
    """Applies an operator, to which the standard wants two arguments or more."""
    terms = list(parts) or [neutral]
    return terms[0] if len(terms) == 1 else f"({operator} {' '.join(terms)})"


def _sum(weights: Iterable[Fraction | float], terms: Iterable[str], offset: Fraction | float = 0) -> str:
    products = [t if w == 1 else f"(* {_number(w)} {t})" for w, t in zip(weights, terms, strict=True) if w]
    return _joined("+", [*products, *([_number(offset)] if offset else [])], "0")


def _row_sum(row: tuple[Indices, Floats | Fractions], x: Terms) -> str:
    columns, weights = row
    return _sum(weights.tolist(), (x[j] for j in columns))


def _positive(term: str, strict: bool) -> str:
    return f"({'>' if strict else '>='} {term} 0)"


def _gate(is_and: bool, parts: Iterable[str]) -> str:
    return _joined("and", parts, "true") if is_and else _joined("or", parts, "false")


def _domain(domain: Domain, inputs: Terms) -> list[str]:
    ranges = zip(domain.lower, inputs, domain.upper, strict=True)
    facts = [f"(<= {_number(low)} {x} {_number(high)})" for low, x, high in ranges]
    for j, values in domain.discrete.items():
        facts.append(_gate(False, (f"(= {inputs[j]} {_number(value)})" for value in values)))
    facts += [_positive(_sum(h.weights, inputs, h.offset), h.strict) for h in domain.halfspaces]
    if near := domain.near:
        boxes = (near.ranges(row).items() for row in range(near.count))
        sides = (
            (f"(<= {_number(low)} {inputs[j]} {_number(high)})" for j, (low, high) in box) for box in boxes
        )
        facts.append(_gate(False, (_gate(True, box) for box in sides)))
    return [f"(assert {fact})" for fact in facts]


def _formula(formula: Formula, values: dict[ir.Node, Terms]) -> str:
    if isinstance(formula, Atom):
        terms = (values[node][i] for (node, i), _ in formula.terms)
        return _positive(_sum((weight for _, weight in formula.terms), terms, formula.offset), formula.strict)
    return _gate(isinstance(formula, And), (_formula(part, values) for part in formula.parts))


class _Script:
    """Collects declarations and assertions."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def require(self, fact: str) -> None:
        self.lines.append(f"(assert {fact})")

    def unknown(self) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"(declare-const {name} Real)")
        return name

    def named(self, term: str) -> str:
        """Names a term: QF_LRA multiplies only declared constants, and a name keeps it from being copied."""
        if term[0] in "xv":
            return term
        name = self.unknown()
        self.require(f"(= {name} {term})")
        return name

    def nodes(self, nodes: Sequence[ir.Node], inputs: Terms) -> dict[ir.Node, Terms]:
        values: dict[ir.Node, Terms] = {}
        for node in nodes:
            args = (values[arg] for arg in ir.ranked_args(node))
            terms = inputs if isinstance(node, ir.Input) else _OPERATIONS[type(node)](node, *args)
            values[node] = [*map(self.named, terms)]
        return values

    def layers(self, layers: Layers, inputs: Terms) -> Terms:
        """Writes the layers, each pre-activation free within its runtime error, and returns the outputs."""
        values, sizes = list(inputs), dict[str, str]()
        for layer in (*layers.hidden, layers.output):
            entries = layer.entries
            exact_rows = entries.exact if entries.coefficient_error.any() else entries.coefficients
            for neuron, kind in enumerate(layer.activations):
                columns, stored = layer.pattern.row(neuron)
                read = [values[layer.first_read + j] for j in columns[:-1].tolist()]
                row, error = exact_rows[stored].tolist(), entries.runtime_error[stored]
                z = self.named(_sum(row[:-1], read, row[-1]))
                if error.any():
                    used = np.flatnonzero(error[:-1]).tolist()
                    for v in (read[j] for j in used if read[j] not in sizes):
                        sizes[v] = self.named(f"(ite (< {v} 0) (- {v}) {v})")
                    most = self.named(_sum(error[used].tolist(), (sizes[read[j]] for j in used), error[-1]))
                    exact, z = z, self.unknown()
                    self.require(f"(<= (- {exact} {most}) {z} (+ {exact} {most}))")
                if kind != Activation.IDENTITY:
                    z = self.named(f"(ite (> {z} 0) {z if kind == Activation.RELU else 1} 0)")
                    sizes[z] = z
                values.append(z)
        return values[layers.output.start :]


def _circuit(gates: Gates, atoms: Terms) -> str:
    wires = [*map(_positive, atoms, gates.strict)]
    for is_and, parts in zip(gates.is_and, np.split(gates.wires, gates.starts[1:-1]), strict=True):
        wires.append(_gate(is_and, (wires[part] for part in parts)))
    return wires[-1]


def _write_lowered(script: _Script, query: Query, inputs: Terms) -> None:
    """Writes the query from its lowered layers, with their error bounds."""
    deployed = query.deployed
    if deployed and (node := first_overflow(nodes_of(query.then, query.when), query.domain.outer_box)):
        problem = f"{node.label or 'a node'} may overflow {node.number_type.value}, which QF_LRA cannot say"
        raise UnsupportedModelError(f"{problem}; export it with real arithmetic")
    simplified = simplify_exactly(query.domain, negate(query.then), query.when, deployed)
    if simplified is None:
        script.require("false")
        return
    domain, circuit = simplified[0], compile_circuit(*simplified[1:])
    if any(isinstance(node, ir.PowerFlow) for node in ir.ancestry([circuit.values])):
        raise UnsupportedModelError(
            "the query reads the grid, and the AC power flow has no form in QF_LRA, which is linear; "
            "`verifier audit` writes certificates for it"
        )
    layers = lower_to_layers(circuit.values, query.input, domain.max_abs, deployed, signs_only=True)
    if not layers.piecewise_linear:
        curved = (f for f in Activation if f not in (*PIECEWISE_LINEAR, Activation.FACTOR))
        *_, last = (f.label for f in curved if any(f in layer.activations for layer in layers.hidden))
        raise UnsupportedModelError(
            f"the query is not piecewise linear ({last}), so it has no form in QF_LRA"
        )
    script.lines += _domain(domain, inputs)
    script.require(_circuit(circuit.gates, script.layers(layers, inputs)))


def _argmax(node: ir.ArgMax, scores: Terms) -> Terms:
    """Selects the first score, in the order that wins ties, that none of the later ones beats."""
    order = node.tie_order
    term = _number(node.values.fractions[order[-1]])
    for rank in reversed(range(len(order) - 1)):
        wins = _gate(True, (f"(>= {scores[order[rank]]} {scores[other]})" for other in order[rank + 1 :]))
        term = f"(ite {wins} {_number(node.values.fractions[order[rank]])} {term})"
    return [term]


def _each(template: str) -> Callable[..., Terms]:
    return lambda node, *args: [*map(template.format, *args)]


_OPERATIONS: dict[type[ir.Node], Callable[..., Any]] = {
    ir.Constant: lambda node: [*map(_number, node.values.fractions)],
    ir.Gather: ir.Gather.pick,
    ir.Linear: lambda node, x: [_row_sum(node.weights.row(i), x) for i in range(node.size)],
    ir.Scale: lambda node, x: [_sum([f], [v]) for f, v in zip(node.factors.fractions, x, strict=True)],
    ir.Add: _each("(+ {0} {1})"),
    ir.Round: _each("{0}"),
    ir.SoftmaxScores: _each("{0}"),
    ir.ModelCall: _each("{0}"),
    ir.Max: _each("(ite (> {0} {1}) {0} {1})"),
    ir.Min: _each("(ite (< {0} {1}) {0} {1})"),
    ir.Select: _each("(ite (> {0} 0) {1} {2})"),
    ir.Leaky: lambda node, x: [
        f"(ite (> {v} 0) {v} {_sum([slope], [v])})" for slope, v in zip(node.slopes.fractions, x, strict=True)
    ],
    ir.ArgMax: _argmax,
}
