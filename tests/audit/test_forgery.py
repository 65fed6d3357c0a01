"""No forged audit is confirmed, though every hash and both documents are made to match."""

import json
import re
from dataclasses import replace
from fractions import Fraction

import onnx
import pytest

from tests.audit.folders import AWKWARD, SPEC, forging, page_text, rejected, save_model
from tests.dynamics import write
from verifier.audit import rechecking
from verifier.audit.auditing import write_audit
from verifier.audit.folder import put, write_manifest
from verifier.audit.rechecking import recheck
from verifier.cli import main
from verifier.core.audit.record import Report
from verifier.core.certificate.format import Certificate
from verifier.core.certificate.statement import fingerprint
from verifier.core.encodings.obligations import Obligations, range_query
from verifier.core.onnx.runtime import OnnxRuntime
from verifier.runtime.errors import BadInputError
from verifier.spec.load import load_spec


def refingerprint(folder, name):
    """Makes a property's certificates name the forged queries, so that only their steps give them away."""
    report = Report.model_validate_json((folder / "report.json").read_bytes())
    spec = load_spec(folder / report.identity.spec.path, folder / report.identity.model.path)
    [(prop, finding)] = [
        pair for pair in zip(spec.properties, report.properties, strict=True) if pair[0].name == name
    ]
    proof = finding.evidence.proof
    queries = Obligations(spec, prop, proof.margin).for_verdict(finding.verdict, proof)
    for entry, (_, query) in zip(finding.evidence.certificates, queries, strict=False):
        stored = Certificate.from_bytes((folder / entry.file).read_bytes())
        (folder / entry.file).write_bytes(replace(stored, query=fingerprint(query())).to_bytes())
    write_manifest(folder)


def test_forging_without_a_change_is_confirmed(folder):
    with forging(folder):
        refingerprint(folder, "band")
    assert recheck(folder)


def test_the_first_error_is_the_same_in_any_parts(folder, monkeypatch):
    with forging(folder) as (_, found):
        listed = found["settles late"]["evidence"]["certificates"]
        listed[2], listed[-1] = listed[-1], listed[2]
        del found["sensor"]["evidence"]["certificates"][-1]
    outcomes = []
    for size, jobs in (1000, 1), (1, 2), (3, 3):
        monkeypatch.setattr(rechecking, "_PART_CERTIFICATES", size)
        outcomes.append(recheck(folder, jobs=jobs).properties)
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert [item.name for item in outcomes[0] if item.status == "rejected"] == ["sensor", "settles late"]


def test_a_comparison_without_shares_must_repeat_a_proved_one(folder):
    with forging(folder) as (_, found):
        evidence = found["sensor"]["evidence"]
        assert [bool(shares) for shares in evidence["proof"]["shares"]] == [True, False]
        evidence["proof"]["shares"][0], evidence["certificates"] = [], []
    assert recheck(folder).exit_code == 1


def test_a_fall_does_not_repeat_a_rise_where_errors_are_uneven(tmp_path):
    save_model(tmp_path / "policy.onnx")
    claims = [
        {"perturb": {"x": [-0.1, high]}, "then": "abs(delta(u)) <= 0.3", "name": f"{high}"}
        for high in (0.1, 0.2)
    ]
    spec = load_spec(write(tmp_path, None, inputs=SPEC["inputs"], properties=claims))
    queries = [Obligations(spec, prop).encoding for prop in spec.properties]
    assert [
        len({encoding.mean_value(part).key for part in encoding.queries.parts}) for encoding in queries
    ] == [1, 2]


def test_a_changed_weight(folder):
    with forging(folder):
        save_model(folder / "model" / "policy.onnx", gain=-5.0)
    broken = "band", "slope", "for ever"
    for name in broken:
        refingerprint(folder, name)
    faults = rejected(folder)
    assert "add up to more than its limit" in faults["sensor"]
    for name in broken:
        assert re.match(r"certificates/\d+-\d+\.cert \(.*\): leaf \d+", faults[name])


@pytest.mark.parametrize(
    ("name", "true", "false"),
    [
        (AWKWARD, "u <= -0.25", "u <= -0.51"),
        ("band", "u <= 0.75", "u <= 0.49"),
        ("slope", "-1.5 <= slope", "-1.1 <= slope"),
        ("sensor", "<= 0.15", "<= 0.11"),
        ("for ever", "-0.5 <= x <= 0.5", "-0.03 <= x <= 0.5"),
        ("settles", "x <= 0.2", "x <= 0.07"),
        ("never", "u >= 0.75", "u >= 0.4"),
    ],
)
def test_a_false_limit(folder, name, true, false):
    spec = folder / "spec" / "spec.yaml"
    with forging(folder):
        spec.write_text(spec.read_text("utf-8").replace(true, false), "utf-8")
    if name not in ("sensor", "never"):
        refingerprint(folder, name)
    assert list(rejected(folder)) == [name]


