"""The plugin as users get it: from a wheel, through its entry point."""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import verifier
from tests.onnx_models import save_dense

ROOT = Path(__file__).parent.parent.parent
SPEC = """\
model: policy.onnx
inputs:
  vm: {range: [0.9, 1.1], unit: pu}
outputs:
  q: {unit: Mvar}
plant:
  next: {vm: 0.5 + 0.5*vm + 0.01*q}
properties:
  - {name: absorbs, when: vm >= 1.05, then: q <= 0}
  - {name: rating, then: q <= 0.3}
  - {name: known fault, then: q >= -0.3, expect: violated}
  - {name: mended fault, then: q <= 5, expect: violated}
  - {name: says nothing, when: vm >= 2, then: q <= 0, expect: violated}
  - {name: droop, then: "slope(q, vm) <= 0"}
  - {name: sensor error, perturb: {vm: 0.001}, then: abs(delta(q)) <= 0.01}
  - {name: stays, invariant: 0.95 <= vm <= 1.05}
"""


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A folder with the wheel alone, which hides the checkout. It borrows the checkout's compiled kernels."""
    wheels, site = tmp_path_factory.mktemp("wheels"), tmp_path_factory.mktemp("site")
    warm_up = tmp_path_factory.mktemp("warm_up")
    (warm_up / "feeder.yaml").write_text(SPEC)
    save_dense(warm_up / "policy.onnx", [([[-4]], [4])])
    for spec in (warm_up / "feeder.yaml", ROOT / "specs" / "pendulum.yaml"):
        verifier.check(spec)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", wheels], cwd=ROOT, check=True
    )
    options = ["--quiet", "--no-deps", "--no-index", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *wheels.iterdir()], check=True)
    for source in (site / "verifier").rglob("*.py"):
        original = ROOT / source.relative_to(site)
        (source.parent / "__pycache__").mkdir(exist_ok=True)
        for kernel in (original.parent / "__pycache__").glob(f"{source.stem}.*.kernel"):
            shutil.copy(kernel, source.parent / "__pycache__")
    return site


@pytest.fixture
def run(installed, pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(installed))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    return lambda *arguments: pytester.runpytest_subprocess(*arguments, timeout=600)


@pytest.fixture
def specs(pytester):
    folder = pytester.mkdir("specs")
    (folder / "feeder.yaml").write_text(SPEC)
    save_dense(folder / "policy.onnx", [([[-4]], [4])])
    save_dense(pytester.path / "gentle.onnx", [([[-2]], [2])])
    return folder


def test_each_property_is_a_test_under_xdist_with_junit_and_a_store(run, specs, pytester):
    result = run("specs", "-n", "2", "--junitxml=report.xml", "--verifier-record", "--strict-markers")
    result.assert_outcomes(passed=4, failed=3, xfailed=1)
    result.stdout.fnmatch_lines(["violated: rating (feeder.yaml:10)", "*at * vm = 0.9 pu", "*q = 0.4* Mvar"])
    result.stdout.fnmatch_lines(["*XPASS(strict)*expect: violated*"])
    result.stdout.fnmatch_lines(["vacuous: says nothing*"])
    assert "Traceback" not in result.stdout.str()
    report = ElementTree.parse(pytester.path / "report.xml")
    cases, models = report.findall(".//testcase"), [*pytester.path.rglob("*.onnx")]
    [digest] = (each.get("value") for each in report.findall(".//property"))
    assert digest in [hashlib.sha256(path.read_bytes()).hexdigest() for path in models]
    assert report.find(".//testcase/properties") is None
    failed = {case.get("name") for case in cases if case.find("failure") is not None}
    assert (len(cases), failed) == (8, {"rating", "mended fault", "says nothing"})
    stored = json.loads((specs / "feeder.counterexamples.json").read_text())["counterexamples"]
    assert [entry["property"] for entry in stored] == ["known fault", "rating"]

    result = run("specs/feeder.yaml::rating")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*replaying a stored counterexample"])


def test_a_candidate_is_swapped_in_and_a_broken_spec_is_an_error(run, specs):
    (specs / "slip.yml").write_text(SPEC.replace("properties", "propertes"))
    result = run("specs", "-k", "rating", "--verifier-model=gentle.onnx", "--continue-on-collection-errors")
    result.assert_outcomes(passed=1, deselected=7, errors=1)
    result.stdout.fnmatch_lines(["verifier: checking the candidate gentle.onnx", "*slip.yml:8: unknown key*"])
    assert run("specs", "--verifier-model=absent.onnx").ret == pytest.ExitCode.USAGE_ERROR


