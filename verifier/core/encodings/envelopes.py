"""States the envelope of an output against one input as queries.

The envelope is a chain of pieces. One query shows that the input never leaves the chain, and one for each
piece that the output lies between its two lines. So together they cover every state, whatever the numbers.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.plan import Coordinate, Record
from verifier.core.encodings.tree.policies import as_exported
from verifier.core.query.exact_range import limit_to_prove
from verifier.core.query.formula import FALSE, TRUE, Entry, Formula, all_of, between, comparison
from verifier.core.query.query import Query
from verifier.core.spec.names import canonical, suggest
from verifier.core.spec.spec import Spec, Variable
from verifier.runtime.errors import BadInputError

Line = tuple[Coordinate, Coordinate]


class Piece(Record):
    """From `start` to `end`, both included, the output lies between two lines.

    Each number is the decimal as written.
    """

    start: Coordinate
    end: Coordinate
    lines: tuple[Line, Line] | None
    """The lower and the upper one, each by its values at `start` and at `end`. Null: no state lies here."""


def axes_of(spec: Spec) -> dict[str, tuple[Variable, Entry]]:
    """Lists what an envelope can be against: the inputs, a grid's quantities, and the policy's readings."""
    found: list[tuple[Variable, Entry]] = [
        (variable, (spec.input, i)) for i, variable in enumerate(spec.inputs)
    ]
    if grid := spec.grid:
        named = map(Variable, grid.names, grid.units)
        found += [(variable, (grid.quantities, i)) for i, variable in enumerate(named)]
    read = (Variable(name, section.unit) for name, section in spec.observation.sections.items())
    found += [(variable, (spec.model_input, i)) for i, variable in enumerate(read)]
    axes: dict[str, tuple[Variable, Entry]] = {}
    for variable, entry in found:
        axes.setdefault(canonical(variable.name), (variable, entry))
    return axes


class EnvelopeQueries:
    """The queries about one output `y` against one quantity `x`, over the ranges and assumptions.

    With `given`, the position of a pointwise property, they cover only the states that meet its `when`.
    """

    def __init__(self, spec: Spec, output: str, against: str, given: int | None = None) -> None:
        spec = as_exported(spec)
        self.covered = spec.properties
        """The properties that apply in no state beyond those covered, without the `when` that is given."""
        if given is not None:
            if not (0 <= given < len(spec.properties) and spec.properties[given].is_pointwise):
                raise RejectedError(f"the spec has no pointwise property {given + 1}")
            when = spec.properties[given].when
            self.covered = tuple(replace(each, when=TRUE) for each in spec.properties if each.when == when)
            spec = replace(spec, assumption=all_of([spec.assumption, when]))
        if output not in spec.output_names:
            raise BadInputError(f"unknown output {output!r}; {suggest(output, spec.output_names)}")
        if canonical(against) not in (axes := axes_of(spec)):
            raise BadInputError(f"unknown input {against!r}; {suggest(against, [*axes])}")
        self.spec, (self.across, self.x) = spec, axes[canonical(against)]
        self.y = spec.output, spec.output_names.index(output)
        self.is_input = self.x[0] is spec.input
        # Soundness: beyond the finite box that stands for an unbounded one, only the outputs stay the same.
        if spec.unbounded and not self.is_input:
            raise BadInputError(f"{against} is computed, and an input is unbounded; choose an input")
        self.is_unbounded = self.is_input and self.x[1] in spec.unbounded

    def of_chain(self, pieces: Sequence[Piece]) -> list[Query]:
        """Lists the query on the extent, and then one for each piece."""
        if not pieces or any(first.end != second.start for first, second in pairwise(pieces)):
            raise RejectedError("its pieces do not follow each other without a gap")
        return [self.of_extent(pieces[0].start, pieces[-1].end), *map(self.of_piece, pieces)]

    def of_extent(self, start: float, end: float) -> Query:
        """States that x is defined, and lies between these."""
        low, high = _decimals(start, end)
        if self.is_unbounded:  # Soundness: the queries see no state beyond the box, though there are some.
            domain, (least, most) = self.spec.domain, self.spec.unbounded[i := self.x[1]]
            if max(least, low) < domain.lower[i] or min(most, high) > domain.upper[i]:
                raise RejectedError(f"it goes beyond the range in which {self.across.name} is examined")
        return self._query(TRUE, between(self.x, low, high))

    def of_piece(self, piece: Piece) -> Query:
        start, end = _decimals(piece.start, piece.end)
        if start >= end:
            raise RejectedError("a piece does not end after its start")
        if piece.lines is None:
            return self._query(between(self.x, start, end), FALSE)
        limits = []
        for sign, line in zip((-1, 1), piece.lines, strict=True):
            first, last = (sign * value for value in _decimals(*line))
            lowest = min(first, last)
            if (looser := limit_to_prove(self.y, sign, lowest, self.spec.deployed)) != lowest:
                first = last = looser
            slope = (last - first) / (end - start)
            limits.append(comparison([(self.y, Fraction(-sign)), (self.x, slope)], first - slope * start))
        return self._query(between(self.x, start, end), all_of(limits))

    def _query(self, when: Formula, then: Formula) -> Query:
        spec = self.spec
        return Query(spec.input, spec.domain, then, all_of([spec.assumption, when]), spec.arithmetic)


def _decimals(first: float, second: float) -> tuple[Fraction, Fraction]:
    return Fraction(str(first)), Fraction(str(second))
