"""The `bounds` command."""

from pathlib import Path
from typing import Annotated

import typer

import verifier
from verifier.cli import options
from verifier.cli.exits import DONE, INCOMPLETE
from verifier.cli.printing import print_json, show
from verifier.cli.progress import with_progress
from verifier.runtime.errors import BadInputError


def bounds(
    spec: options.SpecPath,
    model: options.Model = None,
    gap: Annotated[
        float, typer.Option(metavar="SHARE", help="Stop at this share of the output's range, rounding aside.")
    ] = 0.01,
    buses: Annotated[bool, typer.Option(help="On a grid, bracket each bus's voltage too.")] = True,
    *,
    against: Annotated[
        str | None,
        typer.Option(metavar="INPUT", help="Also prove each output's envelope against this input."),
    ] = None,
    of: Annotated[
        list[str] | None, typer.Option(metavar="OUTPUT", help="Only this output's envelope. Can be repeated.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Plot the envelopes, as .svg or .png."),
    ] = None,
    trace: Annotated[Path | None, typer.Option(metavar="CSV", help="An operating log, to plot too.")] = None,
    decimal: options.Decimal = None,
    force: options.Force = False,
    run: options.Run,
    as_json: options.Json = False,
) -> int:
    """Prove the range of each output, and of each bus's voltage.

    No value lies beyond the proved bound, and the inputs shown give the reached one. With --against, the
    bounds are also given as functions of one input. After a time-out or Ctrl-C all of them are still sound,
    only wider, and the exit code is 3.

    \b
    Example:
      verifier bounds specs/mountaincar.yaml --gap 0.001
      verifier bounds specs/voltage.yaml --against vm_5 -o envelopes.png
    """
    from verifier.cli.bounds_view import view
    from verifier.spec.load import load_spec

    if output and against is None:
        raise BadInputError("-o plots the envelopes, so it needs --against INPUT")
    if trace and output is None:
        raise BadInputError("--trace is drawn in the plot, so it needs -o FILE")
    loaded, log = load_spec(spec, model), None
    if output:
        from verifier.checking.envelopes.plots import check_plot
        from verifier.outputs.replacing import require_distinct
        from verifier.spec.logged_outputs import read_with_outputs

        require_distinct([("a checkpoint", run["checkpoint"]), ("the plot", output)])
        check_plot(output, loaded, len(of or loaded.outputs), trace, force)
        log = read_with_outputs(trace, loaded, decimal) if trace else None
    with with_progress(run) as keywords:
        result = verifier.bounds(loaded, gap=gap, buses=buses, against=against, of=of, **keywords)
    is_drawn = output and any(envelope.pieces for envelope in result.envelopes.values())
    plot = verifier.plot_envelopes(result, output, trace=log, force=force) if output and is_drawn else None
    if as_json:
        print_json(result.to_json() | ({"plot": plot and str(plot)} if output else {}))
    else:
        said = f"The plot is {plot}" if plot else "No envelope was proved, so there is no plot."
        show(*view(result), *[said] * bool(output))
    return DONE if result.complete else INCOMPLETE
