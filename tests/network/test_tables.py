"""A table's costly argument is lowered only if it is read."""

import numpy as np
import pytest

from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.envelope import enclose_points
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.node_lowering import NodeLowering


@pytest.mark.parametrize("order", [1, -1])
def test_entries_keep_their_values_whatever_was_lowered_before(order, monkeypatch):
    x = ir.Input(size=2)
    costly = build.smooth(x, Activation.SIN)
    table = build.table([build.smooth(x, Activation.SQUARE), costly, build.linear(x, [[1.0, 1.0]])], costly=1)
    entries = np.array([0.5, -2, 0.25, 4, np.sin(0.5), np.sin(-2), -1.5])
    cheap = build.gather([x, table], [6, 3, 0, 2, 3])
    both = build.concat([cheap, build.gather([x, table], [5])])
    lowered, lower = [], NodeLowering.lower
    monkeypatch.setattr(NodeLowering, "lower", lambda *given: lowered.append(given[1]) or lower(*given))
    for output, index in [(cheap, [6, 3, 0, 2, 3]), (both, [6, 3, 0, 2, 3, 5])][::order]:
        lowered.clear()
        centres, _ = enclose_points(lower_to_layers(output, x, np.full(2, 2.0)), entries[None, :2])
        assert centres[0] == pytest.approx(entries[index])
        assert (costly in lowered) == (output is both)
