"""Decides which model serves which inverters, and writes the spec."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from verifier.core.grid.grid import Grid
from verifier.core.grid.pandapower import read_grid
from verifier.core.onnx.model import Model
from verifier.core.spec.load import PathLike
from verifier.core.spec.processing import discrete_values
from verifier.outputs.replacing import Output, files_of_model
from verifier.runtime.errors import BadInputError
from verifier.runtime.serialising import Serialisable
from verifier.spec.grid_starter import text
from verifier.spec.grid_starter.inverters import Inverter, stated, suggested, supplied_buses
from verifier.spec.grid_starter.wiring import Policy, Wirer
from verifier.spec.starter import load_action
from verifier.spec.starter_yaml import location, model_entry

ABSENT_MODEL = "policy.onnx"
"""What the spec names if no model is given."""
_MOST_LOCAL_INPUTS = 2
"""A model with no more inputs is taken to read only its own inverter."""


@dataclass(frozen=True)
class GridStarter(Serialisable):
    """What `init --grid` wrote, and what it found in the grid."""

    spec: Path
    grid: Path
    elements: dict[str, int]
    """How many of each kind are energised."""
    inverters: tuple[Inverter, ...]
    unconfirmed: tuple[str, ...]
    """What was guessed. The spec lists the same, and warns until each is deleted."""


def init_grid(
    grid: PathLike,
    models: PathLike | Sequence[PathLike] = (),
    to: PathLike | None = None,
    *,
    inverters: Sequence[str] = (),
    inputs: str | None = None,
    outputs: str | None = None,
    normalize: PathLike | Sequence[PathLike] = (),
    output: str | None = None,
    force: bool = False,
) -> GridStarter:
    """Writes the spec to `to`, by default GRID.yaml in the working directory.

    The keywords are the options of `verifier init`, and `output` is its `--model-output`.
    """
    path, files, statistics = Path(grid), _paths(models), _paths(normalize)
    spec, net, guesses = Path(f"{path.stem}.yaml" if to is None else to), read_grid(path), list[str]()
    if not supplied_buses(net):
        raise BadInputError("an external grid fixes every voltage, so there is nothing to control", path)
    setpoints = [] if outputs is None else [word.strip() for word in outputs.split(",")]
    if outputs is not None and sorted(setpoints) not in (["p"], ["q"], ["p", "q"]):
        raise BadInputError(f"--outputs {outputs}: expected q, p, or both in the model's order, as in p,q")
    policies = [_policy(load_action(file, output), model_entry(file, spec, output)) for file in files]
    if not policies:
        guesses.append(f"the model is {ABSENT_MODEL}, beside this spec")
        policies = [Policy(None, ABSENT_MODEL)]

    count = len(policies) if len(policies) > 1 else _served_by(policies[0], setpoints)
    placed = stated(net, inverters, guesses) if inverters else suggested(net, count, guesses)
    groups = _groups(policies, placed, setpoints)
    if len(statistics) not in (0, 1, len(groups)):
        problem = f"--normalize is given {len(statistics)} times, for {len(groups)} policies"
        raise BadInputError(f"{problem}; give one file for all, or one for each")
    wirer = Wirer(net, placed, spec, inputs, setpoints, guesses)
    wirings = [
        wirer.wire(policy, served, statistics[i % len(statistics)] if statistics else None)
        for i, (policy, served) in enumerate(groups)
    ]
    unconfirmed = (*dict.fromkeys([*guesses, *_plant_guesses(net, placed)]),)
    content = text.spec_text(spec.stem, net, location(path, spec), placed, wirings, unconfirmed)
    read = [path, *statistics, *(each for file in files for each in files_of_model(file))]
    Output(spec, None, inputs=read, force=force).write(content.encode())
    return GridStarter(spec, path, _elements(net), (*placed,), unconfirmed)


def _paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    return (
        [*map(Path, given)] if isinstance(given, Sequence) and not isinstance(given, str) else [Path(given)]
    )


def _policy(model: Model, entry: str) -> Policy:
    if discrete_values((model.network.output, 0)):
        problem = "the model picks one of several actions, and only you know what each does to the grid"
        remedy = "run `init` on the grid alone and on the model alone, and join the two specs"
        raise BadInputError(f"{problem}; {remedy}", model.path)
    return Policy(model, entry)


def _served_by(policy: Policy, setpoints: Sequence[str]) -> int | None:
    """Guesses how many inverters a single model serves. A local one can serve any number."""
    if policy.model is None:
        return None
    network = policy.model.network
    each = len(setpoints) or (2 if network.output.size == 2 else 1)
    is_local = network.input.size <= _MOST_LOCAL_INPUTS and network.output.size == each
    return None if is_local else max(network.output.size // each, 1)


def _groups(
    policies: Sequence[Policy], inverters: list[Inverter], setpoints: Sequence[str]
) -> list[tuple[Policy, list[Inverter]]]:
    """Gives each inverter its own run of a model, unless a single model has outputs for them all."""
    if len(policies) == 1:
        model, count = policies[0].model, len(inverters)
        widths = [count * len(setpoints)] if setpoints else [count, 2 * count]
        if model and model.network.output.size in widths and _served_by(policies[0], setpoints):
            return [(policies[0], inverters)]
        policies = [*policies] * count
    if len(policies) != len(inverters):
        problem = f"there are {len(policies)} models for {len(inverters)} inverter(s)"
        raise BadInputError(f"{problem}; give one model for all, or one for each in the same order")
    return [(policy, [inverter]) for policy, inverter in zip(policies, inverters, strict=True)]


def _plant_guesses(grid: Grid, inverters: Sequence[Inverter]) -> list[str]:
    replaced = {number for inverter in inverters for number in inverter.replaces}
    others = [sgen.power.real for sgen in grid.sgens if sgen.number not in replaced]
    demand, (least, most) = -sum(load.power.real for load in grid.loads), text.LOADS
    voltages = " and ".join(dict.fromkeys(f"{slack.magnitude:g}" for slack in grid.slacks))
    return [
        *[f"each load is from {least} to {most} times the file's, which is {demand:.4g} MW in all"]
        * bool(grid.loads),
        *[f"each other generator is from 0 to the file's power, which is {sum(others):.4g} MW in all"]
        * bool(others),
        f"the external grid stays at {voltages} pu, and taps and switches stay as in the file",
        f"in a step, an inverter goes {text.RESPONSE} of the way to its setpoint",
    ]


def _elements(grid: Grid) -> dict[str, int]:
    return {
        "buses": len(grid.buses),
        "branches": len(grid.branches.start),
        "loads": len(grid.loads),
        "static generators": len(grid.sgens),
        "external grids": len(grid.slacks),
    }
