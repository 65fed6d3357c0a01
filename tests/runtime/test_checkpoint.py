"""A job that is killed goes on to the same result, and no file is taken for what it is not."""

import pickle
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import verifier
from tests.onnx_models import random_layers, save_dense
from tests.queries import at_least, cube, dense_network
from tests.runtime.hard import hard_query, write_hard_spec
from verifier.cli import main
from verifier.core.query.formula import TRUE
from verifier.prover.branching.worker import SearchWorker
from verifier.prover.problem import proof_problem
from verifier.prover.recording import certify
from verifier.runtime import checkpoint
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.checkpoint import opened
from verifier.runtime.digests import digest
from verifier.runtime.errors import BadInputError

ROOT = Path(__file__).parents[2]
KILLED_WHILE_SAVING = """
import os, pathlib, signal, sys
from tests.runtime.hard import hard_query
from verifier.runtime.budget import Budget
from verifier.prover.recording import certify
from verifier.runtime import checkpoint, resuming

resuming._SAVING_SECONDS, resuming._SAVING_SHARE = (0.01, 0.01), 0.5
commit, commits = checkpoint.Journal.commit, []

def commit_or_die(journal, state):
    if len(commits) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    commits.append(commit(journal, state))

checkpoint.Journal.commit = commit_or_die
with checkpoint.opened(pathlib.Path(sys.argv[1]), {}) as saved:
    certify(hard_query(sys.argv[2]), Budget(jobs=2, checkpoint=saved))
"""


@pytest.fixture
def boxes(monkeypatch):
    """Those of each turn in this process."""
    counts, advance = [], SearchWorker.advance

    def counted(prover):
        report = advance(prover)
        counts.append(report.boxes)
        return report

    monkeypatch.setattr(SearchWorker, "advance", counted)
    return counts


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    verifier.check(write_hard_spec(folder), checkpoint=folder / "saved")
    return folder


@pytest.fixture
def folder(finished, tmp_path, monkeypatch):
    shutil.copytree(finished, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGKILL")
def test_a_killed_proof_goes_on_to_the_same_certificate(tmp_path, boxes):
    query = hard_query()
    boxes.clear()
    expected, whole = certify(query, Budget()).certificate, sum(boxes)
    arguments = tmp_path / "saved", str(query.then.offset)
    child = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, *arguments], cwd=ROOT)
    assert child.returncode == -signal.SIGKILL
    efforts = []
    for _ in range(2):
        boxes.clear()
        with opened(tmp_path / "saved", {}) as saved:
            assert certify(query, Budget(checkpoint=saved)).certificate == expected
        efforts.append(sum(boxes))
    assert efforts[1] < efforts[0] < whole


def test_saved_work_counts_as_effort_so_that_a_resumed_audit_chooses_alike(tmp_path):
    efforts = Effort(np.inf), Effort(np.inf)
    for effort in efforts:
        with opened(tmp_path / "saved", {}) as saved:
            certify(hard_query(), Budget(checkpoint=saved).within(effort))
    assert efforts[0].used == efforts[1].used > 0


def test_runs_that_are_each_too_short_add_up(folder, monkeypatch):
    advance, turns = SearchWorker.advance, []

    def interrupted_soon(prover):
        turns.append(prover)
        if len(turns) % 12 == 0:
            signal.raise_signal(signal.SIGINT)
        return advance(prover)

    monkeypatch.setattr(SearchWorker, "advance", interrupted_soon)
    spec = verifier.load_spec("spec.yaml")
    spec, verdicts = replace(spec, properties=spec.properties[:1]), []
    while verifier.Verdict.HOLDS not in verdicts and len(verdicts) < 200:
        turns.clear()
        verdicts.append(verifier.check(spec, jobs=1, checkpoint="new").verdict)
    assert verdicts[-2:] == [verifier.Verdict.UNKNOWN, verifier.Verdict.HOLDS]


def test_a_new_checkpoint_does_not_claim_to_resume(tmp_path, caplog):
    for messages in ([], [f"Resuming from {tmp_path / 'fresh'}."]):
        with opened(tmp_path / "fresh", {}) as checkpoint:
            checkpoint.journal("job").commit({})
            assert checkpoint.journal("job").state is not None
        assert caplog.messages == messages


def test_a_moved_and_reformatted_spec_resumes(folder, capsys):
    spec = Path("spec.yaml")
    spec.write_bytes(b"\xef\xbb\xbf# Reviewed\r\n" + spec.read_bytes().replace(b"\n", b"\r\n"))
    spec.write_bytes(spec.read_bytes().replace(b" <= ", b"<="))
    assert main(["check", "spec.yaml", "--checkpoint", "saved"]) == 1
    assert "Resuming from saved." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("y0 <= ", "y0 < "),
        ("x4: [-2, 2]", "x4: [-2, 2.000000000000000000000001]"),
        ("x4: [-2, 2]", "x4: {range: [-2, 2], normalize: {mean: 1, std: 2}}"),
        ("inputs:", "arithmetic: real\ninputs:"),
        ("inputs:", "assume: [abs(x0) >= 1]\ninputs:"),
    ],
)
def test_another_spec_is_refused(folder, capsys, old, new):
    spec, before = Path("spec.yaml"), Path("saved").read_bytes()
    spec.write_text(spec.read_text().replace(old, new))
    assert main(["check", "spec.yaml", "--checkpoint", "saved"]) == 2
    assert "saved: this checkpoint is from another spec" in capsys.readouterr().err
    assert Path("saved").read_bytes() == before


