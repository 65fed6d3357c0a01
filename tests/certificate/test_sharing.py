"""Any number of workers comes to what one worker does, on a certificate and on damaged copies of it."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from tests.certificate.proofs import damaged, forged, highest, proved
from tests.queries import at_most, cube, dense_network, real_query
from verifier.certificate.recheck import recheck
from verifier.core.certificate.compiled import job as checker_job
from verifier.core.certificate.format import Certificate, RejectedError
from verifier.core.certificate.groups import roots_of
from verifier.core.certificate.statement import statement_of
from verifier.core.query.formula import loosened
from verifier.runtime.budget import Budget
from verifier.runtime.cluster import connected


@pytest.fixture(scope="module")
def long_proof():
    x, y = dense_network([4, 16, 16, 1], 3)
    query = real_query(x, cube(4), at_most(y, highest(x, y, cube(4))[1] + Fraction(1, 1000)))
    return query, Certificate.from_bytes(proved(query))


@pytest.fixture(autouse=True)
def _short_turns(monkeypatch):
    monkeypatch.setattr(checker_job, "_WEIGHTS_PER_TURN", 3000)


def outcome(query, content, budget):
    try:
        return recheck(query, content, budget)
    except RejectedError as error:
        return str(error)


def updates_when_always_splitting(query, proof, seed=0):
    """One worker takes a turn at any task, and then splits off all that it can."""
    job, updates, random = checker_job.CheckerJob(statement_of(query), proof), [], np.random.default_rng(seed)
    tasks, worker = [*map(job.root_task, roots_of(job.statement.domain, job.proof))], job.new_worker(Budget())
    while tasks:
        worker.start_task(tasks.pop(random.integers(len(tasks))))
        updates.append(worker.advance())
        while not worker.is_idle and (task := worker.split_off()) is not None:
            tasks.append(task)
        tasks += [] if worker.is_idle else worker.remaining()
    return updates


@pytest.mark.needs_jit
def test_every_leaf_is_checked_by_some_worker(long_proof):
    """A tighter limit breaks some leaves. One worker stops at the first, and many must find that one too."""
    query, proof = long_proof
    assert recheck(query, proof.to_bytes()).leaves > 20
    assert not any(update.fault for update in updates_when_always_splitting(query, proof))
    firsts = set()
    for power in range(1, 11):
        tighter = replace(query, then=loosened(query.then, -Fraction(1, 2**power)))
        faults = [update.fault for update in updates_when_always_splitting(tighter, proof) if update.fault]
        alone = outcome(tighter, forged(proof, tighter), Budget())
        assert min(faults).text == alone if faults else not isinstance(alone, str)
        firsts.add(alone)
    assert len(firsts) > 2


def test_a_short_proof_can_be_split_at_every_turn(monkeypatch):
    monkeypatch.setattr(checker_job, "_WEIGHTS_PER_TURN", 1)
    x, y = dense_network([2, 6, 5, 1], 4)
    query = real_query(x, cube(2), at_most(y, highest(x, y, cube(2))[1] + Fraction(1, 1000)))
    updates = updates_when_always_splitting(query, Certificate.from_bytes(certificate := proved(query)))
    assert not any(update.fault for update in updates)
    assert [update.end[0] for update in updates if update.end] == [recheck(query, certificate).leaves]


@pytest.mark.needs_jit
def test_threads_give_the_same_first_error(long_proof):
    (query, proof), random = long_proof, np.random.default_rng(0)
    copies = [proof, replace(proof, steps=proof.steps + b"\0"), *(damaged(proof, random) for _ in range(40))]
    alone = [outcome(query, copy.to_bytes(), Budget()) for copy in copies]
    assert [outcome(query, copy.to_bytes(), Budget(jobs=3)) for copy in copies] == alone
    assert len(set(alone)) > 20
    for copy, expected in zip(copies[2:14], alone[2:], strict=False):
        faults = [update.fault for update in updates_when_always_splitting(query, copy) if update.fault]
        assert not faults or min(faults).text == expected


@pytest.mark.needs_jit
def test_a_cluster_gives_the_same(long_proof, dask_cluster):
    query, proof = long_proof
    tighter = replace(query, then=loosened(query.then, -Fraction(1, 100)))
    with connected(dask_cluster.client) as cluster:
        for asked in (query, tighter):
            content = forged(proof, asked)
            assert outcome(asked, content, Budget(cluster=cluster)) == outcome(asked, content, Budget())
