"""Checks that a certificate proves a query. docs/internals/trusted-core.md lists what this trusts."""

from verifier.core.certificate.format import Certificate, RejectedError
from verifier.core.certificate.results import Rechecked
from verifier.core.certificate.statement import fingerprint, statement_of
from verifier.core.certificate.witness import is_witness
from verifier.core.network.magnitudes import first_overflow
from verifier.core.query.formula import nodes_of
from verifier.core.query.query import Query
from verifier.runtime.budget import Budget


def check_certificate(
    query: Query, certificate: bytes, budget: Budget, *, may_be_vacuous: bool, reference: bool
) -> Rechecked:
    """Checks the fingerprint, overflow and the example, and has one of the two checkers take the proof steps.

    Only the checker that is used is imported.
    """
    if reference:
        from verifier.core.certificate.reference.traversal import refute
    else:
        from verifier.core.certificate.compiled.job import refute

    proof = Certificate.from_bytes(certificate)
    if proof.query != fingerprint(query, format1=proof.version == 1):
        raise RejectedError("it was made for another model, domain or property")
    deployed = query.deployed
    if deployed and (node := first_overflow(nodes_of(query.then, query.when), query.domain.outer_box)):
        raise RejectedError(f"{node.label or 'an operation'} may overflow {node.number_type.value}")
    if proof.example is None:
        if not may_be_vacuous:
            raise RejectedError("it has no point to show that the claim is not vacuous")
    elif not any(is_witness(query.domain, query.when, proof.example, replay) for replay in {False, deployed}):
        raise RejectedError("its example is outside the domain, or does not meet the conditions")
    statement = statement_of(query, format1=proof.version == 1)
    if statement is not None:
        return refute(statement, proof, budget)
    if proof.steps or len(proof.numbers) or proof.exact or proof.groups:
        raise RejectedError("it has steps, but the query needs none")
    return Rechecked(leaves=0, exact_leaves=0)
