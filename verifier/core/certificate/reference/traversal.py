"""Applies a certificate's proof steps, depth first, until no branch is left."""

from collections.abc import Iterator

from verifier.core.certificate import codes
from verifier.core.certificate.format import MAX_PENDING, Certificate, RejectedError
from verifier.core.certificate.groups import roots_of
from verifier.core.certificate.reference.branch import ONE, ZERO, Branch, RationalStatement
from verifier.core.certificate.reference.operands import OperandReader
from verifier.core.certificate.reference.rules import RULES
from verifier.core.certificate.results import PROGRESS_TASK, Rechecked, describe_fault
from verifier.core.certificate.statement import Statement
from verifier.core.network.rationals import from_fmpq, to_number
from verifier.runtime.budget import Budget


def refute(statement: Statement, proof: Certificate, budget: Budget) -> Rechecked:
    """Returns only if the proof steps refute the statement. It uses one core."""
    rational = RationalStatement(statement, proof.spare_cuts, budget)
    reader, leaves = OperandReader(rational, proof), 0
    for root in roots_of(statement.domain, proof):
        branch = root_branch(rational)
        if proof.groups:
            branch.shrink_to([(to_number(low), to_number(high)) for low, high in zip(*root.box, strict=True)])
        for _ in _leaves(branch, reader, leaves):
            leaves += 1
            budget.progress(PROGRESS_TASK, reader.bytes_read / len(proof.steps))
        if reader.offsets != root.end:
            raise RejectedError("it goes on after its last leaf")
    return Rechecked(leaves=leaves, exact_leaves=len(proof.exact))


def _leaves(root: Branch, reader: OperandReader, leaves: int) -> Iterator[None]:
    """Applies proof steps until the root is refuted, and yields at each leaf. `leaves` came before."""
    branches = [root]
    while branches:
        root.statement.keep_to_budget()
        branch, first_byte = branches.pop(), reader.bytes_read
        try:
            code = reader.word(len(RULES))
            rule = RULES[code]
            operands = rule.read_operands(reader)
            branches += [branch] * rule.branches if branch.is_empty else rule.apply(branch, *operands)[::-1]
            if len(branches) - 1 > MAX_PENDING:
                raise RejectedError("the splits are nested too deeply")
        except RejectedError as error:
            box = [] if branch.is_empty else [[float(from_fmpq(end)) for end in ends] for ends in branch.box]
            raise RejectedError(describe_fault(leaves + 1, first_byte, error, box)) from None
        if code == codes.CLOSE:
            leaves += 1
            yield


def root_branch(statement: RationalStatement) -> Branch:
    """Returns the whole domain, with nothing known about the network."""
    domain, zeros = statement.domain, [ZERO] * statement.inputs
    cuts = [[a / (max(map(abs, row)) or ONE) for a in row] for row in statement.halfspaces]
    branch = Branch(
        statement,
        cuts=[*cuts, *[[*zeros, ZERO]] * (statement.cut_count - len(cuts))],
        radii=[0.0] * statement.inputs,
    )
    branch.shrink_to([(to_number(a), to_number(b)) for a, b in zip(domain.lower, domain.upper, strict=True)])
    return branch
