"""Reads `plant.grid`: the factors, which become states, and the network from the states to the quantities.

The power flow is enclosed on a box that must hold every feed. It comes from interval arithmetic on the
inputs' ranges alone, so no assumption can make it too small.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np

from verifier.core.grid.grid import Element
from verifier.core.grid.pandapower import read_grid
from verifier.core.grid.quantities import Source, names_of, quantity_network
from verifier.core.grid.solver import GridSolver
from verifier.core.network import ir
from verifier.core.network.intervals import intervals
from verifier.core.query.domain import Domain
from verifier.core.query.formula import LinearSum
from verifier.core.spec.declarations import Lines, add_name
from verifier.core.spec.definitions import names_in
from verifier.core.spec.document import Document, Place
from verifier.core.spec.expressions import read_value
from verifier.core.spec.named_files import DataFiles
from verifier.core.spec.names import abridge, suggest
from verifier.core.spec.schema import GridSection
from verifier.core.spec.scope import Scope
from verifier.core.spec.sections import Range
from verifier.core.spec.spec import PlantGrid, Variable
from verifier.core.spec.syntax import parse
from verifier.core.spec.terms import constant, vector_of
from verifier.core.spec.variables import ExtentSection
from verifier.runtime.errors import BadInputError

_PLACE: Place = ("plant", "grid")
_UNCHANGED: Range = (Fraction(1), Fraction(1))
_UNITS = {"vm": "pu", "loading": "%", "p": "MW", "q": "Mvar"}
"""By the first word of a quantity's name."""
_NUMBERED = re.compile(r"(vm|loading_line|loading_trafo)_[0-9]+")
"""A spec's own name of this form is taken for a wrong index."""
_SMALL_UNITS = {"kw": 10**3, "kvar": 10**3, "kva": 10**3, "w": 10**6, "var": 10**6, "va": 10**6}
"""How many of each make a MW or a Mvar."""
_LARGEST_FEED = 1e8
"""In MW or Mvar. A larger bound on an injection counts as none, as that next to a pole does."""
_LARGEST_INPUT = 2.0**130
"""Stands for an unbounded end, whose rounding would leave no injection a bound. No verdict rests on it, as
the power flow is undefined outside its box."""


