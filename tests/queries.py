"""Small random networks and queries, and Z3 as the judge of their exact answers."""

from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import z3
from hypothesis import strategies as st

from verifier.core.network import build, ir
from verifier.core.query.domain import Domain, Halfspace
from verifier.core.query.formula import And, Atom, nodes_of
from verifier.core.query.neighbourhoods import Neighbourhoods
from verifier.core.query.query import Arithmetic, Query, Verdict


def box(lower, upper, **more):
    return Domain(tuple(map(Fraction, lower)), tuple(map(Fraction, upper)), **more)


def cube(size, radius=1, **more):
    return box([-radius] * size, [radius] * size, **more)


def near_rows(domain, rows, within):
    """`within` gives the distance for each position. The rows have one value for each."""
    distances, centres = tuple(map(Fraction, within.values())), np.array(rows, float)
    return replace(
        domain, near=Neighbourhoods(tuple(within), distances, distances, centres, np.arange(len(rows)))
    )


def at_most(node, limit, strict=False, index=0):
    return Atom((((node, index), Fraction(-1)),), Fraction(limit), strict)


def at_least(node, limit, strict=False, index=0):
    return Atom((((node, index), Fraction(1)),), -Fraction(limit), strict)


def real_query(x, domain, then, **more):
    return Query(x, domain, then, arithmetic=Arithmetic.REAL, **more)


def applied(activation, z):
    """The activation of z, or of a positive function of z if it is partial."""
    is_partial = activation.traits.least_argument >= 0
    return build.smooth(build.add(build.product(z, z), 0.5) if is_partial else z, activation)


def dense_network(sizes, seed=0, activation=build.relu):
    """Returns the input and the output node."""
    random = np.random.default_rng(seed)
    x = value = ir.Input(size=sizes[0])
    for layer, (before, after) in enumerate(pairwise(sizes)):
        weights = random.normal(size=(after, before)) * np.sqrt(2 / before)
        value = build.affine(activation(value) if layer else value, weights, random.normal(size=after) * 0.3)
    return x, value


