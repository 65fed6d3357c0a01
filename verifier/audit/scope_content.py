"""Words the report's section on its scope. This wording is part of the audit's format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

from verifier.audit import blocks
from verifier.audit.blocks import Block
from verifier.audit.wording import counted, in_runs
from verifier.core.audit.record import (
    GridScope,
    NearScope,
    PlantScope,
    PolicyScope,
    Quantity,
    Report,
    Scope,
)
from verifier.core.query.query import Arithmetic
from verifier.spec.load import taken_from_data

_ARITHMETIC = {
    Arithmetic.DEPLOYED: "The proofs allow for the rounding of the model's own number types, in any order of "
    "summation. The spec's steps before and after the model, and any plant model, are taken as exact.",
    Arithmetic.REAL: "The proofs are about exact arithmetic. They do not allow for the rounding that the "
    "model meets when it runs.",
}
_FACTORS = (
    "Each load and static generator has its own factor on the P and Q that the file gives it, independent of "
    "the others. Their numbers, and those of the buses, are the file's indices."
)
_POWER_FLOW = (
    "Voltages, loadings and the external grids' power are those of the high-voltage solution of the balanced "
    "AC power flow, with the file's taps and switches, and powers that do not depend on the voltage."
)
_PANDAPOWER = (
    "No code of pandapower is trusted, and no proof or recheck runs any. What is taken from it is the "
    "meaning of the file's tables: the equivalent circuits of lines, transformers and the other elements in "
    "pandapower 3.5. verifier computes their parameters itself and rounds each once to double precision, and "
    "the verdicts are about the grid with those parameters. It is assumed that the file is right, and that "
    "these circuits describe the equipment. Where pandapower is said to give the same voltages for a "
    "counterexample, that is a further test and no part of a proof."
)
_LEARNT = (
    "A model file in the plant stands for the real-valued function of its stored weights, without the "
    "rounding of any runtime. Its hash is under Identity. Nothing here shows how well it fits the real plant."
)
_INSTANTS = (
    "A condition that must stay true is needed at every instant, between the samples too. One that must be "
    "reached counts only at a sample. The ranges and assumptions are checked at the samples."
)
_BEFORE_START = (
    "Before the start, each is taken to have had its first value. A property about one decision has no delay."
)
_FROM_DATA = (
    "They describe what a log showed. Nothing guarantees that operation stays within them, and no verdict "
    "covers a state that does not."
)
_Join = Callable[[Iterable[str]], str]


def _like_together(quantities: Sequence[Quantity]) -> list[Quantity]:
    """Moves each one up to the first with its range and unit, so that a grid's many factors take few rows."""
    ranks = dict[tuple[str, str], int]()
    return sorted(quantities, key=lambda each: ranks.setdefault((each.values, each.unit), len(ranks)))


def _quantities(
    kind: str, quantities: Sequence[Quantity], processing: str = "", join: _Join = ", ".join
) -> Block:
    """Makes a table of variables, in which consecutive ones that differ only in name share a row."""
    groups = groupby(quantities, lambda quantity: (quantity.values, quantity.unit, quantity.processing))
    rows = [
        [
            join(member.name for member in members),
            values or "continuous",
            unit,
            *[operations or "none"] * bool(processing),
        ]
        for (values, unit, operations), members in groups
    ]
    columns = [(kind, 32), ("Values", 20), ("Unit", 9 if processing else 48), (processing, 39)]
    return blocks.table(columns[: 3 + bool(processing)], rows)


def scope_section(report: Report) -> Iterator[Block]:
    scope = report.scope
    yield blocks.heading("Scope", new_page=report.voltages is None)
    yield blocks.paragraph(
        "The verdicts apply to the states described here, which form the domain, and to no others."
    )
    yield from _inputs(scope)
    yield _quantities("Output", scope.outputs, "After the model")
    if scope.policies:
        yield from _policies(scope.policies)
    if scope.definitions:
        yield blocks.heading("Definitions", 2)
        yield blocks.code("\n".join(scope.definitions))
    if stated := [each for each in scope.assumptions if each not in scope.assumptions_from_data]:
        yield blocks.heading("Assumptions", 2)
        yield blocks.code("\n".join(stated))
    if taken := taken_from_data(scope.ranges_from_data, scope.assumptions_from_data):
        yield blocks.heading("Taken from data", 2)
        yield blocks.paragraph(f"The spec takes {taken} from data. {_FROM_DATA}")
        if scope.assumptions_from_data:
            yield blocks.code("\n".join(scope.assumptions_from_data))
    if scope.near:
        yield from _near(scope.near)
    if scope.plant:
        yield from _plant(scope.plant, any(claim.held for claim in scope.claims))
    yield blocks.heading("Arithmetic", 2)
    yield blocks.paragraph(_ARITHMETIC[scope.arithmetic])
    if trace := report.trace:
        yield blocks.heading("Trace (sampled)", 2)
        text = f"The operating log has {counted(trace.rows, 'usable row')}. "
        text += f"Outside the domain, where nothing is proved: {counted(trace.rows_outside, 'row')}."
        causes = "".join(
            f" {name} is out of range in {counted(count, 'row')}." for name, count in trace.outside.items()
        )
        yield blocks.paragraph(text + causes)


