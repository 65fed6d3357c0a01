"""The `bounds` command."""

from typing import Annotated

import typer

from verifier.cli import options
from verifier.cli.exits import DONE, INCOMPLETE
from verifier.cli.printing import print_json, show
from verifier.cli.progress import showing_progress


def bounds(
    spec: options.SpecPath,
    model: options.Model = None,
    gap: Annotated[
        float, typer.Option(metavar="SHARE", help="Stop at this share of the output's range, rounding aside.")
    ] = 0.01,
    timeout: options.Timeout = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    checkpoint: options.Checkpoint = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> int:
    """Bracket each output's minimum and maximum.

    No value lies beyond the proved bound, and the inputs shown give the reached one. After a time-out or
    Ctrl-C the brackets are still sound, only wider, and the exit code is 3.

    \b
    Example:
      verifier bounds specs/mountaincar.yaml --gap 0.001
    """
    from verifier.checking import bounds as bounding
    from verifier.cli.bounds_view import view

    with showing_progress() as progress:
        result = bounding.bounds(
            spec,
            model=model,
            gap=gap,
            timeout=timeout,
            jobs=jobs,
            cluster=cluster,
            checkpoint=checkpoint,
            seed=seed,
            progress=progress,
        )
    if as_json:
        print_json(result.to_json())
    else:
        show(*view(result))
    return DONE if result.complete else INCOMPLETE
