"""The table of commands.

A command is a function that returns its exit code. Its docstring is its help and ends with an example.
It imports the library inside its body, so that `--help` stays quick.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Annotated, Any

import typer

from verifier.cli.exits import DONE, Finished
from verifier.cli.printing import print_text
from verifier.cli.progress import showing_start

COMMANDS = (
    *("init", "check", "repair", "audit", "recheck", "bounds", "monitor", "diff", "regions", "graph"),
    *("explain", "distill", "smtlib", "vnnlib", "verify", "supports", "compile"),
)
"""Each is the function of that name in the module of that name."""


def app_for(arguments: Sequence[str]) -> typer.Typer:
    """Builds the program. If the arguments begin with a command, no other is imported."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
        callback=_overview,
    )
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        command = getattr(import_module(f"verifier.cli.{name}"), name)
        # Without a summary of its own, the list of commands would cut this line off.
        app.command(name, short_help=(command.__doc__ or "").partition("\n")[0])(_for_typer(command))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print_text(version("verifier"))
        raise Finished(DONE)


def _print_name(asked: bool) -> None:
    if asked:
        print_text("verifier")
        raise Finished(DONE)


def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    name: Annotated[
        bool, typer.Option("--name", callback=_print_name, is_eager=True, help="Print the program's name.")
    ] = False,
) -> None:
    """Certifies neural control policies (ONNX) against safety specs (YAML).

    The usual order is init, check, repair if a property is violated, audit and recheck. To try it, run
    `verifier init --example voltage`. The other examples in this help name files of a checkout.

    \b
    Exit codes:
      0  done, and every property holds
      1  a property is violated
      2  bad input
      3  none violated, but something is marginal, vacuous, unknown or incomplete
      4  internal error
    """


def _for_typer(command: Callable[..., int]) -> Callable[..., None]:
    """Wraps a command so that it raises its exit code, and spreads its parameter `run` into options."""
    parameters = inspect.signature(command).parameters
    group = parameters["run"].annotation.__metadata__[0] if "run" in parameters else {}

    @functools.wraps(command)
    def call(**options: Any) -> None:
        run = {name: options.pop(name) for name in group}
        try:
            with showing_start() if group else nullcontext():
                raise Finished(command(**options, **({"run": run} if group else {})))
        except (SystemExit, EOFError, OSError) as error:
            # Typer would exit silently on these, and a library's own exit(0) would pass for success.
            raise RuntimeError("the command ended abnormally") from error

    spread = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for given in parameters.values()
        for name, (annotation, default) in (
            group if given.name == "run" else {given.name: (given.annotation, given.default)}
        ).items()
    ]
    vars(call)["__signature__"] = inspect.Signature(spread)
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return call
