"""The `lp` back end: runs the compiled walk, and answers its questions in exact arithmetic."""

import ctypes
import weakref
from functools import cached_property

import numpy as np

from verifier.budget import SLICE_SECONDS, Budget
from verifier.clock import clock
from verifier.kernels.simd import LANES, aligned_zeros, padded
from verifier.network.layers import ROUNDOFF, Activation, Layers
from verifier.network.rationals import float_above
from verifier.query.circuit import Gates
from verifier.regions import space as names
from verifier.regions import tableau
from verifier.regions.chart import Chart
from verifier.regions.exact_rules import ExactRules, central_variables, chained_layers, exact_sign
from verifier.regions.patterns import Nodes, Patterns
from verifier.regions.program import SIZE, TINY, program_of
from verifier.regions.rules import GROUP
from verifier.regions.space import BOTTOM, CONSTANT, DOUBT, LEAVES, NODES, NORM, SCALE, TOP, Callback, Space
from verifier.regions.tableau import DEPTH, FIRST, HEADER, LABELS, NOTES, SIDE, VALUES, WALLS
from verifier.regions.walk import STOPPED, TOO_DEEP, walk
from verifier.regions.walker import START_AGAIN, TRUE, Cell, Interrupted, Visitor, Walker

_FIRST_DEPTH = 48
_FIRST_STEPS = 2**8
_MOST_STEPS = 2**15

_NO_GATES = Gates(*(np.zeros(0, kind) for kind in (bool, bool, bool, np.int64, np.int64)))


