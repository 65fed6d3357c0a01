import itertools
from fractions import Fraction

import numpy as np

from verifier.core.network import ir
from verifier.core.query.circuit import compile_circuit
from verifier.core.query.formula import And, Atom, Or
from verifier.prover.gates import parts_of, truth_of_wires

X = ir.Input(size=3)
A, B, C = (Atom((((X, i), Fraction(1)),), Fraction(0), False) for i in range(3))
GATES = compile_circuit(Or((And((A, B)), C, Or(())))).gates


def test_the_root_has_the_truth_of_the_formula_alone_and_in_a_batch():
    cases = [*itertools.product([False, True], repeat=3)]
    expected = [(a and b) or c for a, b, c in cases]
    assert [truth_of_wires(GATES, np.array(case))[-1] for case in cases] == expected
    assert truth_of_wires(GATES, np.array(cases).T)[-1].tolist() == expected


def test_a_refuted_gate_is_false_whatever_it_reads():
    wires = np.arange(3 + len(GATES.is_and))
    [both] = (wire for wire in wires if parts_of(GATES, wire) == [0, 1])
    assert truth_of_wires(GATES, np.ones(3, bool), wires == both)[-1]
    assert not truth_of_wires(GATES, np.ones(3, bool), np.isin(wires, [both, 2]))[-1]
