"""The table of commands.

A command is a function that returns its exit code. Its docstring is its help and ends with an example.
It imports the library inside its body, so that `--help` stays quick.
"""

import functools
from collections.abc import Callable
from typing import Annotated

import typer

from verifier.cli import bounds, check, init
from verifier.cli.audit import audit
from verifier.cli.diff import diff
from verifier.cli.distill import distill
from verifier.cli.exits import DONE, Finished
from verifier.cli.graph import explain, graph
from verifier.cli.printing import print_text
from verifier.cli.recheck import recheck
from verifier.cli.regions import regions
from verifier.cli.smtlib import smtlib
from verifier.cli.supports import supports
from verifier.cli.verify import verify
from verifier.cli.vnnlib import vnnlib

COMMANDS: dict[str, Callable[..., int]] = {
    "init": init.init,
    "check": check.check,
    "audit": audit,
    "recheck": recheck,
    "bounds": bounds.bounds,
    "regions": regions,
    "graph": graph,
    "explain": explain,
    "distill": distill,
    "diff": diff,
    "smtlib": smtlib,
    "vnnlib": vnnlib,
    "verify": verify,
    "supports": supports,
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print_text(version("verifier"))
        raise Finished(DONE)


def _print_name(asked: bool) -> None:
    if asked:
        print_text("verifier")
        raise Finished(DONE)


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    name: Annotated[
        bool, typer.Option("--name", callback=_print_name, is_eager=True, help="Print the program's name.")
    ] = False,
) -> None:
    """Certifies neural control policies (ONNX) against safety specs (YAML).

    \b
    Exit codes:
      0  done, and every property holds
      1  a property is violated
      2  bad input
      3  none violated, but something is marginal, vacuous, unknown or incomplete
      4  internal error
    """


def _exiting(command: Callable[..., int]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(*arguments: object, **options: object) -> None:
        try:
            raise Finished(command(*arguments, **options))
        except (SystemExit, EOFError, OSError) as error:
            # Typer would exit silently on these, and a library's own exit(0) would pass for success.
            raise RuntimeError("the command ended abnormally") from error

    return run


for _name, _command in COMMANDS.items():
    app.command(_name)(_exiting(_command))
