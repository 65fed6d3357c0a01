"""Proves that a small box contains a counterexample to a query whose conditions include equations.

Such a point is seldom rational, so it cannot be written down. The test is Krawczyk's (1969), with affine
arithmetic in place of an interval Jacobian. Let the equations be `F(x) = 0`, as many as the inputs that vary
in the box, with F continuous. If `x - Y F(x)` maps the box into itself for an invertible Y, it has a fixed
point by Brouwer's theorem, and F is zero there. The other conditions must be true throughout the box, or
follow exactly from the equations.

As deployed, the enclosure of F holds for every rounding. So the box has a solution for each continuous
function within the rounding envelope.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.certificate.witness import is_counterexample, is_surely_true
from verifier.core.encodings.steady_state.affine_arithmetic import Zonotope, enclose_box
from verifier.core.encodings.steady_state.local import Elimination, LocalRewriter, with_fixed_inputs
from verifier.core.network.exact import IndefiniteError
from verifier.core.network.layers import ROUND_UP, ROUNDOFF, UNDERFLOW
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.magnitudes import first_overflow
from verifier.core.network.rationals import to_number
from verifier.core.query.circuit import values_of
from verifier.core.query.composing import in_halfspaces, in_range
from verifier.core.query.definedness import may_be_undefined
from verifier.core.query.domain import Domain
from verifier.core.query.formula import FALSE, Atom, Formula, all_of, atoms, conjuncts, negate, nodes_of
from verifier.core.query.query import Query
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.errors import UnsupportedModelError

LARGEST_RADIUS = 1 / 16
"""Of each input's range. A wider box would say little about where the solution is."""

_Enclosed = tuple[Zonotope, Elimination, Floats]


def equations_of(formula: Formula) -> tuple[list[Atom], Formula]:
    """Divides a conjunction into sums that must be zero, and the rest."""
    parts = conjuncts(formula)
    limits = {(frozenset(p.terms), p.offset): p for p in parts if isinstance(p, Atom) and not p.strict}
    equations: list[Atom] = []
    halves: set[Formula] = set()
    for atom in limits.values():
        mirrored = frozenset((entry, -weight) for entry, weight in atom.terms), -atom.offset
        if atom not in halves and mirrored in limits:
            equations.append(atom)
            halves |= {atom, limits[mirrored]}
    return equations, all_of(part for part in parts if part not in halves)


def contains_counterexample(query: Query, centre: Sequence[Fraction], radii: Sequence[Fraction]) -> bool:
    """Tells whether the box surely contains one. Without a radius, the centre itself must be one."""
    if not len(centre) == len(radii) == query.domain.size or not all(0 <= r < 2**1000 for r in radii):
        return False
    if not any(radii):
        return is_counterexample(query, centre)
    rounded = np.array(radii, float)
    test = ExistenceTest.around(query, centre, rounded > 0)
    return test is not None and rounded.tolist() == [*radii] and test.passes(rounded)


