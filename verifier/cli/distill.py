"""The `distill` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import verifier
from verifier.cli import options
from verifier.cli.exits import DONE
from verifier.cli.printing import print_json, show
from verifier.cli.progress import with_progress


def distill(
    spec: options.SpecPath,
    nodes: Annotated[int, typer.Option(metavar="N", help="The most decision nodes.", show_default=False)],
    splits: Annotated[
        Literal["axis", "oblique"], typer.Option(help="A rule reads one input, or a weighted sum of them.")
    ] = "axis",
    shape: Annotated[
        Literal["asymmetric", "full"], typer.Option(help="A full tree has all leaves at one depth.")
    ] = "asymmetric",
    leaves: Annotated[
        Literal["constant", "affine"], typer.Option(help="The law of a continuous output in a leaf.")
    ] = "constant",
    repair: Annotated[
        bool, typer.Option("--repair", help="Change the tree until it meets the spec.")
    ] = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Learn from these states instead of the whole domain.")
    ] = None,
    decimal: options.Decimal = None,
    output: Annotated[
        list[Path] | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="Write .json, .onnx, .c, .st, .txt, .svg, .png or .pdf. Repeatable.",
        ),
    ] = None,
    samples: Annotated[int, typer.Option(metavar="N", help="Points of the domain to learn from.")] = 100_000,
    refine: Annotated[bool, typer.Option(help="Improve the grown tree as a whole.")] = True,
    temperature: Annotated[
        float | None, typer.Option(metavar="T", help="Turns the teacher's scores into probabilities.")
    ] = None,
    gap: Annotated[
        float, typer.Option(metavar="SHARE", help="How narrow the proved brackets must get.")
    ] = 0.01,
    model: options.Model = None,
    *,
    run: options.Run,
    force: options.Force = False,
    as_json: options.Json = False,
) -> int:
    """Distil the policy into a small decision tree, and check the tree.

    The verdicts and the exit code are the tree's, not the network's. Training gets up to half of --timeout.
    Without one, the comparison with the network stops after 10 seconds. Its brackets are always sound.

    \b
    Example:
      verifier distill specs/mountaincar_safe.yaml --nodes 7 --repair -o tree.json
    """
    from verifier.cli.distill_view import view
    from verifier.outputs.replacing import require_distinct
    from verifier.spec.load import load_spec
    from verifier.surrogate.export import check_export

    loaded = load_spec(spec, model)
    require_distinct(
        [("a checkpoint", run["checkpoint"]), *(("one of the results", path) for path in output or ())]
    )
    for path in output or ():
        check_export(path, [trace] if trace else [], spec=loaded, force=force)
    with with_progress(run) as keywords:
        result = verifier.distill(
            loaded,
            nodes,
            splits=splits,
            shape=shape,
            leaves=leaves,
            refine=refine,
            temperature=temperature,
            samples=samples,
            trace=trace,
            decimal=decimal,
            repair=repair,
            gap=gap,
            **keywords,
        )
    for path in output or ():
        result.save(path, force=force)
    if as_json:
        print_json(result.to_json())
    else:
        show(*view(result))
    return DONE if result.verdict is None else result.verdict.exit_code
