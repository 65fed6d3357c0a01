"""Applies simple operators for a compound one, so that each step is read as a node of its own would be."""

from collections import ChainMap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from verifier.core.onnx import (
    activations,
    affine,
    arithmetic,
    conditions,
    convolution,
    elementary,
    reductions,
    tensors,
)
from verifier.core.onnx.call import NodeCall
from verifier.core.onnx.tensors import Tensor

_MODULES = affine, arithmetic, activations, conditions, convolution, elementary, reductions
_CONVERTERS = ChainMap(*(module.CONVERTERS for module in _MODULES))
_OPSET = 17
"""The steps have the meaning of this opset, whatever the domain and version of the compound operator."""


@dataclass(frozen=True)
class Steps:
    """Converts the steps of one compound node, under its label: `step("Add", x, bias)`."""

    call: NodeCall

    def __call__(self, operator: str, x: Tensor, *others: Tensor | float, **attributes: Any) -> Tensor:
        """Applies the operator. A number takes the type of x, and no attribute has a default."""
        args = [x, *(np.array(y, x.dtype) if isinstance(y, int | float) else y for y in others)]
        call = replace(self.call, operator=operator, opset=_OPSET, args=args, attributes=attributes)
        result = _CONVERTERS[operator](replace(call, output_count=1, varies=[True] * len(args)))
        assert isinstance(result, tensors.Symbolic | np.ndarray)
        self.call.counter.add(result.size)
        if isinstance(result, tensors.Symbolic) and result.folded is not None:
            return replace(result, folded=None)  # Inside a kernel, the rounding of a step is not certain.
        return result

    def sum(self, total: Tensor, *terms: Tensor | None) -> Tensor:
        """Adds the terms that are given. The rounding envelope allows for any order."""
        for term in terms:
            total = total if term is None else self("Add", total, term)
        return total

    def affine(self, x: Tensor, alpha: float, beta: float) -> Tensor:
        return self("Add", self("Mul", x, alpha), beta)

    def scaled_tanh(self, x: Tensor, alpha: float, beta: float) -> Tensor:
        return self("Mul", self("Tanh", self("Mul", x, beta)), alpha)
