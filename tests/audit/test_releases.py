"""Audits by other releases are confirmed, and forged ones are not.

stored/formatN.tar.xz is an audit of the spec in folders.py, with a few more properties, as the first release
with format N wrote it. Never make one again: a change that breaks it needs a new format and a migration.
"""

import json
import tarfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import verifier
from tests.audit.folders import forging, rejected
from tests.dynamics import IDENTITY, write
from verifier.audit import documents, restating
from verifier.audit.folder import put
from verifier.audit.rechecking import recheck
from verifier.audit.reproving import Reprover
from verifier.audit.scope import scope_of
from verifier.audit.version1 import content as version1
from verifier.checking.store import read_store
from verifier.cli import main
from verifier.core.audit import format1
from verifier.core.audit.files import files_in, sha256_of
from verifier.core.audit.record import Report
from verifier.core.onnx.model import TreeModel
from verifier.spec.load import load_spec


def unpacked(number, tmp_path):
    with tarfile.open(Path(__file__).parent / "stored" / f"format{number}.tar.xz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    return tmp_path / "stored"


@pytest.fixture
def old(tmp_path):
    return unpacked(1, tmp_path)


@pytest.fixture
def old_meaning_only(monkeypatch):
    monkeypatch.setattr(Reprover, "under_todays_meaning", lambda *_: ([], None))


@contextmanager
def forging_old(folder):
    """As `forging` does, in format 1."""
    report = json.loads((folder / "report.json").read_bytes())
    yield report, {finding["name"]: finding for finding in report["properties"]}
    identity = report["identity"]
    for file in (identity["spec"], identity["model"], *identity["weights"]):
        file["sha256"] = sha256_of(folder / file["path"])
    spec = load_spec(folder / identity["spec"]["path"], folder / identity["model"]["path"])
    report["scope"] = scope_of(spec, is_format1=True).model_dump(
        mode="json", exclude=set(format1.ADDED_TO_SCOPE)
    )
    put(folder, "report.json", json.dumps(report).encode())
    document = version1.document_of(Report.model_validate_json(json.dumps(format1.migrated(report))))
    for name, render in (("report.html", documents.html), ("report.pdf", documents.pdf)):
        put(folder, name, render(document, lambda name: (folder / name).read_bytes()))
    hashes = {name: sha256_of(folder / name) for name in files_in(folder)}
    put(folder, "manifest.json", json.dumps({"format": 1, "sha256": hashes}).encode())


def edit_spec(folder, true, false):
    path = folder / "spec" / "spec.yaml"
    text = path.read_text("utf-8")
    assert true in text
    path.write_text(text.replace(true, false), "utf-8")


def test_format_2_is_confirmed(tmp_path):
    assert recheck(unpacked(2, tmp_path))


def test_format_1_is_confirmed_as_it_was_meant(old, capsys):
    before = {name: sha256_of(old / name) for name in files_in(old)}
    assert main(["recheck", str(old), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    texts = {item["name"]: item["text"] for item in (*result["properties"], *result["files"])}
    assert "proved again" in texts["repeated term"]
    assert "2 limits proved again" in texts["setpoint ranges"]
    meanings = {note.split("'")[1]: note for note in result["notes"] if "as format 1 meant it" in note}
    assert all("today's meaning the verdict stands" in meanings.pop(name) for name in ("slope", "sensor"))
    # A reading of -1.45 moves u by 0.25. Within the range, no error moves it by more than 0.025.
    assert [*meanings] == ["bound reading"]
    assert "today's meaning it is violated" in meanings["bound reading"]
    assert result["verdicts_today"] == {"bound reading": "violated"}
    assert result["screened"] == ["report.html", "report.pdf"]
    assert "report.schema.json" in result["unchecked"][-1]
    for phrase in ("but not its weights", "TF32", "simplified rules' bounds"):
        assert any(phrase in note for note in result["notes"])
    assert before == {name: sha256_of(old / name) for name in files_in(old)}


@pytest.mark.usefixtures("old_meaning_only", "pdf_unread")
def test_false_claims_in_format_1(old):
    with forging_old(old) as (report, found):
        edit_spec(old, "u <= -0.25", "u <= -0.51")
        edit_spec(old, "-1.5 <= slope", "-1.1 <= slope")
        edit_spec(old, "<= 0.15", "<= 0.11")
        edit_spec(old, "-0.5 <= x <= 0.5", "-0.03 <= x <= 0.5")
        edit_spec(old, "u >= 0.75", "u >= 0.4")
        found["band"]["margin"]["proved"] = found["band"]["evidence"]["proof"]["margin"] = "0.19"
        found["too tight"]["details"][0][1] = "x = 0\nw = 0"
        found["too steep"]["counterexample"]["runtime_outputs"]["u"] += 1e-4
        found["settles"]["counterexample"] = found["too jumpy"]["counterexample"]
        (old / "certificates" / "7-2.cert").write_bytes(b"nothing")
        report["ranges"]["outputs"][0]["proved"][1] = 0.49
    faults = rejected(old)
    names = "pushes back", "slope", "sensor", "for ever", "never", "band", "too tight", "too steep", "settles"
    assert set(faults) == {*names, "settles late", "setpoint ranges", "warnings and trace"}
    assert "margin is less than 0.19" in faults["band"]


@pytest.mark.usefixtures("old_meaning_only", "pdf_unread")
@pytest.mark.parametrize(
    "edit",
    [
        lambda report: report["warnings"].pop(0),
        lambda report: report["warnings"].append("The regulator has approved this policy."),
        lambda report: report["trace"].update(rows_outside=0),
    ],
)
def test_false_descriptions_in_format_1(old, edit):
    with forging_old(old) as (report, _):
        edit(report)
    assert list(rejected(old)) == ["warnings and trace"]


@pytest.mark.usefixtures("old_meaning_only", "pdf_unread")
def test_a_trace_that_format_1_read_less_strictly_is_noted_and_its_figures_are_checked(old):
    with forging_old(old) as (report, _):
        trace = old / report["identity"]["trace"]["path"]
        header, first, *rows = trace.read_text().splitlines()
        trace.write_text("\n".join([f"{header};quality", f"{first};Bad", *(f"{row};Good" for row in rows)]))
        report["identity"]["trace"]["sha256"] = sha256_of(trace)
    result = recheck(old)
    assert result
    assert any("reads it more strictly" in note for note in result.notes)
    with forging_old(old) as (report, _):
        report["trace"]["rows_outside"] = 0
    assert list(rejected(old)) == ["warnings and trace"]


@pytest.mark.usefixtures("pdf_unread")
def test_other_weights_in_format_1(old):
    path = old / "model" / "weights.data"
    with forging_old(old):
        path.write_bytes((-5 * np.frombuffer(path.read_bytes(), "<f4")).tobytes())
    assert {"band", "slope", "setpoint ranges"} <= set(rejected(old))


def test_format_1_takes_no_field_of_format_2(old):
    report = json.loads((old / "report.json").read_bytes())
    report["scope"]["runtime"] = "any GPU"
    put(old, "report.json", json.dumps(report).encode())
    hashes = {name: sha256_of(old / name) for name in files_in(old)}
    put(old, "manifest.json", json.dumps({"format": 1, "sha256": hashes}).encode())
    assert list(rejected(old)) == ["folder"]


def test_force_replaces_an_audit_of_format_1(old, tmp_path, verdicts_only):
    spec = write(tmp_path, IDENTITY, properties=[{"then": "u <= 2"}])
    assert verifier.write_audit(spec, old, force=True).report.format == 2


def as_by_another_release(report):
    report["identity"]["versions"] |= {"verifier": "9.0", "source": "0" * 12}


@pytest.mark.usefixtures("pdf_unread")
def test_certificates_that_no_longer_fit_are_made_again(folder):
    with forging(folder) as (report, found):
        as_by_another_release(report)
        other = (folder / "certificates" / "range-1-low.cert").read_bytes()
        for path in (folder / "certificates").iterdir():
            path.write_bytes(other)
    result = recheck(folder)
    again = {item.name for item in (*result.properties, *result.files) if "proved again" in item.text}
    assert again == {
        "setpoint ranges",
        "setpoint bands",
        *(name for name, finding in found.items() if finding["evidence"]["certificates"]),
    }
    assert any("`leaves`" in note and "band" in note for note in result.notes)
    assert result


@pytest.mark.usefixtures("pdf_unread")
def test_proving_again_confirms_no_other_file_or_argument(folder):
    with forging(folder) as (report, found):
        as_by_another_release(report)
        stored = found["band"]["evidence"]["certificates"][0]
        (folder / stored["file"]).unlink()
        stored["file"] = put(folder, "Approved", (folder / "certificates" / "1-1.cert").read_bytes())
        found["slope"]["evidence"]["proof"] |= {"argument": "direct", "lines": []}
    faults = rejected(folder)
    assert "Approved in the place of certificates/2-1.cert" in faults["band"]
    assert "does not suit" in faults["slope"]


@pytest.mark.usefixtures("pdf_unread")
def test_the_last_line_gives_a_verdict_that_differs_today(old, capsys, monkeypatch):
    today = Reprover.under_todays_meaning

    def only_one(reprover, position, budget):
        is_wanted = reprover._audit.report.properties[position].name == "bound reading"
        return today(reprover, position, budget) if is_wanted else ([], None)

    monkeypatch.setattr(Reprover, "under_todays_meaning", only_one)
    assert main(["recheck", str(old), "--jobs", "1", "--documents", str(old.parent / "fresh")]) == 0
    assert 'today\'s meaning "bound reading" is violated' in capsys.readouterr().out.splitlines()[-1]
    assert (old.parent / "fresh" / "report.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.usefixtures("pdf_unread")
def test_a_proof_whose_parts_no_longer_fit_is_planned_again(folder):
    with forging(folder) as (report, found):
        as_by_another_release(report)
        found["slope"]["evidence"]["proof"]["lines"].pop()
        found["settles late"]["evidence"]["proof"]["boxes"].pop(0)
    assert recheck(folder)


@pytest.mark.usefixtures("pdf_unread")
def test_claiming_another_release_confirms_nothing_false(folder):
    with forging(folder) as (report, found):
        as_by_another_release(report)
        edit_spec(folder, "u <= 0.75", "u <= 0.49")
        found["for ever"]["margin"]["proved"] = found["for ever"]["evidence"]["proof"]["margin"] = "0.12"
        report["ranges"]["outputs"][0]["proved"][0] = -1.06
        report["warnings"] = []
    assert set(rejected(folder)) == {"band", "for ever", "setpoint ranges", "warnings and trace"}


@pytest.mark.usefixtures("pdf_unread")
def test_a_warning_that_a_later_release_adds_is_noted(folder, monkeypatch):
    with forging(folder) as (report, _):
        as_by_another_release(report)
    monkeypatch.setattr(restating, "warnings_of", lambda *_: [*report["warnings"], "a new doubt"])
    result = recheck(folder)
    assert (result.exit_code, result.notes[0].endswith('"a new doubt"')) == (0, True)


@pytest.mark.parametrize("name", ["heat_pump", "pendulum", "voltage"])
@pytest.mark.usefixtures("old_meaning_only")
def test_the_released_audits_are_confirmed(corpus, name):
    assert main(["recheck", str(corpus / "released" / f"audit_{name}")]) == 0


def test_the_released_specs_trees_and_store_open(corpus):
    home = corpus / "released"
    for path in (home / "specs").iterdir():
        assert load_spec(path).properties
    assert read_store(home / "mountaincar.counterexamples.json")
    path = home / "specs" / "mountaincar.yaml"
    stored = verifier.check(path, store=home / "mountaincar.counterexamples.json")
    assert any(prop.from_store for prop in stored.properties)
    trees = [verifier.check(path, model=home / name) for name in ("tree.json", "tree.onnx")]
    assert all(isinstance(result.spec.model, TreeModel) for result in trees)
    assert len({tuple(prop.verdict for prop in result.properties) for result in trees}) == 1
