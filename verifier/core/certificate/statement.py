"""What a certificate refutes: that some point of a domain, with some rounding, makes a circuit true."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from flint import fmpq

from verifier.core.certificate.format import RejectedError
from verifier.core.network import ir
from verifier.core.network.activations import SMOOTH, Activation
from verifier.core.network.compressed_rows import CompressedRows
from verifier.core.network.inlining import with_preprocessing_inlined
from verifier.core.network.layers import Layers
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.patterns import Array
from verifier.core.network.rationals import Rationals, to_number
from verifier.core.network.sparse_rationals import SparseRationals
from verifier.core.query.circuit import Gates, compile_circuit
from verifier.core.query.domain import Domain
from verifier.core.query.formula import atoms, negate, nodes_of
from verifier.core.query.query import Query
from verifier.core.query.simplify import simplify_exactly

IS_CURVE = np.isin(range(len(Activation)), [Activation.IDENTITY, Activation.FACTOR, Activation.RELU, *SMOOTH])
"""By activation: whether the value is a continuous function of the pre-activation alone."""
CAN_JUMP = ~IS_CURVE & (np.arange(len(Activation)) != Activation.PRODUCT)


@dataclass(frozen=True, eq=False)
class Statement:
    """A domain, a lowered network, and a circuit over that network's outputs."""

    domain: Domain
    gates: Gates
    layers: Layers
    """Their outputs are the circuit's atoms."""

    def require_only(self, known: Collection[Activation]) -> None:
        """Rejects the statement if it has a neuron for which a checker has no rule."""
        hidden, inputs = self.layers.hidden, self.layers.inputs
        activations = np.concatenate([np.full(inputs, Activation.FACTOR), *(x.activations for x in hidden)])
        for activation in map(Activation, np.unique(activations[inputs:]).tolist()):
            if activation not in known:
                raise RejectedError(f"the checker has no rule for {activation.label} neurons")
        for layer in hidden:
            partners = layer.partners[layer.activations == Activation.PRODUCT]
            if not np.all((partners >= 0) & (partners < layer.start)) or any(
                activations[partners] != Activation.FACTOR
            ):
                raise RejectedError("a product's partner is neither an input nor an earlier factor")


def statement_of(query: Query, format1: bool = False) -> Statement | None:
    """Builds a statement that every counterexample satisfies, or None if rewriting shows there is none."""
    deployed = query.deployed
    simplified = simplify_exactly(query.domain, negate(query.then), query.when, deployed, format1=format1)
    if simplified is None:
        return None
    domain, goal, condition = simplified
    circuit = compile_circuit(goal, condition)
    layers = lower_to_layers(
        circuit.values, query.input, domain.max_abs, deployed, signs_only=True, format1=format1
    )
    return Statement(domain, circuit.gates, fitted_to(domain, layers))


def fitted_to(domain: Domain, layers: Layers) -> Layers:
    """Simplifies layers for a domain that is near a trace, whose rows seldom reach a clip of the inputs."""
    if domain.near is None:
        return layers
    hull = domain.with_ranges(domain.near.hull)
    lower, upper = [*map(max, domain.lower, hull.lower)], [*map(min, domain.upper, hull.upper)]
    return with_preprocessing_inlined(layers, lower, upper)


def exact_entries(rows: CompressedRows, k: int) -> list[tuple[int, fmpq, fmpq]]:
    """Lists the variables that row k reads, with their true weight and runtime error. Variable -1 is 1."""
    (weights, biases), at = rows.exact, slice(rows.starts[k], rows.starts[k + 1])
    entries = zip(rows.variables[at].tolist(), weights[at], rows.weight_runtime_error[at], strict=True)
    constant = -1, biases[k], rows.bias_runtime_error[k]
    return [(j, to_number(w), to_number(e)) for j, w, e in (*entries, constant) if w or e]


def fingerprint(query: Query, format1: bool = False) -> str:
    """Tells a certificate for another query from a faulty one. No proof rests on it.

    Numbers count as float32, since the last bits of a derived constant may differ between machines.
    Format 1 counts the zeros of a sparse matrix too.
    """
    domain, digest = query.domain, hashlib.sha256(query.arithmetic.encode())
    halfspaces = [(*h.weights, h.offset, h.strict) for h in domain.halfspaces]
    limits = [
        (*(weight for _, weight in atom.terms), atom.offset, atom.strict)
        for formula in (query.when, query.then)
        for atom in atoms(formula)
    ]
    rows = [domain.lower, domain.upper, *domain.discrete.values(), *halfspaces, *limits]
    arrays: list[Array] = [np.array([number for row in rows for number in row], np.float64)]
    if domain.near:
        arrays += [domain.near.centres, domain.near.reach]
    for node in ir.ancestry(nodes_of(query.when, query.then)):
        for value in vars(node).values():
            if isinstance(value, SparseRationals) and not format1:
                arrays += [value.pattern.lengths, value.pattern.columns, value.stored.nearest]
            elif isinstance(value, Rationals):
                arrays.append(value.nearest)
    with np.errstate(all="ignore"):
        for array in arrays:
            digest.update(array.astype("<f4").tobytes())
    return digest.hexdigest()
