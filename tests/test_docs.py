"""Runs the examples in the README, the docs and `--help`, in a copy of the files that they name.

- In a `sh` block, each line that starts with `verifier` runs. It must exit with 0, or with N if it ends
  in `# exits with N`. A line that names a file in capitals, such as SPEC or MODEL.onnx, is only a pattern.
- A `python` block runs as a program. The one for SLURM does so in work/test_manual.py.
- A `yaml` block that starts a line with `model:` is a whole spec, whose properties must hold.
- The tutorial runs from top to bottom in an empty folder. Its `yaml` block names its file in a comment.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import verifier
from verifier.cli import main
from verifier.cli.app import COMMANDS

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs" / "tutorial.md"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
BLOCKS = [
    pytest.param(language, text, id=f"{page.name} {language} {number}")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if page != TUTORIAL
    for number, (language, text) in enumerate(BLOCK.findall(page.read_text("utf-8")), 1)
]


@pytest.fixture(autouse=True)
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


@pytest.mark.parametrize(("language", "text"), blocks("sh", lambda text: any(commands_in(text))))
def test_shell_examples(language, text):
    for arguments, code in commands_in(text):
        assert main(arguments) == code, arguments


@pytest.mark.parametrize(("language", "text"), blocks("python", lambda text: "dask_jobqueue" not in text))
def test_python_examples(language, text):
    exec(text, {"__name__": "__main__"})


@pytest.mark.parametrize(("language", "text"), blocks("yaml", lambda text: "\nmodel:" in f"\n{text}"))
def test_example_specs(language, text):
    Path("example.yaml").write_text(text.replace("../models/", "models/"), "utf-8")
    assert verifier.check("example.yaml")


def test_the_tutorial(tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    for language, text in BLOCK.findall(TUTORIAL.read_text("utf-8")):
        if language == "yaml":
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text, "utf-8")
        elif language == "python":
            test_python_examples(language, text)
        else:
            test_shell_examples(language, text)


def test_every_command_and_function_is_listed():
    commands, python = ((ROOT / "docs" / page).read_text("utf-8") for page in ("commands.md", "python.md"))
    assert [name for name in COMMANDS if f"| [`{name}`](" not in commands] == []
    assert [name for name in verifier.__all__ if name.islower() and f"| `{name}(" not in python] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_that_works(command, capsys):
    assert main([command, "--help"]) == 0
    examples = list(commands_in(capsys.readouterr().out.partition("Example")[2]))
    assert examples[-1][0][0] == command
    for arguments, _ in examples:
        assert main(arguments) in (0, 1), arguments
