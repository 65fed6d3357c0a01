"""An audit's envelopes: which are chosen, that they keep the limits that hold, and forgeries of them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.audit.folders import forging, page_text, rejected, save_model, unhurried
from tests.onnx_models import random_layers, save_dense
from verifier.audit import sections
from verifier.audit.auditing import write_audit
from verifier.audit.envelope_choice import choose_envelopes
from verifier.audit.envelope_pictures import figure_of
from verifier.audit.envelopes import certified
from verifier.audit.folder import write_manifest
from verifier.audit.rechecking import recheck
from verifier.checking.envelopes.pieces import Subject
from verifier.core.audit.record import Skipped
from verifier.core.certificate.format import Certificate, RejectedError
from verifier.core.certificate.statement import fingerprint
from verifier.core.encodings.envelopes import EnvelopeQueries, Piece
from verifier.runtime.budget import Budget
from verifier.spec.load import load_spec

SPECS, ITEM = Path(__file__).parents[2] / "specs", "setpoint bands"
SPEC = {
    "model": "policy.onnx",
    "inputs": {"x": {"range": [-1, 1], "unit": "pu"}, "w": [0, 1]},
    "outputs": {"u": {"unit": "MW"}},
    "properties": [
        {"when": "x >= 0.5", "then": "u <= -0.25"},
        {"when": "x >= 0.5 and w <= 0.25", "then": "u >= -1.03"},
        {"then": "slope(u, x) <= 0"},
    ],
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("envelopes")
    save_model(home / "policy.onnx")
    (home / "spec.yaml").write_text(json.dumps(SPEC))
    with unhurried(), pytest.MonkeyPatch.context() as patch:
        for part in ("verifier.audit.tasks.regions", "verifier.audit.sections.surrogate"):
            patch.setattr(part, lambda *_: Skipped(skipped_because="not asked for"))
        return write_audit(home / "spec.yaml", home / "audit", jobs=1)


@pytest.fixture(autouse=True)
def _documents_unread(monkeypatch):
    """A forger would make them again, which takes most of the time."""
    monkeypatch.setattr("verifier.audit.restating.check_document", lambda *_: "")
    monkeypatch.setattr("verifier.audit.documents.pdf", lambda *_: b"")


def test_each_limit_is_shown_or_the_report_says_why_not(original):
    envelopes, page = original.report.envelopes, page_text(original.folder)
    shown = [(each.output, each.against, each.given, each.properties) for each in envelopes.shown]
    assert shown == [("u", "x", None, [1]), ("u", "x", 2, [2])]
    assert [each.properties for each in envelopes.left_out] == [[3]]
    assert "to which property 2 applies, x lies between 0.5 and 1 pu" in page
    last = envelopes.shown[0].pieces[-1]
    assert f" 1 {last.lines[0][1]:g} {last.lines[1][1]:g} " in page
    assert recheck(original.folder, jobs=1, reference=True)


def test_a_band_for_one_propertys_states_does_not_seem_to_keep_anothers_limit(tmp_path):
    """u is -1.0625 at x = w = 1, and at least -1 where w is small."""
    save_model(tmp_path / "policy.onnx")
    properties = [{"then": "u >= -1.05"}, {"when": "x >= 0.5 and w <= 0.25", "then": "u >= -1.03"}]
    (tmp_path / "spec.yaml").write_text(json.dumps({**SPEC, "properties": properties}))
    entry = certified(
        load_spec(tmp_path / "spec.yaml"), Subject("u", "x", 1), None, Budget.start(jobs=1)
    ).entry
    assert min(min(piece.lines[0]) for piece in entry.pieces) > -1.05
    assert entry.properties == [2]


def test_what_is_not_rechecked_is_marked_and_does_not_scale_the_picture(folder, original):
    with forging(folder) as (report, _):
        report["envelopes"]["shown"][0].update(properties=[3], reached=[[[0, -1e9]], [[0, 1e9]]])
    assert "It has the limits of property 3 (picture not rechecked)." in page_text(folder)
    spec = load_spec(folder / "spec" / "spec.yaml", folder / "model" / "policy.onnx")
    honest = original.report.envelopes.shown[0]
    forged = honest.model_copy(update={"reached": report["envelopes"]["shown"][0]["reached"]})
    assert len({figure_of(spec, entry, None).axes[0].get_ylim() for entry in (honest, forged)}) == 1


def refingerprint(folder, entry):
    """Gives each certificate the fingerprint of its forged query, so that only its proof can fail."""
    spec = load_spec(folder / "spec" / "spec.yaml", folder / "model" / "policy.onnx")
    queries = EnvelopeQueries(spec, "u", "x", entry["given"] and entry["given"] - 1)
    pieces = [Piece(**piece) for piece in entry["pieces"]]
    for number, query in enumerate(queries.of_chain(pieces)):
        path = folder / "certificates" / f"envelope-1-{number}.cert"
        path.write_bytes(
            replace(Certificate.from_bytes(path.read_bytes()), query=fingerprint(query)).to_bytes()
        )
    write_manifest(folder)


def moved_vertex(entry):
    entry["pieces"][0]["lines"][1][0] = 0.499  # u is 0.5 there.


def no_states(entry):
    entry["pieces"][0]["lines"] = None


def shorter(entry):
    entry["pieces"][0]["start"] += 0.01


@pytest.mark.parametrize("forge", [moved_vertex, no_states, shorter])
def test_a_false_claim_has_no_proof(folder, forge):
    with forging(folder) as (report, _):
        forge(entry := report["envelopes"]["shown"][0])
    assert "another model, domain or property" in rejected(folder)[ITEM]
    refingerprint(folder, entry)
    assert "another model" not in rejected(folder)[ITEM]


def test_a_false_claim_is_not_proved_again_for_another_release(folder):
    with forging(folder) as (report, _):
        moved_vertex(report["envelopes"]["shown"][0])
        report["identity"]["versions"]["source"] = "another"
    assert "a point of the domain breaks it" in rejected(folder)[ITEM]


@pytest.mark.parametrize(
    ("forge", "message"),
    [
        (lambda shown: shown[0]["pieces"][0].update(end=-0.99), "without a gap"),
        (lambda shown: shown[0]["pieces"].pop(), "its extent"),
        (lambda shown: shown[1].update(given=None), "its extent"),
        (lambda shown: shown[1].update(given=3), "no pointwise property 3"),
        (lambda shown: shown[0].update(against="w", unit=""), "u against w"),
        (lambda shown: shown[0].update(against="v"), "unknown input"),
        (lambda shown: shown[0].update(is_unbounded=True), "describes x wrongly"),
    ],
)
def test_a_forged_entry(folder, forge, message):
    with forging(folder) as (report, _):
        forge(report["envelopes"]["shown"])
    assert message in rejected(folder)[ITEM]


def test_a_missing_certificate(folder):
    (folder / "certificates" / "envelope-1-2.cert").unlink()
    write_manifest(folder)
    assert "envelope-1-2.cert is missing" in rejected(folder)[ITEM]


def test_swapped_certificates(folder):
    first, second = (folder / "certificates" / f"envelope-1-{number}.cert" for number in (1, 2))
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    write_manifest(folder)
    assert "envelope-1-1.cert (u against x, from -1" in rejected(folder)[ITEM]


def test_fresh_documents_draw_the_certified_numbers_and_not_the_stored_picture(folder, original, tmp_path):
    with forging(folder):
        shutil.copyfile(folder / "figures" / "envelope-2.png", folder / "figures" / "envelope-1.png")
    honest = (original.folder / "report.html").read_bytes()
    assert (folder / "report.html").read_bytes() != honest
    assert (
        recheck(folder, jobs=1, documents=tmp_path / "fresh").documents / "report.html"
    ).read_bytes() == honest


def test_no_piece_may_lie_beyond_the_examined_part_of_an_unbounded_input(tmp_path):
    """No state of the finite box lies there, so any lines would have a certificate."""
    save_model(tmp_path / "policy.onnx")
    inputs = {"x": {"range": ["-inf", "inf"], "normalize": {"clip": 1}}, "w": [0, 1]}
    (tmp_path / "spec.yaml").write_text(json.dumps({**SPEC, "inputs": inputs, "properties": ["u <= 9"]}))
    queries = EnvelopeQueries(load_spec(tmp_path / "spec.yaml"), "u", "x")
    with pytest.raises(RejectedError, match="goes beyond the range"):
        queries.of_chain([Piece(start=-100, end=100, lines=None)])


def test_the_voltage_policys_band_lies_inside_its_limits_and_is_repeatable():
    spec = load_spec(SPECS / "voltage.yaml")
    assert choose_envelopes(spec, 0).subjects == {
        ("q", "vm_5", None): [0, 4, 5, 6],
        ("p", "vm_5", None): [0, 1, 2],
    }
    made, again = (certified(spec, Subject("q", "vm_5"), None, Budget.start(jobs=jobs)) for jobs in (1, 2))
    assert made == again
    for piece in made.entry.pieces:
        curve = np.interp([piece.start, piece.end], [0.92, 0.98, 1.02, 1.08], [1.76, 0, 0, -1.76])
        assert np.abs(np.array(piece.lines) - curve).max() <= 0.4
        assert np.abs(piece.lines).max() <= 1.76


def test_on_a_grid_the_bands_are_against_the_voltage_that_the_properties_name():
    subjects = choose_envelopes(load_spec(SPECS / "voltage_grid.yaml"), 0).subjects
    assert subjects == {("q", "vm_5", None): [6, 7], ("p", "vm_5", None): []}


def test_a_band_that_is_too_hard_is_left_out_with_its_reason(tmp_path):
    save_dense(tmp_path / "policy.onnx", random_layers([12, 40, 40, 40, 1]))
    (tmp_path / "spec.yaml").write_text("model: policy.onnx\ninputs: {x0..x11: [-9, 9]}\n")
    spec, budget = load_spec(tmp_path / "spec.yaml"), Budget.start(jobs=1)
    made = sections.attempted(lambda: certified(spec, Subject("y0", "x0"), None, budget), budget)
    assert "too loose" in made.skipped_because
