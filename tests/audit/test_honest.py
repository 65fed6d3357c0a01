"""Every audit that `audit` writes is confirmed, by a recheck that shares nothing with it."""

import json
import random
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

import verifier
from tests.dynamics import write
from tests.onnx_models import random_layers, save_dense
from tests.surrogate.teachers import stump
from verifier.audit import sections, tasks
from verifier.core.audit.record import Skipped
from verifier.core.network.tree import Port
from verifier.surrogate.export import save_tree

CASES = 16
TERMS = ["u", "abs(u)", "abs(u - a)", "max(u, b)", "min(abs(u), 0.5)", "abs(a)", "abs(abs(u) - 0.25)"]

RECHECK = """
import json, sys
from verifier.audit import documents, rechecking
documents.html = lambda *_: b''
rechecking._PART_CERTIFICATES = 1
results = []
for folder in sys.argv[1:]:
    if len(results) == len(sys.argv[1:]) - 4:
        documents.pdf = documents.html
    results.append(rechecking.recheck(folder, jobs=1).to_json())
print(json.dumps(results))
"""
"""Each certificate is a part of its own, so no query can rely on an earlier one having been made.

The pages cannot be made again, so they are read as another release would read them. So are the last four
PDFs, one for each kind of model."""


def random_claims(rng, is_continuous):
    """One term comes back in several formulas. Most limits are generous, and some are broken."""
    term, other = rng.sample(TERMS, 2)

    def limit():
        return rng.choice([9, 9, 7.5, 0.05])

    props = [
        {"when": f"{term} >= {rng.choice([-1, 0.1, 50])}", "then": f"{term} <= {limit()}"},
        {"when": f"{other} <= 8 or {term} >= 1", "then": f"{term} + {other} <= {limit()} and {term} >= -9"},
        {"when": f"{term} <= 9", "perturb": {"a": [-0.1, 0.2]}, "then": f"abs(delta(u)) <= {limit()}"},
        {"from": "abs(a) <= 0.2", "invariant": f"abs(a) <= {rng.choice([0.8, 0.9])}"},
        {
            "from": "abs(a) <= 0.5",
            "steps": rng.choice([2, 5]),
            "always": f"abs(a) <= {rng.choice([0.9, 0.5])}",
        },
        {"from": "abs(a) >= 0.8", "within": 2, "reach": f"abs(a) <= {rng.choice([0.6, 0.1])}"},
    ]
    if is_continuous:
        props += [
            {"when": f"{term} <= 9", "then": f"abs(slope(u, a)) <= {limit()} and {term} <= {limit()}"},
            {"then": f"slope(u, a) <= -20 or {term} <= {limit()}"},
            {"max_jump": {"u": 0.1}},
        ]
    return [{"name": f"claim {k}", **keys} for k, keys in enumerate(rng.sample(props, 4))]


def random_spec(home, seed):
    rng, kind = random.Random(seed), ["relu", "squashed", "tree", "actions"][seed % 4]
    output = {"squash": "tanh", "clip": [-0.7, 0.9]} if kind == "squashed" else {}
    if kind == "tree":
        actions = Fraction(-1, 10), Fraction(2, 5)
        save_tree(stump(0, *actions, output=Port("u", "", actions)), home / "policy.json")
    elif kind == "actions":
        output = {"argmax": [-0.5, 0, 0.25]}
        save_dense(home / "policy.onnx", random_layers([2, 3, 3], seed))
    else:
        dtype = rng.choice([np.float32, np.float64])
        save_dense(home / "policy.onnx", random_layers([2, rng.choice([2, 4]), 1], seed), dtype=dtype)
    rows = [f"{rng.uniform(-1.1, 1.1)},{rng.uniform(-1, 1)}" for _ in range(8)]
    (home / "log.csv").write_text("\n".join(["a,b", *rows]))
    return write(
        home,
        None,
        model="policy.json" if kind == "tree" else "policy.onnx",
        arithmetic=["deployed", "real"][seed // 4 % 2],
        inputs={"a, b": [-1, 1]},
        outputs={"u": output},
        assume=rng.choice([[], ["a + b <= 1.5"], ["abs(u) <= 8"]]),
        plant={"next": {"a": "0.5*a + 0.05*min(abs(u), 2)", "b": "0.5*b"}},
        properties=random_claims(rng, kind in ("relu", "squashed")),
    )


def test_random_audits_are_confirmed(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "property_figure", lambda *_: None)
    for module, name in ((tasks, "regions"), (sections, "surrogate")):
        monkeypatch.setattr(module, name, lambda *_: Skipped(skipped_because="not asked for"))
    audits = []
    for seed in range(CASES):
        (home := tmp_path / str(seed)).mkdir()
        spec, trace = random_spec(home, seed), home / "log.csv" if seed % 3 else None
        audits.append(verifier.write_audit(spec, home / "audit", trace=trace, jobs=1))
    command = [sys.executable, "-c", RECHECK, *(audit.folder for audit in audits)]
    results = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    seen = set()
    for audit, result in zip(audits, results, strict=True):
        assert {item["status"] for item in result["files"]} == {"confirmed"}, (audit.folder, result["files"])
        assert None not in audit.report.ranges.outputs[0].proved
        findings = zip(audit.report.scope.claims, audit.report.properties, result["properties"], strict=True)
        for claim, finding, outcome in findings:
            has_evidence = finding.evidence.missing_because is None
            assert outcome["status"] == ("confirmed" if has_evidence else "not covered"), (
                audit.folder,
                outcome,
            )
            seen |= {(claim.kind, finding.verdict.value)} if has_evidence else set()
    kinds = "point", "slope", "perturbation", "loop"
    assert seen >= {(kind, verdict) for kind in kinds for verdict in ("holds", "violated")}


@pytest.mark.usefixtures("verdicts_only")
@pytest.mark.parametrize(
    "prop",
    [
        {"when": "abs(u) >= 0.2", "then": "abs(u) <= 1"},
        {"from": "abs(x) <= 0.2", "invariant": "abs(x) <= 0.8"},
    ],
)
def test_a_term_that_stands_in_two_formulas(tmp_path, prop):
    spec = write(tmp_path, [([[-0.5]], [0])], plant={"next": {"x": "x + u"}}, properties=[prop])
    assert verifier.write_audit(spec, tmp_path / "audit")
    assert verifier.recheck(tmp_path / "audit")
