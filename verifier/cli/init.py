"""The `init` command."""

from pathlib import Path
from typing import Annotated

import typer

from verifier.cli import options
from verifier.cli.exits import DONE
from verifier.cli.printing import print_json, show, table


def init(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The ONNX file.", show_default=False)],
    to: Annotated[
        Path | None,
        typer.Option("-o", metavar="FILE", help="The spec to write.  [default: MODEL.yaml, here]"),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--model-output", metavar="NAME", help="The graph output that holds the action."),
    ] = None,
    as_json: options.Json = False,
) -> int:
    """Describe a model and write a commented starter spec.

    It never replaces a file.

    \b
    Example:
      verifier init models/mountaincar.onnx -o my_spec.yaml
    """
    from verifier.checking import starter

    written = starter.init(model, to, output=output)
    if as_json:
        print_json(written.to_json())
        return DONE
    values = f"{written.outputs} number(s)"
    if written.actions:
        values = "one of " + ", ".join(f"{action:g}" for action in written.actions)
    steps = "; ".join(f"{count} {kind}" for kind, count in written.nonlinear_steps.items())
    rows = [
        ("made by", f"{written.producer or 'an unnamed exporter'}, opset {written.opset}"),
        ("parameters", f"{written.parameters:,}"),
        ("inputs", f"{written.inputs} ({', '.join(written.input_types)})"),
        ("output", f"{written.output_name!r}: {values}"),
        ("dense layers", ", ".join(map(str, written.dense_layers)) or "none"),
        ("nonlinear units", steps or "none"),
    ]
    show(
        str(written.model),
        table(["", ""], rows, indent=2),
        f"\nWrote {written.spec}. Its input ranges are placeholders.",
        "Put in the real ones, add your properties, and run `verifier check` on it.",
    )
    return DONE
