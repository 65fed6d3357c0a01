"""Guards against a misread model: our reading must agree with the runtime."""

import numpy as np

from verifier.arrays import Floats
from verifier.errors import UnsupportedModelError
from verifier.network.envelope import enclose_points
from verifier.network.evaluate import evaluate
from verifier.network.fold import fold
from verifier.network.ir import Network
from verifier.network.magnitudes import first_overflow


def compare_with_runtime(network: Network, points: Floats) -> None:
    """Raises if the runtime's output at a point, [points, inputs], lies outside our rounding envelope."""
    reach = np.abs(points).max(axis=0)
    centres, radii = enclose_points(fold(network.output, network.input, reach, deployed=True), points)
    [observed] = evaluate([network.output], points, replay=True)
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
