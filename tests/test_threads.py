"""The public functions give on threads what they give one after another, and share no settings."""

import re
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from flint import ctx

import verifier
from tests.onnx_models import node, random_layers, save_dense, save_graph
from verifier.budget import Options
from verifier.checking.store import read_store
from verifier.core.network.activations import Activation
from verifier.core.network.output_thresholds import threshold_below
from verifier.core.network.rationals import high_precision
from verifier.regions import backends
from verifier.runtime import cluster
from verifier.runtime.budget import Budget
from verifier.runtime.caching import WeakCache, cached_property
from verifier.runtime.clock import clock
from verifier.runtime.quiet import ignoring
from verifier.strategies import locating

PATIENCE = 60
"""Only a failing test waits this long."""
SPEC = """\
model: m.onnx
inputs: {a: [-1, 1], b: [-1, 1]}
outputs: [y]
properties:
  - {when: abs(a) >= 0.2, then: abs(y) <= 0.99999}
  - {when: abs(b) <= 0.5, then: y >= 0.9}
"""


@pytest.fixture
def path(tmp_path):
    save_dense(tmp_path / "m.onnx", random_layers([2, 5, 4, 1], seed=3), final="Tanh")
    (tmp_path / "spec.yaml").write_text(SPEC)
    return tmp_path / "spec.yaml"


def on_threads(calls):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            return [*pool.map(lambda call: call(), calls)]
    finally:
        sys.setswitchinterval(interval)


