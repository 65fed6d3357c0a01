"""Evaluates a property on a table of values, any of which a figure may vary. No verdict rests on it."""

import copy
from collections.abc import Sequence

import numpy as np

from verifier.core.network import build, ir
from verifier.core.query.composing import substituted
from verifier.core.query.formula import And, Entry, Formula, all_of, conjuncts, nodes_of
from verifier.core.spec.spec import Property, Spec, Symbol
from verifier.query.scores import columns_read, scores_of
from verifier.runtime.arrays import Floats


class Requirement:
    """A property's `when` and `then`, as formulas over the columns of a table.

    The columns are the entries of `nodes`: the inputs, the outputs, a grid's quantities, and then each slope,
    delta or other symbol that the property reads. No column is computed from another, so one can ask what
    the property would say if an output had another value.
    """

    def __init__(self, spec: Spec, prop: Property, *computed: ir.Node) -> None:
        """Each of `computed`, such as a reading that the spec derives from the states, gets columns too."""
        grid = [spec.grid.quantities] if spec.grid else []
        known = [*dict.fromkeys([spec.input, spec.output, *grid, *computed])]
        read = ir.ancestry(nodes_of(prop.when, prop.then), lambda node: () if node in known else node.args)
        self.symbols = [node for node in read if isinstance(node, Symbol)]
        self.nodes = [*known, *self.symbols]
        starts = np.cumsum([0, *(node.size for node in self.nodes)]).tolist()
        self._first_column: dict[ir.Node, int] = dict(zip(self.nodes, starts, strict=False))
        self.table = ir.Input(size=starts[-1])
        swaps = {
            node: build.gather([self.table], first + np.arange(node.size))
            for node, first in self._first_column.items()
        }
        self.when, self.then = substituted([prop.when, prop.then], swaps)

    def column(self, entry: Entry) -> int:
        return self._first_column[entry[0]] + entry[1]

    @property
    def parts(self) -> Sequence[Formula]:
        """The conjuncts of `then`."""
        return conjuncts(self.then)

    def with_parts(self, parts: Sequence[Formula]) -> "Requirement":
        """Returns the requirement with these conjuncts as its `then`."""
        narrowed = copy.copy(self)
        narrowed.then = all_of(parts)
        return narrowed

    def columns_of(self, *formulas: Formula) -> list[int]:
        """Lists the columns that the formulas read."""
        return columns_read(And(formulas), self.table.size)

    def scores(self, rows: Floats) -> list[Floats]:
        """Returns the robustness of `when` and of `then`."""
        return scores_of([self.when, self.then], rows)

    def margins(self, rows: Floats) -> Floats:
        """Returns a score that is negative at a row that breaks it: that of `then`, where `when` applies."""
        applies, holds = self.scores(rows)
        return np.where(applies < 0, -applies, holds)
