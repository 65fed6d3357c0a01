"""A part of a graph is only as large as there is time to write."""

import json

import pytest

import verifier
from tests.onnx_models import random_layers, save_dense
from verifier.adjacency import export
from verifier.runtime.clock import clock

SECONDS_EACH, TIMEOUT = 100, 10_000


@pytest.mark.parametrize("limit", [{"max_regions": 5000}, {"around": [[0, 0]]}])
def test_the_file_is_written_within_the_time_out(tmp_path, monkeypatch, limit):
    save_dense(tmp_path / "policy.onnx", random_layers([2, 24, 24, 1]))
    spec, path = tmp_path / "spec.yaml", tmp_path / "graph.json"
    spec.write_text("model: policy.onnx\ninputs: {a: [-2, 2], b: [-2, 2]}\noutputs: [y]\n")
    measured, measure, now = [], export.region_columns, clock.now
    monkeypatch.setattr(export, "region_columns", lambda *given: measured.extend(given[1]) or measure(*given))
    monkeypatch.setattr(clock, "now", lambda: now() + SECONDS_EACH * len(measured))
    result = verifier.graph(spec, output=path, timeout=TIMEOUT, jobs=1, **limit)
    assert TIMEOUT / 2 < SECONDS_EACH * len(measured) < TIMEOUT
    assert result.stopped_by == "there was no time to write more regions"
    assert json.loads(path.read_text())["regions"] == result.regions
    assert verifier.graph(spec, timeout=TIMEOUT, jobs=1, **limit).regions > 2 * TIMEOUT / SECONDS_EACH