@pytest.mark.parametrize("command", ["check", "bounds", "regions", "graph"])
def test_a_model_that_differs_in_one_bit_is_refused(folder, capsys, command):
    layers = random_layers([5, 40, 40, 40, 1], 3)
    layers[1][0][7, 7] = np.nextafter(np.float32(layers[1][0][7, 7]), np.float32(9))
    save_dense(Path("policy.onnx"), layers)
    assert main([command, "spec.yaml", "--checkpoint", "saved"]) == 2
    assert "this checkpoint is from another model" in capsys.readouterr().err


def test_another_version_is_refused(folder, monkeypatch):
    monkeypatch.setattr(checkpoint, "code_digest", lambda: "other")
    with pytest.raises(BadInputError, match="another version of verifier"):
        verifier.check("spec.yaml", checkpoint="saved")


@pytest.mark.parametrize("name", ["spec.yaml", "policy.onnx", "other.db", "one byte"])
def test_other_files_are_left_as_they_are(folder, name):
    with closing(sqlite3.connect("other.db")) as database:
        database.execute("CREATE TABLE readings (value)")
    Path("one byte").write_bytes(b"1")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(BadInputError, match="not a checkpoint"):
        verifier.check("spec.yaml", checkpoint=name)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("name", ["new", "saved", "spec.yaml"])
@pytest.mark.parametrize("ending", ["-journal", "-wal"])
def test_files_that_sqlite_would_take_for_its_own_are_kept(folder, name, ending):
    Path(name + ending).write_text(notes := "Monday: tap changer stuck\n" * 50)
    with pytest.raises(BadInputError, match="would be lost"):
        verifier.check("spec.yaml", checkpoint=name)
    assert Path(name + ending).read_text() == notes


@pytest.mark.parametrize("name", [".", "absent/saved", "", "loop"])
def test_a_place_that_cannot_hold_one_is_named(folder, name):
    if name == "loop":
        Path(name).symlink_to(name)
    with pytest.raises(BadInputError, match="cannot keep a checkpoint here"):
        verifier.check("spec.yaml", checkpoint=name)


@pytest.mark.parametrize("run", ["first", "second"])
def test_a_result_never_replaces_a_checkpoint(folder, capsys, run):
    if run == "second":
        shutil.copy("saved", "out.xml")
    assert main(["check", "spec.yaml", "--checkpoint", "out.xml", "--junit", "out.xml"]) == 2
    assert "this file is a checkpoint" in capsys.readouterr().err
    assert checkpoint.is_checkpoint(Path("out.xml")) if run == "second" else not Path("out.xml").exists()


def test_two_runs_cannot_share_one(folder):
    with opened(Path("saved"), {}), pytest.raises(BadInputError, match="another run is using"):
        verifier.check("spec.yaml", checkpoint="saved")


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    path, piece, state = tmp_path / "saved", {"a": np.arange(700.0)}, {"b": np.arange(90)}
    with opened(path, {"model": "m"}) as saved:
        journal = saved.journal("job")
        journal.add(piece)
        journal.commit(state)
    whole, refusals = path.read_bytes(), 0
    for place in range(0, len(whole), 29):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :])
        try:
            with opened(path, {"model": "m"}) as saved:
                journal = saved.journal("job")
                pieces = list(journal.records())
        except BadInputError:
            refusals += 1
            continue
        if journal.state is not None:
            assert np.array_equal(journal.state["b"], state["b"])
            assert [own["a"].tolist() for own in pieces] == [piece["a"].tolist()]
    assert refusals > 200


def test_a_second_journal_of_a_job_silences_the_first(tmp_path):
    with opened(tmp_path / "saved", {}) as saved:
        first, second = saved.journal("job"), saved.journal("job")
        for number, journal in enumerate((second, first)):
            journal.add({"from": np.array(number)})
            journal.commit({})
        assert [piece["from"] for piece in saved.journal("job").records()] == [0]


def test_problems_that_floats_cannot_tell_apart_have_other_digests():
    x, y = dense_network([2, 4, 1])
    limits = Fraction(1, 10), Fraction(1, 10), Fraction(1, 10) + Fraction(1, 10**40)
    problems = [proof_problem(x, cube(2), at_least(y, limit), TRUE, False) for limit in limits]
    assert np.array_equal(problems[0].layers.output.coefficients, problems[2].layers.output.coefficients)
    assert digest(problems[0]) == digest(problems[1]) != digest(problems[2])
    sent = pickle.loads(pickle.dumps(problems[2]))
    assert np.array_equal(sent.layers.output.exact_coefficients, problems[2].layers.output.exact_coefficients)
    assert digest(sent) == digest(problems[2])
