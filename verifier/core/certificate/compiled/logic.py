"""What the rows above the atoms say about the circuit, and what a box says about discrete inputs."""

import math

from verifier.core.certificate.compiled.facts import Facts, StatementArrays
from verifier.core.certificate.compiled.relaxation import tighten
from verifier.core.certificate.compiled.rows import clip, copy
from verifier.core.query.circuit import Gates
from verifier.jit.decorators import routine
from verifier.runtime.arrays import Floats


@routine
def is_required(gates: Gates, is_false: Floats, can_be_true: Floats, atom: int) -> bool:
    """Tells whether the circuit is false once this atom is false too."""
    atoms = len(gates.strict)
    for wire in range(len(is_false)):
        can_hold = wire != atom
        if wire >= atoms:
            gate, count = wire - atoms, 0.0
            parts = gates.wires[gates.starts[gate] : gates.starts[gate + 1]]
            for part in parts:
                count += can_be_true[part]
            can_hold = count == len(parts) if gates.is_and[gate] else count > 0
        can_be_true[wire] = can_hold and not is_false[wire]
    return not can_be_true[len(is_false) - 1]


@routine
def _narrow_and(gates: Gates, facts: Facts, boxes: Floats, gate: int) -> bool:
    atoms, parts = len(gates.strict), gates.wires[gates.starts[gate] : gates.starts[gate + 1]]
    low, high = boxes[atoms + gate, 0], boxes[atoms + gate, 1]
    for part in parts:
        if facts.is_false[part]:
            return False
        for j in range(len(low)):
            low[j], high[j] = max(low[j], boxes[part, 0, j]), min(high[j], boxes[part, 1, j])
            if low[j] > high[j]:
                return False
    for _ in range(2):
        for part in parts:
            if part < atoms and not clip(facts.atom_rows[part], low, high):
                return False
    return True


@routine
def _narrow_or(gates: Gates, facts: Facts, boxes: Floats, gate: int) -> bool:
    atoms, is_possible = len(gates.strict), False
    low, high = boxes[atoms + gate, 0], boxes[atoms + gate, 1]
    for part in gates.wires[gates.starts[gate] : gates.starts[gate + 1]]:
        if facts.is_false[part]:
            continue
        box = len(boxes) - 1 if part < atoms else part
        part_low, part_high = boxes[box, 0], boxes[box, 1]
        if part < atoms:
            copy(facts.low, part_low)
            copy(facts.high, part_high)
            if not clip(facts.atom_rows[part], part_low, part_high):
                facts.is_false[part] = 1
                continue
        for j in range(len(low)):
            low[j] = min(low[j], part_low[j]) if is_possible else part_low[j]
            high[j] = max(high[j], part_high[j]) if is_possible else part_high[j]
        is_possible = True
    return is_possible


@routine
def narrow(gates: Gates, facts: Facts, boxes: Floats) -> None:
    """Gives each wire a box outside which it is false, and keeps the root's."""
    root = len(facts.is_false) - 1
    for wire in range(root + 1):
        copy(facts.low, boxes[wire, 0])
        copy(facts.high, boxes[wire, 1])
        gate = wire - len(gates.strict)
        if gate >= 0 and not facts.is_false[wire]:
            if gates.is_and[gate]:
                facts.is_false[wire] = not _narrow_and(gates, facts, boxes, gate)
            else:
                facts.is_false[wire] = not _narrow_or(gates, facts, boxes, gate)
    if facts.is_false[root]:
        facts.empty[0] = 1
    for j in range(boxes.shape[2]):
        tighten(facts, j, boxes[root, 0, j], boxes[root, 1, j])


@routine
def keep_values(arrays: StatementArrays, facts: Facts) -> None:
    """Shrinks each discrete input's range to the values in it."""
    values, least, most = arrays.discrete_values, math.inf, -math.inf
    for k in range(len(values)):
        j, below, above = int(values[k, 0]), values[k, 1], values[k, 2]
        if above >= facts.low[j] and below <= facts.high[j]:
            least, most = min(least, below), max(most, above)
        if k + 1 == len(values) or values[k + 1, 0] != j:
            tighten(facts, j, least, most)
            least, most = math.inf, -math.inf
