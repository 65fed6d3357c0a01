"""Chooses the points at which our reading of a model is compared with its runtime.

A misread node may show only where some neuron is active, which can be a tiny part of the domain. So random
points in and far around the domain are followed by points at the neurons' kinks, found by Newton's method,
and by points on each side of a kink that no point has reached yet. This is neuron coverage (Pei et al.,
DeepXplore, 2017). The points depend on the arguments alone, and never on the clock.
"""

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.layers import Layers
from verifier.runtime.arrays import Flags, Floats, Indices

_WITHOUT_KINK = [
    Activation[name]
    for name in "IDENTITY FACTOR PRODUCT SQUARE CUBE EXP SIN COS HARD_TANH".split()  # noqa: SIM905
]
"""Nothing happens where these pass zero."""

# Tuning: no verdict's soundness depends on these.
_FARTHEST_EXPONENT = 12
"""Far samples come from boxes up to 2**12 times as wide as the domain."""
_NEURON_COST = 64
"""Work is counted in multiplications by a weight. Evaluating a neuron takes as long as this many."""
_PASS_COST = 16
"""In points: reading the weights from memory takes as long as using them for this many."""
_SAMPLE_WORK, _FEWEST_SAMPLES, _MOST_SAMPLES = 2**25, 16, 128
_KINK_WORK, _THOROUGH_KINK_WORK = 2**21, 2**26
"""The work of one pass over the kinks of neurons that the samples have already seen on both sides."""
_SEARCH_WORK, _MOST_SEARCHED = 2**30, 512
"""The work of all passes of the search for kinks, and its most neurons in one round."""
_ROUNDS = 4
"""A neuron behind another rare one can only be reached once that one has been."""
_NEWTON_ITERATIONS, _KINK_ITERATIONS, _MOST_STALLED, _LINE_SEARCHES = 48, 3, 2, 4
_PROGRESS = 0.75
"""A Newton iteration has stalled unless it shrinks the least pre-activation so far by this factor."""
_SHORTEST_UPDATE = 2.0**-26
"""The shortest Newton update, relative to the point's size. A shorter one would not change a float32."""
_DISTANCES = np.outer([1, -1], 2.0 ** np.arange(-22, 3, 3)).ravel()
"""Distances from a kink, relative to the point's size: from a few float32 numbers to beyond the domain."""
_ROUNDING = 2.0**-40
"""Our own rounding, relative to a pre-activation's size at the first points of the domain."""
_NEAR = 2.0**-10
"""A distance from a kink, relative to the point's size, that counts as short."""


