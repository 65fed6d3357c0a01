"""Every writer of files against every kind of file that it could destroy."""

import io
import os
import shlex
import shutil
import signal
import sys
from contextlib import chdir
from pathlib import Path

import onnx
import pytest
from matplotlib.figure import Figure

import verifier
from tests.onnx_models import save_dense
from verifier.checking import store
from verifier.cli import main
from verifier.outputs.file_kinds import FileKind, Recognised, recognise

SPEC = """\
model: policy.onnx
inputs: {a: [-1, 1], b: [0, 2]}
outputs: [p]
plant: {next: {a: a + 0.5}}
properties:
  - {name: small, then: p <= 0.5}
  - {name: stays, from: a == 0, always: a <= 0.7, steps: 2}
"""
DISTILL = "distill spec.yaml --nodes 1 --samples 200 --no-refine --gap 1 -o"
WRITERS = {
    **{f"tree.{end}": (DISTILL, "tree") for end in ("json", "onnx", "c", "st", "txt", "svg", "png", "pdf")},
    **{f"regions.{end}": ("regions spec.yaml -o", "regions") for end in ("txt", "dot", "json")},
    **{f"graph.{end}": ("graph spec.yaml -o", "graph") for end in ("json", "graphml")},
    **{f"outline.{end}": ("regions spec.yaml -o", "picture") for end in ("svg", "png")},
    **{f"map.{end}": ("graph spec.yaml --view map -o", "picture") for end in ("svg", "png")},
    "page.html": ("graph spec.yaml -o", "picture"),
    **{f"plot.{end}": ("check spec.yaml --plot", "plot") for end in ("svg", "png")},
    "junit.xml": ("check spec.yaml --junit", "junit"),
    "script.smt2": ("smtlib spec.yaml -o", "script"),
    "starter.yaml": ("init policy.onnx -o", None),
}
"""By the name of a file: the command that writes it, and its kind."""
PARTIAL = [name for name, (_, kind) in WRITERS.items() if kind in ("regions", "graph", "picture", "plot")]


def run(name, target, more=""):
    return main([*shlex.split(WRITERS[name][0]), str(target), *shlex.split(more)])


def save_policy(name):
    """With its weights in a file whose name cannot be guessed from the model's."""
    save_dense(Path(f"{name}.onnx"), [([[1, 0], [-1, 0], [0, 1]], [0, 0, -1]), ([[1, 1, 1]], [0])])
    options = {"save_as_external_data": True, "location": f"{name}_weights", "size_threshold": 0}
    onnx.save(onnx.load(f"{name}.onnx"), f"{name}.onnx", **options)


def foreign_picture(kind):
    figure = Figure((9, 6.8))
    figure.add_subplot().plot([0, 1], [1, 3])
    figure.savefig(content := io.BytesIO(), format=kind, dpi=150)
    return content.getvalue()


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """A folder with a spec, its inputs, one result of each writer, and files that are not ours."""
    with chdir(folder := tmp_path_factory.mktemp("earlier")):
        save_policy("policy")
        save_policy("candidate")
        Path("spec.yaml").write_text(SPEC)
        Path("trace.csv").write_text("a,b\n" + "".join(f"{i / 20},{i / 10}\n" for i in range(20)))
        assert main(shlex.split(DISTILL + " -o ".join(f" {n}" for n in WRITERS if n[:5] == "tree."))) == 1
        for name in WRITERS:
            assert Path(name).exists() or run(name, name) in (0, 1, 3)
        assert main(["check", "spec.yaml", "--record", "--checkpoint", "run.db"]) == 1
        edited = onnx.load("tree.onnx")
        edited.graph.node.append(onnx.helper.make_node("Neg", [edited.graph.output[0].name], ["negated"]))
        edited.graph.output[0].name = "negated"
        foreign = {
            "notes.txt": b"if a <= 1:\n",
            "noted_rules.txt": Path("tree.txt").read_bytes() + b"Approved on Monday.\n",
            "settings.json": b'{"format": "other", "complete": false}',
            "main.c": b"/* A decision tree of my own. */\n",
            "pytest.xml": b'<?xml version="1.0"?><testsuites name="a"><testsuite name="b"/></testsuites>',
            "index.html": b"<!doctype html>\n<title>Mine</title>",
            "edited.onnx": edited.SerializeToString(),
            **{f"mine.{kind}": foreign_picture(kind) for kind in ("png", "svg", "pdf")},
        }
        for name, content in foreign.items():
            Path(name).write_bytes(content)
    return folder


