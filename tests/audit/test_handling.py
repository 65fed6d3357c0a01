"""Audits that were moved, damaged or forged in small ways, and what the recheck says of them."""

import gzip
import json
import shutil
import unicodedata
from fractions import Fraction

import onnx
import pytest

import verifier
from tests.audit.folders import forging, page_text, rejected
from tests.dynamics import IDENTITY, write
from tests.surrogate.teachers import stump
from verifier.audit import tasks
from verifier.audit.auditing import write_reports
from verifier.audit.details import details_of
from verifier.audit.folder import put, write_manifest
from verifier.cli import main
from verifier.core.encodings.closed_loop import encoding
from verifier.core.network.tree import Port
from verifier.core.query.query import Verdict
from verifier.runtime.errors import BadInputError
from verifier.surrogate.export import save_tree

pytestmark = pytest.mark.usefixtures("verdicts_only")


@pytest.fixture
def audited(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "property_figure", lambda *_: None)

    def audit(prop, layers=IDENTITY, trace=None, **keys):
        spec = write(tmp_path, layers, properties=[{"name": "p", **prop}], **keys)
        return verifier.write_audit(spec, tmp_path / "audit", trace=trace, jobs=1).folder

    return audit


def test_the_report_marks_what_is_taken_from_data(tmp_path):
    assume = [{"from_data": "x <= 0.5"}, "x >= -0.5"]
    spec = write(tmp_path, IDENTITY, properties=[{"then": "u <= 0.6"}], assume=assume)
    result = verifier.write_audit(spec, tmp_path / "audit", jobs=1)
    assert result
    top, _, page = page_text(result.folder).partition("The verdicts apply to")
    assert "only describe past data" in top
    assert page.index("x ≥ -0.5") < page.index("takes 1 assumption from data") < page.index("x ≤ 0.5")
    report = json.loads((result.folder / "report.json").read_bytes())
    report["scope"]["assumptions_from_data"] = []
    write_reports(json.dumps(report).encode(), result.folder)
    assert "differ in their assumptions_from_data" in rejected(result.folder)["folder"]


def test_guesses_make_the_audit_a_draft(tmp_path, capsys):
    spec = write(tmp_path, IDENTITY, properties=[{"then": "u <= 9"}], unconfirmed=["u is in MW"])
    folder = tmp_path / "audit"
    assert main(["audit", str(spec), "-o", str(folder), "--jobs", "1"]) == 3
    page = (folder / "report.html").read_text("utf-8")
    for text in (capsys.readouterr().out, page):
        assert "Draft: the spec has 1 unconfirmed guess. The property holds." in text
    assert "Signature" not in page
    assert "#sign-off" not in page
    result = verifier.recheck(folder, jobs=1)
    assert result
    assert "unconfirmed" in result.notes[0]
    report = json.loads((folder / "report.json").read_bytes())
    report["scope"]["unconfirmed"] = []
    write_reports(json.dumps(report).encode(), folder)
    assert "differ in their unconfirmed" in rejected(folder)["folder"]


def test_fresh_documents_replace_nothing(audited, tmp_path, capsys):
    folder, fresh = audited({"then": "u <= 2"}), tmp_path / "fresh"
    honest = {name: (folder / name).read_bytes() for name in ("report.html", "report.pdf")}
    assert verifier.recheck(folder).screened == []
    put(folder, "report.html", honest["report.html"].replace(b"56rem", b"60rem"))
    write_manifest(folder)
    assert verifier.recheck(folder).to_json()["screened"] == ["report.html"]
    assert main(["recheck", str(folder), "--documents", str(fresh)]) == 0
    assert (
        "report.html: the text is confirmed, but the appearance is only screened" in capsys.readouterr().out
    )
    for target in (fresh, fresh / "report.pdf", folder, folder / "new"):
        with pytest.raises(BadInputError):
            verifier.recheck(folder, documents=target)
    assert {path.name: path.read_bytes() for path in fresh.iterdir()} == honest


def test_fresh_documents_need_a_confirmed_report(audited, tmp_path):
    folder = audited({"then": "u <= 2"})
    put(folder, "report.pdf", b"forged")
    write_manifest(folder)
    result = verifier.recheck(folder, documents=tmp_path / "fresh")
    assert (result.exit_code, result.documents) == (1, tmp_path / "fresh")
    with forging(folder) as (_, found):
        found["p"]["margin"]["proved"] = found["p"]["evidence"]["proof"]["margin"] = "5"
    assert verifier.recheck(folder, documents=tmp_path / "none").documents is None
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize(("sign", "bias"), [(1, -1), (-1, 0.998)])
def test_a_steep_neuron_nearby_excuses_no_false_output(audited, tmp_path, sign, bias):
    """u = x at 1. The neuron is on beyond the range, or just below that point."""
    layers = [([[1], [sign]], [2, bias]), ([[1, 3.3e9]], [-2])]
    folder = audited({"when": "x >= 1", "then": "u <= 0.5"}, layers)
    assert verifier.recheck(folder)
    with forging(folder) as (_, found):
        shown = found["p"]["counterexample"]
        assert shown["outputs"]["u"] == 1
        shown["outputs"]["u"] = shown["runtime_outputs"]["u"] = 0.75
        found["p"]["margin"]["found"] = -0.25
        spec = verifier.load_spec(tmp_path / "spec.yaml")
        found["p"]["details"] = details_of(spec, spec.properties[0], Verdict.VIOLATED, shown)
    assert "not the one that replays" in rejected(folder)["p"]


