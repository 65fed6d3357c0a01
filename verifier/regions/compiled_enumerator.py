"""The `lp` back end: runs the compiled enumeration, and answers its requests in exact arithmetic."""

import ctypes
import weakref

import numpy as np

from verifier.core.network.layers import Layers
from verifier.core.network.rationals import float_above
from verifier.jit.simd import LANES, aligned_zeros, padded
from verifier.lp.affine_hull import Chart
from verifier.regions.enumerator import START_AGAIN, TRUE, Cell, Enumerator, Interrupted, Visitor
from verifier.regions.exact_preactivations import (
    ExactPreactivations,
    exact_sign,
    has_cones,
    homogeneous_layers,
    zero_at_origin,
)
from verifier.regions.kernels import tableau, workspace
from verifier.regions.kernels.enumeration import PAUSED, STOPPED, TOO_DEEP, enumerate_cells
from verifier.regions.kernels.packed_network import SIZE, TINY, pack_network
from verifier.regions.kernels.tableau import CONSTRAINTS, DEPTH, FIRST, HEADER, LABELS, NOTES, SIDE
from verifier.regions.kernels.workspace import BOTTOM, LEAVES, NODES, TOP, Callback, new_workspace
from verifier.regions.patterns import Nodes, Patterns
from verifier.runtime.budget import SLICE_SECONDS, Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.clock import clock
from verifier.runtime.overrun import OverrunError, stopping_overruns

# Tuning: no verdict's soundness depends on these.
_FIRST_DEPTH = 48
_FIRST_ITERATIONS = 2**8
_MOST_ITERATIONS = 2**15


