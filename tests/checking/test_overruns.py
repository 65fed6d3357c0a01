"""A property that is too large, or too slow to set up, does not keep the others from their verdicts."""

import itertools
import threading

import pytest

import verifier
from tests.onnx_models import random_layers, save_dense
from verifier.cli import progress
from verifier.core.network import lowering, node_lowering, sizes
from verifier.runtime.budget import Budget, Shortage
from verifier.runtime.clock import clock
from verifier.runtime.overrun import OverrunError, stop_if_overrun, stopping_overruns

WIDE = " + ".join(f"abs(p - {k / 20})" for k in range(20)) + " <= 100"


def test_only_the_thread_that_asked_is_stopped():
    finished = []
    with stopping_overruns(Budget(deadline=clock.now() - 10)):
        with stopping_overruns(Budget()), pytest.raises(OverrunError):
            stop_if_overrun()
        (thread := threading.Thread(target=lambda: finished.append(stop_if_overrun()))).start()
        thread.join()
    stop_if_overrun()
    assert finished == [None]


def test_a_property_that_is_too_large_is_unknown_by_name(write_spec, monkeypatch):
    path = write_spec(f"properties: [{{name: wide, then: {WIDE}}}, p <= 2, q >= 0]")
    spec = verifier.load_spec(path)
    monkeypatch.setattr(sizes, "MAX_LOWERED_ENTRIES", 60)
    result = verifier.check(spec)
    assert [each.verdict for each in result.properties] == ["unknown", "holds", "violated"]
    assert ("too large" in result["wide"].reason, result["wide"].cut_short_by) == (True, None)


def test_a_slow_set_up_is_stopped_and_the_others_get_their_turn(write_spec, monkeypatch):
    """On this clock, only lowering an `abs` takes time."""
    spec = verifier.load_spec(write_spec(f"properties: [{{name: wide, then: {WIDE}}}, p <= 2]"))
    seconds, now, operations = itertools.count(1), [0], dict(node_lowering._OPERATIONS)

    def slowly(self, node, *operands):
        now[0] = next(seconds) if node.size == 1 else now[0]
        return operations[type(node)](self, node, *operands)

    for kind in (lowering.ir.Max, lowering.ir.Leaky):
        monkeypatch.setitem(node_lowering._OPERATIONS, kind, slowly)
    monkeypatch.setattr(clock, "now", lambda: now[0])
    result = verifier.check(spec, timeout=5, jobs=1)
    assert [each.verdict for each in result.properties] == ["unknown", "holds"]
    assert (result["wide"].cut_short_by, result.seconds <= 7) == (Shortage.TIME, True)


def test_progress_is_shown_during_a_step_that_reports_none(monkeypatch):
    lines, shown = [], threading.Event()
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0.01)
    monkeypatch.setattr(progress, "print", lambda line, **_: lines.append(line) or shown.set(), raising=False)
    with progress.showing_start():
        assert shown.wait(60)
    assert set(lines) == {"loading: 0.0%"}


@pytest.fixture
def ticking(monkeypatch):
    """Each look at the clock takes a millisecond."""
    looks = itertools.count()
    monkeypatch.setattr(clock, "now", lambda: next(looks) / 1000)


def test_distill_keeps_its_best_tree_when_training_is_cut_short(write_spec, ticking):
    shares = []
    result = verifier.distill(
        write_spec(""), 15, samples=900, timeout=0.6, jobs=1, progress=lambda *report: shares.append(report)
    )
    assert (result.stopped_by, result.seconds < 1.2, result.decision_nodes > 3) == (
        "time ran out",
        True,
        True,
    )
    assert "training was cut short" in result.warnings[-1]
    assert any(task == "training" and 0 < share < 1 for task, share in shares)


def test_a_tree_of_regions_stops_in_time_to_be_written(tmp_path, monkeypatch):
    monkeypatch.setattr("verifier.regions.growth._BYTES_PER_SECOND", 1.0)
    save_dense(tmp_path / "policy.onnx", random_layers([5, 40, 40, 1], 0))
    (path := tmp_path / "spec.yaml").write_text("model: policy.onnx\ninputs: {x1..x5: [-1, 1]}\n")
    result = verifier.find_regions(path, timeout=600, jobs=1)
    assert (result.tree.complete, "needed to finish" in result.stopped_by) == (False, True)
