"""Recognises a written-out Gelu, which a runtime may replace by its own."""

from verifier.core.network import ir
from verifier.core.network.activations import Activation

FUSED_GELU_ERROR = 2.0**-13
"""Soundness: onnxruntime swaps a written-out Gelu for the true one even if its constants are off by 1e-5."""


def may_be_fused_gelu(product: ir.Product, format1: bool = False) -> bool:
    """Tells whether a factor is a shifted and scaled erf or tanh. In format 1, a bare one counts too."""
    factors = [factor for factor in product.args if format1 or not isinstance(factor, ir.Smooth)]
    nodes = ir.ancestry(factors, lambda x: x.args if isinstance(x, ir.Add | ir.Scale | ir.Round) else ())
    return any(isinstance(x, ir.Smooth) and x.activation in (Activation.ERF, Activation.TANH) for x in nodes)
