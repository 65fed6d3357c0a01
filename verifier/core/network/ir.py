"""The network IR: an immutable DAG of the file's own operations, over flat vectors.

A node stands for a vector of real numbers. Its `number_type` says how the deployed model rounds that
operation, and is ignored under real arithmetic. Nodes compare by identity, so a shared node is computed once.
`build` has the constructors that most code wants.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Protocol, TypeVar

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.number_types import NumberType
from verifier.core.network.rationals import Rationals
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.caching import cached_property

Value = TypeVar("Value")

IRRATIONAL_RADIUS = Fraction(1, 2**128)
"""Soundness: an irrational factor is stored to within this relative error."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """One operation, whose value is a flat vector of `size` entries. It is checked when it is made."""

    size: int
    args: tuple["Node", ...] = field(default=(), repr=False)
    number_type: NumberType = NumberType.EXACT
    label: str = ""
    """Where the operation came from, for messages: `Gemm node 'fc1'`."""

    def __post_init__(self) -> None:
        if not self._fits(*(arg.size for arg in self.args)):
            raise ValueError(f"{self!r} does not fit its arguments {self.args}")

    def _fits(self, *sizes: int) -> bool:
        return all(size == self.size for size in sizes)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Input(Node):
    """The unrounded point of the domain. A graph has one."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Constant(Node):
    """A vector of rational numbers."""

    values: Rationals

    def _fits(self, *sizes: int) -> bool:
        return not sizes and self.values.shape == (self.size,)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Gather(Node):
    """Entries `index` of the arguments laid end to end. It moves numbers and never changes them."""

    index: Indices
    costly_arg: int | None = None
    """The position of an argument that is lowered only if it is read. A node with one is called a table."""

    def _fits(self, *sizes: int) -> bool:
        in_range = (self.index >= 0) & (self.index < sum(sizes))
        return self.index.shape == (self.size,) and bool(in_range.all())

    def source_of(self, position: int) -> tuple[Node, int]:
        """Returns the argument, and the position in it, that this entry copies."""
        position = int(self.index[position])
        for source in self.args:
            if position < source.size:
                break
            position -= source.size
        return source, position

    @property
    def tables(self) -> "list[Gather]":
        return [arg for arg in self.args if isinstance(arg, Gather) and arg.costly_arg is not None]

    @cached_property
    def costly_nodes(self) -> frozenset[Node]:
        """Of a table, the nodes that only its costly argument needs."""
        others = (arg for position, arg in enumerate(self.args) if position != self.costly_arg)
        return frozenset(ancestry(self.args)).difference(ancestry(others))

    @cached_property
    def past_tables(self) -> "Gather | None":
        """The same entries, taken from just the nodes that hold them. None if it reads no table."""
        if not (tables := self.tables):
            return None
        entries = [
            source.source_of(position)
            if isinstance(source, Gather) and source in tables
            else (source, position)
            for source, position in map(self.source_of, range(self.size))
        ]
        sources = tuple(dict.fromkeys(source for source, _ in entries))
        starts = dict(zip(sources, np.cumsum([0, *(source.size for source in sources)]), strict=False))
        index = np.array([starts[source] + position for source, position in entries], np.int64)
        return Gather(size=self.size, args=sources, index=index)

    def pick(self, *parts: list[Value]) -> list[Value]:
        """Applies the node to lists of any kind of value."""
        joined = [value for part in parts for value in part]
        return [joined[position] for position in self.index.tolist()]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Linear(Node):
    """`weights @ x`, each row summed in any order."""

    weights: Rationals

    def _fits(self, *sizes: int) -> bool:
        return self.weights.shape == (self.size, *sizes)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Scale(Node):
    """`factors * x`, entry by entry. Division by a constant is the exact reciprocal."""

    factors: Rationals
    irrational: bool = False
    """The true factors hold a square root, and differ from these by up to `IRRATIONAL_RADIUS`."""

    def _fits(self, *sizes: int) -> bool:
        return self.factors.shape == (self.size,) == sizes


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Add(Node):
    """The sum of two vectors."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Round(Node):
    """A cast to `number_type`. Over the reals it changes nothing."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Max(Node):
    """The larger of two vectors, entry by entry, without rounding. ReLU is `Max(x, 0)`."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Min(Node):
    """The smaller of two vectors, entry by entry, without rounding. Clip is `Min(Max(x, low), high)`."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Leaky(Node):
    """`x` where it is positive and `slopes * x` elsewhere. Abs has the slope -1."""

    slopes: Rationals

    def _fits(self, *sizes: int) -> bool:
        return self.slopes.shape == (self.size,) == sizes


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Smooth(Node):
    """A smooth activation, entry by entry. A partial one is undefined outside its domain."""

    activation: Activation

    def _fits(self, *sizes: int) -> bool:
        return self.activation.traits.is_smooth and sizes == (self.size,)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Product(Node):
    """The product of two vectors, entry by entry."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ToInteger(Node):
    """The ceiling of each entry, or its nearest integer with ties to even."""

    is_nearest: bool = False


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Bounded(Node):
    """Equals its argument, no defined entry of which exceeds its limit in size, in either arithmetic.

    Soundness rests on that being a theorem about the operations before it, such as a normalisation.
    """

    limits: Floats
    """Positive, and one for each entry."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Inexact(Node):
    """Of `(x, reference)`: equals x, but as deployed may be off by `relative * abs(reference) + absolute`."""

    relative: float
    absolute: float


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Softmax(Node):
    """Softmax of the whole vector, or its logarithm."""

    log: bool = False


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SoftmaxScores(Node):
    """Scores as a Softmax ranks them: unchanged over the reals, but close ones may swap once deployed."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ArgMax(Node):
    """One number: the entry of `values` at the position of the highest score."""

    values: Rationals
    last_wins_ties: bool = False

    def _fits(self, *sizes: int) -> bool:
        return self.size == 1 and self.values.shape == sizes

    @property
    def tie_order(self) -> range:
        """The positions of the scores, each before those that it beats in a tie."""
        return range(self.args[0].size)[:: -1 if self.last_wins_ties else 1]

    @cached_property
    def scores(self) -> Node:
        """Scores with the same winner and no Softmax."""
        node, skipped = self.args[0], list[Softmax]()
        # Probabilities shrink the gaps between scores, so only logarithms are looked through twice.
        while isinstance(node, ModelCall) or (isinstance(node, Softmax) and (node.log or not skipped)):
            if isinstance(node, Softmax):
                skipped.append(node)
            node = node.args[0]
        for last in reversed(skipped):
            node = SoftmaxScores(size=node.size, args=(node,), number_type=last.number_type, label=last.label)
        return node


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Select(Node):
    """Of `(test, a, b)`: `a` where `test > 0` and `b` elsewhere, entry by entry."""


class Runtime(Protocol):
    """A model file as it really runs."""

    def run(self, inputs: Floats) -> Floats:
        """Maps [points, inputs], rounded to the model's type on the way in, to [points, outputs]."""

    @property
    def input_types(self) -> tuple[NumberType, ...]:
        """The type of each flattened input."""


