"""Propagates the atoms' bounds through the circuit, without expanding its disjunctions."""

from verifier.core.query.circuit import Gates
from verifier.jit.decorators import inline, routine
from verifier.prover.bounds.cuts import clip
from verifier.prover.bounds.workspace import ABOVE, Subproblem
from verifier.runtime.arrays import Flags, Floats, Indices

IRRELEVANT, POSSIBLE, REQUIRED = range(3)
"""The roles of a wire, in rising order: it cannot help the root to be true; it can; the root needs it."""


@routine
def assign_roles(gates: Gates, refuted: Flags, roles: Indices) -> None:
    """Marks each wire as required, possible or irrelevant for the root to be true, from the root down."""
    atoms = len(gates.strict)
    for wire in range(len(roles)):
        roles[wire] = IRRELEVANT
    roles[len(roles) - 1] = REQUIRED
    for gate in range(len(gates.is_and) - 1, -1, -1):
        wires = gates.wires[gates.starts[gate] : gates.starts[gate + 1]]
        possible = 0
        for wire in wires:
            possible += not refuted[wire]
        inherited = roles[atoms + gate]
        if not gates.is_and[gate] and possible > 1:
            inherited = min(inherited, POSSIBLE)
        for wire in wires:
            if not refuted[wire]:
                roles[wire] = max(roles[wire], inherited)


@inline
def _reset(box: Floats, low: Floats, high: Floats) -> None:
    for j in range(box.shape[1]):
        box[0, j], box[1, j] = low[j], high[j]


@inline
def _narrow_and(wires: Indices, atoms: int, refuted: Flags, rows: Floats, boxes: Floats, box: Floats) -> bool:
    for wire in wires:
        if refuted[wire]:
            return False
        if wire >= atoms:
            for j in range(box.shape[1]):
                box[0, j], box[1, j] = max(box[0, j], boxes[wire, 0, j]), min(box[1, j], boxes[wire, 1, j])
                if box[0, j] > box[1, j]:
                    return False
    for _ in range(2):
        for wire in wires:
            if wire < atoms and not clip(rows[wire, ABOVE], box[0], box[1]):
                return False
    return True


@routine
def narrow(gates: Gates, sub: Subproblem, roles: Indices, rows: Floats, boxes: Floats) -> bool:
    """Shrinks the box to where the root can be true: And intersects, Or takes the hull. False if nowhere."""
    atoms, inputs, low, high, refuted = len(gates.strict), boxes.shape[2], sub.low, sub.high, sub.refuted
    for gate in range(len(gates.is_and)):
        output = atoms + gate
        if roles[output] == IRRELEVANT:
            continue
        wires, box = gates.wires[gates.starts[gate] : gates.starts[gate + 1]], boxes[output]
        if gates.is_and[gate]:
            _reset(box, low, high)
            refuted[output] = not _narrow_and(wires, atoms, refuted, rows, boxes, box)
            continue
        _reset(box, high, low)
        refuted[output] = True
        for wire in wires:
            if wire < atoms and not refuted[wire]:
                _reset(boxes[wire], low, high)
                refuted[wire] = not clip(rows[wire, ABOVE], boxes[wire, 0], boxes[wire, 1])
            if not refuted[wire]:
                refuted[output] = False
                for j in range(inputs):
                    box[0, j] = min(box[0, j], boxes[wire, 0, j])
                    box[1, j] = max(box[1, j], boxes[wire, 1, j])
    root = len(roles) - 1
    if refuted[root]:
        return False
    for j in range(inputs):
        low[j], high[j] = boxes[root, 0, j], boxes[root, 1, j]
    return True