def test_an_overstated_margin(folder):
    with forging(folder) as (_, found):
        found["band"]["margin"]["proved"] = found["band"]["evidence"]["proof"]["margin"] = "0.19"
        found[AWKWARD]["margin"]["proved"] = "0.3"
    refingerprint(folder, "band")
    assert set(rejected(folder)) == {"band", AWKWARD}


def test_a_dropped_certificate(folder):
    with forging(folder) as (_, found):
        names = {name for name, finding in found.items() if finding["evidence"]["certificates"]}
        for name in names:
            (folder / found[name]["evidence"]["certificates"].pop()["file"]).unlink()
    assert len(names) == 8
    assert set(rejected(folder)) == names


def test_a_dropped_part_of_a_proof(folder):
    with forging(folder) as (_, found):
        proofs = {name: finding["evidence"]["proof"] for name, finding in found.items()}
        proofs["slope"]["lines"].pop()
        found["slope"]["evidence"]["certificates"].pop()
        proofs["sensor"]["shares"][0] = []
        del found["sensor"]["evidence"]["certificates"][:2]
        proofs["settles late"]["boxes"][0] = None
        proofs["for ever"] |= {"argument": "unrolling", "margin": None}
        found["for ever"]["margin"]["proved"] = None
        proofs["settles"]["argument"] = "induction"
        found["band"]["evidence"] |= {"proof": proofs["no jump"], "certificates": []}
        found["band"]["margin"]["proved"] = None
    names = {"slope", "sensor", "settles late", "for ever", "settles", "band"}
    assert set(rejected(folder)) == {"folder", *names}


def test_swapped_certificates(folder):
    one, other = (folder / "certificates" / f"{number}-1.cert" for number in (1, 2))
    contents = one.read_bytes(), other.read_bytes()
    with forging(folder):
        one.write_bytes(contents[1])
        other.write_bytes(contents[0])
    assert set(rejected(folder)) == {AWKWARD, "band"}


def test_a_dropped_leaf(folder):
    path = folder / "certificates" / "2-1.cert"
    stored = Certificate.from_bytes(path.read_bytes())
    with forging(folder):
        path.write_bytes(replace(stored, steps=stored.steps[:-1]).to_bytes())
    assert "2-1.cert" in rejected(folder)["band"]


@pytest.mark.parametrize("borrows", [False, True])
def test_edited_verdicts(folder, borrows):
    with forging(folder) as (report, found):
        names = {name for name, finding in found.items() if finding["verdict"] != "holds"}
        for name in names:
            found[name]["verdict"] = report["verdict"] = "holds"
            if borrows:
                found[name] |= {key: found["band"][key] for key in ("evidence", "margin")}
    assert set(rejected(folder)) - {"folder"} == names


def test_a_verdict_without_evidence_is_not_covered(folder):
    with forging(folder) as (_, found):
        found["too tight"] |= {"verdict": "holds", "evidence": {"missing_because": "none"}, "details": []}
        found["too tight"]["margin"]["limits"] = []
        # An audit draws no picture of a `holds` that has no certificate.
        (folder / found["too tight"]["picture"]["file"]).unlink()
        found["too tight"] |= {"counterexample": None, "nearness": None, "picture": None}
    assert main(["recheck", str(folder)]) == 3
    assert "No certificate backs no. 10." in page_text(folder)


def test_an_invented_counterexample(folder):
    with forging(folder) as (_, found):
        found["band"] |= {
            key: found["too tight"][key] for key in ("verdict", "evidence", "margin", "counterexample")
        }
        found["too tight"]["counterexample"] = found["band"]["counterexample"] | {
            "inputs": {"x": 0.0, "w": 0.0},
            "outputs": {"u": -1.0},
        }
        # One step is too early to say that it has not arrived.
        witness = found["too slow"]["evidence"]["witness"]
        witness |= {"step": 1, "point": witness["point"][:-2]}
    assert set(rejected(folder)) == {"band", "too tight", "too slow", "folder", "warnings and trace"}


@pytest.mark.parametrize(
    "edit",
    [
        lambda report: report["properties"].pop(),
        lambda report: report.update(verdict="holds"),
        lambda report: report["scope"]["inputs"][0].update(values="-2 to 2"),
        lambda report: report["identity"]["model"].update(sha256="0" * 64),
        lambda report: report["identity"]["model"].update(path="../policy.onnx"),
        lambda report: report.pop("scope"),
    ],
)
def test_a_report_about_something_else(folder, edit):
    report = json.loads((folder / "report.json").read_text("utf-8"))
    edit(report)
    (folder / "report.json").write_text(json.dumps(report))
    write_manifest(folder)
    assert list(rejected(folder)) == ["folder"]


def test_edited_documents(folder):
    page = folder / "report.html"
    page.write_bytes(page.read_bytes().replace(b">violated<", b">holds<"))
    (folder / "report.pdf").write_bytes(b"%PDF-1.7")
    assert "report.html has changed" in rejected(folder)["folder"]
    write_manifest(folder)
    assert list(rejected(folder)) == ["report.html", "report.pdf"]


