"""The `check` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import verifier
from verifier.cli import options
from verifier.cli.printing import print_json, show
from verifier.cli.progress import with_progress

_LEAST_PLOT_SECONDS = 1.0
"""For a plot's runs and band, so that a check which used up its time-out still has a picture."""


def check(
    spec: options.SpecPath,
    model: options.Model = None,
    method: Annotated[
        Literal["auto", "branch", "regions"],
        typer.Option(help="`regions` goes region by region, and lists every violating one."),
    ] = "auto",
    backend: options.Backend = "lp",
    *,
    properties: Annotated[
        list[str] | None,
        typer.Option("--property", metavar="NAME", help="Decide only this property. Can be repeated."),
    ] = None,
    run: options.Run,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    store: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Past counterexamples, tried first.  [default: NAME.counterexamples.json beside the spec]",
        ),
    ] = None,
    record: Annotated[bool, typer.Option("--record", help="Add new counterexamples to the store.")] = False,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Plot the closed loop's runs and reachable sets, as .svg or .png."),
    ] = None,
    save_grid: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the grid at each counterexample as a pandapower file."),
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> int:
    """Prove or refute every property of a spec.

    Exits with 0 only if all of them hold, with 1 if one is violated, and with 3 if one is marginal,
    vacuous or unknown. Ctrl-C keeps the verdicts reached so far.

    \b
    Example:
      verifier check specs/mountaincar.yaml --timeout 60
    """
    from verifier.checking.selection import with_properties
    from verifier.cli.check_view import view
    from verifier.outputs.replacing import default_store, require_distinct
    from verifier.spec.load import load_spec

    loaded = load_spec(spec, model)
    selected = with_properties(loaded, properties)
    roles = {"the counterexample store": store or default_store(spec), "a checkpoint": run["checkpoint"]}
    if save_grid:
        from verifier.report.saved_grids import grid_outputs

        grids = grid_outputs(save_grid, selected, force)
        roles |= {f"the grid for {name!r}": output.path for name, output in grids.items()}
    require_distinct([*roles.items(), ("the JUnit report", junit), ("the plot", plot)])
    hashes = {}
    if junit is not None:
        from verifier.report.junit import check_junit_target, model_hashes, save_junit

        check_junit_target(junit, loaded, force)
        hashes = model_hashes(loaded)  # Now, as training may replace a file during a long check.
    if plot is not None:
        from verifier.report.plots import check_plot

        check_plot(plot, selected, force)
    with with_progress(run) as keywords:
        result = verifier.check(
            loaded,
            properties=properties,
            method=method,
            backend=backend,
            store=store,
            record=record,
            **keywords,
        )
    if junit is not None:
        save_junit(result, junit, force, hashes)
    if plot is not None:
        left = None if run["timeout"] is None else max(run["timeout"] - result.seconds, _LEAST_PLOT_SECONDS)
        verifier.plot_trajectories(result, plot, force=force, timeout=left)
    saved = verifier.save_grids(result, save_grid, force=force) if save_grid else {}
    if as_json:
        print_json(result.to_json())
    else:
        show(*view(result))
        if save_grid:
            lines = [f"Saved the grid that breaks {name!r} as {path}" for name, path in saved.items()]
            show(*lines or ["There is no counterexample, so no grid was saved."])
    return result.verdict.exit_code
