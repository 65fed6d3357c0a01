"""What an audit finds, and what its folder is like."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import onnx
import pytest

import verifier
from tests.audit.folders import AWKWARD, SPEC, audit_unhurried, page_text, save_model
from tests.dynamics import IDENTITY, write
from tests.onnx_models import random_layers
from verifier.audit import auditing, certifying, sections
from verifier.cli import main
from verifier.core.audit.files import files_in
from verifier.core.audit.record import Skipped, schema_text
from verifier.runtime.budget import Budget

ROOT = Path(__file__).parents[2]
SEARCHES = (
    "verifier.prover",
    "verifier.regions",
    "verifier.surrogate",
    "scipy.optimize",
    "highspy",
    "z3",
    "pysmt",
    "cvc5",
)


@pytest.fixture
def small(tmp_path, verdicts_only):
    save_model(tmp_path / "policy.onnx")
    return write(tmp_path, None, inputs=SPEC["inputs"], properties=[{"then": "u <= 0.75"}])


def test_every_kind_of_verdict_has_its_evidence(original):
    found = {finding.name: finding for finding in original.report.properties}
    assert [finding.verdict.value for finding in found.values()] == ["holds"] * 8 + ["vacuous"] + [
        "violated"
    ] * 4
    arguments = [finding.evidence.proof.argument for finding in found.values() if finding.verdict == "holds"]
    assert arguments[1:] == [
        "direct",
        "slopes",
        "perturbation",
        "induction",
        "unrolling",
        "tube",
        "continuity",
    ]
    assert not original.report.uncovered
    assert original.exit_code == 1


@pytest.mark.parametrize(
    ("name", "true"),
    [(AWKWARD, 0.25), ("band", 0.1875), ("slope", 0.25), ("sensor", 0.0375), ("for ever", 0.115)],
)
def test_a_proved_margin_is_true_and_useful(original, name, true):
    [finding] = [finding for finding in original.report.properties if finding.name == name]
    assert 0.4 * true < float(finding.margin.proved) <= true


def test_a_margin_that_is_hard_to_prove_gives_way_by_work_and_not_by_time(tmp_path, monkeypatch):
    layers, inputs = random_layers([5, 32, 32, 1], seed=1), {"a, b, c, d, e": [-1, 1]}
    reached = verifier.bounds(write(tmp_path, layers, inputs=inputs, properties=[])).outputs["u"].max.reached
    spec = verifier.load_spec(
        write(tmp_path, layers, inputs=inputs, properties=[{"then": f"u <= {reached + 0.2}"}])
    )
    [prop], [result] = spec.properties, verifier.check(spec).properties

    def bundle(jobs):
        return certifying.make_evidence(spec, prop, result, "proof", Budget.start(jobs=jobs))

    unhurried = float(bundle(1).evidence.proof.margin)
    monkeypatch.setattr(certifying, "_TRY_BOXES", (4, 4))
    monkeypatch.setattr(certifying, "_FIRST_TRY_SUBPROBLEMS", 2)
    assert bundle(1) == bundle(3)
    assert 0 < float(bundle(1).evidence.proof.margin) <= unhurried / 2 < 0.1


def test_the_descriptive_parts(original):
    report = original.report
    assert (report.trace.rows, report.trace.rows_outside, report.trace.outside) == (5, 1, {"x": 1})
    [span] = report.ranges.outputs
    assert span.proved[0] <= -1.0625 <= span.reached[0] < -1
    assert 0.45 < span.reached[1] <= 0.5 <= span.proved[1]
    assert (report.regions.regions, report.regions.edges) == (3, 2)
    gains = [region.laws["u"].gains for region in report.regions.main]
    assert {"x": -1, "w": 0} in gains
    assert {"x": -0.5, "w": 0} in gains
    [deviation] = report.surrogate.deviations
    assert deviation.sampled_rms < deviation.reached <= deviation.bound
    [tight] = [finding for finding in report.properties if finding.name == "too tight"]
    x, w = tight.counterexample["inputs"].values()
    gaps = [max(abs(x - a) / 2, abs(w - b)) for a, b in [(0, 0), (0.1, 0.5), (0.99, 0.9), (-0.5, 1)]]
    assert (tight.nearness.distance, tight.nearness.failing_rows) == (pytest.approx(min(gaps)), 1)
    assert tight.nearness.line == 4


def test_the_folder_has_true_copies_hashes_and_schema(original):
    folder, home = original.folder, original.folder.parent
    copies = {
        "spec/spec.yaml": "specs/spec.yaml",
        "model/policy.onnx": "models/policy.onnx",
        "trace/log.csv": "log.csv",
    }
    for copy, source in copies.items():
        assert (folder / copy).read_bytes() == (home / source).read_bytes()
    hashes = json.loads((folder / "manifest.json").read_text())["sha256"]
    assert hashes == {
        name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in files_in(folder)
    }
    report, schema = (
        json.loads((folder / name).read_bytes()) for name in ("report.json", "report.schema.json")
    )
    jsonschema.validate(report, schema)
    assert (ROOT / "verifier" / "audit" / "report.schema.json").read_text("utf-8") == schema_text()


def test_the_recheck_needs_only_the_folder_and_loads_no_search(folder):
    code = "import sys, verifier.cli; code = verifier.cli.main(['recheck', '.']); print(code, *sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=True)
    status, *modules = run.stdout.splitlines()[-1].split()
    assert status == "0"
    assert "verifier.core.certificate.compiled.steps" in modules
    assert [name for name in modules if name.startswith(SEARCHES)] == []


def test_the_same_inputs_give_the_same_content(original, tmp_path):
    again = audit_unhurried(original.folder.parent, tmp_path / "again", jobs=1)

    def timeless(result):
        times = {"seconds": True, "identity": {"created"}, "properties": {"__all__": {"seconds"}}}
        names = set(files_in(result.folder)) - {"report.json", "report.html", "report.pdf"}
        return result.report.model_dump(exclude=times), {
            name: (result.folder / name).read_bytes() for name in names
        }

    assert timeless(again) == timeless(original)


def test_an_earlier_audit_is_replaced_only_when_asked(small, tmp_path, capsys):
    folder = tmp_path / "new" / "audit"
    command = ["audit", str(small), "-o", str(folder)]
    assert main(command) == 0
    assert str(folder / "report.html") in capsys.readouterr().out
    assert main(command) == 2
    assert "--force" in capsys.readouterr().err
    assert main([*command, "--force", "--json", "--seed", "1"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads((folder / "report.json").read_bytes())
    for name in ("signed.pdf", "report.pdf"):
        (folder / name).write_text("signed")
        assert main([*command, "--force"]) == 2
        assert (folder / name).read_text() == "signed"
        (folder / name).unlink()


def test_no_other_folder_or_file_is_replaced(small, tmp_path, folder):
    before = files_in(tmp_path)
    for target in (tmp_path, small, small / "below"):
        assert main(["audit", str(small), "-o", str(target), "--force"]) == 2
    arguments = [
        "audit",
        str(small),
        "--model",
        str(folder / "model" / "policy.onnx"),
        "-o",
        str(folder),
        "--force",
    ]
    assert main(arguments) == 2
    assert files_in(tmp_path) == before


def test_a_failure_leaves_the_earlier_audit_whole(small, tmp_path, folder, monkeypatch):
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr(auditing, "write_manifest", lambda _: 1 / 0)
    assert main(["audit", str(small), "-o", str(folder), "--force"]) == 4
    assert sorted(tmp_path.rglob("*")) == before


def test_another_model_with_external_weights(small, tmp_path):
    model = onnx.load(save_model(tmp_path / "other" / "big.onnx", gain=-2.0))
    onnx.save(
        model,
        tmp_path / "other" / "big.onnx",
        save_as_external_data=True,
        location="w.data",
        size_threshold=0,
    )
    result = verifier.write_audit(small, tmp_path / "audit", model=tmp_path / "other" / "big.onnx")
    assert [file.path for file in result.report.identity.weights] == ["model/w.data"]
    shutil.rmtree(tmp_path / "other")
    assert verifier.recheck(tmp_path / "audit")


@pytest.mark.parametrize("held", ["the spec's own model", "a link to the model"])
def test_a_folder_that_holds_what_the_spec_reads_is_kept(small, tmp_path, folder, held):
    other = tmp_path / "policy.onnx"
    if held == "a link to the model":
        (folder / "model" / "policy.onnx").unlink()
        (folder / "model" / "policy.onnx").symlink_to(other)
    write(
        tmp_path,
        None,
        model="moved/model/policy.onnx",
        inputs=SPEC["inputs"],
        properties=[{"then": "u <= 1"}],
    )
    with pytest.raises(verifier.BadInputError, match="holds an input"):
        verifier.write_audit(small, folder, model=other, force=True)


def test_rows_that_break_a_nonlinear_assumption_are_outside(small, tmp_path):
    write(tmp_path, None, inputs=SPEC["inputs"], assume=["x**2 + w**2 <= 1"], properties=[{"then": "u <= 1"}])
    (tmp_path / "log.csv").write_text("x,w\n0,0\n0.6,0.8\n0.9,0.9\n-2,0\n")
    result = verifier.write_audit(small, tmp_path / "audit", trace=tmp_path / "log.csv")
    assert result.report.trace.rows_outside == 2
    assert verifier.recheck(result.folder)


def test_a_section_that_fails_leaves_no_file(tmp_path, monkeypatch):
    def failing(spec, folder, budget):
        (folder / "surrogate.json").write_text("{}")
        raise MemoryError

    monkeypatch.setattr(sections, "surrogate", failing)
    spec = write(tmp_path, IDENTITY, properties=[{"then": "u <= 2"}])
    assert verifier.recheck(verifier.write_audit(spec, tmp_path / "audit", jobs=1).folder)


def test_verdicts_without_a_certificate_are_labelled(small, tmp_path):
    write(tmp_path, None, inputs=SPEC["inputs"], properties=[{"max_cosine_distance": 1.9}])
    result = verifier.write_audit(small, tmp_path / "audit")
    assert (result.verdict, result.exit_code, verifier.recheck(result.folder).exit_code) == ("holds", 3, 3)
    assert "1 without a certificate" in (result.folder / "report.html").read_text("utf-8")


def test_without_time_the_audit_still_ends_and_claims_nothing(tmp_path):
    inputs = {"a, b, c, d": [-1, 1]}
    spec = write(
        tmp_path, random_layers([4, 16, 16, 1], seed=0), inputs=inputs, properties=[{"then": "u <= 9"}]
    )
    result = verifier.write_audit(spec, tmp_path / "audit", timeout=0)
    assert (result.exit_code, verifier.recheck(result.folder).exit_code) == (3, 3)
    assert isinstance(result.report.regions, Skipped)


def test_a_smooth_network_has_no_regions_and_the_audit_goes_on(tmp_path):
    claims = [{"then": "abs(u) <= 0.8"}]
    spec = write(tmp_path, [([[1]], [0]), ([[1]], [0]), ([[1]], [0])], "Tanh", properties=claims)
    result = verifier.write_audit(spec, tmp_path / "audit")
    assert result
    assert verifier.recheck(result.folder)
    assert "the policy is smooth and has no regions" in result.report.regions.incomplete_because
    assert "Only a part of the states was examined" in page_text(result.folder)
    assert result.report.surrogate.deviations


def test_a_tree_is_certified_leaf_by_leaf(tmp_path, verdicts_only):
    tree = ROOT / "models" / "heat_pump" / "tree.json"
    result = verifier.write_audit(ROOT / "specs" / "heat_pump.yaml", tmp_path / "audit", model=tree)
    assert result
    assert {finding.evidence.proof.argument for finding in result.report.properties} == {"leaves"}
    assert verifier.recheck(result.folder)


def test_what_is_not_an_audit_is_bad_input(folder, tmp_path, capsys):
    assert main(["recheck", str(tmp_path)]) == 2
    (folder / "manifest.json").write_text('{"format": 3, "sha256": {}}')
    assert main(["recheck", str(folder)]) == 2
    assert "format 3" in capsys.readouterr().err
