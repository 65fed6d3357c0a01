"""Words the section that lists all that is covered: ranges, assumptions, grid, plant and log."""

import re
from collections.abc import Iterator, Sequence

from verifier.audit import blocks
from verifier.audit.blocks import Block
from verifier.audit.content import operation
from verifier.audit.formulas import curve_name, readable
from verifier.audit.wording import counted, in_runs
from verifier.core.audit.record import GridScope, NearScope, PlantScope, Quantity, Report, Scope
from verifier.core.spec.names import as_runs
from verifier.spec.load import taken_from_data

ANCHOR = "covered"

_MOST_MEANINGS = 8
_FACTORS = (
    "Each load (load_N) and static generator (sgen_N) has its own factor on the P and Q that the file gives "
    "it, independent of the others. vm_N is the voltage of bus N, and slack that of the external grid. The "
    "table at the end says where each element is."
)
_POWER_FLOW = (
    "Voltages, loadings and the external grids' power are those of the normal solution of the balanced AC "
    "power flow, with the file's taps and switches, and with powers that do not depend on the voltage."
)
_LEARNT = (
    "A part of the plant is itself a learnt model, which is taken to compute without rounding. Nothing here "
    "shows how well it fits the real plant."
)
_INSTANTS = (
    "The policy acts at the start of each step. Its setpoints, the disturbances and all else without a rate "
    "are constant until the next. A condition that must stay true is required at every instant. One that "
    "must be reached counts only at a step, and so do the ranges and assumptions."
)
_BEFORE_START = (
    "Before the start, each is taken to have had its first value. A property about one decision has no delay."
)
_FROM_DATA = (
    "They describe what a log showed. Nothing guarantees that operation stays within them, and no verdict "
    "covers a state that does not."
)


def grid_of(scope: Scope) -> GridScope | None:
    return scope.plant.grid if scope.plant else None


def states_of(scope: Scope) -> list[Quantity]:
    """Returns the quantities that span the covered states, without a grid's factors."""
    grid = grid_of(scope)
    factors = {each.name for each in grid.factors} if grid else set()
    return [each for each in scope.inputs if each.name not in factors]


def grouped(quantities: Sequence[Quantity], by_description: bool = True) -> list[list[Quantity]]:
    """Groups the quantities that differ only in name, in the order of each group's first."""
    groups: dict[tuple[str, str, str], list[Quantity]] = {}
    for each in quantities:
        groups.setdefault((each.values, each.unit, each.description * by_description), []).append(each)
    return [*groups.values()]


def values_of(quantity: Quantity) -> str:
    """Writes a range or a list of values with its unit."""
    first, comma, last = quantity.values.rpartition(", ")
    return f"{first}{' or ' * bool(comma)}{last} {quantity.unit}".rstrip()


def _quantities(
    kind: str, quantities: Sequence[Quantity], values: str = "Covered values", free: str = ""
) -> Block:
    """Makes a table of quantities. `free` stands for the values of one that has no range."""
    has_meanings = any(each.description for each in quantities)
    rows = (
        [
            in_runs(each.name for each in alike),
            values_of(alike[0]) if alike[0].values else free + f", in {alike[0].unit}" * bool(alike[0].unit),
            *[alike[0].description] * has_meanings,
        ]
        for alike in grouped(quantities)
    )
    return blocks.table(
        [(kind, 30), (values, 30 if has_meanings else 70), *[("Meaning", 40)] * has_meanings], rows
    )


def assumptions(scope: Scope, texts: Sequence[str]) -> list[str]:
    """Words assumptions. Those that keep several inputs equally near to one other make one phrase."""
    units = {each.name: each.unit for each in (*scope.inputs, *scope.readings)}
    tied, others = dict[str, list[str]](), []
    for text in texts:
        if near := re.fullmatch(r"abs\((\w+) ?- ?([^\W\d]\w*)\) ?<= ?([0-9.]+)", text):
            distance = f"{near[3]} {units.get(near[1], '')}".rstrip()
            tied.setdefault(f"within {distance} of {near[2]}", []).append(near[1])
        else:
            others.append(text)
    return [*(f"{in_runs(names)} {tie}" for tie, names in tied.items()), *_written(scope, others, " = ")]


def _formulas(scope: Scope, texts: Sequence[str], equals: str = " = ") -> Block:
    return blocks.bullets(_written(scope, texts, equals))


def _written(scope: Scope, texts: Sequence[str], equals: str) -> list[str]:
    """Lists conditions, or equations of the form `name = expression, in unit`."""
    units = {each.name: each.unit for each in (*scope.inputs, *scope.readings, *scope.outputs)}
    curves, lines = list[str](), []

    def unit_of(quantity: str) -> str:
        """Finds the unit of a sum or difference of names that share one."""
        names = re.sub(r"\babs\(|[-+()]", " ", quantity).split()
        shared = {units.get(name, "") for name in names}
        return shared.pop() if len(shared) == 1 else ""

    for text in texts:
        formula, *unit = text.partition(", in ")
        name, _, expression = formula.rpartition(" = ")
        lines.append("".join([name, equals * bool(name), readable(expression, unit_of, curves), *unit]))
    lines += [f"{curve_name(k)} joins {points}, and is flat beyond" for k, points in enumerate(curves)]
    return lines


