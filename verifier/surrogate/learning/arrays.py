"""A tree in training and its examples, in standardised units and in arrays that kernels can read."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.parallel import Mapper

LEAF, FREE = -1, -2
"""In place of a node's children: the node is a leaf, or is not in use."""
OBLIQUE = -1
"""In place of a split's feature."""


class Examples(NamedTuple):
    """The training set, as the kernels read it."""

    x: Floats
    """[example, input + 1]: standardised, with a 1 at the end."""
    targets: Floats
    """[example, column]: the teacher's probability of each action, or its standardised outputs."""
    labels: Indices
    """[example]: the action that the teacher takes. Empty if the targets are outputs."""
    first_term: int
    """A leaf's law reads `x[first_term:]`: everything if it is affine, and otherwise only the 1."""
    bins: NDArray[np.uint16] = np.zeros((0, 0), np.uint16)
    """[example, input]: how many of the input's thresholds lie below the value. See `binned`."""
    thresholds: Floats = np.zeros((0, 0))
    """[input, threshold]: those that an axis split may use, rising, and padded with infinity."""

    @property
    def inputs(self) -> int:
        return int(self.x.shape[1]) - 1

    @property
    def is_discrete(self) -> bool:
        return len(self.labels) > 0

    def first(self, count: int) -> "Examples":
        return Examples(self.x[:count], self.targets[:count], self.labels[:count], self.first_term)

    def binned(self, count: int, each: Mapper = map) -> "Examples":
        """Adds the bins that axis splits need. A threshold is a quantile, halfway between two values."""
        bins = np.empty((len(self.x), self.inputs), np.uint16)
        thresholds = np.full((self.inputs, count - 1), np.inf)

        def bin_input(j: int) -> None:
            values, ranks = np.unique(self.x[:, j], return_inverse=True)
            gaps = np.arange(len(values) - 1)
            if len(gaps) >= count:
                gaps = np.unique(np.sort(ranks)[np.arange(1, count) * len(ranks) // count].clip(max=gaps[-1]))
            thresholds[j, : len(gaps)] = (values[gaps] + values[gaps + 1]) / 2
            bins[:, j] = np.searchsorted(gaps, np.arange(len(values)))[ranks]

        list(each(bin_input, range(self.inputs)))
        return self._replace(bins=bins, thresholds=thresholds)


class TrainingTree(NamedTuple):
    """Node 0 is the root. An example goes to a split's first child if `parameters[node, 0] @ x <= 0`."""

    children: Indices
    """[node, 2]"""
    feature: Indices
    """[node]: the input that an axis split reads, whose weight is then 1."""
    parameters: Floats
    """[node, column, input + 1]: a split's weights in column 0, or a leaf's logits or laws."""
    action: Indices
    """[node]: a leaf's most common label."""

    @classmethod
    def single_leaf(cls, data: Examples, max_splits: int) -> "TrainingTree":
        size = 2 * max_splits + 1
        return cls(
            children=np.array([(LEAF, LEAF)] + [(FREE, FREE)] * (size - 1)),
            feature=np.full(size, OBLIQUE),
            parameters=np.zeros((size, data.targets.shape[1], data.inputs + 1)),
            action=np.zeros(size, np.int64),
        )

    def copy(self) -> "TrainingTree":
        return TrainingTree._make([array.copy() for array in self])

    @property
    def splits(self) -> Indices:
        return (self.children[:, 0] >= 0).nonzero()[0]

    @property
    def leaves(self) -> Indices:
        return np.equal(self.children[:, 0], LEAF).nonzero()[0]

    def is_leaf(self, node: int) -> bool:
        return bool(self.children[node, 0] < 0)

    def subtree(self, top: int) -> list[int]:
        """Lists the node and all its descendants, each after its parent."""
        children, nodes = self.children.tolist(), [top]
        for node in nodes:
            if children[node][0] >= 0:
                nodes.extend(children[node])
        return nodes

    def insert_split(self, node: int, weights: Floats, feature: int = OBLIQUE) -> None:
        """Puts a new split in the node's place. The node becomes its first child, and a leaf its second."""
        first, second = (self.children[:, 0] == FREE).nonzero()[0][:2].tolist()
        self._move(node, first)
        self.children[second], self.parameters[second] = LEAF, 0.0
        self.children[node], self.feature[node], self.parameters[node, 0] = (first, second), feature, weights

    def replace_by_child(self, node: int, side: int) -> None:
        kept = self.children[node, side]
        dropped = [kept, *self.subtree(self.children[node, 1 - side])]
        self._move(kept, node)
        self.children[dropped] = FREE

    def replace_by_leaf(self, node: int) -> None:
        self.children[self.subtree(node)] = FREE
        self.children[node] = LEAF

    def _move(self, source: int, target: int) -> None:
        for array in self:
            array[target] = array[source]


def axis_weights(inputs: int, feature: int, threshold: float) -> Floats:
    """Returns the parameters of the split `x[feature] <= threshold`."""
    weights = np.zeros(inputs + 1)
    weights[feature], weights[-1] = 1.0, -threshold
    return weights
