"""A tree of splits is the same however it was searched for, and proves nothing that is false."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.dynamics import write
from tests.reach.loops import reach_queries
from verifier.core.certificate.format import MAX_PENDING, Certificate, RejectedError
from verifier.core.reach.certificate import WORD, check_reach_certificate
from verifier.core.reach.query import Start
from verifier.reach import worker
from verifier.reach.search import ReachSearch, certify_reach
from verifier.runtime.budget import Budget
from verifier.runtime.checkpoint import opened
from verifier.runtime.cluster import Cluster, Remote


def query_for(folder, limit):
    """At the first step z is at most 1.5, which it reaches where 7x = 5y = pi/2 and the mode is 0.3."""
    plant = {"states": {"y": [-2, 2], "z": [-9, 9], "mode": {"values": [0, 0.3, 2]}}}
    plant["next"] = {"x": "x/2", "y": "u", "mode": "mode", "z": "sin(7*x)*sin(5*y) + 0.5 - abs(mode - 0.3)"}
    claim = {"name": "it", "from": "z == 0 and abs(y) <= 1", "steps": 2, "always": f"z <= {limit}"}
    return reach_queries(write(folder, [([[0.5]], [0])], plant=plant, properties=[claim])).directly(2)


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    return query_for(tmp_path_factory.mktemp("true"), 1.501)


@pytest.fixture(scope="module")
def certificate(query):
    return certify_reach(query, Budget())


@pytest.fixture
def short_turns(monkeypatch):
    """Each piece is a turn of its own, so that a small search is shared out and saved."""
    monkeypatch.setattr(worker, "_TURN_SECONDS", 0.0)


def with_words(query, words):
    return Certificate(query.fingerprint, np.array(words, WORD).tobytes(), np.zeros(0)).to_bytes()


def words_of(certificate):
    return np.frombuffer(Certificate.from_bytes(certificate).steps, WORD).tolist()


@pytest.mark.parametrize("jobs", [1, 2])
def test_it_is_accepted(query, certificate, jobs):
    leaves = check_reach_certificate(query, certificate, Budget(jobs=jobs)).leaves
    assert leaves == words_of(certificate).count(0) > 50


@pytest.mark.usefixtures("short_turns")
def test_two_cores_write_the_same_bytes(query, certificate):
    assert certify_reach(query, Budget(jobs=2)) == certificate


@pytest.mark.usefixtures("short_turns")
def test_a_cluster_writes_the_same_bytes(query, certificate, dask_cluster, monkeypatch):
    results, receive = [], Remote.result
    monkeypatch.setattr(Remote, "result", lambda *call: results.append(receive(*call)) or results[-1])
    assert certify_reach(query, Budget(cluster=Cluster(dask_cluster.client))) == certificate
    assert results


@pytest.mark.usefixtures("short_turns")
def test_a_search_goes_on_from_its_checkpoint(query, certificate, tmp_path, monkeypatch):
    turns, advance = [], worker.ReachWorker.advance
    monkeypatch.setattr(worker.ReachWorker, "advance", lambda self: turns.append(1) or advance(self))
    with opened(tmp_path / "saved", {}) as saved:
        search = ReachSearch(query)
        search.run(Budget(checkpoint=saved), most_pieces=80)
    assert not search.is_proved
    with opened(tmp_path / "saved", {}) as saved:
        assert certify_reach(query, Budget(checkpoint=saved)) == certificate
    assert len(turns) < len(words_of(certificate)) + 10


def altered(words, rng):
    """Replaces a few subtrees by a leaf or a split, or changes, drops or repeats a word."""
    words = list(words)
    for _ in range(rng.randint(1, 3)):
        at = end = rng.randrange(len(words))
        waiting = 1
        while waiting and end < len(words):
            waiting, end = waiting + (1 if words[end] else -1), end + 1
        if rng.random() < 0.7:
            words[at:end] = rng.choice([[0], [rng.randint(1, 4), *words[at:end] * 2]])
        else:
            words[at : at + 1] = rng.choice(
                [[rng.randint(0, 5)], [0, 0], words[at : at + 1] * (len(words) < 2)]
            )
    return words


def test_no_tree_proves_a_false_limit(tmp_path, certificate):
    false, rng, words = query_for(tmp_path, 1.49999), random.Random(0), words_of(certificate)
    assert certify_reach(false, Budget()) is None
    with pytest.raises(RejectedError, match="another model, plant or property"):
        check_reach_certificate(false, certificate, Budget())
    with pytest.raises(RejectedError, match="the condition may be broken"):
        check_reach_certificate(false, with_words(false, words), Budget())
    for _ in range(60):
        with pytest.raises(RejectedError):
            check_reach_certificate(false, with_words(false, altered(words, rng)), Budget())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda words: [], "leaves a part of the start open"),
        (lambda words: words[:-1], "leaves a part of the start open"),
        (lambda words: [*words, 0], "malformed"),
        (lambda words: [5, *words, *words], "malformed"),
        (lambda words: [1] * (MAX_PENDING + 1), "malformed"),
    ],
)
def test_a_tree_that_does_not_cover_the_start_is_rejected(query, certificate, change, cause):
    with pytest.raises(RejectedError, match=cause):
        check_reach_certificate(query, with_words(query, change(words_of(certificate))), Budget())


def test_half_a_word_is_rejected(query, certificate):
    proof = Certificate.from_bytes(certificate)
    with pytest.raises(RejectedError, match="more than a tree"):
        check_reach_certificate(query, replace(proof, steps=proof.steps + b"\0").to_bytes(), Budget())


@pytest.mark.parametrize("is_discrete", [False, True])
def test_the_halves_cover_each_value_down_to_the_last_place(is_discrete):
    values = np.array([-2, -1 / 3, -5e-324, 0, 0.1, np.nextafter(0.1, 1), 0.5, 2])
    around = np.array([values, np.nextafter(values, np.inf)])
    start = Start(np.zeros(1), np.eye(1), around[[0, 1], [0, -1], None], {0: around} if is_discrete else {})
    for low, high in around.T if is_discrete else zip(values, values, strict=True):
        box = start.box
        for _ in range(64):
            [box, *_] = (half for half in start.halves(box, 0) if half[0, 0] <= low and high <= half[1, 0])
        assert box[1, 0] - box[0, 0] < 1e-15
