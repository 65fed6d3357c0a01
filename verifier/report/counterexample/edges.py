"""Shows a jump or a kink that breaks a limit on the change between neighbouring regions."""

from dataclasses import replace
from typing import Any

import numpy as np

from verifier.adjacency.transitions import gain_unit
from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.network.evaluate import evaluate
from verifier.core.spec.spec import Spec, Variable
from verifier.report.counterexample.panel import Panel
from verifier.report.limits import Limits
from verifier.report.miss_figure import overshoot
from verifier.report.phrases import amount
from verifier.report.style import printable

_WINDOW = 0.05
"""Of the input's range, on each side."""
_SHARES = np.concatenate([np.linspace(-1, -1e-7, 150), np.linspace(1e-7, 1, 150)])


def edge_views(spec: Spec, facet: dict[str, Any], limit: LimitMargin) -> tuple[list[Panel], str]:
    """Returns the panels and their caption."""
    across, output = spec.input_names.index(facet["main_input"]), spec.output_names.index(facet["output"])
    low, high = (ends[across] for ends in spec.domain.outer_box)
    points = np.tile([*facet["point"].values()], (len(_SHARES), 1))
    x, order = float(points[0, across]), 1 if facet["rising"] else -1
    points[:, across] = np.clip(x + _WINDOW * (high - low) * _SHARES, low, high)
    curve = np.column_stack([points[:, across], evaluate([spec.output], points)[0][:, output]])
    (before, after), bound, variable = facet["values"][::order], limit.bound or 0.0, spec.outputs[output]
    varied = f"Only {facet['main_input']} is varied from the failing case."
    nothing = Limits("", np.empty(0), np.empty((0, 0, 2)))
    panel = Panel(spec.inputs[across], variable, curve, (x, after), None, "", nothing)
    if facet["jump"]:
        ends = np.tile([[-np.inf, before - bound], [before + bound, np.inf]], (2, 1, 1))
        edge = before + bound * np.sign(after - before)
        panel = replace(
            panel,
            allowed=(x, edge),
            miss=f"jumps {printable(amount(abs(after - edge), variable.unit))}\ntoo far",
            limits=Limits("", np.array([x, x + _WINDOW * (high - low)]), ends),
            other_side=((x, before), "just before the jump"),
        )
        rule = "It may not jump from the white dot into the shaded values."
        return [panel], f"The setpoint {variable.name} near its jump. {rule} {varied}"
    gains = facet["squashed_gains"][facet["main_input"]][::order]
    unit = gain_unit(spec, facet["output"], facet["main_input"]).strip()
    panel = replace(panel, title=printable(f"Gain from {amount(gains[0], '')} to {amount(gains[1], unit)}"))
    sharpness, sides = facet["cosine_distance"], curve[[0, -1], 0]
    gauge = Panel(
        panel.x,
        Variable("cosine distance"),
        np.array([[x, 0], [x, sharpness]]),
        (x, sharpness),
        (x, bound),
        overshoot(sharpness, bound, ""),
        Limits("", sides, np.tile([bound, np.inf], (2, 1, 1))),
        title="How sharp the bend is",
        x_view=(sides[0], sides[1]),
    )
    caption = (
        f"The setpoint {variable.name} near the bend at which its gain changes, and how sharp that is "
        f"against the limit: 0 is straight, and 1 a right angle with each value scaled to its range."
    )
    return [panel, gauge], f"{caption} {varied}"