@pytest.fixture
def here(earlier, tmp_path, monkeypatch):
    shutil.copytree(earlier, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def no_work(here, monkeypatch):
    """Loads each spec once, and fails a command that starts to search."""
    specs = {model: verifier.load_spec("spec.yaml", model) for model in (None, Path("candidate.onnx"))}
    monkeypatch.setattr("verifier.spec.load.load_spec", lambda path, model=None: specs[model])
    monkeypatch.setattr("verifier.budget.Budget.start", lambda *_, **__: pytest.fail("the work has started"))


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def target_of(name):
    return Path("target").with_suffix(Path(name).suffix)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_of_another_kind_is_refused_before_the_work(name, no_work, capsys):
    target, kind = target_of(name), WRITERS[name][1]
    victims = {
        own: text for own, text in contents().items() if kind is None or WRITERS.get(own, "  ")[1] != kind
    }
    assert len(victims) > 30
    for victim, content in victims.items():
        target.write_bytes(content)
        assert run(name, target) == 2, victim
        assert "--force" in capsys.readouterr().err
        assert target.read_bytes() == content


@pytest.mark.parametrize("name", WRITERS)
def test_an_input_is_refused_even_with_force(name, no_work, capsys):
    command, target, before = WRITERS[name][0].split()[0], target_of(name), contents()
    victims, options = ["policy.onnx", "policy_weights"], "--force"
    if command != "init":
        victims += ["spec.yaml", "candidate.onnx", "candidate_weights", "spec.counterexamples.json"]
        options += " --model candidate.onnx"
    if command in ("distill", "graph"):
        victims, options = [*victims, "trace.csv"], f"{options} --trace trace.csv"
    Path("folder").mkdir()
    for victim in victims:
        for link in (os.link, os.symlink)[: 1 if sys.platform == "win32" else 2]:
            link(victim, target)
            assert run(name, f"folder/../{target}", options) == 2, victim
            assert "--force" not in capsys.readouterr().err
            target.unlink()
    assert contents() == before


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith(".png")])
def test_its_own_kind_an_empty_file_and_with_force_any_other_are_replaced(name, here):
    fresh, kind = recognise(Path(name)), WRITERS[name][1]
    cases = [(b"", ""), (b"notes", "--force"), *[(Path(name).read_bytes(), "")] * bool(kind)]
    for content, options in cases:
        (target := target_of(name)).write_bytes(content)
        os.utime(target, (0, 0))
        assert run(name, target, options) in (0, 1, 3)
        assert target.stat().st_mtime > 0
        assert recognise(target) == fresh


@pytest.mark.parametrize("name", PARTIAL)
def test_an_incomplete_result_goes_beside_a_complete_one(name, here, capsys):
    Path("spec.counterexamples.json").unlink()
    stop = "--timeout 0" if name.startswith("plot") else "--max-regions 2"
    before, beside = contents(), Path(name).with_stem(f"{Path(name).stem}.partial")
    assert run(name, name, stop) in (1, 3)
    assert f"That is in {beside}" in capsys.readouterr().err
    assert contents() == before | {beside.name: beside.read_bytes()}
    assert recognise(beside) == Recognised(recognise(Path(name)).kind, complete=False)


def test_partial_files_follow_the_same_rule(here):
    Path("regions.partial.txt").write_text("mine")
    for limit in (1, 2):
        result = verifier.find_regions("spec.yaml", output="regions.txt", max_regions=limit)
        assert result.saved_to == Path("regions.partial-2.txt")
        assert result.saved_to.read_text().startswith(f"# {limit} regions")
    assert Path("regions.partial.txt").read_text() == "mine"
    assert result.save("regions.txt", force=True) == Path("regions.txt")
    assert "incomplete" in Path("regions.txt").read_text()
    assert verifier.find_regions("spec.yaml", output="regions.txt").saved_to == Path("regions.txt")
    assert Path("regions.txt").read_text().startswith("# 4 regions, 7 nodes\n")


@pytest.mark.parametrize("stop", ["time-out", "interrupt"])
def test_a_repair_that_was_cut_short_keeps_the_earlier_tree(stop, here):
    def progress(task, share):
        if stop == "interrupt" and task == "checking the tree" and not sent:
            sent.append(task)
            signal.raise_signal(signal.SIGINT)

    sent, before, timeout = [], Path("tree.c").read_bytes(), 0 if stop == "time-out" else None
    result = verifier.distill(
        "spec.yaml", 3, samples=200, repair=True, timeout=timeout, jobs=1, progress=progress
    )
    assert not result
    assert result.save("tree.c") == Path("tree.partial.c")
    assert Path("tree.c").read_bytes() == before


