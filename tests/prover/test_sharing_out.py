"""However a search is cut up, among threads or in time, it closes the same subproblems."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from tests.certificate.proofs import highest
from tests.queries import at_least, at_most, cube, dense_network, real_query
from verifier.certificate.recheck import recheck
from verifier.core.certificate.statement import fingerprint, statement_of
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.query.formula import TRUE
from verifier.prover.branching import search, worker
from verifier.prover.branching.search import Search, SearchOutcome
from verifier.prover.branching.search_state import SearchState
from verifier.prover.branching.worker import SearchWorker
from verifier.prover.problem import proof_problem
from verifier.prover.proof_log.search import RecordingSearch
from verifier.runtime import parallel
from verifier.runtime.budget import Budget
from verifier.runtime.checkpoint import opened


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    """So that small searches are shared out, and exact proofs replace parts of their proofs."""
    for module in (parallel, search):
        monkeypatch.setattr(module, "TURNS_ALONE", 1)
    monkeypatch.setattr(worker, "_TURN_MICROSECONDS", 20)
    monkeypatch.setattr(worker, "_PATIENCE_BOXES", 6)
    monkeypatch.setattr(worker, "_BOXES_PER_REGION", 0.05)
    monkeypatch.setattr(worker, "_SOME_REGIONS", 60)
    monkeypatch.setattr(worker, "_region_counts", worker._region_counts.__wrapped__)


def rejecting(_):
    return None


def tied(seed):
    """Zero on a part of the domain, which only fractions can close, and below zero elsewhere."""
    x, y = dense_network([2, 10, 6, 1], seed)
    gap = build.subtract(build.absolute(y), build.absolute(y))
    excess = build.subtract(gap, build.relu(build.linear(x, [[1.0, 1.0]])))
    return real_query(x, cube(2), at_most(excess, 0))


def close_to_its_limit(seed):
    x, y = dense_network([3, 14, 12, 10, 1], seed)
    return real_query(x, cube(3, 2), at_most(y, highest(x, y, cube(3, 2), 1e-6)[1]))


@pytest.mark.parametrize("make", [tied, close_to_its_limit])
@pytest.mark.parametrize("seed", range(3))
def test_the_proof_is_the_same_on_threads_and_through_many_checkpoints(make, seed, tmp_path):
    query = make(seed)
    statement, proofs = statement_of(query), []
    for jobs in (1, 4):
        proof = RecordingSearch(statement, rejecting, 0)
        assert proof.run(Budget(jobs=jobs)) is SearchOutcome.EMPTY
        proofs.append(proof.certificate().to_bytes())
    for rounds in itertools.count(1):
        with opened(tmp_path / "saved", {}) as saved:
            proof = RecordingSearch(statement, rejecting, 0)
            # Threads may run past the limit, and a small search to its end.
            budget = Budget(jobs=1 if rounds <= 2 else 2, checkpoint=saved)
            if proof.run(budget, max_boxes=2**rounds) is SearchOutcome.EMPTY:
                break
    assert rounds > 2
    assert proofs == [proof.certificate().to_bytes()] * 2
    named = replace(proof.certificate(), query=fingerprint(query))
    checked = recheck(query, named.to_bytes(), may_be_vacuous=True)
    assert checked.exact_leaves if make is tied else checked.leaves > 20


def many_peaks():
    x = ir.Input(size=2)
    folded = x
    for width in (1 / 2, 1 / 4):
        folded = build.add(build.absolute(folded), -width)
    # It has 16 peaks. Each reaches the limit, behind an operation that fractions cannot follow.
    peaks = build.linear(build.smooth(folded, Activation.SQUARE), [[-1.0, -1.0]])
    return proof_problem(x, cube(2, Fraction(9, 10)), at_least(peaks, 0, strict=True), TRUE, False)


def test_abandoned_boxes_survive_a_checkpoint_to_the_last_bit():
    stuck = Search(many_peaks(), rejecting)
    for _ in range(3):
        assert stuck.run(Budget(jobs=1)) is SearchOutcome.STUCK
    saved = stuck._state
    loaded = SearchState.load(saved.snapshot(lambda record: None), iter([]), SearchWorker.subtree_of)
    assert len(saved.abandoned) >= 3
    for (position, box), (loaded_position, loaded_box) in zip(saved.abandoned, loaded.abandoned, strict=True):
        assert position == loaded_position
        assert np.array_equal(box, loaded_box)


def test_stuck_boxes_come_in_the_same_order_on_any_threads():
    problem, orders = many_peaks(), []
    for jobs in (1, 4):
        stuck, places = Search(problem, rejecting), []
        for _ in range(40):
            assert stuck.run(Budget(jobs=jobs)) is SearchOutcome.STUCK
            places.append(stuck.stuck_at)
        orders.append(places)
    assert len(np.unique(orders[0], axis=0)) > 10
    assert np.array_equal(*orders)
