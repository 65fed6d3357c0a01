"""The `diff` command."""

from pathlib import Path
from typing import Annotated

import typer

import verifier
from verifier.cli import options
from verifier.cli.printing import print_json, show
from verifier.cli.progress import with_progress
from verifier.runtime.errors import BadInputError


def diff(
    spec: options.SpecPath,
    against: Annotated[
        Path,
        typer.Option(metavar="OLD", help="The old model or tree; or its own spec, if its steps differ."),
    ],
    model: options.Model = None,
    against_output: Annotated[
        str | None, typer.Option(metavar="NAME", help="The old file's output, if it has another name.")
    ] = None,
    gap: Annotated[
        float,
        typer.Option(metavar="SHARE", help="Stop at this share of the difference's range, rounding aside."),
    ] = 0.01,
    threshold: Annotated[
        list[str] | None,
        typer.Option(metavar="[OUTPUT=]SIZE", help="Fail if an output can change by more. May be repeated."),
    ] = None,
    max_share: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Fail if actions differ on more of the domain, from 0 to 1."),
    ] = None,
    *,
    run: options.Run,
    as_json: options.Json = False,
) -> int:
    """Prove how far a new policy differs from an old one, and show which verdicts changed.

    Exits with 1 if a limit is exceeded or a property is newly violated. It exits with 3 if a limit is
    undecided, a property is no longer proved, or, without limits, a bracket is wider than was asked for.
    A property that both policies violate does not fail it; that takes `verifier check`.

    \b
    Example:
      verifier diff specs/mountaincar.yaml --against models/mountaincar.onnx --threshold 0.05
    """
    from verifier.cli.diff_view import view

    limits: dict[str, str] = {}
    for name, _, size in (text.rpartition("=") for text in threshold or ()):
        if limits.setdefault(name.strip() or "*", size) != size:
            raise BadInputError(f"there are two thresholds for {name or 'all outputs'}; keep one")
    with with_progress(run) as keywords:
        result = verifier.diff(
            spec,
            against,
            model=model,
            against_output=against_output,
            gap=gap,
            threshold=limits,
            max_share=max_share,
            **keywords,
        )
    if as_json:
        print_json(result.to_json())
    else:
        show(*view(result))
    return result.exit_code
