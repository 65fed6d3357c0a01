"""Guards against a misread model: our reading must agree with the runtime."""

import numpy as np

from verifier.arrays import Floats
from verifier.errors import UnsupportedModelError
from verifier.network import ir
from verifier.network.envelope import enclose_points
from verifier.network.evaluate import evaluate
from verifier.network.fold import fold
from verifier.network.magnitudes import first_overflow
from verifier.network.sizes import is_wide_argmax


def compare_with_runtime(network: ir.Network, points: Floats) -> None:
    """Raises if the runtime's output at a point, [points, inputs], lies outside our rounding envelope."""
    [observed] = evaluate([network.output], points, replay=True)
    centres, radii = _enclosure(network, points, observed)
    with np.errstate(invalid="ignore"):
        mismatches = np.argwhere(~(np.abs(observed - centres) <= radii))
    for point, output in mismatches:
        # The envelope says nothing where a step may overflow, and no proof is given there either.
        if first_overflow([network.output], np.abs(points[point])) is None:
            raise UnsupportedModelError(
                f"onnxruntime gives {observed[point, output]:.9g} for output {output} at "
                f"{points[point].tolist()}, but the graph as we read it gives {centres[point, output]:.9g} "
                f"within {radii[point, output]:.2g}. Nothing can be proved about this file; please report it"
            )


def _enclosure(network: ir.Network, points: Floats, observed: Floats) -> tuple[Floats, Floats]:
    def enclose(node: ir.Node) -> tuple[Floats, Floats]:
        return enclose_points(fold(node, network.input, np.abs(points).max(axis=0), deployed=True), points)

    result = network.output.args[0] if isinstance(network.output, ir.ModelCall) else network.output
    if not (isinstance(result, ir.ArgMax) and is_wide_argmax(result)):
        return enclose(network.output)
    # Of the actions whose score may be the highest, the one nearest to the runtime's.
    scores, radii = enclose(result.scores)
    with np.errstate(invalid="ignore"):
        loses = scores + radii < (scores - radii).max(axis=1, keepdims=True)
    actions = result.values.nearest
    nearest = np.where(loses, np.inf, np.abs(actions - observed)).argmin(axis=1)[:, None]
    return actions[nearest], result.values.error[nearest]