def test_an_unrelated_run_loads_next_to_nothing_and_leaves_other_yaml_alone(run, pytester, installed):
    pytester.makefile(".yaml", training="model: net.onnx\ninputs: [a]\nepochs: 3", broken="{[")
    pytester.makepyfile(f"""
        import sys

        def test_modules(pytestconfig):
            assert pytestconfig.pluginmanager.get_plugin("verifier").__file__.startswith({str(installed)!r})
            ours = {{name.rpartition(".")[2] for name in sys.modules if name.startswith("verifier")}}
            assert ours == {{"verifier", "testing", "plugin", "recognising", "summary"}}
            assert not {{"numpy", "numba", "onnx", "pydantic", "ruamel"}} & set(sys.modules)
    """)
    run().assert_outcomes(passed=1)


def test_the_guide_goes_from_failing_to_passing(run, pytester):
    for folder in ("models", "specs"):
        shutil.copytree(ROOT / folder, pytester.path / folder)
    guide = (ROOT / "docs" / "retraining.md").read_text("utf-8")
    commands = re.findall(
        r"^(?: *(?:- )?run: )?((?:pytest|verifier) .*)", guide.replace("\\\n", " "), re.MULTILINE
    )
    codes = []
    commands.remove("verifier compile")  # `make test` has run it.
    for command in commands:
        program, *arguments = shlex.split(
            command.replace("$CANDIDATE", "models/retraining/mended.onnx"), True
        )
        expected = re.search(r"# exits with (\d)", command)
        # Not in this process, where pytester would unload the modules that a command imports.
        done = (
            run(*arguments)
            if program == "pytest"
            else pytester.run(sys.executable, "-m", program, *arguments)
        )
        codes.append(done.ret)
        assert codes[-1] == (int(expected[1]) if expected else 0), command
    assert 1 in codes
    assert codes[-1] == 0


JOB = "model: net.onnx\ninputs: {image: [1, 784]}\nproperties: {retries: 3}\n"


def test_no_spec_is_skipped_and_each_error_names_the_plugin(run, specs):
    head = SPEC.partition("properties")[0]
    broken = {
        "renamed.yaml": SPEC.replace("properties", "requirements"),
        "empty.yml": f"{head}properties: []",
        "absent.YAML": head,
        "unclosed.yaml": SPEC.replace("1.1]", "1.1"),
    }
    for name, text in broken.items():
        (specs / name).write_text(text)
    (specs / "blank.yaml").touch()
    (specs / "moved.yaml").symlink_to("nowhere.yaml")
    result = run("specs", "-k", "absorbs")
    result.assert_outcomes(errors=len(broken), deselected=7)
    assert result.stdout.str().count("`-p no:verifier` turns it off") == len(broken)
    assert "Traceback" not in result.stdout.str()
    result.stdout.fnmatch_lines(["verifier: not checked*blank.yaml", "*broken link*moved.yaml"])


def test_other_files_do_not_stop_a_run_but_an_unchecked_candidate_does(run, specs, pytester):
    (pytester.mkdir("config") / "job.yaml").write_text(JOB)
    (pytester.path / "config" / "export.yaml").write_text(JOB.partition("properties")[0])
    (pytester.mkdir("audit") / "report.schema.json").write_text("{}")
    (pytester.mkdir("audit/spec") / "feeder.yaml").write_text(SPEC)
    pytester.makepyfile("def test_other(): pass")
    result = run("-n", "1", "-k", "other", "-W", "error::pytest.PytestCollectionWarning")
    assert result.ret == pytest.ExitCode.OK
    result.stdout.fnmatch_lines(["verifier: not checked*export.yaml*"])
    assert "job.yaml" not in result.stdout.str()

    result = run("-k", "other", "--verifier-model=gentle.onnx")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["*no property was checked*"])


def test_a_named_file_is_a_spec_unless_another_plugin_takes_it(run, pytester):
    pytester.makefile(".yaml", job="model: bert\ninputs: [text]")
    run("job.yaml").assert_outcomes(errors=1)
    pytester.makeconftest("""
        import pytest

        class Step(pytest.Item):
            def runtest(self): pass

        class Job(pytest.File):
            def collect(self): yield Step.from_parent(self, name="step")

        def pytest_collect_file(file_path, parent):
            return Job.from_parent(parent, path=file_path) if file_path.suffix == ".yaml" else None
    """)
    run("job.yaml").assert_outcomes(passed=1)
