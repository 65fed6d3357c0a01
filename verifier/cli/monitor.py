"""The `monitor` command."""

from pathlib import Path
from typing import Annotated

import typer

import verifier
from verifier.cli import options
from verifier.cli.exits import DONE
from verifier.cli.printing import print_json, show


def monitor(
    spec: options.SpecPath,
    output: Annotated[
        list[Path],
        typer.Option(
            "-o", "--output", metavar="FILE", help="Write .onnx, .c or .st. Repeatable.", show_default=False
        ),
    ],
    model: options.Model = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> int:
    """Export a test of whether a state is inside the spec's ranges and assumptions.

    A proof covers only those states, so run the test beside the policy. It never says "inside" for a state
    that is not, nor for NaN.

    \b
    Example:
      verifier monitor specs/voltage.yaml -o monitor.onnx -o monitor.c -o monitor.st
    """
    from verifier.core.spec.names import abridge
    from verifier.monitoring.export import monitor_output
    from verifier.spec.load import load_spec

    loaded = load_spec(spec, model)
    for path in output:
        monitor_output(path, loaded, force)
    written = [str(verifier.write_monitor(loaded, path, force=force)) for path in output]
    if as_json:
        print_json({"name": loaded.name, "inputs": [*loaded.input_names], "saved_to": written})
    else:
        show(
            f"Wrote {', '.join(written)}.",
            f"It reads {abridge(loaded.input_names)}, in this order and in physical units.",
        )
    return DONE
