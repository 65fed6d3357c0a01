"""Checks that a certificate proves a query. docs/certificates.md lists what this still takes on trust."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import ctx

from verifier.budget import Budget
from verifier.certificate import steps
from verifier.certificate.exact import ExactRules, check_exactly
from verifier.certificate.facts import Facts, first_facts, rules_of, work_for
from verifier.certificate.format import MAX_PENDING, Certificate, RejectedError
from verifier.certificate.statement import Statement, fingerprint, statement_of
from verifier.errors import VerifierError
from verifier.network.exact import IndefiniteError, enclose, to_number
from verifier.network.magnitudes import first_overflow
from verifier.network.thresholds import PRECISION
from verifier.query.formula import And, Atom, Formula, all_of, negate, nodes_of
from verifier.query.question import Arithmetic, Query

_WEIGHTS_PER_CALL = 10**8
"""Sets how many steps the compiled code takes before Python can look at the clock and at Ctrl-C."""
_SHOWN_INPUTS = 12


class UnfinishedError(VerifierError):
    """The budget ran out, so the certificate is neither accepted nor rejected."""


@dataclass(frozen=True)
class Rechecked:
    leaves: int
    """None are needed where rewriting the formulas in fractions settles the query."""
    exact_leaves: int


def recheck(
    query: Query, certificate: bytes, budget: Budget | None = None, may_be_vacuous: bool = False
) -> Rechecked:
    """Returns only if the query holds. Raises `RejectedError`, which says where the proof fails."""
    proof = Certificate.from_bytes(certificate)
    if proof.query != fingerprint(query):
        raise RejectedError("it was made for another model, domain or property")
    deployed = query.arithmetic is Arithmetic.DEPLOYED
    if deployed and (node := first_overflow(nodes_of(query.then, query.when), query.domain.reach)):
        raise RejectedError(f"{node.label or 'a step'} may overflow {node.number_type.value}")
    if proof.example is None:
        if not may_be_vacuous:
            raise RejectedError("it has no point to show that the claim is not vacuous")
    elif not any(_meets(query, query.when, proof.example, replay) for replay in {False, deployed}):
        raise RejectedError("its example is outside the domain, or does not meet the conditions")
    statement = statement_of(query)
    if statement is not None:
        return _check_steps(statement, proof, budget or Budget())
    if proof.steps or len(proof.numbers) or proof.exact:
        raise RejectedError("it has steps, but the query needs none")
    return Rechecked(0, 0)


def is_counterexample(query: Query, point: Sequence[Fraction]) -> bool:
    """Under deployed arithmetic the model's own runtime is the judge, and otherwise exact evaluation."""
    violation = all_of([query.when, negate(query.then)])
    return _meets(query, violation, point, replay=query.arithmetic is Arithmetic.DEPLOYED)


def _meets(query: Query, formula: Formula, point: Sequence[Fraction], replay: bool) -> bool:
    if len(point) != query.domain.size or not query.domain.contains(point):
        return False
    nodes = nodes_of(formula)
    try:
        values = dict(zip(nodes, enclose(nodes, point, replay), strict=True))
    except IndefiniteError:
        return False

    def holds(part: Formula) -> bool:
        if not isinstance(part, Atom):
            return (all if isinstance(part, And) else any)(map(holds, part.parts))
        value = sum((to_number(w) * values[node][i] for (node, i), w in part.terms), to_number(part.offset))
        return bool(value > 0 if part.strict else value >= 0)

    with ctx.workprec(PRECISION):
        return holds(formula)


def _check_steps(statement: Statement, proof: Certificate, budget: Budget) -> Rechecked:
    rules, facts, gates = rules_of(statement), first_facts(statement), statement.gates
    work, place = work_for(facts, min(len(proof.steps), MAX_PENDING)), np.zeros(5, np.int64)
    tape = steps.Tape(np.frombuffer(proof.steps, np.uint8).copy(), proof.numbers.astype(np.float64), place)
    exact_rules, exact_leaves, status = None, 0, steps.PAUSED
    steps_per_call = _WEIGHTS_PER_CALL // (len(rules.weights) + len(facts.whole)) // 16 + 1
    try:
        while status != steps.DONE:
            _keep_time(budget, place[steps.BYTE] / max(len(proof.steps), 1))
            status = steps.run_steps(tape, rules, gates, facts, work, steps_per_call)
            if status == steps.NEEDS_EXACT:
                if exact_leaves == len(proof.exact):
                    raise RejectedError("an exact proof is missing")
                exact_rules = exact_rules or ExactRules(statement)
                for _ in check_exactly(exact_rules, proof.exact[exact_leaves], facts):
                    _keep_time(budget, place[steps.BYTE] / len(proof.steps))
                facts.empty[0], exact_leaves = 1, exact_leaves + 1
    except RejectedError as error:
        where = f"leaf {place[steps.LEAVES] + 1}, step at byte {place[steps.STEP_START]}"
        raise RejectedError(f"{where}: {error}{_box_text(facts, rules.inputs)}") from None
    used = place[steps.BYTE], place[steps.NUMBER], exact_leaves
    if used != (len(proof.steps), len(proof.numbers), len(proof.exact)):
        raise RejectedError("it goes on after its last leaf")
    return Rechecked(int(place[steps.LEAVES]), exact_leaves)


def _keep_time(budget: Budget, share: float) -> None:
    if budget.spent:
        raise UnfinishedError(budget.reason)
    budget.progress("rechecking", float(share))


def _box_text(facts: Facts, inputs: int) -> str:
    ranges = [f"[{facts.low[j]:.9g}, {facts.high[j]:.9g}]" for j in range(min(inputs, _SHOWN_INPUTS))]
    return f" (inputs in {', '.join(ranges)}{', ...' * (inputs > _SHOWN_INPUTS)})"
