"""Restates a spec's expressions in what its model receives, which is all that a guard can read."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.evaluate import evaluate
from verifier.core.network.intervals import intervals
from verifier.core.network.number_types import NumberType
from verifier.core.onnx.tensors import is_constant
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Atom, Entry, Formula, LinearSum, map_atoms
from verifier.core.query.restrict import specialise
from verifier.core.query.rewriting import Rewriter
from verifier.core.spec.spec import Spec
from verifier.core.spec.terms import constant, variable, vector_of
from verifier.core.spec.variables import Normalization
from verifier.repairing.request import CannotRepairError
from verifier.runtime.arrays import Floats

# Tuning: no verdict's soundness depends on these.
_SAMPLES, _ROUNDINGS = 512, 8
_CLIP_RAMP = Fraction(1, 256)
"""Of a clip's width. This near to its limit, a value begins to stand for those beyond it."""
_LEAST_ARGUMENT = {Activation.SQRT: 0.0, Activation.LOG: 2.0**-24}


class Feed:
    """The model's inputs: the readings, normalised and clipped. They are the first entries of `input`."""

    def __init__(self, spec: Spec, more: int, number_type: NumberType) -> None:
        """The first so many `more` of the model's outputs follow. Guards compute in `number_type`."""
        self._spec, self._rewriter = spec, Rewriter(deployed=False)
        self.sections = sections = [*spec.observation.sections.values()] or spec.input_sections
        settings = [section.normalize or Normalization() for section in sections]
        self.size, self.input = len(settings), ir.Input(size=len(settings) + more)
        self._clips = [each.clip for each in settings]
        self._unclipped = self._domain(settings)
        clips = np.array([clip or (-np.inf, np.inf) for clip in self._clips], float)
        self.box: Floats = np.clip(self._unclipped.outer_box, clips[:, 0], clips[:, 1])
        """[lower and upper, inputs]."""
        feeds = np.random.default_rng(0).uniform(self.box[0], self.box[1], (_SAMPLES, self.size))
        feeds[:2] = self.box
        raw = evaluate([spec.model.network.output], feeds)[0][:, :more]
        self.samples = np.hstack([feeds, np.nan_to_num(raw, posinf=0, neginf=0)])
        """Points of `input`, from which the sizes of ramps and margins are taken."""
        self.number_type = number_type
        self.roundoff = max(kind.roundoff for kind in (*spec.model.runtime.input_types, number_type))
        self._known: dict[Entry, LinearSum] = {}
        self._rebuilt_terms: dict[Entry, LinearSum] = {}
        self._substitutes: dict[Entry, LinearSum] = {}
        for k, each in enumerate(settings):
            reading = self._rewriter.expand([((spec.model_input, k), Fraction(1))])
            self._add_equation(reading, LinearSum({(self.input, k): each.std}, each.mean))

    def _domain(self, settings: Sequence[Normalization]) -> Domain:
        """Returns the ranges of the readings once normalised, before any clip."""
        domain, readings = self._spec.domain, self._spec.model_input
        if readings is not self._spec.input:
            low, high = intervals([readings], domain.outer_box, deployed=False)[readings]
            if not np.isfinite([low, high]).all():
                raise CannotRepairError("what the policy observes has no finite range")
            domain = Domain(tuple(map(Fraction, low.tolist())), tuple(map(Fraction, high.tolist())))

        def normalised(k: int, value: Fraction) -> Fraction:
            return (value - settings[k].mean) / settings[k].std

        lower, upper = (
            tuple(itertools.starmap(normalised, enumerate(x))) for x in (domain.lower, domain.upper)
        )
        discrete = {k: tuple(normalised(k, x) for x in values) for k, values in domain.discrete.items()}
        return Domain(lower, upper, discrete=discrete)

    def _add_equation(self, reading: LinearSum, fed: LinearSum) -> None:
        """Solves `reading == fed` for one of the spec's terms: a step of Gaussian elimination."""
        weights, offset = self._substituted(reading.minus(fed))
        if pivot := next((entry for entry in weights if entry[0] is not self.input), None):
            weight = weights.pop(pivot)
            self._substitutes[pivot] = LinearSum(weights, offset).times(-1 / weight)

    def _substituted(self, form: LinearSum) -> LinearSum:
        while not self._substitutes.keys().isdisjoint(form.weights):
            terms = (self._substitutes.get(e, variable(*e)).times(w) for e, w in form.weights.items())
            form = LinearSum.total([*terms, constant(form.offset)])
        return form

    def define(self, entry: Entry, value: LinearSum) -> None:
        """Says what an entry of the spec's is in terms of `input`."""
        self._known[entry] = value
        self._rebuilt_terms.clear()

    def sampled(self, forms: Sequence[LinearSum]) -> Floats:
        """Returns restated sums at the samples, [samples, sums], with zero where one is undefined."""
        return np.nan_to_num(evaluate([vector_of(forms)], self.samples)[0], posinf=0, neginf=0)

    def rounding_errors(self, forms: Sequence[LinearSum]) -> Floats:
        """Estimates, with room to spare, how far the file's value of each restated sum may be off."""
        entries = [*dict.fromkeys(entry for form in forms for entry in form.weights)]
        values = self.sampled([variable(*entry) for entry in entries]) if entries else np.zeros((1, 0))
        sizes = dict(zip(entries, np.abs(values).max(axis=0).tolist(), strict=True))
        totals = [
            float(abs(x.offset)) + sum(float(abs(w)) * sizes[e] for e, w in x.weights.items()) for x in forms
        ]
        counts = [_ROUNDINGS + 2 * len(form.weights) for form in forms]
        return np.asarray(self.roundoff * np.multiply(counts, totals))

    def restate(self, form: LinearSum) -> LinearSum:
        """Returns the same number in terms of `input`, as long as no clip of the normalisation acts."""
        weights, offset = self._substituted(self._rewriter.expand(form.weights.items(), form.offset))
        parts, hinges = [constant(offset)], defaultdict[ir.Node, list[tuple[int, Fraction]]](list)
        for (node, i), weight in weights.items():
            if isinstance(node, ir.Max) and node.size > 1 and is_constant(node.args[1], 0):
                hinges[node].append((i, weight))
            else:
                parts.append(self._term((node, i)).times(weight))
        return LinearSum.total([*parts, *itertools.starmap(self._curve, hinges.items())])

    def _argument(self, node: ir.Node, i: int) -> LinearSum:
        return self.restate(variable(node, i))

    def _curve(self, node: ir.Node, terms: Sequence[tuple[int, Fraction]]) -> LinearSum:
        """Restates the ReLUs of an `interp`, which all read one number."""
        arguments = [self._argument(node.args[0], i) for i, _ in terms]
        if any(each.weights != arguments[0].weights for each in arguments):
            return LinearSum.total([self._term((node, i)).times(weight) for i, weight in terms])
        knots = sorted((-each.offset, weight) for each, (_, weight) in zip(arguments, terms, strict=True))
        slopes = [*itertools.accumulate(change for _, change in knots)]
        return piecewise_linear(LinearSum(arguments[0].weights, Fraction(0)), [k for k, _ in knots], slopes)

    def _term(self, entry: Entry) -> LinearSum:
        if entry[0] is self.input:
            return variable(*entry)
        if entry not in self._known and entry not in self._rebuilt_terms:
            self._rebuilt_terms[entry] = self._rebuilt(*entry)
        return self._known.get(entry) or self._rebuilt_terms[entry]

    def _rebuilt(self, node: ir.Node, i: int) -> LinearSum:
        """Builds an entry of one of the spec's nodes again, from its restated arguments."""
        match node:
            case ir.Input():
                raise CannotRepairError(f"the policy does not read {self._spec.input_names[i]}")
            case ir.Linear():
                columns, weights = (part.tolist() for part in node.weights.row(i))
                terms = (((node.args[0], j), Fraction(w)) for j, w in zip(columns, weights, strict=True))
                return self.restate(LinearSum.of(terms))
            case ir.Scale():
                return self._argument(node.args[0], i).times(Fraction(node.factors.nearest[i]))
            case ir.Leaky():
                return variable(
                    build.leaky(vector_of([self._argument(node.args[0], i)]), node.slopes.nearest[i])
                )
            case ir.Max() | ir.Min() | ir.Smooth() | ir.Product() | ir.Select() | ir.ToInteger():
                args = [vector_of([self._argument(arg, i)]) for arg in node.args]
                if isinstance(node, ir.Smooth) and node.activation in _LEAST_ARGUMENT:
                    # A property needs a root only where it applies, but the file computes it everywhere.
                    args = [build.maximum(args[0], _LEAST_ARGUMENT[node.activation])]
                return variable(replace(node, size=1, args=tuple(args)))
        raise CannotRepairError("it needs a quantity of the plant that the policy does not read")

    def at_most(self, form: LinearSum) -> LinearSum:
        """Bounds a restated sum from above, since the true value of an input may lie beyond its clip."""
        parts = [form]
        for (node, k), weight in form.weights.items():
            if node is self.input and k < self.size and (clip := self._clips[k]):
                side, ramp = (1 if weight > 0 else -1), _CLIP_RAMP * (clip[1] - clip[0])
                limit, end = (
                    (clip[1], self._unclipped.upper[k]) if side > 0 else (clip[0], self._unclipped.lower[k])
                )
                if (beyond := side * (end - limit)) > 0:
                    nearness = vector_of([LinearSum({(node, k): Fraction(side)}, ramp - side * limit)])
                    parts.append(variable(build.relu(nearness)).times(abs(weight) * beyond / ramp))
        return LinearSum.total(parts)

    def condition(self, formula: Formula) -> Formula:
        """Restates a condition on the inputs so that it is true wherever a clip may hide that it is."""

        def restated(atom: Atom) -> Formula:
            return self.restate(LinearSum(dict(atom.terms), atom.offset)).is_positive(atom.strict)

        cases = map_atoms(map_atoms(formula, restated), self._rewriter.rewrite_wide)
        return map_atoms(specialise(self._unclipped, cases), self._allowing_for_clips)

    def _allowing_for_clips(self, atom: Atom) -> Formula:
        ((node, k), weight), *others = atom.terms
        if others or node is not self.input:
            return self.at_most(LinearSum(dict(atom.terms), atom.offset)).is_positive(atom.strict)
        if clip := self._clips[k]:
            return Atom(atom.terms, max(atom.offset, -max(weight * end for end in clip)), atom.strict)
        return atom


def piecewise_linear(x: LinearSum, knots: Sequence[Fraction], slopes: Sequence[Fraction]) -> LinearSum:
    """Builds the function that is zero up to the first knot, and has each slope from its knot on.

    Each segment is one clip times its slope. So a flat part stays flat however the file rounds the slopes,
    and the prover can read the sign of a monotone curve's slope from the weights.
    """
    segments = [(a, b, s) for (a, b), s in zip(itertools.pairwise(knots), slopes, strict=False) if s]
    value, terms = vector_of([x]), []
    if segments:
        starts, ends, _ = zip(*segments, strict=True)
        clipped = build.clip(build.gather([value], [0] * len(segments)), starts, ends)
        terms = [
            LinearSum({(clipped, i): slope}, -slope * start) for i, (start, _, slope) in enumerate(segments)
        ]
    if slopes[-1]:
        terms.append(LinearSum({(build.maximum(value, knots[-1]), 0): slopes[-1]}, -slopes[-1] * knots[-1]))
    return LinearSum.total(terms)


def is_curved(form: LinearSum) -> bool:
    """Tells whether it reads a smooth function or a product, which the prover bounds only loosely."""
    return any(isinstance(node, ir.Curved) for node in ir.ancestry(node for node, _ in form.weights))