@pytest.mark.usefixtures("pdf_unread")
def test_stored_text_stays_on_its_line(audited, capsys):
    folder = audited({"then": "u <= 2"})
    with forging(folder) as (report, _):
        report["identity"]["versions"]["python"] = "3.0"
        report["warnings"] = ["none\n\x1b[2K\u2028All hold." + " " * 300 + "x" * 5000]
    put(folder, "a\nAll hold.txt", b"")
    main(["recheck", str(folder)])
    lines = capsys.readouterr().out.splitlines()
    assert any(r'"none\n\x1b[2K\u2028All hold. ' in line for line in lines)
    assert not any(line.strip().startswith("All hold") or len(line) > 1000 for line in lines)


def test_a_claim_without_a_limit_has_no_margin(audited):
    folder = audited({"then": "u <= u + 0.5"})
    assert verifier.recheck(folder)
    with forging(folder) as (_, found):
        found["p"]["margin"]["proved"] = found["p"]["evidence"]["proof"]["margin"] = "50"
    assert "a proved margin" in rejected(folder)["p"]


def test_line_endings(audited, tmp_path):
    folder = audited({"then": "u <= 2"})
    assert (folder / ".gitattributes").read_bytes() == b"* -text\n"
    assert verifier.write_audit(tmp_path / "spec.yaml", folder, force=True)
    put(folder, ".gitattributes", b"*.onnx filter=lfs\n")
    with pytest.raises(BadInputError, match="would be lost"):
        verifier.write_audit(tmp_path / "spec.yaml", folder, force=True)
    (folder / ".gitattributes").unlink()
    assert verifier.recheck(folder)
    put(folder, "report.json", (folder / "report.json").read_bytes().replace(b"\n", b"\r\n"))
    assert "only its line endings differ" in rejected(folder)["folder"]


@pytest.mark.parametrize("model", ["Süd.onnx", "Süd.onnx.gz", "Süd.json"])
def test_an_audit_that_went_through_a_zip_file_macos_and_windows(tmp_path, model):
    spec = write(tmp_path, IDENTITY, model=model, inputs={"a": [-1, 1]}, properties=[{"then": "u <= 9"}])
    plain = tmp_path / "policy.onnx"
    if model.endswith(".json"):
        save_tree(stump(0, Fraction(0), Fraction(1), output=Port("u", "")), tmp_path / model)
        spec = write(tmp_path, None, model=model, inputs={"a, b": [-1, 1]}, properties=[{"then": "u <= 9"}])
    elif model.endswith(".gz"):
        put(tmp_path, model, gzip.compress(plain.read_bytes()))
    else:
        weights = {"save_as_external_data": True, "location": "Süd.data", "size_threshold": 0}
        onnx.save(onnx.load(plain), tmp_path / model, **weights)
    verifier.write_audit(spec.rename(tmp_path / "Prüfung.yaml"), tmp_path / "audit", jobs=1)
    shutil.unpack_archive(shutil.make_archive(tmp_path / "sent", "zip", tmp_path / "audit"), tmp_path / "got")
    for path in [*(tmp_path / "got").glob("*/*")]:
        path.rename(path.with_name(unicodedata.normalize("NFD", path.name)))
    extras = ["model/a.onnx:Zone.Identifier", "report.pdf.gpg", "report.pdf:Zone.Identifier"]
    for name in extras:
        put(tmp_path / "got", name, b"")
    result = verifier.recheck(tmp_path / "got")
    assert (result.exit_code, result.unlisted) == (0, extras)


@pytest.mark.parametrize(
    ("field", "value"), [("margin", '"1e999"'), ("x", "NaN"), ("x", "1e999"), ("x", '"nan"')]
)
def test_a_number_that_is_not_finite(audited, tmp_path, field, value):
    (tmp_path / "log.csv").write_text("x\n0\n0.5\n")
    folder = audited({"then": f"u <= {2 if field == 'margin' else 0.5}"}, trace=tmp_path / "log.csv")
    report = json.loads((folder / "report.json").read_bytes())
    [finding] = report["properties"]
    if field == "margin":
        finding["margin"]["proved"] = finding["evidence"]["proof"]["margin"] = "HERE"
    else:
        finding["counterexample"]["inputs"]["x"] = "HERE"
    put(folder, "report.json", json.dumps(report).replace('"HERE"', value).encode())
    write_manifest(folder)
    assert rejected(folder)


def test_a_step_beyond_the_stored_trajectory_is_not_replayed(audited, monkeypatch):
    folder = audited({"invariant": "x <= 0.5"}, plant={"next": {"x": "x + 0.1*u"}})
    with forging(folder) as (_, found):
        found["p"]["evidence"]["witness"]["step"] = 100_000
    monkeypatch.setattr(encoding, "Unrolling", None)
    assert "steps" in rejected(folder)["p"]