def _inputs(scope: Scope) -> Iterator[Block]:
    processing = "" if scope.policies else "Before the model"
    if not scope.readings:
        yield _quantities("Input", scope.inputs, processing)
        return
    if scope.plant and scope.plant.grid:
        yield _quantities("State", _like_together(scope.inputs), join=in_runs)
    else:
        yield _quantities("State", scope.inputs)
    yield blocks.paragraph(
        "The policy reads only the inputs below. A range among them does not narrow the domain. For an input "
        "that is computed from the states, leaving it violates each property that is about the closed loop "
        "or about one state."
    )
    yield _quantities("Input", scope.readings, processing)
    if scope.observe:
        yield blocks.code("\n".join(scope.observe))


def _near(near: NearScope) -> Iterator[Block]:
    yield blocks.heading("Near a trace", 2)
    free = f" These may have any value in their range: {in_runs(near.free)}." if near.free else ""
    yield blocks.paragraph(
        f"A state is in the domain only if, for one of the {counted(near.rows, 'row')} of {near.trace}, "
        f"every input below is within its distance of that row's value.{free} Nothing is proved about any "
        "other state, even one within the ranges or on the way from one row to the next. The trace is in "
        f"this folder as {near.stored_as}, and its hash is part of the spec's."
    )
    groups = groupby(near.within, lambda each: (each.values, each.unit))
    rows = ([in_runs(each.name for each in members), *key] for key, members in groups)
    yield blocks.table([("Input", 32), ("Distance", 20), ("Unit", 48)], rows)


def _policies(policies: Sequence[PolicyScope]) -> Iterator[Block]:
    yield blocks.heading("Policies", 2)
    yield blocks.paragraph("All act at the same instants. Inputs with one name are one quantity.")
    yield blocks.table(
        [("Model", 30), ("Reads", 52), ("Sets", 18)],
        (
            [
                f"{policy.file}: {policy.model}",
                "\n".join(", ".join(filter(None, (each.name, each.processing))) for each in policy.inputs),
                ", ".join(policy.outputs),
            ]
            for policy in policies
        ),
    )


def _grid(grid: GridScope) -> Iterator[Block]:
    yield blocks.heading("Grid", 2)
    yield blocks.paragraph(f"The grid is that of {grid.file}, with {grid.contents}. {_FACTORS}")
    yield _quantities("Factor or voltage", _like_together(grid.factors), join=in_runs)
    if grid.injections:
        yield blocks.paragraph("The spec adds these injections, in which generation is positive.")
        yield blocks.code("\n".join(grid.injections))
    yield blocks.paragraph(_POWER_FLOW)
    yield blocks.paragraph(_PANDAPOWER)


def _plant(plant: PlantScope, may_be_held: bool) -> Iterator[Block]:
    if plant.grid:
        yield from _grid(plant.grid)
    yield blocks.heading("Plant model", 2)
    if equations := [*plant.models, *plant.rates, *plant.next]:
        yield blocks.code("\n".join(equations))
    if plant.models:
        yield blocks.paragraph(_LEARNT)
    if plant.rates:
        jumps = " A value with a `next` jumps at the end of the period." * bool(plant.next)
        yield blocks.paragraph(
            f"A step is one period of {plant.period}, in the unit of time of the rates. The policy acts at "
            "the samples, one period apart. Its outputs, the disturbances and all else without a rate are "
            f"constant in between.{jumps} {_INSTANTS}"
        )
    if plant.delays:
        yield blocks.paragraph(f"In the closed loop, {'; '.join(plant.delays)}. {_BEFORE_START}")
    if plant.free:
        unless = ", unless a property holds them" * may_be_held
        names = in_runs(plant.free) if plant.grid else ", ".join(plant.free)
        yield blocks.paragraph(
            f"At each step, these may be anything that the domain allows{unless}: {names}."
        )
    for kind, quantities in (("Unobserved state", plant.states), ("Disturbance", plant.disturbances)):
        if quantities:
            yield _quantities(kind, quantities)
