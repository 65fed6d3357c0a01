"""Runs the compiled branch and bound on one subtree at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from verifier.core.query.circuit import Gates
from verifier.core.query.domain import Domain
from verifier.prover.bounds import workspace
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.workspace import SplitOptions, Stack, Tableau, Workspace, new_stack
from verifier.prover.branching.kernel import FINISHED, PAUSED, TOO_LARGE, begin_child, branch
from verifier.prover.falsification.points import BOXES, DEPTH, QUEUED, Tally, new_point_batch, score_points
from verifier.prover.problem import Problem
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import SolverError

# Tuning: no verdict's soundness depends on these.
_FIRST_LEVELS = 66
"""Enough for the first turn of a search."""
_MAX_DEPTH, _DEPTH_PER_INPUT = 640, 48
"""The second is about as many halvings as float64 can tell apart."""


@dataclass(frozen=True)
class OpenSubtree:
    """What is left of a subtree of the search. It pickles, and any runner of the same problem can take it."""

    path: bytes
    """From the root of the search to that of the subtree: 0 for a first child, 1 for a second."""
    stack: Stack
    """From there to the current subproblem. Each `first_box` counts back from the next box."""

    @property
    def share(self) -> float:
        """Its rough share of the whole search, as if every split were even."""
        return _share_of(self.stack.state["children_begun"].tolist(), len(self.path))

    def open_boxes(self, inputs: int) -> list[tuple[Floats, Floats]]:
        """Lists boxes that together hold all of it."""
        stack, boxes = self.stack, list[tuple[Floats, Floats]]()
        for state, low, high in zip(stack.state, stack.low[:, :inputs], stack.high[:, :inputs], strict=True):
            if state["children_begun"] == 2:
                continue
            if state["children_begun"] == 0 or state["split_variable"] >= inputs:
                return [*boxes, (low, high)]
            low, high = low.copy(), high.copy()
            (high if state["upper_first"] else low)[state["split_variable"]] = state["split_at"]
            boxes.append((low, high))
        return boxes


def _share_of(children_begun: list[int], top: int) -> float:
    return sum(0.5 ** (depth + begun) for depth, begun in enumerate(children_begun, top) if begun < 2)


def whole_tree(problem: Problem) -> OpenSubtree:
    """Makes the subtree that a search begins with: one subproblem, which is the domain."""
    inputs, cuts = problem.layers.inputs, len(problem.cuts)
    root = new_stack(problem.net, problem.gates, cuts, 1)
    root.low[:], root.high[:], root.alpha_beta[:] = -np.inf, np.inf, -1.0
    root.low[0, :inputs], root.high[0, :inputs] = problem.domain.outer_box
    root.cuts[0, :cuts], root.cut_ids[0] = problem.cuts, np.arange(root.cut_ids.shape[1])
    root.state["cut_count"], root.state["domain_cuts"], root.state["error_age"] = cuts, cuts, workspace.STALE
    return OpenSubtree(b"", root)


class TaskRunner:
    """Owns the kernel's arrays. A subproblem's place in the stack is its depth in the whole search."""

    def __init__(self, problem: Problem, depth: int | None = None) -> None:
        net, gates, cuts = problem.net, problem.gates, len(problem.cuts)
        self._most_levels = depth or min(_DEPTH_PER_INPUT * (net.inputs + 2), _MAX_DEPTH)
        self.stack = new_stack(net, gates, cuts, depth or _FIRST_LEVELS)
        self.work = workspace.new_workspace(net, gates, cuts)
        self._tableau = workspace.new_tableau(net.inputs, cuts)
        queue, incumbent = new_point_batch(net, gates), np.full(net.inputs + 1, -np.inf)
        self.tally = Tally(counters=np.zeros(3, np.int64), queue=queue, incumbent=incumbent)
        self.problem, self.status, self._path = problem, FINISHED, b""

    @property
    def arguments(self) -> tuple[Net, Gates, SplitOptions, Stack, Workspace, Tableau, Tally]:
        """What `branch` takes before the number of boxes."""
        net, gates, options = self.problem.net, self.problem.gates, self.problem.split_options
        return net, gates, options, self.stack, self.work, self._tableau, self.tally

    @property
    def top(self) -> int:
        """The depth of the subtree's root. The stack above it means nothing, except that no work is left."""
        return len(self._path)

    @property
    def depth(self) -> int:
        return int(self.tally.counters[DEPTH])

    @property
    def boxes(self) -> int:
        return int(self.tally.counters[BOXES])

    @property
    def share(self) -> float:
        return _share_of(self.stack.state["children_begun"][self.top : self.depth + 1].tolist(), self.top)

    @property
    def is_closed(self) -> bool:
        """Whether no subproblem of the subtree is open. The kernel may not have said so yet."""
        return bool((self.stack.state["children_begun"][self.top : self.depth + 1] == 2).all())

    def start_task(self, subtree: OpenSubtree) -> None:
        top, end = len(subtree.path), len(subtree.path) + len(subtree.stack.state)
        self._make_room(end)
        for array, given in zip(self.stack, subtree.stack, strict=True):
            array[top:end] = given
        self.stack.state["children_begun"][:top] = 2
        self.stack.state["first_box"][top:end] += self.boxes
        self.tally.counters[DEPTH], self.status, self._path = end - 1, PAUSED, subtree.path

    def advance(self, boxes: int) -> None:
        """Branches for this many boxes, or until `status` asks for the caller's attention."""
        # Each box goes one level down at most, so the kernel meets the stack's end only at its full size.
        self._make_room(self.depth + boxes + 2)
        self.status = branch(*self.arguments, boxes)
        if self.status == TOO_LARGE:
            raise SolverError(f"the network's values may exceed {workspace.LARGEST_VALUE:g}")

    def bound_root(self) -> None:
        """Bounds the whole domain. With a stack of one level, it is not split."""
        self.start_task(whole_tree(self.problem))
        self.advance(1)

    def _make_room(self, levels: int) -> None:
        """Gives the stack its full size if it has too few levels. An easy query never pays for that."""
        if len(self.stack.state) < min(levels, self._most_levels):
            problem, shallow = self.problem, self.stack
            self.stack = new_stack(problem.net, problem.gates, len(problem.cuts), self._most_levels)
            for array, kept in zip(self.stack, shallow, strict=True):
                array[: len(kept)] = kept

    def close(self, depth: int) -> None:
        """Drops a subproblem on the current path, with all that is below it."""
        self.stack.state["children_begun"][depth], self.tally.counters[DEPTH], self.status = 2, depth, PAUSED

    def forget_points(self) -> None:
        self.tally.incumbent[:], self.tally.counters[QUEUED] = -np.inf, 0

    def remaining(self) -> OpenSubtree:
        stack = Stack._make(array[self.top : self.depth + 1].copy() for array in self.stack)
        stack.state["first_box"] -= self.boxes
        return OpenSubtree(self._path, stack)

    def split_off(self, above: int) -> OpenSubtree | None:
        """Gives up the largest branch that has not been begun, if its parent is above this depth."""
        begun = self.stack.state["children_begun"][self.top : above].tolist()
        if 1 not in begun:
            return None
        net, depth = self.problem.net, self.top + begun.index(1)
        parent = self._path + bytes([1]) * (depth - self.top)
        child = new_stack(net, self.problem.gates, len(self.problem.cuts), 1)
        begin_child(net.kind, net.inputs, self.stack, depth, child, 0)
        self._path = parent + bytes([0])
        return OpenSubtree(parent + bytes([1]), child)

    def box(self, depth: int) -> tuple[Floats, Floats]:
        inputs = self.problem.layers.inputs
        return self.stack.low[depth, :inputs], self.stack.high[depth, :inputs]