class CompiledWalker(Walker):
    def __init__(self, layers: Layers, chart: Chart, budget: Budget, visitor: Visitor | None = None) -> None:
        self._program, self._chart, self._budget, self._visitor = program_of(layers), chart, budget, visitor
        self._gates = _NO_GATES if visitor is None else visitor.gates
        self._steps, self._root = _FIRST_STEPS, b""
        self._failure: BaseException | None = None
        self.questions = 0
        """Signs that needed exact arithmetic."""
        # A cycle would keep the arrays of many small searches alive until the collector runs.
        answer = weakref.WeakMethod(self._answer_safely)
        self._callback = Callback(lambda: (answer() or int)())
        self._space = self._new_space()

    @cached_property
    def _exact(self) -> ExactRules:
        return ExactRules(self._program.layers, self._chart)

    def _new_space(self) -> Space:
        program, chart, d = self._program, self._chart, self._chart.size
        places = padded(program.end + len(chart.walls))
        lines = -(-(d + 1) // GROUP) * GROUP
        rules = aligned_zeros(CONSTANT + lines, places)
        inputs, walls = slice(len(chart.inputs)), slice(program.end, program.end + len(chart.walls))
        rules[CONSTANT : CONSTANT + d + 1, inputs] = chart.float_inputs.T
        rules[NORM, inputs] = np.abs(chart.float_inputs).sum(axis=1)
        rules[DOUBT, inputs] = 2 * ROUNDOFF * rules[NORM, inputs] + [TINY * any(row) for row in chart.inputs]
        rules[CONSTANT : CONSTANT + d + 1, walls] = chart.float_walls.T
        rules[DOUBT, walls], rules[SCALE, walls] = 2 * ROUNDOFF, 1.0
        always_on = np.zeros(places, bool)
        always_on[program.places] = program.packed.kinds[program.places] == Activation.IDENTITY
        always_on[walls] = True
        state = np.zeros(names.ANSWER + 1, np.int64)
        state[names.SEARCHING] = self._visitor is not None
        state[names.CALLBACK] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        wires = len(self._gates.strict) + len(self._gates.is_and)
        cells, wide = self._new_cells(_FIRST_DEPTH)
        return Space(
            state=state,
            cells=cells,
            wide=wide,
            rules=rules,
            terms=np.zeros((program.end, 1 + lines)),
            offsets=np.zeros(program.end, np.int64),
            known=np.zeros((len(program.stages), places // 8), np.uint8),
            updates_left=np.zeros(len(program.stages), np.int64),
            pattern=np.packbits(always_on, bitorder="little"),
            path=np.zeros(_FIRST_DEPTH, np.uint8),
            shifts=np.zeros(padded(program.layers.output.size)),
            central=np.zeros(places, bool),
            chained=np.zeros(len(program.stages), bool),
            families=np.zeros(places, np.int64),
            marks=np.zeros(max(2 * program.end, wires), np.int64),
            levels=np.zeros(wires, np.int64),
            nodes=np.zeros(0, np.int32),
            leaves=np.zeros((0, 0), np.uint8),
        )

    def _new_cells(self, depth: int) -> tuple[np.ndarray, np.ndarray]:
        widest = int(self._program.packed.table[:, SIZE].max())
        # An odd number of cache lines keeps a cell's lines from competing for the same places in the cache.
        rows = padded(len(self._chart.walls) + depth + widest + 2 * LANES) | LANES
        lines = FIRST + self._chart.size
        return aligned_zeros(depth + len(self._gates.strict) + 3, lines, rows), aligned_zeros(lines + 1, rows)

    def _deepen(self, depth: int) -> None:
        old = self._space
        cells, wide = self._new_cells(depth)
        used = old.state[TOP] + 1
        cells[:used, :, : old.cells.shape[2]] = old.cells[:used]
        self._space = old._replace(cells=cells, wide=wide, path=np.pad(old.path, (0, depth - len(old.path))))

    def start(self, path: bytes) -> None:
        if len(path) >= len(self._space.path):
            self._deepen(2 * len(path))
        space, walls = self._space, len(self._chart.walls)
        self._root = path
        space.path[: len(path)] = np.frombuffer(path, np.uint8)
        space.state[[TOP, BOTTOM, names.PREFIX]] = 0, 0, len(path)
        root = space.cells[0]
        root[HEADER, :NOTES] = 0
        root[HEADER, [WALLS, tableau.ROWS, tableau.LAYER]] = walls, walls, -1
        root[LABELS, :walls] = self._program.end + np.arange(walls)
        self._read_shifts()

    def _read_shifts(self) -> None:
        if self._visitor is not None and any(self._visitor.shifts):
            # A shift that is not zero must not look like zero, nor have an error that underflows.
            sizes = [max(float_above(abs(shift)), TINY) if shift else 0.0 for shift in self._visitor.shifts]
            signs = [1.0 if shift > 0 else -1.0 for shift in self._visitor.shifts]
            self._space.shifts[: len(sizes)] = np.multiply(sizes, signs)
        else:
            self._space.shifts[:] = 0

    def advance(self, leaf_limit: int) -> tuple[Nodes, Patterns]:
        program, state = self._program, self._space.state
        room = self._steps if self._visitor is None else 1
        nodes = np.empty(room, np.int32)
        leaves = np.empty((room, program.hidden_bytes.stop - program.hidden_bytes.start), np.uint8)
        state[NODES] = state[LEAVES] = 0
        began = clock.now()
        status = walk(
            program.packed,
            self._space._replace(nodes=nodes, leaves=leaves),
            self._gates,
            self._steps,
            leaf_limit,
        )
        pace = SLICE_SECONDS / 2 / max(clock.now() - began, SLICE_SECONDS / 16)
        self._steps = min(max(int(self._steps * pace), 1), _MOST_STEPS)
        if status == TOO_DEEP:
            self._deepen(2 * len(self._space.path))
        elif status == STOPPED and not isinstance(self._failure, Interrupted):
            raise self._failure or KeyboardInterrupt
        nodes = nodes[: state[NODES]]
        units = np.where(nodes < 0, nodes, program.variables[nodes] - program.layers.inputs).astype(np.int32)
        return units, leaves[: state[LEAVES] if self._visitor is None else 0].copy()

    def _path_to(self, slot: int) -> bytes:
        header = self._space.cells[slot, HEADER]
        depth = int(header[DEPTH])
        if depth <= len(self._root):
            return self._root
        return self._space.path[: depth - 1].tobytes() + bytes([int(header[SIDE])])

    def waiting(self) -> list[bytes]:
        state = self._space.state
        return [self._path_to(slot) for slot in range(state[TOP], state[BOTTOM] - 1, -1)]

    def give_up_last(self) -> None:
        self._space.state[BOTTOM] += 1

    def _answer_safely(self) -> None:
        """An exception cannot pass through compiled code, so it waits until that has returned."""
        state = self._space.state
        try:
            if self._budget.spent:
                raise Interrupted
            state[names.ANSWER] = self._answer(*state[names.QUESTION : names.ANSWER].tolist())
        except BaseException as failure:
            self._failure = failure

    def _answer(self, question: int, place: int, hint: int) -> int:
        if question == names.PREPARE:
            self._prepare()
        if question in (names.PREPARE, names.POLL):
            return 0
        program, space = self._program, self._space
        top = space.cells[space.state[TOP]]
        labels = top[LABELS, : int(top[HEADER, WALLS])].astype(np.int64)
        is_split = labels < program.end
        splits = program.variables[labels[is_split]].tolist()
        path = space.path[: int(top[HEADER, DEPTH])].tobytes()
        cell = Cell(self._exact, path, splits, program.unpack(space.pattern[program.hidden_bytes]))
        if self._visitor is not None and question == names.CANDIDATE:
            return self._offer(self._visitor, cell, space.cells[place], bool(hint))
        variable = int(program.variables[place])
        if self._visitor is not None and question == names.FACE:
            self._visitor.face(cell, variable)
            self._read_shifts()
            return 0
        self.questions += 1
        cuts = iter(self._exact.walls(cell.active, splits))
        walls = [next(cuts) if at < 0 else self._chart.walls[at] for at in (labels - program.end).tolist()]
        (rule,) = self._exact.rules(cell.active, [variable])
        return exact_sign(rule, walls, bool(hint), range(self._chart.size))

    def _prepare(self) -> None:
        program, space = self._program, self._space
        space.families[program.places] = self._exact.weights.families()
        central = central_variables(program.layers, self._chart)
        space.central[program.places[: len(central)]] = central
        space.central[program.end :][: len(self._chart.walls)] = [not row[0] for row in self._chart.walls]
        space.chained[: len(program.layers.hidden)] = chained_layers(program.layers)
        space.state[names.PREPARED] = True

    def _offer(self, visitor: Visitor, cell: Cell, narrowed: np.ndarray, has_volume: bool) -> int:
        d = self._chart.size
        inside = narrowed[VALUES, :d] + narrowed[HEADER, NOTES : NOTES + d] @ narrowed[FIRST:, :d]
        atoms = np.flatnonzero(self._space.marks[: len(self._gates.strict)] == TRUE).tolist()
        answer = visitor.candidate(cell, atoms, inside if has_volume else None)
        if answer == START_AGAIN:
            self._read_shifts()
        return answer
