"""The `init` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from verifier.cli import options
from verifier.cli.exits import DONE
from verifier.cli.printing import print_json, show, table
from verifier.cli.progress import showing_progress
from verifier.runtime.errors import BadInputError

if TYPE_CHECKING:
    from verifier.spec.grid_starter.starter import GridStarter
    from verifier.spec.trace_starter.starter import FromTrace


def init(
    models: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[MODEL]",
            help="The ONNX file. With --grid, also one for each inverter.",
            show_default=False,
        ),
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
    grid: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Put the model on this pandapower grid.")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take names, ranges and assumptions from this log.")
    ] = None,
    assumptions: Annotated[
        int | None,
        typer.Option(metavar="N", help="Take at most this many from the log.  [default: all that help]"),
    ] = None,
    layout: Annotated[
        str | None, typer.Option(metavar="KEYS", help="How to read the log, as in 'time: Stamp, ignore: k'.")
    ] = None,
    inverters: Annotated[
        list[str] | None,
        typer.Option(
            "--inverter",
            metavar="BUS:MW:MVAR",
            help="An inverter's bus and ratings; repeat it for several.  [default: the grid's generators]",
        ),
    ] = None,
    inputs: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES", help="What the model reads, in its order, as in vm,sun or vm_2..vm_11."
        ),
    ] = None,
    outputs: Annotated[
        str | None, typer.Option(metavar="NAMES", help="What it sets. On a grid: q, p, or p,q.")
    ] = None,
    normalize: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Its VecNormalize statistics, as JSON or npz; repeat it for several."
        ),
    ] = None,
    example: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Write a ready example instead, with its models: voltage."),
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> int:
    """Write a first spec from a model, a grid or an operating log.

    With --grid, the spec asks for the voltage band, loadings, signs, settling and sensor faults, and lists
    what had to be guessed. With --trace, its ranges and assumptions enclose the logged states. It replaces a
    file only with --force.

    \b
    Example:
      verifier init models/mountaincar.onnx -o my_spec.yaml
      verifier init models/mountaincar.onnx --trace models/mountaincar_trace.csv -o from_log.yaml
      verifier init --grid models/voltage/cigre_mv.json --inverter 5:4:1.76
      verifier init --example voltage
    """
    if trace is None and (layout is not None or assumptions is not None):
        raise BadInputError("--assumptions and --layout need --trace FILE")
    if trace is not None and (grid or example or len(models or ()) != 1 or len(normalize or ()) > 1):
        raise BadInputError("--trace takes one model and at most one --normalize, and no --grid or --example")
    if grid is not None and example is None:
        from verifier.spec.grid_starter.starter import init_grid

        on_grid = init_grid(
            grid,
            models or (),
            to,
            inverters=inverters or (),
            inputs=inputs,
            outputs=outputs,
            normalize=normalize or (),
            output=output,
            force=force,
        )
        return _show_grid(on_grid, as_json)
    if grid is None and (inverters or len(models or ()) > 1):
        raise BadInputError("several models and --inverter need --grid FILE")
    if grid is None and trace is None and (inputs or outputs or normalize):
        raise BadInputError("--inputs, --outputs and --normalize need --grid FILE or --trace FILE")
    if example is not None and not (models or output or grid):
        return _write_example(example, to, force, as_json)
    if example is not None or not models:
        choices = "a model, as in `verifier init policy.onnx`, with or without `--grid FILE`"
        raise BadInputError(f"give either {choices}, or `--example voltage`")

    from verifier.spec import starter

    with showing_progress() as progress:
        written = starter.init(
            models[0],
            to,
            output=output,
            force=force,
            trace=trace,
            inputs=inputs,
            outputs=outputs,
            normalize=normalize[0] if normalize else None,
            assumptions=assumptions,
            layout=layout,
            progress=progress,
        )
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
    show(str(written.model), table(["", ""], rows, indent=2))
    if written.trace:
        _show_trace(written.trace, written.spec)
    else:
        show(
            f"\nWrote {written.spec}. Its input ranges are placeholders.",
            "Put in the real ones, add your properties, and run `verifier check` on it.",
        )
    return DONE


def _show_trace(found: "FromTrace", spec: Path) -> None:
    from verifier.core.spec.names import abridge, as_runs

    rows = [
        ("rows", f"{found.rows:,}"),
        ("inputs", abridge(as_runs(column.name for column in found.inputs))),
        ("assumptions", f"{found.assumptions} linear"),
        ("they cover", f"with the ranges, {found.coverage_in_words}"),
    ]
    guesses = [f"  - {guess}" for guess in found.unconfirmed]
    if guesses:
        guesses.insert(0, "It rests on these guesses, which it lists under `unconfirmed`:")
    show(
        f"\n{found.file}",
        table(["", ""], rows, indent=2),
        *found.notes,
        f"\nWrote {spec}. Its ranges and assumptions are marked as taken from data.",
        *guesses,
        "Add your properties, and run `verifier check` on it.",
    )


def _show_grid(written: "GridStarter", as_json: bool) -> int:
    if as_json:
        print_json(written.to_json())
        return DONE
    rows = [(kind, f"{count:,}") for kind, count in written.elements.items()]
    rows += [("inverter", f"bus {i.bus}: {i.mw:g} MW, {i.mvar:g} Mvar") for i in written.inverters]
    show(
        str(written.grid),
        table(["", ""], rows, indent=2),
        f"\nWrote {written.spec}. It rests on these guesses:",
        *(f"  - {guess}" for guess in written.unconfirmed),
        "Correct the spec where one is wrong, delete the list `unconfirmed`, and run:",
        f"  verifier check {_as_argument(written.spec)} --timeout 300",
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
        f"  verifier check {_as_argument(written.grid_spec)}",
    )
    return DONE


def _as_argument(path: Path) -> str:
    """Quotes a path with spaces. Double quotes work in the shells of every system."""
    return f'"{path}"' if " " in str(path) else str(path)
