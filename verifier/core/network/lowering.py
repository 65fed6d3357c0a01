"""Lowers a network to layers of neurons, and caches the parts that the queries about one model share.

`node_lowering` has the rule for each kind of node, and `neurons` arranges the result by depth.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from verifier.core.network import forms, ir
from verifier.core.network.forms import Variables, Vector
from verifier.core.network.layers import Layers
from verifier.core.network.neurons import Arrangement, Block, Neurons
from verifier.core.network.node_lowering import BigMs, KnownBigMs, NodeLowering
from verifier.core.network.output_thresholds import without_output_activations
from verifier.core.network.patterns import staying_full
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import WeakCache
from verifier.runtime.float_mode import require_ieee_mode
from verifier.runtime.overrun import stop_if_overrun

# Tuning: no verdict's soundness depends on these.
_CACHED_WEIGHTS, _CACHED_NETWORKS = 2**20, 64
"""Beyond the last four networks, a cache keeps as many as fit both limits."""


def lower_to_layers(
    output: ir.Node,
    input: ir.Input,
    max_abs: Floats,
    deployed: bool = False,
    keep: Sequence[ir.Node] = (),
    signs_only: bool = False,
    format1: bool = False,
) -> Layers:
    """Returns layers that compute `output` wherever `abs(inputs) <= max_abs`.

    `deployed` puts the model's rounding into `runtime_error`. The neurons behind `keep` stay, used or not.
    With `signs_only`, an output `a * f(z) + b` with an output activation f gives way to an affine function
    of z that is positive wherever the original is, and zero or more wherever the original is.
    `format1` gives the layers that certificates of format 1 are about, in which a product is two squares.

    The result does not depend on earlier calls or on other threads. Callers share it, and must not write to
    it. Another BLAS, or number of BLAS threads, may round a product differently, within its error bound.
    """
    require_ieee_mode()
    cache = _CACHES[deployed, format1].get(input, _Cache)
    with np.errstate(over="ignore", invalid="ignore", under="ignore"), staying_full(format1):
        return _Lowering(input, max_abs, deployed, format1, cache).layers(output, keep, signs_only)


@dataclass(frozen=True, eq=False)
class _Lowered:
    """A lowered node. The first three fields are all that the last two depend on, besides the node itself."""

    operands: tuple["_Lowered", ...]
    first: int
    """The number of the next variable when its lowering began."""
    big_m: float | None
    value: Vector
    blocks: tuple[Block, ...]


_View = tuple[tuple[_Lowered, ...], Layers]
"""The lowered output and kept nodes, and their layers."""


class _Cache:
    """Results of earlier calls over one input, so that the many queries about a model lower it once.

    Each entry is immutable, and holds what it was computed from. A call uses an entry only if that is just
    what it would compute it from itself. So threads may replace entries in any order. No entry holds a node.
    """

    def __init__(self) -> None:
        self.nodes: WeakKeyDictionary[ir.Node, _Lowered] = WeakKeyDictionary()
        self.big_ms: KnownBigMs = WeakKeyDictionary()
        self.arrangement: Arrangement | None = None
        self.views: WeakKeyDictionary[ir.Node, dict[bool, _View]] = WeakKeyDictionary()
        self.share = 1 / _CACHED_NETWORKS
        """Of the room for all caches, going by the largest lowering so far."""


_CACHES = {
    mode: WeakCache[ir.Input, _Cache](4, lambda cache: cache.share)
    for mode in itertools.product((False, True), repeat=2)
}


class _Lowering:
    """One lowering. It numbers the neurons in the order of `ir.ancestry`, which certificates rely on."""

    def __init__(
        self, input: ir.Input, max_abs: Floats, deployed: bool, format1: bool, cache: _Cache
    ) -> None:
        self._cache, self.neurons = cache, Neurons(input.size)
        self._big_ms = BigMs(max_abs, cache.big_ms)
        self._rules = NodeLowering(self.neurons, self._big_ms, deployed, format1)
        start = _Lowered((), 1, None, Variables(np.arange(1, 1 + input.size)), ())
        self._lowered: dict[ir.Node, _Lowered] = {input: cache.nodes.setdefault(input, start)}

    def layers(self, output: ir.Node, keep: Sequence[ir.Node], signs_only: bool) -> Layers:
        """Lowers the nodes behind the output and behind `keep`, and arranges their neurons in layers."""
        cache = self._cache
        for node in self._rules.in_order([output, *keep]):
            if node not in self._lowered:
                self._lowered[node] = self._lower(node)
        lowered = tuple(self._lowered[node] for node in (output, *keep))
        view = cache.views.get(output, {}).get(signs_only)
        if view is not None and view[0] == lowered:
            return view[1]
        outputs = forms.end_run(lowered[0].value)
        forms_made = [outputs, *(block.preactivations for block in self.neurons.blocks)]
        weights = sum(form.pattern.count for form in forms_made)
        cache.share = max(cache.share, weights / _CACHED_WEIGHTS)
        if signs_only:
            outputs = forms.end_run(without_output_activations(outputs, self.neurons))
        arrangement = self.neurons.arranged(outputs, [kept.value for kept in lowered[1:]], cache.arrangement)
        if arrangement is not cache.arrangement:
            # Views are small only while they share their hidden layers.
            cache.arrangement, cache.views = arrangement, WeakKeyDictionary()
        layers = arrangement.with_outputs(outputs)
        cache.views.setdefault(output, {})[signs_only] = lowered, layers
        return layers

    def _lower(self, node: ir.Node) -> _Lowered:
        """Lowers a node whose operands have been lowered, or takes it from the cache."""
        operands = tuple([self._lowered[arg] for arg in self._rules.operands(node)])
        first = self.neurons.count
        known = self._cache.nodes.get(node)
        if (
            known is not None
            and (known.operands, known.first) == (operands, first)
            and (known.big_m is None or known.big_m == self._big_ms.of(node))
        ):
            for block in known.blocks:
                self.neurons.append(block)
            return known
        stop_if_overrun()
        earlier = len(self.neurons.blocks)
        value = self._rules.lower(node, *(operand.value for operand in operands))
        big_m, blocks = self._big_ms.used.get(node), tuple(self.neurons.blocks[earlier:])
        self._cache.nodes[node] = result = _Lowered(operands, first, big_m, value, blocks)
        return result
