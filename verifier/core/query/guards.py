"""Splits a comparison of a guarded output into comparisons of the guard's limits, exactly.

A guard is a nest of `min` and `max` at a model's output, such as `min(max(y, floor), ceiling)`. Then
`output > c` is `(y > c or floor > c) and ceiling > c`. If the ceiling is nowhere above c, that is refuted
without any bound on the network y, however large it is.

Soundness: a maximum or minimum does not round, so it equals one of its arguments in either arithmetic. A
function g that never falls has `g(max(a, b)) = max(g(a), g(b))`, and one that never rises swaps the maximum
for the minimum. Here g is made of exact affine steps and the spec's own tanh or sigmoid, which is exact too.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from fractions import Fraction

from verifier.core.network import ir
from verifier.core.network.activations import OUTPUT_ACTIVATIONS
from verifier.core.network.number_types import NumberType
from verifier.core.query.circuit import values_of
from verifier.core.query.formula import FALSE, Atom, Entry, Formula, LinearSum, all_of, any_of

# Tuning: no verdict's soundness depends on these, but changing one invalidates stored certificates.
_MOST_KINKS, _MOST_DEPTH = 10_000, 64
_MOST_SPEC_KINKS = 16
"""The spec's own `abs`, `min` and `max` that are split to reach a guard. An unrolled loop has many more."""

Terms = Iterable[tuple[Entry, Fraction]]
Outer = Callable[[LinearSum], LinearSum]
"""Gives the whole comparison's sum with this in place of a value, of which it is a monotone function."""


class _TooLargeError(Exception):
    pass


def _is_squash(node: ir.Node) -> bool:
    is_exact = node.number_type is NumberType.EXACT
    return isinstance(node, ir.Smooth) and node.activation in OUTPUT_ACTIVATIONS and is_exact


def is_masked(node: ir.ArgMax) -> bool:
    """Tells whether a choice lies behind its scores, with no dense layer between."""
    behind = ir.ancestry(
        [node.scores], lambda each: () if isinstance(each, ir.Linear) else ir.value_args(each)
    )
    return any(isinstance(each, ir.Select) for each in behind)


class GuardSplitter:
    """Works with the methods of these names of a `Rewriter`."""

    def __init__(
        self,
        expand: Callable[[Terms], LinearSum],
        pieces: Callable[[ir.Node, int], tuple[bool, Terms] | None],
        rewrite: Callable[[Atom], Formula],
    ) -> None:
        self._expand, self._pieces, self._rewrite = expand, pieces, rewrite
        self._leads_to_guard: dict[tuple[Entry, bool], bool] = {}
        self._kinks = self._spec_kinks = 0
        self._keeps_network = True

    def split(self, form: LinearSum, strict: bool, keeps_network: bool = True) -> Formula | None:
        """Returns a formula that is equivalent to `form >= 0`, or `> 0`. None if it reads no guard.

        Without `keeps_network`, the comparison of the innermost first argument, y, is taken as false.
        A formula has no negations, so the result then implies the comparison.
        """
        self._kinks, self._spec_kinks, self._keeps_network = 0, 0, keeps_network
        try:
            return self._split(form, strict) if self._guarded_in(form) else None
        except _TooLargeError:
            return None

    def _arguments(self, entry: Entry) -> tuple[bool, list[LinearSum]]:
        """Returns whether it is a maximum, and its pieces if it is a kink or the argument of a squash."""
        node, i = entry
        is_max, pieces = self._pieces(node, i) or (
            False,
            [((node.args[0], i), Fraction(1))] if _is_squash(node) else [],
        )
        return is_max, [self._expand([piece]) for piece in pieces]

    def _guarded_in(self, form: LinearSum) -> list[Entry]:
        return [entry for entry in form.weights if self._is_guarded(entry, False, 0)]

    def _is_guarded(self, entry: Entry, is_squashed: bool, depth: int) -> bool:
        """Tells whether it leads to a model's `min` or `max` that `Rewriter.rewrite` does not serve.

        That is one between two values that both vary, or one behind the spec's tanh or sigmoid.
        """
        if depth > _MOST_DEPTH:
            raise _TooLargeError
        if (entry, is_squashed) not in self._leads_to_guard:
            node, varying = entry[0], [each for each in self._arguments(entry)[1] if each.weights]
            is_in_model = node.number_type is not NumberType.EXACT
            inner = [
                term
                for each in varying
                for term in each.weights
                if len(each.weights) == 1 or not (is_in_model or is_squashed or _is_squash(node))
            ]
            self._leads_to_guard[entry, is_squashed] = (
                is_in_model and isinstance(node, ir.Max | ir.Min) and (is_squashed or len(varying) == 2)
            ) or any(self._is_guarded(term, is_squashed or _is_squash(node), depth + 1) for term in inner)
        return self._leads_to_guard[entry, is_squashed]

    def _split(self, form: LinearSum, strict: bool) -> Formula:
        """Splits the spec's own kinks on the way to a guard, and then that guard."""
        if not (guarded := self._guarded_in(form)):
            atom = form.is_positive(strict)
            return self._rewrite(atom) if isinstance(atom, Atom) else atom
        # One output's limit may read another output. The two cancel only if the later one is split.
        earlier = set(ir.ancestry(arg for node, _ in guarded for arg in node.args)) if guarded[1:] else set()
        entry = next(entry for entry in guarded if entry[0] not in earlier)
        weight = form.weights[entry]
        rest = LinearSum({other: w for other, w in form.weights.items() if other != entry}, form.offset)

        def whole(value: LinearSum) -> LinearSum:
            return LinearSum.total([value.times(weight), rest])

        if entry[0].number_type is not NumberType.EXACT or _is_squash(entry[0]):
            return self._limits(LinearSum({entry: Fraction(1)}, Fraction(0)), whole, weight > 0, strict, ())
        self._spec_kinks += 1
        if self._spec_kinks > _MOST_SPEC_KINKS:
            raise _TooLargeError
        is_max, pieces = self._arguments(entry)
        cases = [self._split(whole(piece), strict) for piece in pieces]
        return any_of(cases) if is_max == (weight > 0) else all_of(cases)

    def _limits(
        self, value: LinearSum, outer: Outer, rises: bool, strict: bool, path: tuple[int, ...]
    ) -> Formula:
        """States that `outer(value)` is positive. It `rises` with the value, or else falls.

        `path` has the position of each argument that led here.
        """
        is_max, arguments = self._arguments(*value.weights) if len(value.weights) == 1 else (False, [])
        if not arguments:
            return outer(value).is_positive(strict) if self._keeps_network or any(path) else FALSE
        self._kinks += 1
        if self._kinks > _MOST_KINKS or len(path) > _MOST_DEPTH:
            raise _TooLargeError
        [((node, _), weight)] = value.weights.items()

        def of_argument(x: LinearSum) -> LinearSum:
            if _is_squash(node):
                argument = values_of([Atom(tuple(x.weights.items()), x.offset, strict=False)])
                x = LinearSum({(replace(node, size=1, args=(argument,)), 0): Fraction(1)}, Fraction(0))
            return outer(LinearSum.total([x.times(weight), LinearSum({}, value.offset)]))

        rises = rises == (weight > 0)
        cases = [
            self._limits(each, of_argument, rises, strict, (*path, k)) for k, each in enumerate(arguments)
        ]
        return any_of(cases) if is_max == rises else all_of(cases)
