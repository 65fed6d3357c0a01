"""The counterexample store, expected violations and JUnit."""

import hashlib
import json
from fractions import Fraction
from xml.etree import ElementTree

import pytest

import verifier
from tests.onnx_models import save_dense
from verifier import BadInputError, Verdict
from verifier.checking.store import StoreEntry, add_to_store, read_store
from verifier.cli import main

EVERY_KIND = """
    plant:
      next: {a: 0.9*a + 0.3*q}
    properties:
      - {name: point, then: q <= 0.5}
      - {name: slope, then: "slope(q, a) <= 0.5"}
      - {name: error, perturb: {a: 0.1}, then: delta(q) <= 0.05}
      - {name: invariant, invariant: -0.5 <= a <= 0.5}
      - {name: always, from: 0.1 <= a <= 0.2, steps: 3, always: a <= 0.3}
      - {name: reach, from: 0.1 <= a <= 0.2, within: 3, reach: a <= 0.18}
"""
HEADER = '{"format": "verifier counterexamples", "version": 1, "counterexamples": '


def test_violations_of_every_kind_are_replayed_until_they_are_mended(write_spec, tmp_path):
    spec, store = write_spec(EVERY_KIND), tmp_path / "spec.counterexamples.json"
    assert not any(own.from_store for own in verifier.check(spec).properties)
    assert not store.exists()
    verifier.check(spec, record=True)
    written = store.read_text()
    assert len(written.splitlines()) == 6 + 2
    again = verifier.check(spec, record=True)
    assert [(own.verdict, own.from_store) for own in again.properties] == [(Verdict.VIOLATED, True)] * 6

    mended = save_dense(tmp_path / "mended.onnx", [([[1, 0], [-0.25, 0]], [0, 0])])
    assert verifier.check(spec, model=mended, record=True)
    assert store.read_text() == written


def test_a_stored_point_counts_only_where_it_really_breaks_the_property(write_spec, tmp_path):
    store = tmp_path / "points.json"
    points = [{"a": 5, "b": 0}, {"a": 1, "b": 0}, {"a": 1}, {"a": Fraction(2, 3), "b": Fraction(1, 10)}]
    add_to_store(
        store, [StoreEntry("old name", {k: Fraction(x) for k, x in point.items()}) for point in points]
    )
    assert [entry.inputs for entry in read_store(store)] == points
    spec = write_spec("assume: a <= 0.9\nproperties: [q <= 0.95, {when: a <= 0.4, then: q <= 0.5}, q <= 0.6]")
    results = verifier.check(spec, store=store).properties
    assert [own.from_store for own in results] == [False, False, True]
    assert [own.verdict for own in results] == [Verdict.HOLDS, Verdict.HOLDS, Verdict.VIOLATED]
    assert results[2].counterexample.exact_inputs == points[3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"nodes": []}', "not a counterexample store"),
        (HEADER.replace("1", "3") + "[]}", "version 3"),
        (HEADER + "[\n<<<<<<< HEAD\n]}", r":2: .*merge conflict"),
        (HEADER + '[{"property": "p", "inputs": {"a": "0,5"}}]}', "counterexample 1: .*point"),
        (HEADER + '[{"property": "p", "inputs": {"a": "1/0"}}]}', "zero"),
        (HEADER + "[3]}", "expected"),
        ("[" * 100_000, "not a counterexample store"),
    ],
    ids=range(7),
)
def test_a_bad_store_is_refused_and_left_as_it_is(write_spec, tmp_path, text, message):
    spec, store = write_spec("properties: [q <= 0.5]"), tmp_path / "store.json"
    store.write_text(text)
    with pytest.raises(BadInputError, match=message):
        verifier.check(spec, store=store, record=True)
    assert store.read_text() == text


def test_a_named_store_must_exist_and_no_input_is_overwritten(write_spec, tmp_path):
    spec = write_spec("properties: [q <= 0.5]")
    before = spec.read_text()
    for options in (
        ["--store", tmp_path / "absent.json"],
        ["--store", spec, "--record"],
        ["--junit", spec],
        ["--junit", tmp_path / "policy.onnx"],
        ["--junit", tmp_path / "spec.counterexamples.json"],
    ):
        assert main(["check", str(spec), *map(str, options)]) == 2
    assert spec.read_text() == before


def test_junit_passes_only_what_is_proved(write_spec, tmp_path, capsys):
    spec = write_spec("""
        properties:
          - {name: 'a <b> & "c" ]]>', then: q <= 2}
          - {name: broken, then: q <= 0.5}
          - {name: empty, when: a > 3, then: q <= 0}
          - {name: known, then: q <= 0.5, expect: violated}
          - {name: mended, then: q <= 2, expect: violated}
    """)
    assert main(["check", str(spec), "--junit", str(tmp_path / "report.xml"), "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["verdict"] == "violated"
    [suite] = root = ElementTree.parse(tmp_path / "report.xml").getroot()
    # Jenkins's xUnit schema refuses other attributes.
    assert set(root.attrib) == {"tests", "failures", "errors"}
    assert {name for case in suite.iter("testcase") for name in case.attrib} == {"name", "classname", "time"}
    model, digest = tmp_path / "policy.onnx", suite.find("properties")[-1].attrib
    assert digest == {"name": f"sha256 of {model}", "value": hashlib.sha256(model.read_bytes()).hexdigest()}
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["5", "3", "0", "1"]
    outcomes = {case.get("name"): [child.tag for child in case] for case in suite.iter("testcase")}
    failed = {name: ["failure"] for name in ("broken", "empty", "mended")}
    assert outcomes == {'a <b> & "c" ]]>': [], "known": ["skipped"], **failed}
    assert "MW" in suite.find("testcase[@name='broken']/failure").text