class ExistenceTest:
    """Tests boxes with one centre, in which the same inputs vary."""

    @classmethod
    def around(cls, query: Query, centre: Sequence[Fraction], varies: Flags) -> "ExistenceTest | None":
        """Returns None if no such box can pass."""
        domain = query.domain
        if not replace(domain, halfspaces=()).contains(centre) or varies[[*domain.discrete]].any():
            return None
        try:
            return cls(query, centre, varies)
        except (IndefiniteError, UnsupportedModelError):
            return None

    def __init__(self, query: Query, centre: Sequence[Fraction], varies: Flags) -> None:
        domain, x, self._deployed = query.domain, query.input, query.deployed
        self._centre, self._varies = centre, varies
        in_domain = [
            in_halfspaces(domain, x),
            *(in_range(domain, x, i) for i in np.flatnonzero(varies).tolist()),
        ]
        violation = all_of([query.when, negate(query.then), *in_domain])
        self._formula = with_fixed_inputs(violation, x, centre, ~varies, query.deployed)
        self._equations, self._conditions = equations_of(self._formula)
        self._rows = {atom: row for row, atom in enumerate(dict.fromkeys(atoms(self._formula)))}
        low, high = domain.outer_box
        self._largest = (high - low) * LARGEST_RADIUS * varies
        self._input, self._enclosures = x, dict[bytes, _Enclosed | None]()

    def passes(self, radii: Floats) -> bool:
        if (enclosed := self._enclosed(radii)) is None:
            return False
        values, elimination, image = enclosed
        lowest = values.centres - values.radii  # Rounding keeps the sign of a difference.

        def least_value(atom: Atom) -> object:
            weights, offset = elimination.reduced(atom)
            return lowest[self._rows[atom]] if weights else to_number(offset)

        return bool((image < 1).all()) and is_surely_true(self._conditions, least_value)

    def image_radii(self, radii: Floats) -> Floats | None:
        """Returns the radii of a box that holds this one's image."""
        if (enclosed := self._enclosed(radii)) is None:
            return None
        image = radii.copy()
        image[self._varies] *= enclosed[2]
        return image

    def _box(self, radii: Floats) -> Domain:
        pairs = [*zip(self._centre, map(Fraction, radii.tolist()), strict=True)]
        return Domain(tuple(x - r for x, r in pairs), tuple(x + r for x, r in pairs))

    def _enclosed(self, radii: Floats) -> _Enclosed | None:
        if (key := radii.tobytes()) not in self._enclosures:
            try:
                self._enclosures = {key: self._enclose(radii)}
            except UnsupportedModelError:
                return None
        return self._enclosures[key]

    def _enclose(self, radii: Floats) -> _Enclosed | None:
        """Encloses the atoms, drops the equations that follow from others, and bounds the box's image."""
        if self._formula == FALSE or not ((radii <= self._largest) & ((radii > 0) == self._varies)).all():
            return None
        box, nodes = self._box(radii), nodes_of(self._formula)
        if may_be_undefined(nodes, box, self._deployed):
            return None
        if self._deployed and first_overflow(nodes, box.outer_box) is not None:
            return None
        rewriter = LocalRewriter(nodes, box.outer_box, self._deployed)
        elimination = Elimination(rewriter)
        rows = [self._rows[equation] for equation in self._equations if elimination.add(equation)]
        if len(rows) != self._varies.sum():
            return None
        # Terms that cancel go first: the change of a slow state would be lost in the rounding of its value.
        sums = (rewriter.expand(atom.terms, atom.offset) for atom in self._rows)
        node = values_of([Atom(tuple(weights.items()), offset, False) for weights, offset in sums])
        layers = lower_to_layers(rewriter.narrowed(node), self._input, box.max_abs, self._deployed)
        centre = np.array(self._centre, float)
        inputs = Zonotope(centre, np.diag(radii)[self._varies], np.spacing(np.abs(centre)))
        if (values := enclose_box(layers, inputs)) is None:
            return None
        image = _image(values.part(np.array(rows)))
        return None if image is None else (values, elimination, image)


@np.errstate(all="ignore")
def _image(residuals: Zonotope) -> Floats | None:
    """Bounds `abs(s - Y F)`, for the box's symbols s and an approximate inverse Y of F's slope.

    If each bound is below 1, so is the norm of `I - Y * slope`, and Y is therefore invertible.
    """
    count = len(residuals.centres)
    try:
        inverse = np.linalg.inv(residuals.generators[:count].T)
    except np.linalg.LinAlgError:
        return None
    terms = inverse @ np.vstack([residuals.generators, residuals.centres]).T
    terms[:, :count] -= np.eye(count)
    errors = np.abs(inverse) @ (residuals.rest + (count + 2) * ROUNDOFF * residuals.sizes)
    image: Floats = (np.abs(terms).sum(axis=1) + errors) * ROUND_UP + UNDERFLOW
    return image if np.isfinite(image).all() else None
