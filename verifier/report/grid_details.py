"""Words a counterexample on a grid for an operator: a few rows in place of a line for every load.

The JSON has every value. These rows of text are part of the audit's format.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from verifier.core.network import ir
from verifier.core.query.formula import entries_of, nodes_of
from verifier.core.spec.names import as_runs
from verifier.core.spec.spec import PlantGrid, Spec
from verifier.grid.solving import quantities_at
from verifier.report.phrases import LINE_WIDTH, filled
from verifier.report.step_table import step_table
from verifier.spec.units import Units

Row = tuple[str, str]
Values = Mapping[str, float]

_MOST_LISTED = 4
"""Of more voltages, loadings or distinct factors than this, only the extremes are shown."""
_MOST_STEPS, _TABLE_DECIMALS = 4, 5
"""So that the steps fit side by side."""
_DECIMALS = {"pu": 6, "%": 2, "MW": 4, "Mvar": 4}


class _Group(NamedTuple):
    """Quantities of one sort, and which of their extremes matter."""

    label: str
    prefixes: tuple[str, ...]
    extremes: tuple[str, ...]


_GROUPS = (
    _Group("voltages", ("vm_",), ("highest", "lowest")),
    _Group("loadings", ("loading_",), ("highest",)),
    _Group("supply", ("p_slack", "q_slack"), ()),
)


def state_rows(
    spec: Spec, name: str, values: Values, left_out: Collection[str], label: str = "at"
) -> Iterator[Row]:
    """Describes one state of a counterexample to this property. `values` has the inputs and the outputs."""
    plant = spec.grid
    assert plant is not None
    units = {each.name: each.unit for each in Units.of(spec).variables.values()}
    elements = _elements(plant)
    apart = {*elements["loads"], *elements["generators"], *spec.output_names, *left_out}
    if state := _assignments({key: x for key, x in values.items() if key not in apart}, units):
        yield label, state
    elif label != "at":  # It says which step the next rows are about.
        yield label, "as follows"
    for title, powers in elements.items():
        if varying := {key: values[key] for key in powers if key in values}:
            yield title, f"{_factors(varying)}\n{_total(plant, powers, values):.4f} MW in all"
    if solved := _rounded(plant, *quantities_at(spec, [values])):
        named = _named_by(spec, plant, name)
        for group in _GROUPS:
            if lines := [*_quantity_lines(plant, group, solved, named)]:
                yield group.label, "\n".join(lines)
    setpoints = {key: values[key] for key in spec.output_names if key in values}
    yield "setpoints", _assignments(setpoints, units) or "no definite value"


def run_rows(
    spec: Spec, name: str, steps: Sequence[Values], ends_between: bool, left_out: Collection[str]
) -> Iterator[Row]:
    """Describes the last whole state of a trajectory, and then what changes along it."""
    plant = spec.grid
    assert plant is not None
    whole = {*spec.input_names, *spec.output_names}
    last = max(k for k, step in enumerate(steps) if not k or step.keys() >= whole)
    place = f"before step {last}" if ends_between and last == len(steps) - 1 else f"at step {last}"
    yield from state_rows(spec, name, steps[last], left_out, place if len(steps) > 1 else "at")
    named, columns = _named_by(spec, plant, name), list[dict[str, float]]()
    elements = _elements(plant)
    apart = {*elements["loads"], *elements["generators"], *left_out}
    for step, quantities in zip(steps, quantities_at(spec, steps), strict=True):
        column = {key: x for key, x in step.items() if key not in apart}
        if solved := _rounded(plant, quantities):
            column |= {f"{title}, MW": _total(plant, each, step) for title, each in elements.items()}
            voltages = [x for key, x in solved.items() if key.startswith("vm_")]
            column |= {"highest voltage, pu": max(voltages), "lowest voltage, pu": min(voltages)}
            column |= {key: solved[key] for key in named if len(named) <= _MOST_LISTED}
        columns.append({key: round(x, _TABLE_DECIMALS) + 0.0 for key, x in column.items()})
    changing = [
        key for key, first in columns[0].items() if any(each.get(key, first) != first for each in columns)
    ]
    # The last step has no disturbances, so the rows above lack even a constant one.
    changing += [key for key in columns[0] if key not in columns[last] and key not in changing]
    if changing:
        shown = [{key: column[key] for key in changing if key in column} for column in columns]
        yield from step_table(shown, ends_between, _MOST_STEPS, digits=6, spec=spec)


def _elements(plant: PlantGrid) -> dict[str, dict[str, float]]:
    """Returns the active power that each load takes and each generator gives at a factor of 1, by name."""
    return {
        "loads": {f"load_{each.number}": -each.power.real for each in plant.grid.loads},
        "generators": {f"sgen_{each.number}": each.power.real for each in plant.grid.sgens},
    }


def _total(plant: PlantGrid, powers: Values, values: Values) -> float:
    parts = (power * values.get(name, float(plant.factors[name][0])) for name, power in powers.items())
    return round(math.fsum(parts), _DECIMALS["MW"]) + 0.0


def _factors(factors: Values) -> str:
    """Lists the elements that share each factor, if that is short."""
    groups: dict[str, list[str]] = {}
    for name, factor in factors.items():
        groups.setdefault(f"{factor:.6g}", []).append(name)
    lines = [f"{', '.join(as_runs(names))} = {factor}" for factor, names in groups.items()]
    if len(lines) <= _MOST_LISTED and max(map(len, lines)) <= LINE_WIDTH:
        return "\n".join(lines)
    low, high = min(factors.values()), max(factors.values())
    ends = " to ".join(dict.fromkeys((f"{low:.6g}", f"{high:.6g}")))
    return f"{len(factors):,} factors, {'from' if low < high else 'all'} {ends}; each is in the JSON"


def _rounded(plant: PlantGrid, quantities: Values | None) -> dict[str, float]:
    """Rounds to the digits that are shown, so that ties are broken alike on every machine."""
    units = dict(zip(plant.names, plant.units, strict=True))
    return {name: round(x, _DECIMALS[units[name]]) + 0.0 for name, x in (quantities or {}).items()}


def _quantity_lines(plant: PlantGrid, group: _Group, solved: Values, named: Sequence[str]) -> Iterator[str]:
    """Yields the group's extremes, and those that the property reads or the extremes among them."""
    # Files give a line without a rating a huge one, so its loading is 0.
    members = [name for name, value in solved.items() if name.startswith(group.prefixes) and value]
    read = [name for name in named if name.startswith(group.prefixes)]
    notes = dict.fromkeys(read if len(read) <= _MOST_LISTED else (), "")
    for among, remark in ((read, " that the property reads"), (members, "")):
        for word in group.extremes if len(among) > (_MOST_LISTED if remark else 0) else ():
            pick = max if word == "highest" else min
            notes[pick(among, key=solved.__getitem__)] = f", the {word}{remark}"
    for name, note in notes.items():
        unit = plant.units[plant.names.index(name)]
        yield f"{name} = {solved[name]:.{_DECIMALS[unit]}f} {unit}{note}"


def _named_by(spec: Spec, plant: PlantGrid, name: str) -> list[str]:
    """Lists the quantities that a property reads itself, and not through a policy."""
    formulas = [part for prop in spec.properties if prop.name == name for part in (prop.when, prop.then)]
    entries = [entry for formula in formulas for entry in entries_of(formula)]
    ends = (spec.output, plant.quantities)
    for node in ir.ancestry(nodes_of(*formulas), lambda node: () if node in ends else node.args):
        if isinstance(node, ir.Gather) and node not in ends:
            entries += map(node.source_of, range(node.size))
    return [plant.names[i] for i in sorted({i for node, i in entries if node is plant.quantities})]


def _assignments(values: Values, units: Mapping[str, str]) -> str:
    return "\n".join(filled(f"{name} = {x:.5g} {units.get(name, '')}".rstrip() for name, x in values.items()))
