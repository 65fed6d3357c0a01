"""Drops each subformula whose negation is among the conjuncts around it, in time linear in the size."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable

from verifier.core.query.formula import FALSE, And, Atom, Formula, Or, all_of, any_of, conjuncts


def _in_lowest_terms(atom: Atom, sign: int) -> Hashable:
    """Scales the atom's sum, times the sign, to coprime integers. Its positive multiples give the same."""
    ratios = [atom.offset.as_integer_ratio(), *(weight.as_integer_ratio() for _, weight in atom.terms)]
    multiple = sign * math.lcm(*(denominator for _, denominator in ratios))
    whole = [numerator * multiple // denominator for numerator, denominator in ratios]
    divisor = math.gcd(*whole) or 1
    offset, *weights = (number // divisor for number in whole)
    return frozenset(zip((entry for entry, _ in atom.terms), weights, strict=True)), offset


class ComplementPruner:
    """Numbers subformulas as a SAT solver numbers literals, so that a negation is found by its number."""

    def __init__(self, is_definite: Callable[[Atom], bool]) -> None:
        """`is_definite` says whether a comparison has the same truth value wherever it stands."""
        self._is_definite = is_definite
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[int, tuple[int, Formula]] = {}
        """By `id`, since hashing a formula walks all of it. Keeping the formula keeps its `id` unique."""

    def pruned(self, formula: Formula, context: Formula) -> Formula:
        """Returns a formula that implies this one, and is equivalent to it wherever the context is true."""
        true = Counter(map(self._number, conjuncts(context)))
        choices: dict[int, list[list[int]]] = defaultdict(list)
        for choice in conjuncts(context):
            if isinstance(choice, Or) and (options := [*map(self._number, choice.parts)]):
                choices[min(options)].append(options)

        def prune(part: Formula) -> Formula:
            if true[-self._number(part)]:
                return FALSE
            if not isinstance(part, And):
                return part if isinstance(part, Atom) else any_of(map(prune, part.parts))
            given = [*map(self._number, part.parts)]
            true.update(given)
            touched = (options for number in given for options in choices.get(-number, ()))
            is_ruled_out = any(all(true[-option] for option in options) for options in touched)
            rest = FALSE if is_ruled_out else all_of(map(prune, part.parts))
            true.subtract(given)
            return rest

        return prune(formula)

    def _number(self, formula: Formula) -> int:
        """Returns a number that ignores order and scale. A negation's has the opposite sign."""
        if id(formula) not in self._known:
            key: Hashable
            if isinstance(formula, Atom):
                sign = -1 if formula.strict else 1
                key = _in_lowest_terms(formula, sign) if self._is_definite(formula) else object()
            else:
                sign = 1 if isinstance(formula, And) else -1
                key = frozenset(sign * self._number(part) for part in formula.parts)
            self._known[id(formula)] = sign * self._numbers.setdefault(key, len(self._numbers) + 1), formula
        return self._known[id(formula)][0]
