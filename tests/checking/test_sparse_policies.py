"""A convolutional policy whose layers are far too large to write out with their zeros."""

import numpy as np
import onnxruntime
import pytest

import verifier
from tests.certificate.proofs import proved
from tests.onnx_models import node, save_graph
from verifier.certificate.recheck import recheck
from verifier.core.network.sizes import MAX_OPERATION_ENTRIES, TooLargeInFullError
from verifier.network.merging import merged_over_reals

WIDTH = 5000
SPEC = """\
model: policy.onnx
inputs:
  a: [-1, 1]
  b: [-1, 1]
outputs:
  y: {{}}
properties:
  - name: loose
    then: y <= {loose}
  - name: tight
    then: y <= {tight}
"""


@pytest.fixture(scope="module")
def spec_path(tmp_path_factory):
    """Its limits lie half the range above and below the highest value on a grid."""
    assert WIDTH**2 > MAX_OPERATION_ENTRIES
    folder, random = tmp_path_factory.mktemp("sparse"), np.random.default_rng(0)
    nodes = [
        *(node("MatMul", "x spread", "wide"), node("Relu", "wide", "h")),
        *(node("Conv", "h filter", "c", pads=[1, 1]), node("Add", "c h", "skip"), node("Relu", "skip", "r")),
        node("MatMul", "r collect"),
    ]
    shapes = {"spread": (2, WIDTH), "filter": (1, 1, 3), "collect": (WIDTH, 1)}
    weights = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    session = onnxruntime.InferenceSession(
        save_graph(folder / "policy.onnx", nodes, {"x": [1, 1, 2]}, weights)
    )
    grid = np.linspace(-1, 1, 15, dtype=np.float32)
    values = [session.run(None, {"x": np.array([[[a, b]]])})[0].item() for a in grid for b in grid]
    most, half = max(values), np.ptp(values) / 2
    (folder / "spec.yaml").write_text(SPEC.format(loose=most + half, tight=most - half))
    return folder / "spec.yaml"


def test_it_is_proved_and_refuted(spec_path):
    result = verifier.check(verifier.load_spec(spec_path))
    assert [found.verdict.value for found in result.properties] == ["holds", "violated"]


def test_its_certificate_is_rechecked(spec_path):
    spec = verifier.load_spec(spec_path)
    query = spec.query(spec.properties[0])
    assert recheck(query, proved(query)).leaves > 1


def test_finding_its_regions_is_refused_with_the_cause(spec_path):
    with pytest.raises(TooLargeInFullError, match="needs dense layers"):
        verifier.find_regions(verifier.load_spec(spec_path))


def test_two_readings_of_it_are_merged(spec_path):
    one, other = (verifier.load_spec(spec_path) for _ in range(2))
    first, second = merged_over_reals([one.output, other.policy(one.input)])
    assert first is second