def section(report: Report) -> Iterator[Block]:
    scope, grid = report.scope, grid_of(report.scope)
    yield blocks.heading("What is covered, in full", anchor=ANCHOR)
    yield blocks.paragraph("The verdicts apply to the states described here, and to no others.")
    if states := states_of(scope):
        yield _quantities("Quantity" if scope.readings else "Input", states)
    if scope.readings:
        yield from _readings(scope)
    yield _quantities("Setpoint", scope.outputs, "Values", "continuous")
    yield from _assumptions(scope)
    if scope.near:
        yield from _near(scope.near)
    if grid:
        yield from _grid(grid)
    if scope.plant:
        yield from _plant(scope, scope.plant)
    if scope.definitions:
        yield blocks.heading("Definitions", 2)
        yield _formulas(scope, scope.definitions, " means ")
    if report.trace:
        yield from operation.section(report, report.trace)


def meanings(scope: Scope) -> str:
    """Says briefly what the names of the inputs, setpoints and states stand for, as far as that is known."""
    described = grouped(
        [each for each in (*scope.readings, *scope.outputs, *scope.inputs) if each.description]
    )
    parts = [
        f"{in_runs(each.name for each in alike)}: {alike[0].description.rstrip('.')}."
        for alike in described[:_MOST_MEANINGS]
    ]
    if grid_of(scope):
        parts.append(
            "vm_N is the voltage of bus N, and loading_line_N or loading_trafo_N a branch's loading."
        )
    return " ".join([*parts, _about_runs(scope)]).strip()


def _about_runs(scope: Scope) -> str:
    names = (each.name for each in (*scope.readings, *scope.inputs, *scope.outputs))
    run = next((run for run in as_runs(names) if ".." in run), None)
    return f"{run} stands for all names from {run.replace('..', ' to ')}." if run else ""


def _readings(scope: Scope) -> Iterator[Block]:
    text = "Of these quantities and those that follow from them, the policy reads only the inputs below."
    if any(each.values for each in scope.readings):
        text += (
            " A range here does not narrow what is covered. If the plant takes an input out of it, that "
            "violates each property about one state or about a run."
        )
    yield blocks.paragraph(text)
    yield _quantities("Input", scope.readings, "Values", "whatever the plant gives")
    if scope.observe:
        yield _formulas(scope, scope.observe)


def _assumptions(scope: Scope) -> Iterator[Block]:
    if stated := [each for each in scope.assumptions if each not in scope.assumptions_from_data]:
        yield blocks.heading("Assumptions", 2)
        yield blocks.paragraph(
            "A state is covered only if it meets all of these. The audit does not prove them."
        )
        yield blocks.bullets(assumptions(scope, stated))
    if taken := taken_from_data(scope.ranges_from_data, scope.assumptions_from_data):
        yield blocks.heading("Taken from data", 2)
        yield blocks.paragraph(f"The spec takes {taken} from data. {_FROM_DATA}")
        if scope.assumptions_from_data:
            yield blocks.bullets(assumptions(scope, scope.assumptions_from_data))


def _near(near: NearScope) -> Iterator[Block]:
    yield blocks.heading("Near a log", 2)
    free = f" These may have any value in their range: {in_runs(near.free)}." if near.free else ""
    yield blocks.paragraph(
        f"A state is covered only if, for one of the {counted(near.rows, 'row')} of {near.trace}, "
        f"every input below is within its distance of that row's value.{free} Nothing is proved about any "
        "other state, even one within the ranges or on the way from one row to the next. The log is in "
        f"the audit's folder as {near.stored_as}, and the spec's fingerprint covers it."
    )
    yield _quantities("Input", near.within, "Distance")


def _grid(grid: GridScope) -> Iterator[Block]:
    yield blocks.heading("Grid", 2)
    yield blocks.paragraph(f"The grid is that of {grid.file}, with {grid.contents}. {_FACTORS}")
    yield _quantities("Factor or voltage", grid.factors)
    if grid.injections:
        yield blocks.paragraph("The spec adds these injections, in which generation is positive.")
        yield blocks.bullets(grid.injections)
    yield blocks.paragraph(_POWER_FLOW)
    if grid.equipment:
        yield blocks.table([("Name", 22), ("Where", 38), ("Size", 40)], grid.equipment)


def _plant(scope: Scope, plant: PlantScope) -> Iterator[Block]:
    equations = [*plant.models, *plant.rates, *plant.next]
    if not (equations or plant.delays or plant.states or plant.disturbances):
        return
    yield blocks.heading("Plant model", 2)
    unit = plant.time_unit or "in the time unit of the rates" * bool(plant.rates)
    step = f"One step lasts {plant.period} {unit}".rstrip() + "." if plant.period else "Time passes in steps."
    later = " “next” is a quantity's value one step later." * bool(plant.next)
    yield blocks.paragraph(step + later + f" {_INSTANTS}" * bool(plant.rates))
    if equations:
        yield _formulas(scope, equations)
    if plant.models:
        yield blocks.paragraph(_LEARNT)
    if plant.delays:
        yield blocks.paragraph(f"In a run, {'; '.join(plant.delays)}. {_BEFORE_START}")
    if plant.free:
        unless = ", unless a property keeps them constant" * any(claim.held for claim in scope.claims)
        yield blocks.paragraph(
            f"At each step, these may take any covered value{unless}: {in_runs(plant.free)}."
        )
    for kind, quantities in (
        ("State that is not measured", plant.states),
        ("Disturbance", plant.disturbances),
    ):
        if quantities:
            yield _quantities(kind, quantities)
