"""The `init` command."""

from pathlib import Path
from typing import Annotated

import typer

from verifier.cli import options
from verifier.cli.exits import DONE
from verifier.cli.printing import print_json, show, table
from verifier.runtime.errors import BadInputError


def init(
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="The ONNX file.", show_default=False)
    ] = None,
    to: Annotated[
        Path | None,
        typer.Option(
            "-o",
            metavar="PATH",
            help="The spec to write, or the example's folder.  [default: by its name, here]",
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--model-output", metavar="NAME", help="The graph output that holds the action."),
    ] = None,
    example: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Write a ready example instead, with its models: voltage."),
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> int:
    """Describe a model and write a commented starter spec.

    It replaces a file only with --force.

    \b
    Example:
      verifier init models/mountaincar.onnx -o my_spec.yaml
      verifier init --example voltage
    """
    if example is not None and model is None and output is None:
        return _write_example(example, to, force, as_json)
    if example is not None or model is None:
        raise BadInputError("give either a model, as in `verifier init policy.onnx`, or `--example voltage`")

    from verifier.spec import starter

    written = starter.init(model, to, output=output, force=force)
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
        *(("input", str(tensor)) for tensor in written.graph_inputs),
        *(("output", str(tensor)) for tensor in written.graph_outputs),
        ("action", f"{written.output_name!r}: {values}"),
        ("dense layers", ", ".join(map(str, written.dense_layers)) or "none"),
        ("nonlinear neurons", steps or "none"),
    ]
    show(
        str(written.model),
        table(["", ""], rows, indent=2),
        f"\nWrote {written.spec}. Its input ranges are placeholders.",
        "Put in the real ones, add your properties, and run `verifier check` on it.",
    )
    return DONE


def _write_example(name: str, to: Path | None, force: bool, as_json: bool) -> int:
    from verifier.spec.example import write_example

    written = write_example(name, to, force=force)
    if as_json:
        print_json(written.to_json())
        return DONE
    spec, other, trace = map(_as_argument, (written.spec, written.other_model, written.trace))
    show(
        f"Wrote the example to {written.spec.parent}. Try:",
        f"  verifier check {spec}",
        f"  verifier check {spec} --model {other}",
        f"  verifier audit {spec} --trace {trace} -o audit",
    )
    return DONE


def _as_argument(path: Path) -> str:
    """Quotes a path with spaces. Double quotes work in the shells of every system."""
    return f'"{path}"' if " " in str(path) else str(path)
