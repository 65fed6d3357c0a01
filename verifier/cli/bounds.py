"""The `bounds` command."""

from typing import Annotated

import typer

import verifier
from verifier.cli import options
from verifier.cli.exits import DONE, INCOMPLETE
from verifier.cli.printing import print_json, show
from verifier.cli.progress import with_progress


def bounds(
    spec: options.SpecPath,
    model: options.Model = None,
    gap: Annotated[
        float, typer.Option(metavar="SHARE", help="Stop at this share of the output's range, rounding aside.")
    ] = 0.01,
    buses: Annotated[bool, typer.Option(help="On a grid, bracket each bus's voltage too.")] = True,
    *,
    run: options.Run,
    as_json: options.Json = False,
) -> int:
    """Bracket each output's minimum and maximum, and each bus's voltage.

    No value lies beyond the proved bound, and the inputs shown give the reached one. After a time-out or
    Ctrl-C the brackets are still sound, only wider, and the exit code is 3.

    \b
    Example:
      verifier bounds specs/mountaincar.yaml --gap 0.001
    """
    from verifier.cli.bounds_view import view

    with with_progress(run) as keywords:
        result = verifier.bounds(spec, model=model, gap=gap, buses=buses, **keywords)
    if as_json:
        print_json(result.to_json())
    else:
        show(*view(result))
    return DONE if result.complete else INCOMPLETE
