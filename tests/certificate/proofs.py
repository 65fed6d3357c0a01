"""Queries with certificates, for the tests to check and to damage."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from tests.queries import at_most, cube, dense_network, real_query
from verifier.certificate.recheck import recheck
from verifier.core.certificate import codes
from verifier.core.certificate.compiled import operands, steps
from verifier.core.certificate.compiled.facts import arrays_of, root_facts, workspace_for
from verifier.core.certificate.format import SPARE_CUTS, Certificate
from verifier.core.certificate.reference.branch import RationalStatement
from verifier.core.certificate.reference.operands import OperandReader
from verifier.core.certificate.reference.rules import RULES
from verifier.core.certificate.reference.traversal import root_branch
from verifier.core.certificate.statement import fingerprint, statement_of
from verifier.core.network import ir
from verifier.core.network.activations import Activation
from verifier.core.query.formula import TRUE
from verifier.core.query.query import Arithmetic
from verifier.jit.decorators import kernel
from verifier.prover.ranges import bracket
from verifier.prover.recording import certify
from verifier.runtime.budget import Budget

entry_point = kernel if hasattr(steps.run_steps, "py_func") else lambda function: function
"""Python cannot call a routine directly, unless the JIT is off for it."""


def proved(query, jobs=1, explain=True):
    certified = certify(query, Budget.start(60, jobs=jobs), explain)
    assert certified.certificate is not None, certified
    return certified.certificate


def highest(x, y, domain, gap=1e-4):
    """A value that `y` reaches, and one that it does not exceed."""
    end = bracket(x, domain, TRUE, (y, 0), Arithmetic.REAL, gap, Budget.start(60, jobs=1)).high
    return Fraction(end.reached), Fraction(end.proved)


def smooth_query(curve):
    x, y = dense_network([2, 6, 5, 1], 4, lambda z: ir.Smooth(size=z.size, args=(z,), activation=curve))
    domain = cube(2, 3) if curve is not Activation.EXP else cube(2, Fraction(1, 2))
    return real_query(x, domain, at_most(y, highest(x, y, domain)[1] + Fraction(1, 1000)))


def recheck_with_both(query, certificate, **options):
    result = recheck(query, certificate, **options)
    assert recheck(query, certificate, reference=True, **options) == result
    return result


def forged(certificate, query, **changes):
    """The bytes of a changed certificate, with the fingerprint and the checksum made to match."""
    if isinstance(certificate, bytes):
        certificate = Certificate.from_bytes(certificate)
    return replace(certificate, query=fingerprint(query), **changes).to_bytes()


class CompiledStepper:
    """The compiled checker, one proof step at a time."""

    def __init__(self, statement):
        self.statement = statement
        self.arrays, self.facts = arrays_of(self.statement), root_facts(self.statement, SPARE_CUTS)
        self.work = workspace_for(self.facts, 100)

    def load(self, data, numbers):
        position = np.zeros(operands.FLOOR + 1, np.int64)
        self.cursor = operands.ProofCursor(
            np.frombuffer(bytes(list(data)), np.uint8), np.array(numbers, np.float64), position
        )

    def step(self):
        return steps.run_steps(self.cursor, self.arrays, self.statement.gates, self.facts, self.work, 1)

    def skip_branch(self):
        """Goes on to the second branch of the last split."""
        self.facts.empty[0] = 1
        self.cursor.position[operands.BYTE] = 0
        self.cursor = self.cursor._replace(steps=np.frombuffer(bytes([codes.CLOSE]), np.uint8))
        self.step()


class ReferenceStepper:
    """The reference checker, one proof step at a time. It follows one branch of a split."""

    def __init__(self, statement):
        self.branch = root_branch(RationalStatement(statement, SPARE_CUTS, Budget()))

    def step(self, data, numbers, side=0):
        reader = OperandReader(self.branch.statement, Certificate("", bytes(data), np.array(numbers)))
        rule = RULES[reader.word(len(RULES))]
        self.branch = rule.apply(self.branch, *rule.read_operands(reader))[side]
        assert reader.offsets == (len(data), len(numbers), 0)


def words(*numbers):
    assert max(numbers) < 128 * 128
    return [byte for n in numbers for byte in ([n] if n < 128 else [128 + n % 128, n // 128])]


def split_into_steps(query, certificate):
    """Each step's bytes and numbers. Not for certificates with exact proofs."""
    proof, stepper, parts = Certificate.from_bytes(certificate), CompiledStepper(statement_of(query)), []
    stepper.load(proof.steps, proof.numbers)
    while stepper.cursor.position[operands.BYTE] < len(proof.steps):
        byte, number = stepper.cursor.position[:2]
        stepper.step()
        last_byte, last_number = stepper.cursor.position[:2]
        parts.append((proof.steps[byte:last_byte], proof.numbers[number:last_number]))
    return parts


def joined(parts):
    return {
        "steps": b"".join(data for data, _ in parts),
        "numbers": np.concatenate([[], *(numbers for _, numbers in parts)]),
    }


def damaged(proof, random):
    """A few bytes or numbers changed, put in or taken out."""
    data, numbers = bytearray(proof.steps), proof.numbers.copy()
    for _ in range(random.integers(1, 4)):
        at, kind = random.integers([len(data), 5]).tolist()
        if kind < 3:
            data[at : at + (kind > 0)] = [random.integers(random.choice([12, 256]))] * (kind < 2)
        elif len(numbers):
            at = random.integers(len(numbers))
            odd = [0, -1, 1e308, -1e308, 5e-324, np.inf, np.nan]
            numbers[at] = random.choice(odd) if kind == 3 else numbers[at] * random.normal(1, 0.3)
    return replace(proof, steps=bytes(data), numbers=numbers)