def run_on_box(problem: Problem, low: Floats, high: Floats) -> TaskRunner:
    """Returns a runner whose root has the bounds on a whole box, whatever the circuit."""
    atoms = len(problem.gates.strict)
    # An Or of all atoms and of truth itself: each atom is bounded, and none narrows the box.
    gates = problem.gates._replace(
        is_and=np.array([True, False]), starts=np.array([0, 0, atoms + 1]), wires=np.arange(atoms + 1)
    )
    box = Domain(tuple(map(Fraction, low.tolist())), tuple(map(Fraction, high.tolist())))
    runner = TaskRunner(Problem(box, gates, problem.layers), depth=1)
    runner.bound_root()
    return runner


def bound_box(problem: Problem, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Bounds each variable from below and above on a whole box, whatever the circuit, without splitting."""
    runner = run_on_box(problem, low, high)
    variables = len(runner.problem.net.bias)
    return runner.stack.low[0, :variables], runner.stack.high[0, :variables]


def envelope_at(problem: Problem, point: Sequence[float | Fraction]) -> Floats:
    """Bounds how far rounding, the model's and ours, may raise each atom at one point."""
    x, net, batch = np.array(point, np.float64), problem.net, new_point_batch(problem.net, problem.gates)
    score_points(net, problem.gates, batch, x[None], np.empty((2, 1)))
    with np.errstate(invalid="ignore"):
        excess = (bound_box(problem, x, x)[1] - batch.values[:, 0])[net.first_atom :]
    return np.where(np.isnan(excess), np.inf, np.maximum(excess, 0.0))