def probe_points(layers: Layers, seen: Floats, is_thorough: bool = False) -> Floats:
    """Chooses points, [points, inputs], given some points of the domain. A larger network gets fewer."""
    with np.errstate(all="ignore"):
        search = _CoverageSearch(layers, seen)
        count = int(np.clip(_SAMPLE_WORK // search.cost, _FEWEST_SAMPLES, _MOST_SAMPLES))
        search.add(_samples(seen, search.widths, count))
        search.cover((_THOROUGH_KINK_WORK if is_thorough else _KINK_WORK) // search.cost)
    finite: Floats = search.points[np.isfinite(search.points).all(axis=1)]
    return finite


def _samples(seen: Floats, widths: Floats, count: int) -> Floats:
    """Draws a quarter each: points that were seen, corners of their box, and two kinds of far points."""
    random, low, high = np.random.default_rng(0), seen.min(axis=0), seen.max(axis=0)
    shape = count // 4, len(low)
    corners = np.where(random.random(shape) < 0.5, low, high)
    far = [
        low + widths * random.uniform(-1, 1, shape) * np.exp2(random.uniform(0, _FARTHEST_EXPONENT, scales))
        for scales in ((shape[0], 1), shape)
    ]
    return np.concatenate([seen[: shape[0]], corners, *far])


class _CoverageSearch:
    """Collects points, and each neuron's pre-activation at them."""

    def __init__(self, layers: Layers, seen: Floats) -> None:
        self._layers = layers
        self._groups = [
            [
                (Activation(kind), _columns(layer.start + np.flatnonzero(layer.activations == kind)))
                for kind in set(layer.activations.tolist())
            ]
            for layer in layers.hidden
        ]
        inputs = np.full(layers.inputs, Activation.IDENTITY)
        self._kinds = np.concatenate([inputs, *(layer.activations for layer in layers.hidden)])
        self._partners = np.concatenate([inputs, *(layer.partners for layer in layers.hidden)])
        """Of each product neuron: an input or a FACTOR neuron, whose value is its pre-activation."""
        sizes = [layers.inputs, *(layer.size for layer in layers.hidden)]
        self._depths = np.repeat(np.arange(-1, len(layers.hidden)), sizes)
        """Each neuron's place in `layers.hidden`."""
        widths = np.ptp(seen, axis=0)
        self.widths = np.where(widths > 0, widths, np.maximum(np.abs(seen[0]), 1))
        weights = sum(layer.pattern.cost for layer in (*layers.hidden, layers.output))
        self.cost = weights + _NEURON_COST * layers.neuron_count
        """The work of evaluating one point."""
        self.points, self._preactivations = np.zeros((0, layers.inputs)), np.zeros((0, len(self._kinds)))
        self._extremes = np.zeros((2, len(self._kinds)))
        """The highest and the lowest pre-activations so far."""
        self._work_left = _SEARCH_WORK
        self._held_active = np.zeros(len(self._kinds), bool)
        """Rarely active ReLUs that Newton's method takes to be active, so that it can see through them."""

    def add(self, points: Floats, preactivations: Floats | None = None) -> None:
        z = self._forward(points) if preactivations is None else preactivations
        self.points = np.concatenate([self.points, points])
        self._preactivations = np.concatenate([self._preactivations, z])
        self._extremes[0] = np.fmax(self._extremes[0], np.fmax.reduce(z, axis=0, initial=0))
        self._extremes[1] = np.fmin(self._extremes[1], np.fmin.reduce(z, axis=0, initial=0))

    def cover(self, spare_kinks: int) -> None:
        """Seeks the missing side of each neuron, both sides of each jump, and that many other kinks."""
        neurons = np.flatnonzero(~np.isin(self._kinds, _WITHOUT_KINK))
        neurons = np.random.default_rng(0).permutation(neurons)
        is_rare = self._is_one_sided(neurons) | (self._kinds[neurons] == Activation.STEP)
        waiting, others = neurons[is_rare], neurons[~is_rare][: min(spare_kinks, _MOST_SEARCHED)]
        is_off = (self._kinds == Activation.RELU) & ~self._has_been(1)
        if len(others):
            self.add(self._newton(others, _KINK_ITERATIONS)[0])
        for _ in range(_ROUNDS):
            count = min(self._work_left // (_NEWTON_ITERATIONS * self.cost) + _PASS_COST, _MOST_SEARCHED)
            if not len(waiting) or self._work_left <= 0:
                break
            kinks, is_near = self._newton(waiting[:count], _NEWTON_ITERATIONS)
            if is_near.any():
                self._cross(kinks[is_near], waiting[:count][is_near])
            self._held_active = is_off & self._has_been(1)
            tried, waiting = waiting[:count], waiting[count:]
            if len(failed := tried[self._is_one_sided(tried)]) < len(tried):
                waiting = np.concatenate([waiting, failed])

    def _is_one_sided(self, neurons: Indices) -> Flags:
        """Tells whether each neuron has yet to be seen active, or inactive."""
        return ~(self._has_been(1) & self._has_been(-1))[neurons]

    def _has_been(self, sign: int) -> Flags:
        """Tells whether each pre-activation has had this sign at some point, by more than our rounding."""
        rounding = _ROUNDING * np.abs(self._preactivations[: _FEWEST_SAMPLES // 4]).max(axis=0)
        return np.asarray(sign * self._extremes[int(sign < 0)] > rounding)

    def _cross(self, starts: Floats, neurons: Indices) -> None:
        """Adds a point well onto each neuron's missing side, by line searches from points at kinks.

        A step neuron also gets a point just on each side.
        """
        missing = np.where(self._has_been(1)[neurons], -1, 1)
        for _ in range(_LINE_SEARCHES):
            directions = self._with_gradients(starts, neurons)[1] * self.widths**2
            normals = directions / np.abs(directions / self._sizes(starts)).max(axis=1)[:, None]
            points = starts + _DISTANCES[:, None, None] * np.nan_to_num(normals, posinf=0, neginf=0)
            z = self._forward(points.reshape(-1, self._layers.inputs)).reshape(*points.shape[:2], -1)
            columns, is_step = np.arange(len(neurons)), self._kinds[neurons] == Activation.STEP
            target, chosen = np.nan_to_num(z[:, columns, neurons]), np.zeros(z.shape[:2], bool)
            best = (target * missing).argmax(axis=0)
            chosen[best, columns] = True
            for side in (target > 0, target < 0):
                chosen[np.where(side, np.abs(target), np.inf).argmin(axis=0), columns] |= is_step
            self.add(points[chosen], z[chosen])
            # Where several kinks meet, the gradient may run along one of them and gain little.
            is_shallow = np.abs(_DISTANCES[best]) < _NEAR
            starts, neurons, missing = (x[is_shallow] for x in (points[best, columns], neurons, missing))
            if not len(neurons) or self._work_left <= 0:
                break

    def _newton(self, neurons: Indices, iterations: int) -> tuple[Floats, Flags]:
        """Seeks a zero of each neuron's pre-activation, from the point so far where it is least in size.

        Returns the best points, and whether each is near a zero.
        """
        points = self.points[np.fmin(np.abs(self._preactivations[:, neurons]), np.inf).argmin(axis=0)]
        best, is_near, least = points.copy(), np.zeros(len(points), bool), np.full(len(points), np.inf)
        active, stalled = np.arange(len(points)), np.zeros(len(points), np.int64)
        for _ in range(iterations):
            z, gradients = self._with_gradients(points, neurons[active])
            directions = gradients * self.widths**2
            updates = directions * (z / (directions * gradients).sum(axis=1))[:, None]
            length = np.abs(updates / self._sizes(points)).max(axis=1)
            stalled[active] = np.where(np.abs(z) < _PROGRESS * least[active], 0, stalled[active] + 1)
            better = np.abs(z) < least[active]
            best[active[better]], least[active[better]] = points[better], np.abs(z[better])
            is_near[active[better]] = length[better] < _NEAR
            goes_on = (length > _SHORTEST_UPDATE) & np.isfinite(length) & (stalled[active] < _MOST_STALLED)
            points, active = (points - updates)[goes_on], active[goes_on]
            if not len(active) or self._work_left <= 0:
                break
        return best, is_near

    def _sizes(self, points: Floats) -> Floats:
        """Returns the scale of each coordinate, against which distances are measured."""
        sizes: Floats = np.abs(points) + self.widths
        return sizes

    def _forward(self, points: Floats, held_active: Flags | None = None, depth: int | None = None) -> Floats:
        """Computes the pre-activations, [points, variables]. Those behind `depth` layers are left unset."""
        self._work_left -= (len(points) + _PASS_COST) * self.cost
        # A layer's numbers lie together in memory, as a product with a sparse matrix needs them.
        values, z = np.empty((2, self._layers.output.start, len(points))).transpose(0, 2, 1)
        z[:, : self._layers.inputs] = values[:, : self._layers.inputs] = points
        for layer, groups in zip(self._layers.hidden[:depth], self._groups, strict=False):
            span = slice(layer.start, layer.start + layer.size)
            z[:, span] = layer.affine(layer.entries.coefficients, values[:, layer.first_read : layer.start])
            for kind, columns in groups:
                values[:, columns] = kind.traits.value(z[:, columns])
                if kind is Activation.PRODUCT:
                    values[:, columns] *= z[:, self._partners[columns]]
            if held_active is not None and held_active[span].any():
                np.copyto(values[:, span], z[:, span], where=held_active[span])
        return z

    def _with_gradients(self, points: Floats, neurons: Indices) -> tuple[Floats, Floats]:
        """Returns, at each point, its neuron's pre-activation and the gradient, by backpropagation."""
        held, depths = self._held_active if self._held_active.any() else None, self._depths[neurons]
        seeded = set(depths.tolist())
        last, rows = max(seeded), np.arange(len(points))
        z = self._forward(points, held, last + 1)
        adjoints = np.zeros_like(z)
        for depth in range(last, -1, -1):
            layer = self._layers.hidden[depth]
            for kind, columns in self._groups[depth] if depth < last else ():
                slopes = kind.traits.slope(z[:, columns])
                if kind is Activation.PRODUCT:
                    partners = self._partners[columns]
                    np.add.at(adjoints.T, partners, (adjoints[:, columns] * z[:, columns]).T)
                    slopes = z[:, partners]
                adjoints[:, columns] *= slopes if held is None else np.where(held[columns], 1.0, slopes)
            if depth in seeded:
                begins = depths == depth
                adjoints[rows[begins], neurons[begins]] = 1
            outgoing = adjoints[:, layer.start : layer.start + layer.size]
            incoming = layer.transposed_times(layer.entries.coefficients, outgoing)
            adjoints[:, layer.first_read : layer.start] += incoming
        return z[rows, neurons], adjoints[:, : self._layers.inputs]


def _columns(positions: Indices) -> Indices | slice:
    first, last = positions[0], positions[-1]
    return slice(first, last + 1) if last - first < len(positions) else positions