def test_a_check_that_ran_out_of_time_leaves_no_stale_junit_report(here):
    Path("spec.counterexamples.json").unlink()
    assert run("junit.xml", "junit.xml", "--timeout 0") in (1, 3)
    assert 'type="unknown"' in Path("junit.xml").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "check spec.yaml --junit new.svg --plot ./new.svg",
        "check spec.yaml --junit new.json --store new.json --record",
        "check spec.yaml --junit new.db --checkpoint new.db",
        "check spec.yaml --store new.db --record --checkpoint new.db",
        "check spec.yaml --plot new.svg --checkpoint new.svg",
        "check spec.yaml --junit run.db --checkpoint run.db",
        "regions spec.yaml -o new.txt --checkpoint new.txt",
        "regions spec.yaml -o new.svg --checkpoint new.svg",
        "graph spec.yaml -o new.json --checkpoint new.json",
        "graph spec.yaml -o new.html --checkpoint new.html",
        f"{DISTILL} new.c -o ./new.c",
        f"{DISTILL} new.c --checkpoint new.c",
    ],
)
def test_two_outputs_must_not_collide(command, no_work, capsys):
    before = contents()
    assert main([*shlex.split(command), "--force"]) == 2
    assert "already; choose another name" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("option", ["--record --store", "--checkpoint"])
def test_a_store_or_a_checkpoint_takes_over_no_other_file(option, here):
    before = contents()
    own = "run.db" if option == "--checkpoint" else "spec.counterexamples.json"
    for victim in before.keys() - {own}:
        assert main(["check", "spec.yaml", "--force", *option.split(), victim]) == 2, victim
    assert contents() == before


def test_a_store_does_not_grow_beyond_what_can_be_read(here, monkeypatch):
    path = Path("spec.counterexamples.json")
    before = path.read_bytes()
    monkeypatch.setattr(store, "MAX_BYTES", len(before))
    with pytest.raises(verifier.BadInputError, match="would exceed"):
        store.add_to_store(path, [store.StoreEntry("new", {})])
    assert path.read_bytes() == before


def test_python_follows_the_same_rules(here):
    spec = verifier.load_spec("spec.yaml", "candidate.onnx")
    regions, graph = verifier.find_regions(spec), verifier.graph(spec)
    writers = [
        (".json", verifier.distill(spec, 1, samples=200, refine=False, gap=1).save),
        (".json", regions.save),
        (".json", graph.save),
        (".json", lambda path, **force: verifier.find_regions(spec, output=path, **force)),
        (".json", lambda path, **force: verifier.graph(spec, output=path, **force)),
        (".smt2", verifier.smtlib(spec).save),
        (".svg", lambda path, **force: verifier.draw(regions, path, **force)),
        (".svg", lambda path, **force: verifier.plot_trajectories(verifier.check(spec), path, **force)),
        (".yaml", lambda path, **force: verifier.init("policy.onnx", path, **force)),
    ]
    for ending, write in writers:
        (target := Path(f"target{ending}")).write_text("mine")
        with pytest.raises(verifier.BadInputError, match="left as it is"):
            write(target)
        assert target.read_text() == "mine"
        write(target, force=True)
        assert target.read_bytes() != b"mine"
        target.unlink()
        os.link("policy_weights", target)
        with pytest.raises(verifier.BadInputError, match="is an input"):
            write(target, force=True)
        target.unlink()


def test_a_tree_that_the_spec_names_is_an_input_and_not_an_earlier_result(here):
    Path("spec.yaml").write_text(SPEC.replace("policy.onnx", "tree.json"))
    before = contents()
    assert run("tree.json", "tree.json", "--model policy.onnx") == 2
    assert contents() == before


def test_a_file_that_appears_during_the_work_is_kept(here):
    with pytest.raises(verifier.BadInputError, match="left as it is"):
        verifier.graph(
            "spec.yaml", output="new.json", progress=lambda *_: Path("new.json").write_text("mine")
        )
    assert Path("new.json").read_text() == "mine"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_a_private_file_stays_private(here):
    Path("private.smt2").touch(0o600)
    run("script.smt2", "private.smt2")
    assert Path("private.smt2").stat().st_mode & 0o777 == 0o600


def test_the_example_is_written_again_only_with_force(here):
    spec = verifier.write_example("voltage").spec
    spec.write_text("mine")
    assert main(["init", "--example", "voltage"]) == 2
    assert spec.read_text() == "mine"
    assert main(["init", "--example", "voltage", "--force"]) == 0
    assert "properties:" in spec.read_text("utf-8")


def test_released_files_are_recognised_and_an_audit_is_kept_whole(corpus, here, capsys):
    shutil.copytree(corpus / "released" / "audit_pendulum", "audit")
    assert run("tree.json", "audit/surrogate.json") == 2
    assert "part of an audit" in capsys.readouterr().err
    kinds = {"tree.json": FileKind.DECISION_TREE, "tree.onnx": FileKind.DECISION_TREE}
    for name, kind in (kinds | {"mountaincar.counterexamples.json": FileKind.STORE}).items():
        assert recognise(corpus / "released" / name) == Recognised(kind)


def test_pictures_say_what_they_leave_out(here):
    Path("spec.counterexamples.json").unlink()
    assert main(shlex.split("graph spec.yaml --fix b=0 --view tree -o part.svg")) == 0
    assert "Only where b = 0" in Path("part.svg").read_text("utf-8")
    run("plot.svg", "none.svg", "--timeout 0")
    assert "unknown: " in Path("none.svg").read_text("utf-8")
