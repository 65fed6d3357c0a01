"""The `regions` command."""

from pathlib import Path
from typing import Annotated

import typer

from verifier.cli import options
from verifier.cli.exits import DONE, INCOMPLETE
from verifier.cli.printing import print_json, show
from verifier.cli.progress import showing_progress


def regions(
    spec: options.SpecPath,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="Write the tree as .txt, .dot, .json, .svg or .png."
        ),
    ] = None,
    compress: Annotated[
        bool, typer.Option("--compress", help="Merge siblings that have one law or one action.")
    ] = False,
    max_regions: options.MaxRegions = None,
    model: options.Model = None,
    backend: options.Backend = "lp",
    timeout: options.Timeout = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    checkpoint: options.Checkpoint = None,
    as_json: options.Json = False,
) -> int:
    """Build the policy's exact decision tree.

    Each leaf is a region of the inputs with one affine control law. The spec's properties are ignored. After
    a time-out, Ctrl-C or --max-regions the tree is incomplete, and the exit code is 3.

    \b
    Example:
      verifier regions specs/mountaincar.yaml --compress -o tree.txt
    """
    from verifier.checking.regions import find_regions
    from verifier.cli.regions_view import view
    from verifier.spec.load import as_spec

    picture = output if output is not None and output.suffix.lower() in (".svg", ".png") else None
    loaded = as_spec(spec, model)
    if picture is not None:
        from verifier.report import pictures

        pictures.check_picture(picture, loaded)
    with showing_progress() as progress:
        result = find_regions(
            loaded,
            output=None if picture else output,
            compress=compress,
            max_regions=max_regions,
            backend=backend,
            timeout=timeout,
            jobs=jobs,
            cluster=cluster,
            checkpoint=checkpoint,
            progress=progress,
        )
    if picture is not None:
        pictures.draw(result, picture)
    if as_json:
        print_json(result.to_json())
    else:
        show(*view(result, output))
    return DONE if result.stopped_by is None and not result.vacuous else INCOMPLETE