class GridReader:
    """Reads the file and the ranges. `connect` adds the injections, once the spec's other names are known."""

    def __init__(self, document: Document, section: GridSection, data: DataFiles) -> None:
        self._document = document
        with document.at(*_PLACE, "file"):
            self._path = data.find(section.file)
            grid = self._grid = read_grid(self._path)
        self.quantities = names_of(grid)
        self._sources: list[Source] = []
        self._ranges: dict[str, Range] = {}
        for slack in grid.slacks:
            stated = Fraction(str(slack.magnitude))
            name = "slack" if len(grid.slacks) == 1 else f"slack_{slack.number}"
            self._ranges[name] = section.slack or (stated, stated)
        slacks = [*self._ranges]
        for stem, elements, written in (
            ("load", grid.loads, section.loads),
            ("sgen", grid.sgens, section.sgens),
        ):
            ranges = self._ranges_of(f"{stem}s", elements, written)
            for each in elements:
                self._sources.append(Source(name := f"{stem}_{each.number}", each.node, each.power))
                self._ranges[name] = ranges.get(each.number, _UNCHANGED)
        self.states = {
            name: ExtentSection.model_construct(range=ends, unit="pu" * (name in slacks))
            for name, ends in self._ranges.items()
            if ends[0] < ends[1]
        }
        self.constants = {name: str(low) for name, (low, high) in self._ranges.items() if low == high}
        """The other factors, each as the text of an expression."""
        self._sources += (
            Source(f"fixed power {i}", each.node, each.power) for i, each in enumerate(grid.fixed)
        )
        self._injected_at: list[int] = []
        self._injections = [*self._read_injections(section)]
        self.warnings = [document.warning(warning, *_PLACE, "file") for warning in grid.warnings]

    @property
    def names(self) -> list[str]:
        """All that the grid adds to the spec."""
        return [*self._ranges, *self.quantities]

    def declare(self, lines: Lines) -> None:
        """Adds its names. None of the spec's own may be one of them, or that of a missing quantity."""
        for name in lines.keys() & self._grid.missing.keys():
            problem = f"the grid has no {name}: {self._grid.missing[name]}"
            raise BadInputError(problem, self._document.path, lines[name])
        for name in filter(_NUMBERED.fullmatch, lines):
            if name not in self.quantities:
                problem = f"the grid has no {name}; {suggest(name, self.quantities)}"
                raise BadInputError(problem, self._document.path, lines[name])
        for name in self.names:
            if name in lines:
                problem = f"the grid gives the name {name!r}; rename this one"
                raise BadInputError(problem, self._document.path, lines[name])
            with self._document.at(*_PLACE):
                add_name(name, self._document.line(*_PLACE), lines)

    @property
    def missing(self) -> dict[str, str]:
        return {name: f"does not exist: {reason}" for name, reason in self._grid.missing.items()}

    def connect(
        self, x: ir.Input, inputs: Sequence[Variable], ranges: Domain, scope: Scope, outputs: Collection[str]
    ) -> PlantGrid:
        """Builds the quantities from the spec's inputs `x`, whose names the scope has."""
        forms, results = [read_value(name, scope) for name in self._ranges], {*outputs, *self.quantities}
        forms += [constant(1)] * len(self._grid.fixed)
        first_injection = len(forms)
        for text, place in self._injections:
            with self._document.at(*place):
                forms.append(_injection(text, scope, results))
                _require_megawatts(forms[-1], x, inputs)
        feed = vector_of(forms)
        lowest, highest = np.clip(ranges.outer_box, -_LARGEST_INPUT, _LARGEST_INPUT)
        low, high = intervals([feed], (lowest, highest), deployed=False)[feed]
        is_bounded = (np.maximum(-low, high) < _LARGEST_FEED)[first_injection:]
        for (text, place), has_bounds in zip(self._injections, is_bounded, strict=True):
            if not has_bounds:
                problem = f"`{text}` has no bound on the ranges; narrow them, or limit it with min and max"
                raise BadInputError(problem, self._document.path, self._document.line(*place))
        with self._document.at(*_PLACE):
            network = quantity_network(self._grid, self._sources, (low, high))
        [solver] = (node.solver for node in ir.ancestry([network.output]) if isinstance(node, ir.PowerFlow))
        assert isinstance(solver, GridSolver)
        if ((low < solver.box[0]) | (solver.box[1] < high)).any():
            remedy = "check that injections are in MW and Mvar, and that `loads` and `sgens` are factors"
            self.warnings.append(self._document.warning(f"{solver.reason}; {remedy}", *_PLACE))
        return PlantGrid(
            grid=self._grid,
            path=self._path,
            sources=tuple(self._sources),
            injected_at=tuple(self._injected_at),
            factors=self._ranges,
            feed=ir.Network(x, feed),
            names=tuple(self.quantities),
            units=tuple(_UNITS[name.partition("_")[0]] for name in self.quantities),
            quantities=network(feed),
        )

    def _ranges_of(
        self, key: str, elements: Sequence[Element], written: Range | Mapping[str, Range] | None
    ) -> dict[int, Range]:
        """Returns the elements' ranges by their indices. A name stands for all elements that have it."""
        noun = {"loads": "load", "sgens": "static generator"}[key]
        if written and not elements:
            problem = f"the grid has no {noun} in service; remove `{key}`"
            raise BadInputError(problem, self._document.path, self._document.line(*_PLACE, key))
        if not isinstance(written, Mapping):
            return {each.number: written for each in elements} if written else {}
        by_index, by_name = {str(each.number): [each.number] for each in elements}, defaultdict(list)
        for each in elements:
            by_name[each.name].append(each.number)
        by_index |= {f"{key[:-1]}_{each.number}": [each.number] for each in elements}
        ranges: dict[int, Range] = {}
        for word, ends in written.items():
            with self._document.at(*_PLACE, key, word):
                numbers = by_name.get(word) or by_index.get(word)
                if not numbers:
                    remedy = suggest(word, [*filter(None, by_name), *by_index])
                    raise BadInputError(f"no {noun} in service has the name or index {word!r}; {remedy}")
                if by_index.get(word, numbers) != numbers:
                    problem = f"{word} is the index of one {noun}, and the name of number {numbers[-1]}"
                    raise BadInputError(f"{problem}; write {key[:-1]}_N for the one with the index N")
                if twice := ranges.keys() & numbers:
                    raise BadInputError(f"{noun} {min(twice)} has two ranges; keep one")
                ranges |= dict.fromkeys(numbers, ends)
        return ranges

    def _read_injections(self, section: GridSection) -> Iterator[tuple[str, Place]]:
        """Adds a source for each active and reactive injection, and yields its expression."""
        nodes = {str(bus): node for bus, node in self._grid.buses.items()}
        for bus, injection in section.inject.items():
            if bus not in nodes:
                why = self._grid.missing.get(f"vm_{bus}") or f"the file's indices are {abridge(nodes)}"
                line = self._document.line(*_PLACE, "inject", bus)
                raise BadInputError(f"the grid has no energised bus {bus}: {why}", self._document.path, line)
            for part, text, power in (("p", injection.p, 1 + 0j), ("q", injection.q, 1j)):
                if text is not None:
                    self._sources.append(Source(f"{part} at bus {bus}", nodes[bus], power))
                    self._injected_at.append(int(bus))
                    yield text, (*_PLACE, "inject", bus, part)


def _injection(text: str, scope: Scope, results: Collection[str]) -> LinearSum:
    """Translates an injection, which must not read the `results` of the power flow or of a policy."""
    read = scope.definitions.read_by(names_in(parse(text)))
    if looped := sorted(name for name in read if name in results):
        raise BadInputError(
            f"an injection that reads {looped[0]} makes an algebraic loop. Inject a state, and give that a "
            f"`next`: with `now: {text}` it follows one step later"
        )
    return read_value(text, scope)


def _require_megawatts(injection: LinearSum, x: ir.Input, inputs: Sequence[Variable]) -> None:
    """Refuses an injection that takes a variable in kW, say, as it is. A unit converts nothing."""
    for (node, i), weight in injection.weights.items():
        if node is x and abs(weight) == 1 and (count := _SMALL_UNITS.get(inputs[i].unit.casefold())):
            problem = f"{inputs[i].name} is in {inputs[i].unit}, but injections are in MW and Mvar"
            raise BadInputError(f"{problem}; write {inputs[i].name}/{count}")
