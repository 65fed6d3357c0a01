"""Tracks the dependency cone of a back-substitution: the live variables that it has reached so far.

Only those have a coefficient in `back.lanes`. The lanes of the others hold leftovers, and stand for zero.
A dense layer reaches whole layers at once, and a sparse one single variables.
"""

from verifier.jit.decorators import inline
from verifier.jit.simd import LANES, splat, store
from verifier.prover.bounds.net import BackSubstitution, Net


@inline
def begin_cone(back: BackSubstitution, top: int) -> None:
    """Starts a cone below the layer `top`, with only the inputs in it."""
    back.cone_number[0] += 1
    for layer in range(top):
        back.cone_ends[layer] = back.live_starts[layer]
    reach_layers(back, 0, 1)


@inline
def is_whole(back: BackSubstitution, layer: int) -> bool:
    """Tells whether all live variables of the layer are in the cone."""
    return bool(back.cone_ends[layer] == back.live_starts[layer + 1])


@inline
def reach_layers(back: BackSubstitution, first: int, end: int) -> None:
    """Adds the live variables of the layers `first:end`. Those that are new get zero lanes."""
    for layer in range(first, end):
        if not is_whole(back, layer):
            is_new, number = back.cone_ends[layer] == back.live_starts[layer], back.cone_number[0]
            for k in range(back.live_starts[layer], back.live_starts[layer + 1]):
                i = back.cone[k] = back.live[k]
                if is_new or back.last_cone[i] != number:
                    store(back.lanes, LANES * i, splat(0.0))
            back.cone_ends[layer] = back.live_starts[layer + 1]


@inline
def reach(net: Net, back: BackSubstitution, i: int) -> None:
    """Adds one variable, unless it is there already or is not live."""
    if back.last_cone[i] < back.cone_number[0]:
        back.last_cone[i], layer = back.cone_number[0], net.layer_of[i]
        if not is_whole(back, layer):
            back.cone[back.cone_ends[layer]] = i
            back.cone_ends[layer] += 1
            store(back.lanes, LANES * i, splat(0.0))
