"""Restates a spec's domain as tests in floating point that no state outside it passes.

A state is a vector of float32. Limits on one input are rounded inwards, which is exact for such a state.
A sum is computed in float64, and unless that is exact it must clear a bound on its rounding error. Formulas
have no negations, so a formula of such tests is true only where the spec's own is.
"""

import itertools
import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.derivative import dependencies
from verifier.core.network.intervals import intervals
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.number_types import NumberType
from verifier.core.network.rounding_error import output_rounding_error
from verifier.core.query.circuit import values_of
from verifier.core.query.composing import in_halfspaces, substituted
from verifier.core.query.formula import (
    Atom,
    Entry,
    Formula,
    all_of,
    any_of,
    between,
    map_atoms,
    negate,
    nodes_of,
)
from verifier.core.query.neighbourhoods import Neighbourhoods, as_written
from verifier.core.query.rewriting import Rewriter
from verifier.core.spec.spec import Spec, Variable
from verifier.query.cases import split_into_cases
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError

MAX_TABLE = 2_000_000
"""Rows times inputs, for `near`."""
MAX_COMBINATIONS = 1000
"""In one comparison: of the values of those inputs that have one which float32 cannot hold."""
_SAFETY = 256
"""Soundness: multiplies the bound for float64 operations. It covers the rounding of the constants, and
libraries whose elementary functions are off by a hundred units in the last place."""
_LARGEST = Fraction(NumberType.FLOAT32.largest)


@dataclass(frozen=True, eq=False)
class Monitor:
    """A state is inside if it is in the box, has the listed values, meets the formula and is near a row."""

    inputs: tuple[Variable, ...]
    x: ir.Input
    box: Floats
    """[lowest and highest, inputs]: finite float32 numbers, so NaN and infinity are outside."""
    values: dict[int, list[float]]
    """Of each discrete input."""
    formula: Formula
    """Each atom is to be computed in float64, in any order."""
    near_inputs: tuple[int, ...]
    near_boxes: Floats | None
    """[lowest and highest, rows, `near_inputs`], in float32. None without `near`."""


def monitor_of(spec: Spec) -> Monitor:
    """Builds the monitor of a spec's ranges, assumptions and `near`."""
    domain, near = spec.stated_domain, spec.domain.near
    box = np.array([*map(_inner_range, domain.lower, domain.upper)]).T
    values = {i: [_inner_range(x, x)[0] for x in options] for i, options in domain.discrete.items()}
    for i, options in values.items():
        box[:, i] = options[0], options[-1]
    assumed = all_of([in_halfspaces(domain, spec.input), spec.assumption, spec.observation.in_range])
    if any(isinstance(node, ir.ModelCall | ir.PowerFlow) for node in ir.ancestry(nodes_of(assumed))):
        problem = "an assumption or a range needs a model or the power flow, which a monitor does not compute"
        raise BadInputError(problem, spec.path)
    if (cases := split_into_cases(assumed, _has_choice)) is None:
        raise BadInputError("the assumptions have too many choices for a monitor", spec.path)
    formula = map_atoms(cases, _Tests(spec, box, values).implying)
    if near and near.centres.size > MAX_TABLE:
        problem = (
            f"a monitor holds at most {MAX_TABLE:,} numbers of a trace, and `near` has {near.centres.size:,}"
        )
        raise BadInputError(problem, spec.path)
    return Monitor(
        spec.inputs,
        spec.input,
        box,
        values,
        formula,
        near.positions if near else (),
        _boxes(near) if near else None,
    )


def _has_choice(entry: Entry) -> bool:
    return any(isinstance(node, ir.Select) for node in ir.ancestry([entry[0]]))


def _float32_above(value: Fraction, strict: bool = False) -> float:
    """Returns the least float32 that is not below the value, or with `strict` that is above it."""
    nearest = np.float32(NumberType.FLOAT32.round(min(max(value, -_LARGEST), _LARGEST)))
    is_above = float(nearest) > value if strict else float(nearest) >= value
    with np.errstate(over="ignore"):
        return float(nearest if is_above else np.nextafter(nearest, np.float32(np.inf)))


def _inner_range(low: Fraction, high: Fraction) -> tuple[float, float]:
    """Returns the first and last float32 of a range. The nearest float32 stands for a single value."""
    if low == high and abs(low) <= _LARGEST:
        return (NumberType.FLOAT32.round(low),) * 2
    return _float32_above(low), 0.0 - _float32_above(-high)


def _boxes(near: Neighbourhoods) -> Floats:
    """Rounds each row's neighbourhood inwards. Only an end that is next to a float32 needs fractions."""
    boxes = np.empty((2, *near.centres.shape))
    for k, (below, above) in enumerate(zip(near.below, near.above, strict=True)):
        centres, rows = np.unique(near.centres[:, k], return_inverse=True)
        ends = centres + np.array([[-float(below)], [float(above)]])
        with np.errstate(over="ignore"):
            nearest = ends.astype(np.float32)
            inwards = np.array([[np.inf], [-np.inf]], np.float32)
            inner = np.where((nearest - ends) * np.sign(inwards) > 0, nearest, np.nextafter(nearest, inwards))
        error = 2.0**-48 * (np.abs(centres) + float(below + above))
        is_clear = (np.abs(nearest - ends) > error) & np.isfinite(nearest) & (below + above > 0)
        for j in np.flatnonzero(~is_clear.all(axis=0)):
            inner[:, j] = _inner_range(as_written(centres[j]) - below, as_written(centres[j]) + above)
        boxes[:, :, k] = inner[:, rows]
    return np.unique(boxes, axis=1)


