"""The table of commands.

A command is a function that returns its exit code. Its docstring is its help and ends with an example.
It imports the library inside its body, so that `--help` stays quick.
"""

import functools
from collections.abc import Callable
from typing import Annotated

import typer

from verifier.cli.exits import DONE, Finished
from verifier.cli.printing import print_text
from verifier.cli.supports import supports
from verifier.cli.verify import verify
from verifier.cli.vnnlib import vnnlib

COMMANDS: dict[str, Callable[..., int]] = {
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

        print_text(f"verifier {version('verifier')}")
        raise Finished(DONE)


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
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
        raise Finished(command(*arguments, **options))

    return run


for _name, _command in COMMANDS.items():
    app.command(_name)(_exiting(_command))
