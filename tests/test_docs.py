"""Runs the examples in the README, the docs and `--help`, in a copy of the files that they name.

- In a `sh` block, each line that starts with `verifier` runs. It must exit with 0, or with N if it ends
  in `# exits with N`. A line that names a file in capitals, such as SPEC or MODEL.onnx, is only a pattern.
- A `python` block runs as a program. The one for SLURM does so in runtime/test_manual.py.
- A `yaml` block that starts a line with `model:` or `policies:` is a whole spec, whose properties must hold.
- A walkthrough runs from top to bottom in an empty folder. Its `yaml` block names its file in a comment.
  So does a `diff` block, which edits that file. In it, `...` stands for the lines with its indentation.

It also checks that every relative link, anchor and source path in those pages exists.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import verifier
from tests.test_imports import LAYERS
from verifier.cli import main
from verifier.cli.app import COMMANDS

ROOT = Path(__file__).parent.parent
WALKTHROUGHS = [ROOT / "docs" / name for name in ("tutorial.md", "grids.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
YARDSTICKS = {"prove_boxes.py", "count_regions.py", "reach_sets.py"}
NOT_OURS = {"model/", "data/", "trace/", "figures/", "conftest.py", *YARDSTICKS}
"""Paths in an audit's folder, in a user's project or in the benchmarks' corpus."""
BLOCKS = [
    pytest.param(language, text, id=f"{page.name} {language} {number}")
    for page in PAGES
    if page not in WALKTHROUGHS
    for number, (language, text) in enumerate(BLOCK.findall(page.read_text("utf-8")), 1)
]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for folder in ("models", "specs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)


def commands_in(text):
    lines = re.findall(r"^\s*(?:\$ )?(?:\.venv/bin/)?verifier (.*)", text.replace("\\\n", " "), re.MULTILINE)
    for line in lines:
        arguments = shlex.split(line, comments=True)
        if not any(re.fullmatch(r"\[?[A-Z]{3,}(\.\w+)?\]?", word) for word in arguments):
            code = re.search(r"# exits with (\d)", line)
            yield arguments, int(code[1]) if code else 0


def blocks(language, wanted=bool):
    return [block for block in BLOCKS if block.values[0] == language and wanted(block.values[1])]


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize(("language", "text"), blocks("sh", lambda text: any(commands_in(text))))
def test_shell_examples(language, text):
    for arguments, code in commands_in(text):
        assert main(arguments) == code, arguments


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize(("language", "text"), blocks("python", lambda text: "dask_jobqueue" not in text))
def test_python_examples(language, text):
    exec(text, {"__name__": "__main__"})


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize(
    ("language", "text"), blocks("yaml", lambda text: re.search("(?m)^(model|policies):", text))
)
def test_example_specs(language, text):
    Path("example.yaml").write_text(text.replace("../models/", "models/"), "utf-8")
    assert verifier.check("example.yaml")


def apply_diff(text):
    title, _, hunks = text.partition("\n")
    path = Path(title.removeprefix("# "))
    for hunk in hunks.split("\n\n"):
        old, new = ([f"{line[1:]}\n" for line in hunk.splitlines() if line[0] == sign] for sign in "-+")
        pattern = "".join(
            f"(?:{line[:-4]}.*\n)+" if line.strip() == "..." else re.escape(line) for line in old
        )
        edited, count = re.subn(pattern, "".join(new), path.read_text("utf-8"))
        assert count == 1, hunk
        path.write_text(edited, "utf-8")


@pytest.mark.parametrize("page", WALKTHROUGHS, ids=lambda page: page.name)
def test_walkthroughs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "yaml":
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text, "utf-8")
        elif language == "diff":
            apply_diff(text)
        elif language == "python":
            test_python_examples(language, text)
        else:
            test_shell_examples(language, text)


def test_every_command_and_function_is_listed():
    commands, python = ((ROOT / "docs" / page).read_text("utf-8") for page in ("commands.md", "python.md"))
    assert [name for name in COMMANDS if f"| [`{name}`](" not in commands] == []
    assert [name for name in verifier.__all__ if name.islower() and f"| `{name}(" not in python] == []


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_that_works(command, capsys):
    assert main([command, "--help"]) == 0
    examples = list(commands_in(capsys.readouterr().out.partition("Example")[2]))
    assert examples[-1][0][0] == command
    for arguments, _ in examples:
        assert main(arguments) in (0, 1), arguments


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors_of(page):
    """GitHub's anchor for each heading."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


def missing_paths(page):
    """A path starts at the checkout, at the package, or in a folder that another path on the page names."""
    paths = re.findall(r"`([\w./]+(?:\.py|/)|verifier/[\w./]+)`", prose_of(page))
    found = [base / path for path in paths for base in (ROOT, ROOT / "verifier") if (base / path).exists()]
    bases = {ROOT, ROOT / "verifier", *(path if path.is_dir() else path.parent for path in found)}
    return [
        path for path in paths if path not in NOT_OURS and not any((base / path).exists() for base in bases)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_anchors_and_source_paths_exist(page):
    assert [*broken_links(page), *missing_paths(page)] == []


def test_a_broken_link_anchor_or_path_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `page`, here\n[a](#a-page-here) [b](page.md#absent) [c](absent.md) [d](https://example.org)\n"
        "`jit/` `simd.py` `jit/absent.py` `decide.py` `absent/` `tests/test_docs.py`",
        "utf-8",
    )
    assert [*broken_links(page)] == ["page.md#absent", "absent.md"]
    assert missing_paths(page) == ["jit/absent.py", "decide.py", "absent/"]


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    pages = (page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md"))
    assert [page for page in pages if f"]({page})" not in readme] == []


def test_the_architecture_has_the_layers_that_are_enforced():
    page = prose_of(ROOT / "docs" / "internals" / "architecture.md")
    listed = {name: int(layer) for layer, name in re.findall(r"^\| (\d+) \| `(\w+)", page, re.MULTILINE)}
    assert listed == {name: layer for layer, names in enumerate(LAYERS, 1) for name in names}