class _Tests:
    """Restates comparisons for states in a box."""

    def __init__(self, spec: Spec, box: Floats, values: dict[int, list[float]]) -> None:
        self._spec, self._x, self._box, self._values = spec, spec.input, (box[0], box[1]), values
        domain = spec.stated_domain
        fixed = {i: (low,) for i, low in enumerate(domain.lower) if low == domain.upper[i]}
        self._rounded = {
            i: options
            for i, options in (fixed | dict(domain.discrete)).items()
            if any(_inner_range(value, value)[0] != value for value in options)
        }
        """The values of each discrete or fixed input that has one which float32 cannot hold."""

    def implying(self, atom: Atom) -> Formula:
        """Returns tests whose results in float64 imply the comparison, and that its roots are defined.

        The float32 that stands for a value such as 0.1 may be on the other side of a limit, so each such
        value has a case of its own, in which the comparison reads the value as the spec writes it.
        """
        read = dependencies(values_of([atom]), [0]).get(self._x)
        inputs = [i for i in self._rounded if read is not None and read[i]]
        if math.prod(len(self._rounded[i]) for i in inputs) > MAX_COMBINATIONS:
            problem = f"an assumption reads more than {MAX_COMBINATIONS:,} combinations of discrete values"
            raise BadInputError(
                f"{problem} that float32 cannot hold, too many for a monitor", self._spec.path
            )
        cases = []
        for values in itertools.product(*(self._rounded[i] for i in inputs)):
            chosen = dict(zip(inputs, values, strict=True))
            here = map_atoms(self._with_values(atom, chosen), self._of_floats)
            cases.append(any_of([*itertools.starmap(self._differs, chosen.items()), here]))
        return all_of(cases)

    def _differs(self, i: int, value: Fraction) -> Formula:
        stored = Fraction(_inner_range(value, value)[0])
        return negate(between((self._x, i), stored, stored))

    def _with_values(self, atom: Atom, values: dict[int, Fraction]) -> Formula:
        """Puts numbers in the place of these inputs."""
        if not values:
            return atom
        size = self._x.size
        numbers = build.constant([values.get(i, Fraction(0)) for i in range(size)])
        state = build.gather([self._x, numbers], [i + size * (i in values) for i in range(size)])
        [restated] = substituted([atom], {self._x: state})
        expand = Rewriter(deployed=False).expand
        return map_atoms(restated, lambda each: expand(each.terms, each.offset).is_positive(each.strict))

    def _of_floats(self, atom: Atom) -> Formula:
        """Does the work of `implying` for a comparison whose inputs are just their float32."""
        if (exact := self._exact(atom)) is not None:
            return exact
        arguments = [
            node.args[0]
            for node in ir.ancestry(nodes_of(atom))
            if isinstance(node, ir.Smooth) and node.activation is Activation.SQRT
        ]
        ranges = intervals(arguments, self._box, deployed=False)
        doubtful = (
            Atom((((x, 0), Fraction(1)),), Fraction(0), False) for x in arguments if ranges[x][0][0] < 0
        )
        return all_of(map(self._with_margin, [*doubtful, atom]))

    def _exact(self, atom: Atom) -> Atom | None:
        """Restates a linear comparison so that float64 gets its sign right, if the inputs allow that."""
        if any(node is not self._x for (node, _), _ in atom.terms):
            return None
        (entry, weight), *others = atom.terms
        if not others:
            sign, limit = Fraction(1 if weight > 0 else -1), -atom.offset / abs(weight)
            least = _float32_above(limit, atom.strict)
            return Atom(((entry, sign),), -Fraction(min(least, 2 * NumberType.FLOAT32.largest)), False)
        if len(others) == 1 and abs(others[0][1]) == abs(weight) and not atom.offset:
            return Atom(tuple((each, w / abs(w)) for each, w in atom.terms), atom.offset, atom.strict)
        factor = math.lcm(atom.offset.denominator, *(w.denominator for _, w in atom.terms))
        whole = Atom(tuple((each, w * factor) for each, w in atom.terms), atom.offset * factor, atom.strict)
        size = abs(whole.offset) + sum(abs(w) * Fraction(self._size(i)) for (_, i), w in whole.terms)
        # All partial sums are then whole multiples of one power of two, and have at most 53 bits.
        spacing = min(1.0, *(self._spacing(i) for (_, i), _ in whole.terms))
        return whole if size < 2**53 * Fraction(spacing) else None

    def _size(self, i: int) -> float:
        return min(max(-float(self._box[0][i]), float(self._box[1][i]), 1.0), NumberType.FLOAT32.largest)

    def _spacing(self, i: int) -> float:
        """Returns a power of two of which each float32 that the input can be is a multiple."""
        if i in self._values:
            return 1 / max(value.as_integer_ratio()[1] for value in self._values[i])
        return float(np.spacing(np.float32(max(self._box[0][i], -self._box[1][i], 0))))

    def _with_margin(self, atom: Atom) -> Atom:
        copies: dict[ir.Node, ir.Node] = {self._x: self._x}
        for node in ir.ancestry([value := values_of([atom])]):
            if node not in copies:
                kind = NumberType.EXACT if isinstance(node, ir.Gather | ir.Constant) else NumberType.FLOAT64
                copies[node] = replace(node, args=tuple(map(copies.__getitem__, node.args)), number_type=kind)
        layers = lower_to_layers(copies[value], self._x, np.abs(self._box).max(axis=0), deployed=True)
        if not math.isfinite(error := _SAFETY * output_rounding_error(layers, self._box)):
            problem = "a monitor cannot bound the rounding of an assumption"
            cause = "on the ranges it may jump, overflow, divide by zero or take the logarithm of zero"
            raise BadInputError(f"{problem}: {cause}", self._spec.path)
        return Atom(atom.terms, atom.offset - Fraction(error), strict=True)
