"""The result of `bounds` for a reader."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR

from rich.console import RenderableType

from verifier.checking.bounds import BoundsResult, Bracket, OutputBounds
from verifier.cli.printing import table
from verifier.cli.wording import assignments, heading, outward
from verifier.core.spec.spec import Spec


def view(result: BoundsResult) -> Iterator[RenderableType]:
    spec = result.spec
    yield heading(spec)
    if result.vacuous:
        yield "vacuous: no point of the input ranges meets the assumptions."
        return
    yield bounds_table(spec, result.outputs)
    for name, ends in result.outputs.items():
        if ends.unproved_because:
            yield f"\nNothing is proved about {name}: {ends.unproved_because}."
    if not result.complete:
        yield "\nIncomplete: the brackets marked * are sound, but wider than the gap that was asked for."
    yield f"\nNo value lies beyond `proved`, which includes `rounding`. Took {result.seconds:.2f} s."


def bounds_table(spec: Spec, outputs: dict[str, OutputBounds]) -> RenderableType:
    rows = []
    for variable in spec.outputs:
        brackets = outputs[variable.name]
        label = f"{variable.name} ({variable.unit})" if variable.unit else variable.name
        rows.append((label, "min", *_cells(spec, brackets.min, ROUND_FLOOR)))
        rows.append(("", "max", *_cells(spec, brackets.max, ROUND_CEILING)))
    columns = ["output", "", "proved", "reached", "rounding", "at"]
    # A state of a grid has a number for every load, so it is left to the JSON.
    return table(columns[:-1], [row[:-1] for row in rows]) if spec.grid else table(columns, rows)


def _cells(spec: Spec, bracket: Bracket, rounding: str) -> tuple[str, ...]:
    return (
        outward(bracket.proved, rounding) + ("" if bracket.closed else " *"),
        "" if bracket.reached is None else f"{bracket.reached:.7g}",
        f"{bracket.rounding:.2g}",
        "" if bracket.at is None else assignments(spec.inputs, bracket.at, digits=9),
    )