@dataclass(frozen=True, eq=False)
class Requirement:
    """What a model needs of its feed, such as an index that lies within its table."""

    margin: "Network"
    """Of the feed. The requirement is met where every entry is positive."""
    reason: str
    """What goes wrong elsewhere, for messages."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ModelCall(Node):
    """Of `(result, feed)`: equals `result`, which is our reading of what `runtime` computes from `feed`.

    A replay asks the runtime and skips the nodes between the two, however the model has been composed.
    """

    runtime: Runtime
    requirements: tuple[Requirement, ...] = ()
    """Where one is not met, the call is undefined."""

    def _fits(self, *sizes: int) -> bool:
        return sizes == (self.size, len(self.runtime.input_types))

    @cached_property
    def margins(self) -> tuple[Node, ...]:
        """The margin of each requirement, at this call's feed."""
        return tuple(requirement.margin(self.args[1]) for requirement in self.requirements)


class Solver(Protocol):
    """A function that is the solution of equations in its feed. Outside a box of feeds it is undefined."""

    @property
    def requirement(self) -> Requirement:
        """The feed is inside the box."""

    @property
    def unrolled(self) -> tuple["Network", Floats]:
        """A network, and how far each of its outputs may be from the solution inside the box."""

    def solve(self, feeds: Floats) -> Floats:
        """Maps [points, feed] to [points, solution] in float64. A feed is first clipped to the box."""

    def enclose(self, feeds: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        """Encloses the solutions for these feeds, clipped likewise."""

    def narrowed(self, feeds: tuple[Floats, Floats], share: float) -> "Solver":
        """Returns the same function on a smaller box. It aims at this share of the error."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PowerFlow(Node):
    """The solution of a grid's equations for its argument, the feed. It is exact in either arithmetic."""

    solver: Solver

    def _fits(self, *sizes: int) -> bool:
        return sizes == (self.solver.requirement.margin.input.size,)

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        return (self.solver.requirement,)

    @cached_property
    def margins(self) -> tuple[Node, ...]:
        return (self.solver.requirement.margin(self.args[0]),)

    @cached_property
    def approximation(self) -> Node:
        return self.solver.unrolled[0](self.args[0])


Curved = Smooth | Product | Softmax | ToInteger | Bounded | PowerFlow
"""The nodes that are not lowered to ReLUs and steps alone."""
Call = ModelCall | PowerFlow
"""The nodes that are undefined where one of their requirements is not met."""


def value_args(node: Node) -> tuple[Node, ...]:
    """Returns the arguments that the node's value is computed from."""
    return node.args[:1] if isinstance(node, ModelCall) else node.args


def ranked_args(node: Node) -> tuple[Node, ...]:
    """Returns `value_args`, except that an argmax reads its scores from in front of any Softmax."""
    return (node.scores,) if isinstance(node, ArgMax) else value_args(node)


def replay_args(node: Node) -> tuple[Node, ...]:
    """Returns the arguments that a replay needs: a model's feed, and none of its own nodes."""
    return node.args[1:] if isinstance(node, ModelCall) else node.args


def ancestry(
    roots: Iterable[Node], needs: Callable[[Node], Iterable[Node]] = lambda node: node.args
) -> list[Node]:
    """Lists the roots and all that they need, each after its arguments. Certificates rely on this order."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    path: list[tuple[Node, Iterator[Node]]] = []
    siblings = iter(roots)
    while True:
        for node in siblings:
            if node not in seen:
                seen.add(node)
                path.append((node, siblings))
                siblings = iter(needs(node))
                break
        else:
            if not path:
                return ordered
            node, siblings = path.pop()
            ordered.append(node)


def substitute(roots: Iterable[Node], swaps: Mapping[Node, Node]) -> list[Node]:
    """Copies the roots with each key of `swaps` replaced. Untouched nodes are shared."""
    roots, copies = list(roots), dict(swaps)
    for node in ancestry(roots, lambda node: () if node in swaps else node.args):
        if node not in swaps and any(arg in copies for arg in node.args):
            copies[node] = replace(node, args=tuple(copies.get(arg, arg) for arg in node.args))
    return [copies.get(root, root) for root in roots]


@dataclass(frozen=True, eq=False)
class Network:
    """A function from one input node to one output node."""

    input: Input
    output: Node

    def __call__(self, feed: Node) -> Node:
        """Returns a fresh copy of this network that reads `feed`."""
        return substitute([self.output], {self.input: feed})[0]
