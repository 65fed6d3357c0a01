"""The `repair` command."""

from pathlib import Path
from typing import Annotated

import typer

import verifier
from verifier.cli import options
from verifier.cli.printing import print_json, show
from verifier.cli.progress import showing_progress
from verifier.runtime.errors import BadInputError


def repair(
    spec: options.SpecPath,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="The new ONNX file.", show_default=False)
    ],
    trace: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="Change it least on these states, not on the whole domain."),
    ] = None,
    decimal: options.Decimal = None,
    hidden: Annotated[
        str | None, typer.Option(metavar="N,N", help="Train a new network with these hidden layers.")
    ] = None,
    ramp: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The width of a guard's ramps, as a share of the range."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the change, as .svg or .png.")
    ] = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="Write the best attempt even if it has not passed.")
    ] = False,
    model: options.Model = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Give up after this long.  [default: 600]")
    ] = None,
    jobs: options.Jobs = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> int:
    """Change the policy as little as possible until it is proved to meet the spec.

    It adds guards, which are nodes that enforce a limit, and trains the weights where those are not enough.
    The exit code is 0 only if the new file has passed `check`. Otherwise nothing is written, unless --partial
    is given. The original is never changed.

    \b
    Example:
      verifier repair specs/mountaincar_repair.yaml -o repaired.onnx --plot change.png
    """
    from verifier.cli.repair_view import view
    from verifier.repairing.results import plot_output
    from verifier.spec.load import load_spec

    widths, loaded = _widths(hidden), load_spec(spec, model)
    if plot is not None:
        plot_output(plot, loaded, (trace,) if trace else (), force)
    with showing_progress() as progress:
        result = verifier.repair(
            loaded,
            output,
            trace=trace,
            decimal=decimal,
            hidden=widths,
            ramp=ramp,
            partial=partial,
            force=force,
            timeout=timeout,
            jobs=jobs,
            seed=seed,
            progress=progress,
        )
    drawn = result.plot(plot, force=force) if plot and result.saved_to else None
    if as_json:
        print_json(result.to_json())
    else:
        show(*view(result), *([f"Drew the change in {drawn}"] if drawn else []))
    return result.exit_code


def _widths(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise BadInputError(f"--hidden takes whole numbers with commas, as in 32,32, not {text!r}") from None