class CompiledEnumerator(Enumerator):
    """Enumerates the cells of one slice in compiled code, which calls back for exact signs."""

    def __init__(self, layers: Layers, chart: Chart, budget: Budget, visitor: Visitor | None = None) -> None:
        self._network, self._chart, self._budget, self._visitor = pack_network(layers), chart, budget, visitor
        self._gates = None if visitor is None else visitor.gates
        self._atoms = 0 if visitor is None else len(visitor.gates.strict)
        self._iterations, self._root = _FIRST_ITERATIONS, b""
        self._failure: BaseException | None = None
        self.exact_signs = 0
        """The number of signs that needed exact arithmetic."""
        # A cycle would keep the arrays of many small searches alive until the collector runs.
        answer = weakref.WeakMethod(self._answer_safely)
        self._callback = Callback(lambda: (answer() or int)())
        wires = 0 if visitor is None else self._atoms + len(visitor.gates.is_and)
        work = new_workspace(self._network, chart, wires)
        work.state[workspace.SEARCHING] = visitor is not None
        work.state[workspace.COLLECTING] = visitor is not None and visitor.takes_points
        work.state[workspace.CALLBACK] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        cells, lifted = self._new_cells(_FIRST_DEPTH)
        points = np.empty((0 if visitor is None else _MOST_ITERATIONS, chart.size))
        path = np.zeros(_FIRST_DEPTH, np.uint8)
        self._workspace = work._replace(cells=cells, lifted=lifted, path=path, points=points)

    @cached_property
    def _exact(self) -> ExactPreactivations:
        return ExactPreactivations(self._network.layers, self._chart)

    def _new_cells(self, depth: int) -> tuple[np.ndarray, np.ndarray]:
        """Allocates the stack of tableaux for a tree of this depth, and the lifted tableau."""
        widest = int(self._network.packed.table[:, SIZE].max())
        # An odd number of cache lines keeps a cell's lines from competing for the same cache sets.
        rows = padded(len(self._chart.halfspaces) + depth + widest + 2 * LANES + 1) | LANES
        lines = FIRST + self._chart.size
        return aligned_zeros(depth + self._atoms + 3, lines, rows), aligned_zeros(lines + 1, rows)

    def _deepen(self, depth: int) -> None:
        old = self._workspace
        cells, lifted = self._new_cells(depth)
        used = old.state[TOP] + 1
        cells[:used, :, : old.cells.shape[2]] = old.cells[:used]
        path = np.pad(old.path, (0, depth - len(old.path)))
        self._workspace = old._replace(cells=cells, lifted=lifted, path=path)

    def start(self, path: bytes) -> None:
        if len(path) >= len(self._workspace.path):
            self._deepen(2 * len(path))
        work, halfspaces = self._workspace, len(self._chart.halfspaces)
        self._root = path
        work.path[: len(path)] = np.frombuffer(path, np.uint8)
        work.state[[TOP, BOTTOM, workspace.PREFIX]] = 0, 0, len(path)
        root = work.cells[0]
        root[HEADER, :NOTES] = 0
        root[HEADER, CONSTRAINTS] = root[HEADER, tableau.ROWS] = halfspaces
        root[HEADER, tableau.LAYER], root[HEADER, tableau.FREE] = -1, self._chart.size
        root[LABELS, :halfspaces] = self._network.end + np.arange(halfspaces)
        self._read_shifts()

    def _read_shifts(self) -> None:
        """Copies the visitor's shifts as floats. The kernel's error bound covers their rounding."""
        if self._visitor is not None and any(self._visitor.shifts):
            # A shift that is not zero must not look like zero, nor have an error that underflows.
            sizes = [max(float_above(abs(shift)), TINY) if shift else 0.0 for shift in self._visitor.shifts]
            signs = [1.0 if shift > 0 else -1.0 for shift in self._visitor.shifts]
            self._workspace.shifts[: len(sizes)] = np.multiply(sizes, signs)
        else:
            self._workspace.shifts[:] = 0

    def advance(self, leaf_limit: int) -> tuple[Nodes, Patterns]:
        network, state, iterations = self._network, self._workspace.state, self._iterations
        nodes = np.empty(iterations, np.int32)
        leaves = np.empty((iterations, network.pattern_bytes if self._visitor is None else 0), np.uint8)
        state[NODES] = state[LEAVES] = 0
        began = clock.now()
        work = self._workspace._replace(nodes=nodes, leaves=leaves)
        status = enumerate_cells(network.packed, work, self._gates, iterations, leaf_limit)
        # A subtree that ended early says little about the pace.
        pace = SLICE_SECONDS / 2 / max(clock.now() - began, SLICE_SECONDS / 16)
        pace = pace if status == PAUSED else min(pace, 1)
        self._iterations = min(max(int(iterations * pace), 1), _MOST_ITERATIONS)
        self._deliver_points()
        if status == TOO_DEEP:
            self._deepen(2 * len(self._workspace.path))
        elif status == STOPPED and not isinstance(self._failure, Interrupted):
            raise self._failure or KeyboardInterrupt
        nodes = nodes[: state[NODES]]
        neurons = np.where(nodes < 0, nodes, network.variables[nodes] - network.layers.inputs)
        return neurons.astype(np.int32), leaves[: state[LEAVES]].copy()

    def _deliver_points(self) -> None:
        work = self._workspace
        if self._visitor is not None and work.state[workspace.POINTS]:
            self._visitor.gather(work.points[: work.state[workspace.POINTS]])
            work.state[workspace.POINTS] = 0

    def _path_to(self, slot: int) -> bytes:
        header = self._workspace.cells[slot, HEADER]
        depth = int(header[DEPTH])
        if depth <= len(self._root):
            return self._root
        return self._workspace.path[: depth - 1].tobytes() + bytes([int(header[SIDE])])

    def waiting(self) -> list[bytes]:
        state = self._workspace.state
        return [self._path_to(slot) for slot in range(state[TOP], state[BOTTOM] - 1, -1)]

    def unstable_counts(self) -> list[int]:
        """Counts, for each waiting subtree, the neurons of its layer that may still be unstable there."""
        state = self._workspace.state
        headers = self._workspace.cells[state[BOTTOM] : state[TOP] + 1, HEADER][::-1]
        return [*map(int, headers[:, tableau.ROWS] - headers[:, CONSTRAINTS])]

    def give_up_last(self) -> None:
        self._workspace.state[BOTTOM] += 1

    def _answer_safely(self) -> None:
        """Answers the kernel's request. An exception cannot pass through compiled code, so it is kept."""
        state = self._workspace.state
        try:
            if self._budget.spent:
                raise Interrupted
            state[workspace.ANSWER] = self._answer(*state[workspace.REQUEST : workspace.ANSWER].tolist())
        except BaseException as failure:
            self._failure = failure

    def _answer(self, request: int, position: int, hint: int) -> int:
        """Answers one request of the kernel about the cell on top of its stack."""
        if request == workspace.PREPARE:
            self._prepare()
        if request in (workspace.PREPARE, workspace.POLL):
            return 0
        network, work = self._network, self._workspace
        top = work.cells[work.state[TOP]]
        labels = top[LABELS, : int(top[HEADER, CONSTRAINTS])].astype(np.int64)
        # A section decides no sign differently from its cone.
        labels = labels[labels != work.state[workspace.SECTION]]
        is_split = labels < network.end
        splits = network.variables[labels[is_split]].tolist()
        path = work.path[: int(top[HEADER, DEPTH])].tobytes()
        cell = Cell(self._exact, path, splits, network.unpack(work.pattern[network.hidden_bytes]))
        if self._visitor is not None and request != workspace.SIGN:
            return self._visit(self._visitor, cell, request, position)
        variable = int(network.variables[position])
        self.exact_signs += 1
        cuts = iter(self._exact.halfspaces(cell.active, splits))
        indices = (labels - network.end).tolist()
        halfspaces = [next(cuts) if at < 0 else self._chart.halfspaces[at] for at in indices]
        (preactivation,) = self._exact.preactivations(cell.active, [variable])
        try:
            with stopping_overruns(self._budget):
                return exact_sign(preactivation, halfspaces, bool(hint), range(self._chart.size))
        except OverrunError:
            raise Interrupted from None

    def _visit(self, visitor: Visitor, cell: Cell, request: int, position: int) -> int:
        self._deliver_points()
        answer = START_AGAIN
        if request == workspace.FACE:
            visitor.face(cell, int(self._network.variables[position]))
        else:
            truth = self._workspace.marks[: self._atoms]
            answer = visitor.candidate(cell, np.flatnonzero(truth == TRUE).tolist())
        if answer == START_AGAIN:
            self._read_shifts()
        self._workspace.state[workspace.COLLECTING] = visitor.takes_points
        return answer

    def _prepare(self) -> None:
        """Fills in the exact facts about the network. They are only worked out once floats fall short."""
        network, work, chart = self._network, self._workspace, self._chart
        work.proportional[network.positions] = self._exact.weights.proportional()
        at_zero = zero_at_origin(network.layers, chart)
        work.zero_at_origin[network.positions[: len(at_zero)]] = at_zero
        work.zero_at_origin[network.end :][: len(chart.halfspaces)] = [not row[0] for row in chart.halfspaces]
        work.is_homogeneous[: len(network.layers.hidden)] = homogeneous_layers(network.layers)
        work.state[workspace.CONIC] = self._visitor is None and has_cones(network.layers, chart, at_zero)
        work.state[workspace.PREPARED] = True
