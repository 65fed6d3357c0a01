"""Specs for tests, around a model whose answers can be worked out by hand."""

import textwrap

import pytest

from tests.onnx_models import save_dense

HEAD = """\
model: policy.onnx
inputs:
  a: [-1, 1]
  b: [0, 2]
outputs:
  p: {unit: MW}
  q: {}
"""


@pytest.fixture
def write_spec(tmp_path):
    """Writes text as a spec beside `policy.onnx`, which computes p = |a| and q = relu(a) - 2*relu(b - 1)."""
    hidden = [[1, 0], [-1, 0], [0, 1]], [0, 0, -1]
    save_dense(tmp_path / "policy.onnx", [hidden, ([[1, 1, 0], [1, 0, -2]], [0, 0])])

    def write(text="", head=HEAD):
        path = tmp_path / "spec.yaml"
        path.write_text(head + textwrap.dedent(text), "utf-8")
        return path

    return write
