"""The `graph` command."""

from pathlib import Path
from typing import Annotated

import typer

import verifier
from verifier.cli import options
from verifier.cli.exits import DONE, INCOMPLETE
from verifier.cli.explain import read_assignments
from verifier.cli.printing import print_json, show
from verifier.cli.progress import with_progress
from verifier.runtime.errors import BadInputError


def graph(
    spec: options.SpecPath,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="Write .graphml or .json, or draw .svg, .png or .html."
        ),
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", help="How many abrupt changes to list.")] = 10,
    fix: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Fix an input, or narrow it with NAME=LOW:HIGH. Repeatable."),
    ] = None,
    around: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Grow the graph outward from a point. Once for each input."),
    ] = None,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="Count the visits and crossings of logged observations."),
    ] = None,
    decimal: options.Decimal = None,
    trace_box: Annotated[
        bool, typer.Option("--trace-box", help="Narrow the domain to the box around the trace.")
    ] = False,
    around_trace: Annotated[
        bool, typer.Option("--around-trace", help="Follow the trace without building the whole graph.")
    ] = False,
    view: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Draw overview (the default), map, surface, boxes, graph or tree."),
    ] = None,
    axes: Annotated[
        str, typer.Option(metavar="NAME,NAME", help="The inputs along a picture's axes.", show_default=False)
    ] = "",
    shown: Annotated[str | None, typer.Option("--show", metavar="NAME", help="The output to draw.")] = None,
    touching: Annotated[
        bool, typer.Option("--touching", help="Also join regions that meet only in a corner.")
    ] = False,
    max_regions: options.MaxRegions = None,
    model: options.Model = None,
    backend: options.Backend = "lp",
    *,
    run: options.UnseededRun,
    force: options.Force = False,
    as_json: options.Json = False,
) -> int:
    """Show where the policy changes abruptly.

    Regions that share a facet are neighbours. At a kink the gains change, and at a jump the output does. The
    spec's properties are ignored. A smooth policy, or one with too many regions, is examined only along the
    trace or along random lines. Then, as for any incomplete graph, the exit code is 3.

    \b
    Example:
      verifier graph specs/mountaincar.yaml --top 3 -o graph.graphml
      verifier graph specs/mountaincar.yaml --trace models/mountaincar_trace.csv -o regions.html
    """
    from verifier.analysis.near import without_near
    from verifier.analysis.points import read_point
    from verifier.cli.graph_view import graph_view
    from verifier.outputs.replacing import require_distinct
    from verifier.report import pictures
    from verifier.spec.load import as_spec

    ends = {name: text.partition(":") for name, text in read_assignments(fix or []).items()}
    narrow = {name: (low, high if colon else low) for name, (low, colon, high) in ends.items()}
    loaded = as_spec(spec, model)
    start = (
        [[*map(float, read_point(without_near(loaded).narrow(narrow), read_assignments(around)))]]
        if around
        else None
    )
    picture = output if output is not None and output.suffix.lower() in pictures.ENDINGS else None
    names = axes.replace(",", " ").split()
    if picture is not None:
        require_distinct([("a checkpoint", run["checkpoint"]), ("the result", picture)])
        pictures.check_picture(picture, loaded, trace, view, names, shown, force)
    elif view or names or shown:
        raise BadInputError("--view, --axes and --show are for pictures; add -o with .svg, .png or .html")
    with with_progress(run) as keywords:
        result = verifier.graph(
            loaded,
            output=None if picture else output,
            force=force,
            top=top,
            narrow=narrow,
            around=start,
            trace=trace,
            decimal=decimal,
            trace_box=trace_box,
            around_trace=around_trace,
            touching=touching,
            max_regions=max_regions,
            backend=backend,
            **keywords,
        )
    written = result.saved_to
    if picture is not None:
        written = pictures.draw(result, picture, view=view, axes=names, show=shown, force=force)
    if as_json:
        print_json(result.to_json())
    else:
        show(*graph_view(result, written))
    return INCOMPLETE if result.incomplete_because or result.vacuous else DONE
