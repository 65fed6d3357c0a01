"""Solves a counterexample's grid with pandapower, and compares the results with ours.

This tests the reading of the file as the guard tests that of a model: it can only stop a run.
"""

import copy
import math
import threading
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any

from verifier.core.spec.spec import PlantGrid
from verifier.grid.state import GridState
from verifier.grid.tables import frames_at, net_of
from verifier.runtime.clock import clock
from verifier.runtime.errors import RuntimeMismatchError
from verifier.runtime.quiet import ignoring

# Tuning: no verdict's soundness depends on these.
_TOLERANCES = {"vm": 1e-6, "loading": 1e-3, "p": 1e-5, "q": 1e-5}
"""By the first word of a quantity's name, in its unit. pandapower stops at a mismatch of 1e-8 MVA."""
_RELATIVE_TOLERANCE = 1e-6
_MOST_ITERATIONS = 50

_SOLVING = threading.Lock()


def replayed_in_pandapower(plant: PlantGrid, state: GridState) -> GridState:
    """Adds pandapower's answer to the state. Raises if that is another solution than ours."""
    if not state.quantities:
        return replace(state, not_replayed="the power flow is not proved to have a solution there")
    if find_spec("pandapower") is None:
        return replace(state, not_replayed="pandapower is not installed; the extra `grid` has it")
    with _SOLVING, clock.paused(), ignoring():
        try:
            version, net = _solve(plant, state)
        except MemoryError:
            raise
        except Exception as error:  # pandapower raises UserWarning, KeyError and classes of its own.
            return replace(state, not_replayed=f"pandapower failed: {error!r:.200}")
    theirs = _quantities(net)
    for name, ours in state.quantities.items():
        tolerance = _TOLERANCES[name.partition("_")[0]]
        if not math.isclose(ours, theirs[name], rel_tol=_RELATIVE_TOLERANCE, abs_tol=tolerance):
            raise RuntimeMismatchError(
                f"at a counterexample, pandapower {version} gives {name} = {theirs[name]:.9g}, and the grid "
                f"as it was read gives {ours:.9g}. So no verdict applies to this file",
                plant.path,
            )
    return replace(state, version=version)


@cache
def _empty_net() -> Any:
    import pandapower

    return pandapower.create_empty_network(add_stdtypes=False)


def _solve(plant: PlantGrid, state: GridState) -> tuple[str, Any]:
    import pandapower
    import pandas

    net, source = copy.deepcopy(_empty_net()), net_of(plant)
    net.f_hz = source.f_hz
    for name, (columns, numbers, data, types) in frames_at(plant, state.feed).items():
        net[name] = pandas.DataFrame(data, numbers, columns, dtype=object).astype(types)
    pandapower.runpp(net, numba=False, lightsim2grid=False, max_iteration=_MOST_ITERATIONS, **source.options)
    return pandapower.__version__, net


def _quantities(net: Any) -> dict[str, float]:
    found = {f"vm_{bus}": value for bus, value in net.res_bus.vm_pu.items()}
    for table in ("line", "trafo"):
        found |= {f"loading_{table}_{n}": value for n, value in net[f"res_{table}"].loading_percent.items()}
    for side in ("hv", "mv", "lv"):
        rated = net.trafo3w[f"sn_{side}_mva"] / net.trafo3w[f"vn_{side}_kv"] / math.sqrt(3)
        loadings = 100 * net.res_trafo3w[f"i_{side}_ka"] / rated
        found |= {f"loading_trafo3w_{number}_{side}": value for number, value in loadings.items()}
    return found | {"p_slack": net.res_ext_grid.p_mw.sum(), "q_slack": net.res_ext_grid.q_mvar.sum()}
