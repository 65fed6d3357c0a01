"""One audit with every kind of property, around a model whose answers can be worked out by hand."""

import json
import shutil

import pytest

from tests.audit.folders import SPEC, audit_unhurried, save_model
from verifier.audit import sections
from verifier.core.audit.record import Skipped


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("audited")
    save_model(home / "models" / "policy.onnx")
    (home / "specs").mkdir()
    (home / "specs" / "spec.yaml").write_text(json.dumps(SPEC, indent=1), "utf-8")
    (home / "log.csv").write_text("x,w,u\n0,0,0\n0.1,0.5,-0.1\n0.99,0.9,-1.2\n-0.5,1,0.25\n7,0,0\n")
    return audit_unhurried(home, home / "audit", jobs=2)


@pytest.fixture
def folder(original, tmp_path):
    """A copy, far from the files that were audited."""
    return shutil.copytree(original.folder, tmp_path / "moved")


@pytest.fixture
def verdicts_only(monkeypatch):
    """Leaves out the parts that only describe, which take most of a small audit's time."""
    monkeypatch.setattr(sections, "attempted", lambda *_: Skipped(skipped_because="not asked for"))