def test_a_missing_file(folder):
    (folder / "certificates" / "1-1.cert").unlink()
    assert rejected(folder) == {"folder": "certificates/1-1.cert is missing from the folder"}


def test_a_false_range(folder):
    with forging(folder) as (report, _):
        report["ranges"]["outputs"][0]["proved"][1] = 0.49
    spec = load_spec(folder / "spec" / "spec.yaml", folder / "model" / "policy.onnx")
    path = folder / "certificates" / "range-1-high.cert"
    stored = Certificate.from_bytes(path.read_bytes())
    path.write_bytes(replace(stored, query=fingerprint(range_query(spec, 0, 1, Fraction("0.49")))).to_bytes())
    write_manifest(folder)
    assert re.match(
        r"certificates/range-1-high.cert \(u <= 0.49\): leaf", rejected(folder)["setpoint ranges"]
    )


@pytest.mark.parametrize(("error", "exit_code"), [(2.0**-24, 0), (1e-5, 1)])
def test_a_runtime_may_differ_by_rounding_and_no_more(folder, error, exit_code):
    with forging(folder) as (_, found):
        shown = found["too tight"]["counterexample"]
        shown["outputs"]["u"] = shown["runtime_outputs"]["u"] = shown["outputs"]["u"] + error
        found["too tight"]["margin"]["found"] += error
        [limit] = found["too tight"]["margin"]["limits"]
        value = shown["outputs"]["u"]
        margin = -abs(value - limit["bound"])
        limit |= {"value": value, "margin": margin, "share": limit["share"] * margin / limit["margin"]}
    assert recheck(folder).exit_code == exit_code


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "model/old.onnx",
        "models/policy.onnx",
        "policy.onnx",
        "spec/strict.yaml",
        "weights.data",
        "model/a.txt",
    ],
)
def test_a_decoy_in_the_folder(folder, name, is_listed):
    save_model(folder.parent / "unsafe.onnx", gain=-5.0)
    put(folder, name, (folder.parent / "unsafe.onnx").read_bytes())
    if is_listed:
        write_manifest(folder)
    assert name in rejected(folder)["folder"]


def test_a_linked_folder_is_a_decoy_too(folder):
    save_model(folder.parent / "elsewhere" / "policy.onnx", gain=-5.0)
    (folder / "models").symlink_to(folder.parent / "elsewhere")
    assert "models" in rejected(folder)["folder"]


@pytest.mark.parametrize("path", ["model/safe.onnx", "figures/policy.onnx", "model/sub/policy.onnx"])
def test_an_unsafe_model_in_the_place_of_the_audited_one(folder, path):
    with forging(folder) as (report, _):
        put(folder, path, (folder / "model" / "policy.onnx").read_bytes())
        save_model(folder / "model" / "policy.onnx", gain=-5.0)
        report["identity"]["model"]["path"] = path
    assert list(rejected(folder)) == ["folder"]


def test_a_model_cannot_pass_for_weights(tmp_path):
    model = onnx.load(save_model(tmp_path / "safe.onnx"))
    onnx.save(
        model, tmp_path / "safe.onnx", save_as_external_data=True, location="policy.onnx", size_threshold=0
    )
    spec = write(tmp_path, None, model="safe.onnx", inputs=SPEC["inputs"], properties=[{"then": "u <= 1"}])
    with pytest.raises(BadInputError, match="could be taken for a model"):
        write_audit(spec, tmp_path / "audit")


def test_a_signed_copy_may_lie_beside_the_report(folder):
    put(folder, "report-signed.pdf", b"signed")
    result = recheck(folder)
    assert (result.exit_code, result.unlisted) == (0, ["report-signed.pdf"])


def test_a_key_that_stands_twice(folder):
    path = folder / "report.json"
    path.write_bytes(path.read_bytes().replace(b'"verdict":', b'"verdict": "holds", "verdict":', 1))
    write_manifest(folder)
    assert "twice" in rejected(folder)["folder"]


@pytest.mark.usefixtures("verdicts_only")
@pytest.mark.parametrize(("shift", "exit_code"), [(2.0**-24, 3), (1e-3, 1)])
def test_a_violation_that_another_runtime_misses(tmp_path, monkeypatch, shift, exit_code):
    """The float32 nearest to 0.4 exceeds it by 6e-9."""
    spec = write(tmp_path, [([[0.4]], [0])], properties=[{"then": "u <= 0.4"}])
    audit = write_audit(spec, tmp_path / "audit")
    assert recheck(audit.folder)
    loaded, run = load_spec(spec), OnnxRuntime.run
    monkeypatch.setattr("verifier.audit.loading.load_copied_spec", lambda *_: loaded)
    monkeypatch.setattr(
        OnnxRuntime, "run", lambda runtime, points: run(runtime, points) - shift * (points == 1)
    )
    assert (audit.verdict, recheck(audit.folder).exit_code) == ("violated", exit_code)
