"""The `explain` command."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

import verifier
from verifier.cli import options
from verifier.cli.exits import DONE, INCOMPLETE
from verifier.cli.printing import print_json, show
from verifier.cli.progress import showing_progress
from verifier.runtime.errors import BadInputError


def explain(
    spec: options.SpecPath,
    point: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME=VALUE...", help="A value for each input.", show_default=False),
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Take the point from this log. It needs --line.")
    ] = None,
    line: Annotated[
        int | None, typer.Option(metavar="N", help="The line of the log, as `graph` names it.")
    ] = None,
    decimal: options.Decimal = None,
    model: options.Model = None,
    timeout: options.Timeout = None,
    jobs: options.Jobs = None,
    as_json: options.Json = False,
) -> int:
    """Explain what the policy does around one point.

    Shows the point's region: its control law, its rules, the largest box inside it, and its neighbours.
    It also works where the whole graph is too large. For a smooth policy it shows the gains, and how far
    they hold. Long lists are cut short, and --json has them whole.

    \b
    Example:
      verifier explain specs/mountaincar.yaml position=-0.5 velocity=0.002
    """
    from verifier.cli.explain_view import explanation_view

    given = read_assignments(point or [])
    with showing_progress() as progress:
        result = verifier.explain(
            spec,
            given,
            trace=trace,
            line=line,
            decimal=decimal,
            model=model,
            timeout=timeout,
            jobs=jobs,
            progress=progress,
        )
    if as_json:
        print_json(result.to_json())
    else:
        show(*explanation_view(result))
    return DONE if result.complete else INCOMPLETE


def read_assignments(words: Iterable[str]) -> dict[str, str]:
    """Reads words such as `a=1`, and also `a=1, b=2`, as the other commands print a point."""
    values: dict[str, str] = {}
    for word in (part for text in words for part in re.split(r"[,;]\s*(?=[^=,;]+=)", text)):
        name, equals, value = (part.strip() for part in word.rstrip(",;").partition("="))
        if not (name and equals and value):
            raise BadInputError(f"{word!r} must have the form NAME=VALUE, without spaces")
        if name in values:
            raise BadInputError(f"{name} is given twice")
        values[name] = value
    return values
