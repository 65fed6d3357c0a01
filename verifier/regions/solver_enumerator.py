"""The enumeration for every back end that is a solver. It builds the same tree as the compiled one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Protocol

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.layers import Layers
from verifier.core.network.rationals import from_fmpq
from verifier.lp.affine_hull import Chart
from verifier.lp.exact_simplex import Row, maximize, negated
from verifier.regions.enumerator import Cell, Enumerator, Interrupted, Visitor
from verifier.regions.exact_preactivations import ExactPreactivations
from verifier.regions.kernels.packed_network import pack_network
from verifier.regions.patterns import LEAF, Nodes, Patterns
from verifier.runtime.arrays import Flags
from verifier.runtime.budget import SLICE_SECONDS, Budget
from verifier.runtime.errors import SolverError, VerifierError

Affine = Sequence[Fraction]
"""`[b, a1, ..., ad]` is the function `b + a . u`."""
Forms = Sequence[Affine]


class Solver(Protocol):
    """The interface of a back end."""

    def can_be_positive(self, halfspaces: Forms, forms: Forms, budget: Budget) -> Sequence[bool | None]:
        """Tells for each form whether it is positive somewhere in the intersection of the half-spaces.

        Each half-space says that a function is zero or more. Together they enclose an interior, inside
        [-1, 1]^d, and no form is constant. True and False are trusted. None hands the question to the exact
        simplex method.
        """


@dataclass
class _OpenNode:
    path: bytes
    splits: list[int]
    active: Flags
    unstable: list[int]
    """The variables of the current layer that may be unstable."""
    layer_index: int = -1


class SolverEnumerator(Enumerator):
    """Enumerates the cells of one slice by asking a solver which signs each neuron can take."""

    def __init__(
        self, solver: Solver, layers: Layers, chart: Chart, budget: Budget, visitor: Visitor | None = None
    ) -> None:
        self._solver, self._layers, self._budget, self._visitor = solver, layers, budget, visitor
        self._exact = ExactPreactivations(layers, chart)
        self._stack: list[_OpenNode] = []
        self._root = b""

    def start(self, path: bytes) -> None:
        kinds = self._exact.weights.kinds[self._layers.inputs : self._layers.output.start]
        self._stack, self._root = [_OpenNode(b"", [], active=kinds == Activation.IDENTITY, unstable=[])], path

    def waiting(self) -> list[bytes]:
        return [max(node.path, self._root, key=len) for node in reversed(self._stack)]

    def give_up_last(self) -> None:
        del self._stack[0]

    def advance(self, leaf_limit: int) -> tuple[Nodes, Patterns]:
        nodes: list[int] = []
        leaves: list[Flags] = []
        turn = self._budget.at_most(SLICE_SECONDS)
        try:
            while self._stack and len(leaves) < leaf_limit:
                self._visit_top(nodes, leaves)
                if turn.spent:
                    break
        except Interrupted:
            pass
        active = np.array(leaves, bool).reshape(len(leaves), self._layers.neuron_count)
        return np.array(nodes, np.int32), pack_network(self._layers).pack(active)

    def _visit_top(self, nodes: list[int], leaves: list[Flags]) -> None:
        """Works on the top node: enters its next layer, drops stable neurons, and splits it or ends it."""
        node, hidden, inputs = self._stack[-1], self._layers.hidden, self._layers.inputs
        if not node.unstable and node.layer_index + 1 < len(hidden):
            node.layer_index += 1
            layer = hidden[node.layer_index]
            node.unstable = (layer.start + np.flatnonzero(layer.activations != Activation.IDENTITY)).tolist()
        if node.unstable:
            self._drop_beaten(node)
            self._drop_stable(node)
            self._drop_beaten(node)
        if node.unstable:
            self._stack.pop()
            variable, depth = node.unstable[0], len(node.path)
            if depth >= len(self._root):
                nodes.append(variable - inputs)
            for side in self._root[depth : depth + 1] or (1, 0):
                path, splits = node.path + bytes([side]), [*node.splits, variable]
                active, unstable = node.active.copy(), node.unstable[1:]
                active[variable - inputs] = side
                self._stack.append(replace(node, path=path, splits=splits, active=active, unstable=unstable))
        elif node.layer_index + 1 == len(hidden):
            if self._visitor is not None:
                self._visitor.leaf(Cell(self._exact, node.path, node.splits, node.active))
            self._stack.pop()
            nodes.append(LEAF)
            leaves.append(node.active)

    def _drop_stable(self, node: _OpenNode) -> None:
        halfspaces = [*self._exact.chart.halfspaces, *self._exact.halfspaces(node.active, node.splits)]
        forms = self._exact.preactivations(node.active, node.unstable)
        positive = self._can_be_positive(halfspaces, [row for form in forms for row in (form, negated(form))])
        unstable = []
        for variable, up, down in zip(node.unstable, positive[::2], positive[1::2], strict=True):
            node.active[variable - self._layers.inputs] = up
            if up and down:
                unstable.append(variable)
            elif up and self._visitor is not None and self._exact.weights.kinds[variable] == Activation.STEP:
                self._visitor.face(Cell(self._exact, node.path, node.splits, node.active), variable)
        node.unstable = unstable

    def _can_be_positive(self, halfspaces: list[Row], forms: list[Row]) -> list[bool]:
        answers = [bool(form[0] > 0) for form in forms]
        asked = [i for i, form in enumerate(forms) if any(form[1:])]
        if not asked:
            return answers
        try:
            rows = _fractions(halfspaces), _fractions([forms[i] for i in asked])
            given = self._solver.can_be_positive(*rows, self._budget)
            pairs = list(zip(asked, given, strict=True))
        except (VerifierError, Interrupted):
            raise
        except Exception as failure:
            raise SolverError(f"the back end failed: {failure}") from failure
        for i, answer in pairs:
            if self._budget.spent:
                raise Interrupted
            answers[i] = _is_positive_somewhere(forms[i], halfspaces) if answer is None else bool(answer)
        return answers

    def _drop_beaten(self, node: _OpenNode) -> None:
        """Drops each comparison with a score that has lost another one: it cannot change the winner."""
        layer, inputs = self._layers.hidden[node.layer_index], self._layers.inputs
        comparisons = {
            layer.start + int(i): layer.argmax_pairs[i].tolist()
            for i in np.flatnonzero(layer.argmax_pairs[:, 0] >= 0)
        }
        unstable = set(node.unstable)
        beaten = {
            (argmax, incumbent if node.active[variable - inputs] else challenger)
            for variable, (argmax, incumbent, challenger) in comparisons.items()
            if variable not in unstable
        }
        for variable in unstable & comparisons.keys():
            argmax, incumbent, challenger = comparisons[variable]
            if beaten & {(argmax, incumbent), (argmax, challenger)}:
                node.active[variable - inputs] = (argmax, incumbent) in beaten
                node.unstable.remove(variable)


def _is_positive_somewhere(form: Row, halfspaces: Sequence[Row]) -> bool:
    best = maximize(form, halfspaces)
    return best is not None and bool(best.value > 0)


def _fractions(rows: list[Row]) -> list[list[Fraction]]:
    return [[from_fmpq(entry) for entry in row] for row in rows]