@contextmanager
def meanwhile(call):
    """Runs `call(wait)` on another thread, which is inside `wait()` for as long as the block lasts."""
    arrived, released = threading.Event(), threading.Event()

    def wait():
        arrived.set()
        assert released.wait(PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(call, wait)
        try:
            assert arrived.wait(PATIENCE)
            yield
        finally:
            released.set()
        other.result()


def timeless(value):
    if isinstance(value, dict):
        return {key: timeless(own) for key, own in value.items() if "seconds" not in key}
    return [*map(timeless, value)] if isinstance(value, list) else value


def public_calls(path):
    spec = verifier.load_spec(path)
    part, shared = spec.narrow({"a": (0.1, 0.4)}), verifier.graph(spec, jobs=1)
    results = [
        lambda: verifier.check(path, jobs=1),
        lambda: verifier.check(spec, jobs=1),
        lambda: verifier.check(part, jobs=1),
        lambda: verifier.check(spec, method="regions", jobs=1),
        lambda: verifier.bounds(spec, jobs=1),
        lambda: verifier.bounds(part, jobs=1),
        lambda: verifier.find_regions(spec, compress=True, jobs=1),
        lambda: verifier.find_regions(part, backend="z3"),
        lambda: verifier.graph(part, jobs=1),
        lambda: verifier.explain(spec, {"a": 0.3, "b": -0.2}, jobs=1),
        lambda: verifier.diff(spec, path.parent / "m.onnx", jobs=1),
        lambda: shared,
    ]
    return [
        *(lambda result=result: timeless(result().to_json()) for result in results),
        lambda: verifier.smtlib(part, property=spec.properties[0].name).text,
        lambda: shared.graph.geometry.volumes().values.tolist(),
        lambda: [shared.graph.geometry.facets(own).matrix.tolist() for own in range(shared.regions)],
    ]


def test_public_functions_give_the_results_of_a_serial_run(path, monkeypatch):
    # A margin's search ends with its property's first look, which so many threads could use up.
    monkeypatch.setattr("verifier.checking.check.FIRST_LOOK_SECONDS", PATIENCE)
    serial = [call() for call in public_calls(path)]
    settings = ctx.prec, [*warnings.filters]
    assert on_threads(2 * public_calls(path)) == 2 * serial
    assert (ctx.prec, warnings.filters) == settings


def test_pictures_are_those_of_a_serial_run_and_leave_the_settings_alone(path):
    result, settings = verifier.graph(path, jobs=1), matplotlib.rcParams.copy()

    def drawn(name):
        verifier.draw(result, path.parent / f"{name}.svg", view="graph")
        return (path.parent / f"{name}.svg").read_bytes()

    assert on_threads([lambda name=name: drawn(name) for name in "abc"]) == [drawn("serial")] * 3
    assert matplotlib.rcParams.copy() == settings


def test_a_narrow_part_lends_a_wide_one_no_bounds(tmp_path):
    """y is -x above 500 and x below it, so it is -700 at 700."""
    steps = [node("Greater", "x limit", "far"), node("Neg", "x", "minus"), node("Where", "far minus x")]
    save_graph(tmp_path / "m.onnx", steps, {"x": [1, 1]}, {"limit": [500.0]})
    text = "model: m.onnx\ninputs: {x: [0, 1000]}\noutputs: [y]\nproperties: [then: y >= -10]"
    (tmp_path / "spec.yaml").write_text(text)
    for _ in range(5):
        spec = verifier.load_spec(tmp_path / "spec.yaml")
        parts = [spec.narrow({"x": ends}) for ends in [(0.1, 1000), (0, 0.1)]]
        verdicts = on_threads([lambda part=part: verifier.check(part, jobs=1).verdict for part in parts])
        assert verdicts == ["violated", "holds"]


def test_a_thread_that_leaves_does_not_lower_the_precision_of_another():
    before = ctx.prec

    def work(wait):
        with high_precision:
            wait()

    first = meanwhile(work)
    first.__enter__()
    with high_precision:
        first.__exit__(None, None, None)
        assert ctx.prec == 256
        assert threshold_below(Activation.TANH, Fraction(1), Fraction(-1, 2)).denominator > 2**200
    assert ctx.prec == before


def test_no_module_saves_and_restores_a_setting_of_the_whole_process():
    calls = re.compile(r"workprec\(|catch_warnings\(")
    sources = Path(verifier.__file__).parent.rglob("*.py")
    assert [own.name for own in sources if calls.search(own.read_text("utf-8"))] == []


def test_threads_that_record_to_one_store_lose_no_counterexample(path):
    spec, store = verifier.load_spec(path), path.parent / "store.json"
    parts = [spec.narrow({"a": (i / 10, i / 10 + 0.05)}) for i in range(8)]
    on_threads([lambda part=part: verifier.check(part, jobs=1, store=store, record=True) for part in parts])
    assert len(read_store(store)) == len(parts)


def test_overlapping_filters_leave_none_behind():
    before = [*warnings.filters]
    first, second = ignoring(message="first"), ignoring(message="second")
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        warnings.warn("second", stacklevel=1)
    assert warnings.filters == before


def test_a_check_does_not_wait_for_the_tree_of_another(path, monkeypatch):
    build_tree = locating.build_tree

    def stuck(wait):
        def build(*arguments):
            monkeypatch.setattr(locating, "build_tree", build_tree)
            wait()
            return build_tree(*arguments)

        monkeypatch.setattr(locating, "build_tree", build)
        verifier.check(path, method="regions", jobs=1)

    with meanwhile(stuck):
        assert verifier.check(path, method="regions", jobs=1).verdict == "violated"


def test_a_job_that_waits_for_a_busy_back_end_still_ends_on_time(path, monkeypatch):
    monkeypatch.setattr(backends, "_SOLVERS", {})
    waits, calls = [], []

    class Solver:
        def can_be_positive(self, walls, rules, budget):
            calls.append(threading.current_thread())
            while waits:
                waits.pop()()
            return [None] * len(rules)

    def busy(wait):
        waits.append(wait)
        assert verifier.find_regions(path, backend="mine").complete

    backends.register_backend("mine", lambda option: Solver())
    with meanwhile(busy):
        assert not verifier.find_regions(path, backend="mine", timeout=0.2).complete
        assert len(calls) == 1


def test_connecting_to_a_cluster_stops_the_clock_of_no_other_job(monkeypatch):
    budget = Budget.start(timeout=1)

    def connect(wait):
        monkeypatch.setattr(cluster, "_client_for", lambda given: wait() or given)
        with Options(cluster="scheduler").resources({}, budget) as connected:
            assert connected.deadline >= budget.deadline + waited[0]

    with meanwhile(connect):
        began = clock.now()
        threading.Event().wait(0.05)
        waited = [clock.now() - began]
        assert waited[0] > 0


def test_a_cached_property_is_computed_once_and_again_after_an_error():
    calls = []

    class Lazy:
        @cached_property
        def value(self):
            calls.append(np.linalg.norm(np.ones(10**5)))
            assert len(calls) > 1
            return object()

    lazy = Lazy()
    with pytest.raises(AssertionError):
        _ = lazy.value
    assert len(set(on_threads([lambda: lazy.value] * 8))) == 1
    assert len(calls) == 2


def test_a_weak_cache_keeps_earlier_values_while_there_is_room():
    cache, (a, b, c) = WeakCache(1, share=float), (threading.Event() for _ in range(3))
    asked = [(a, 0.5), (b, 0.5), (a, 9), (c, 0.25), (a, 9), (b, 3), (b, 9), (a, 9)]
    assert [cache.get(key, lambda x=x: x) for key, x in asked] == [0.5, 0.5, 0.5, 0.25, 0.5, 3, 3, 9]


def test_a_weak_cache_drops_the_least_recently_used_and_the_dead():
    cache, (a, b, c) = WeakCache(2), (threading.Event() for _ in range(3))
    values = [cache.get(key, threading.Event) for key in (a, b, a, c, a, b)]
    assert values[0] is values[2] is values[4]
    assert values[1] is not values[5]
    kept = weakref.ref(values[0])
    del a, values
    assert kept() is None
