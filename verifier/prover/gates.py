"""Evaluates a circuit's gates on truth values, outside the kernels."""

import numpy as np

from verifier.core.query.circuit import Gates
from verifier.runtime.arrays import Flags


def parts_of(gates: Gates, wire: int) -> list[int]:
    """Returns the wires that a gate reads, or none for an atom."""
    gate = wire - len(gates.strict)
    return [] if gate < 0 else gates.wires[gates.starts[gate] : gates.starts[gate + 1]].tolist()


def truth_of_wires(gates: Gates, atoms: Flags, is_false: Flags | None = None) -> Flags:
    """Maps the atoms' truth, [atom, ...], to that of all wires, [wire, ...]. The last wire is the root.

    A wire that is marked in `is_false` is false, whatever it reads. No gate negates, so a wire that is false
    where all possible atoms are true is false everywhere.
    """
    wires = np.concatenate([atoms, np.ones((len(gates.is_and), *atoms.shape[1:]), bool)])
    if is_false is not None:
        wires[is_false] = False
    for wire, is_and in enumerate(gates.is_and, len(atoms)):
        parts = wires[parts_of(gates, wire)]
        wires[wire] &= parts.all(axis=0) if is_and else parts.any(axis=0)
    return wires
