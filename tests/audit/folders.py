"""The audited spec, and ways to forge an audit."""

import html
import json
import re
import time
from contextlib import contextmanager

import pytest

from tests.onnx_models import save_dense
from verifier.audit.auditing import write_audit, write_reports
from verifier.audit.rechecking import recheck
from verifier.audit.scope import scope_of
from verifier.core.audit.files import sha256_of
from verifier.runtime.clock import clock
from verifier.spec.load import load_spec

AWKWARD = "<script>alert(1)</script> #panic() $x$ *b* ]"

SPEC = {
    "name": AWKWARD,
    "model": "../models/policy.onnx",
    "inputs": {"x": {"range": [-1, 1], "unit": "<b>#h(1fr)"}, "w": [0, 1]},
    "outputs": {"u": {"unit": "MW"}},
    "plant": {"disturbances": {"d": [-0.01, 0.01]}, "next": {"x": "x + 0.5*u + d"}},
    "properties": [
        {"name": AWKWARD, "when": "x >= 0.5", "then": "u <= -0.25"},
        {"name": "band", "then": "-1.25 <= u <= 0.75"},
        {"name": "slope", "then": "-1.5 <= slope(u, x) <= -0.25"},
        {"name": "sensor", "perturb": {"x": [-0.1, 0.1]}, "then": "abs(delta(u)) <= 0.15"},
        {"name": "for ever", "invariant": "-0.5 <= x <= 0.5"},
        {"name": "settles", "from": "0.4 <= x <= 0.5", "within": 3, "reach": "x <= 0.2"},
        {"name": "settles late", "from": "0.8 <= x <= 0.9", "within": 6, "reach": "x <= 0.1"},
        {"name": "no jump", "max_jump": {"u": 0.1}},
        {"name": "never", "when": "u >= 0.75", "then": "w <= 0"},
        {"name": "too tight", "then": "u >= -0.9"},
        {"name": "too steep", "then": "slope(u, x) >= -0.75"},
        {"name": "too jumpy", "perturb": {"x": [-0.1, 0.1]}, "then": "abs(delta(u)) <= 0.08"},
        {"name": "too slow", "from": "x >= 0.9", "within": 2, "reach": "x <= 0.1"},
    ],
}


def save_model(path, gain=-1.0):
    """u = -x above zero and -x/2 below. The third unit makes w matter a little where both are large."""
    path.parent.mkdir(exist_ok=True)
    return save_dense(path, [([[1, 0], [-1, 0], [1, 1]], [0, 0, -1.5]), ([[gain, 0.5, -0.125]], [0])])


@contextmanager
def unhurried():
    """Searches take turns by the clock, which a busy machine must not decide."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "now", lambda: time.monotonic() / 50)
        yield


def audit_unhurried(home, folder, jobs):
    with unhurried():
        return write_audit(home / "specs" / "spec.yaml", folder, trace=home / "log.csv", jobs=jobs)


@contextmanager
def forging(folder):
    """Gives the report to edit, and then makes every hash and both documents agree with the folder."""
    report = json.loads((folder / "report.json").read_text("utf-8"))
    yield report, {finding["name"]: finding for finding in report["properties"]}
    identity = report["identity"]
    for file in (identity["spec"], identity["model"]):
        file["sha256"] = sha256_of(folder / file["path"])
    spec = load_spec(folder / identity["spec"]["path"], folder / identity["model"]["path"])
    report["scope"] = scope_of(spec).model_dump(mode="json")
    write_reports(json.dumps(report).encode(), folder)


def page_text(folder):
    """What report.html says, on one line."""
    page = (folder / "report.html").read_text("utf-8")
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page.partition("<body>")[2])).split())


def rejected(folder):
    result = recheck(folder)
    assert result.exit_code == 1
    return {item.name: item.text for item in (*result.properties, *result.files) if item.status == "rejected"}
