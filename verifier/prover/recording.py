"""Decides a query, and writes a certificate for a `holds`."""

from dataclasses import dataclass, replace

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.format import MAX_BYTES, Certificate
from verifier.core.certificate.statement import fingerprint, statement_of
from verifier.core.query.query import Query, Verdict
from verifier.prover.answers import Decision
from verifier.prover.branching.search import Confirm, SearchOutcome, SearchResult
from verifier.prover.decide import decide
from verifier.prover.problem import suits_tightening
from verifier.prover.proof_log.exact_leaves import empty_domain_proof
from verifier.prover.proof_log.search import RecordingSearch, TooLongError
from verifier.runtime.budget import Budget


@dataclass(frozen=True)
class Certified:
    decision: Decision
    certificate: bytes | None = None
    """Only for `holds`. It has not been checked: that is what `recheck` is for."""
    missing_because: str = ""
    """Why a `holds` has no certificate."""


def certify(query: Query, budget: Budget, explain: bool = True) -> Certified:
    """Decides the query and records the proof, which has the same bytes on any number of cores.

    `explain` is as for `decide`. Without it the certificate does not show that the query is not vacuous.
    """
    proof, obstacle = None, "a limit is met so nearly that no proof of it could be written down"

    def record(confirm: Confirm) -> SearchResult | None:
        nonlocal proof, obstacle
        if (statement := statement_of(query)) is None:
            proof = Certificate("", b"", np.zeros(0))
        elif exact := empty_domain_proof(statement):
            proof = Certificate("", bytes([codes.EXACT, codes.CLOSE]), np.zeros(0), (exact,))
        else:
            search = RecordingSearch(
                statement, confirm, budget.seed, suits_tightening(query.when, query.then)
            )
            try:
                outcome = search.run(budget, "certifying")
            except TooLongError:
                obstacle = f"its certificate would take more than {MAX_BYTES >> 20} MiB"
                return None
            if outcome is SearchOutcome.STUCK:
                return None
            if outcome is not SearchOutcome.EMPTY:
                return SearchResult(outcome, search.point, search.proved_share)
            proof = search.certificate()
        proof = replace(proof, query=fingerprint(query))
        return SearchResult(SearchOutcome.EMPTY)

    decision = decide(query, budget, explain=explain, first_search=record)
    if decision.verdict is not Verdict.HOLDS:
        return Certified(decision)
    if proof is None:
        return Certified(decision, missing_because=obstacle)
    return Certified(decision, replace(proof, example=decision.example).to_bytes(budget))