@st.composite
def kinked_networks(draw, outputs=2):
    """Coarse weights make for zero biases, twins, dead units and exact ties."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    x = value = ir.Input(size=draw(st.integers(1, 3)))
    grain, has_biases = draw(st.sampled_from([1, 2, 16])), draw(st.booleans())

    def layer(source, size):
        weights = random.integers(-2 * grain, 2 * grain + 1, (size, source.size)) / grain
        return build.affine(source, weights, has_biases * random.integers(-grain, grain + 1, size) / grain)

    for _ in range(draw(st.integers(1, 2))):
        size = draw(st.integers(1, 4))
        rule, kind = (
            layer(value, size),
            draw(st.sampled_from(["relu", "relu", "leaky", "clip", "max", "skip", "select"])),
        )
        value = {
            "relu": lambda z, h: build.relu(z),
            "leaky": lambda z, h: build.leaky(z, Fraction(1, 10)),
            "clip": lambda z, h: build.clip(z, -0.5, 1.0),
            "max": lambda z, h: build.maximum(z, layer(h, z.size)),
            "skip": lambda z, h: build.add(build.relu(z), layer(x, z.size)),
            "select": lambda z, h: build.select(z, layer(h, z.size), layer(x, z.size)),
        }[kind](rule, value)
    return x, layer(value, outputs)


@st.composite
def domains(draw, size):
    """Boxes, some with a fixed or a discrete input, a cut or an equality."""
    lower, upper, discrete, halfspaces = [Fraction(-1)] * size, [Fraction(1)] * size, {}, ()
    kind = draw(st.sampled_from(["box", "box", "fixed", "discrete", "cut", "strict", "equality"]))
    weights = tuple(Fraction(draw(st.integers(-2, 2))) for _ in range(size))
    if kind == "fixed":
        lower[0] = upper[0] = Fraction(1, 3)
    elif kind == "discrete":
        discrete = {0: (Fraction(-1), Fraction(1, 10), Fraction(1))}
    elif kind != "box":
        halfspaces = (Halfspace(weights, Fraction(1, 3), kind == "strict"),)
        if kind == "equality":
            halfspaces += (Halfspace(tuple(-w for w in weights), Fraction(-1, 3)),)
    return Domain(tuple(lower), tuple(upper), halfspaces, discrete)


def _numbers(values):
    return [z3.RealVal(value) for value in values.fractions]


def _winner(node, scores):
    pairs = list(zip(scores, _numbers(node.values), strict=True))[:: -1 if node.last_wins_ties else 1]
    best, value = pairs[0]
    for score, entry in pairs[1:]:
        best, value = z3.If(score > best, score, best), z3.If(score > best, entry, value)
    return [value]


_Z3_STEPS = {
    ir.Input: lambda node: [z3.Real(f"x{i}") for i in range(node.size)],
    ir.Constant: lambda node: _numbers(node.values),
    ir.Gather: lambda node, *parts: [[term for part in parts for term in part][i] for i in node.index],
    ir.Linear: lambda node, x: [
        z3.Sum([z3.RealVal(w) * v for w, v in zip(row, x, strict=True)]) for row in node.weights.fractions
    ],
    ir.Scale: lambda node, x: [f * v for f, v in zip(_numbers(node.factors), x, strict=True)],
    ir.Add: lambda node, x, y: [a + b for a, b in zip(x, y, strict=True)],
    ir.Max: lambda node, x, y: [z3.If(a > b, a, b) for a, b in zip(x, y, strict=True)],
    ir.Min: lambda node, x, y: [z3.If(a < b, a, b) for a, b in zip(x, y, strict=True)],
    ir.Leaky: lambda node, x: [z3.If(v > 0, v, s * v) for s, v in zip(_numbers(node.slopes), x, strict=True)],
    ir.Select: lambda node, t, x, y: [z3.If(c > 0, a, b) for c, a, b in zip(t, x, y, strict=True)],
    ir.ArgMax: _winner,
}


def z3_terms(nodes):
    terms = {}
    for node in ir.ancestry(nodes):
        terms[node] = _Z3_STEPS[type(node)](node, *(terms[arg] for arg in node.args))
    return terms


def z3_formula(formula, terms):
    if isinstance(formula, Atom):
        total = z3.Sum(
            [z3.RealVal(formula.offset), *(z3.RealVal(w) * terms[n][i] for (n, i), w in formula.terms)]
        )
        return total > 0 if formula.strict else total >= 0
    return (z3.And if isinstance(formula, And) else z3.Or)(
        [z3_formula(part, terms) for part in formula.parts]
    )


def z3_domain(domain):
    x = [z3.Real(f"x{i}") for i in range(domain.size)]
    facts = [
        z3.And(z3.RealVal(a) <= v, v <= z3.RealVal(b))
        for a, v, b in zip(domain.lower, x, domain.upper, strict=True)
    ]
    facts += [z3.Or([x[i] == z3.RealVal(v) for v in values]) for i, values in domain.discrete.items()]
    for cut in domain.halfspaces:
        total = z3.Sum(
            [z3.RealVal(cut.offset), *(z3.RealVal(w) * v for w, v in zip(cut.weights, x, strict=True))]
        )
        facts.append(total > 0 if cut.strict else total >= 0)
    if near := domain.near:
        columns = [*zip(near.positions, near.below, near.above, strict=True)]

        def is_near(row):
            offsets = (x[i] - z3.RealVal(Fraction(str(c))) for (i, _, _), c in zip(columns, row, strict=True))
            pairs = zip(offsets, columns, strict=True)
            return z3.And([z3.And(-z3.RealVal(a) <= d, d <= z3.RealVal(b)) for d, (_, a, b) in pairs])

        facts.append(z3.Or([*map(is_near, near.centres.tolist())]))
    return z3.And(facts)


def is_satisfiable(*facts):
    solver = z3.Solver()
    solver.add(*facts)
    answer = solver.check()
    assert answer != z3.unknown
    return answer == z3.sat


def z3_verdict(query):
    terms = z3_terms(nodes_of(query.then, query.when))
    given = z3_domain(query.domain), z3_formula(query.when, terms)
    if is_satisfiable(*given, z3.Not(z3_formula(query.then, terms))):
        return Verdict.VIOLATED
    return Verdict.HOLDS if is_satisfiable(*given) else Verdict.VACUOUS


def z3_supremum(node, domain):
    """Of the node's first entry; None on an empty domain."""
    optimiser = z3.Optimize()
    optimiser.add(z3_domain(domain))
    goal = optimiser.maximize(z3_terms([node])[node][0])
    return Fraction(str(goal.upper_values()[1])) if optimiser.check() == z3.sat else None
