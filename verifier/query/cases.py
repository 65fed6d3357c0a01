"""Splits comparisons into cases at the choices and kinks of a spec's expressions."""

from collections.abc import Callable
from fractions import Fraction

from verifier.core.network import ir
from verifier.core.query.formula import Atom, Entry, Formula, LinearSum, all_of, any_of, map_atoms, negate
from verifier.core.query.rewriting import Rewriter

MAX_CASES = 2000


class _TooManyCasesError(Exception):
    pass


def split_into_cases(formula: Formula, splits_kink: Callable[[Entry], bool]) -> Formula | None:
    """Returns a formula that is equivalent over the reals, or None if that takes too many cases.

    None of its comparisons has a term that is a choice, or an `abs`, `min` or `max` that `splits_kink` picks.
    A choice becomes two implications, one for each side of its test.
    """
    rewriter, count = Rewriter(deployed=False), 0

    def split(form: LinearSum, strict: bool) -> Formula:
        nonlocal count
        weights, offset = rewriter.expand(form.weights.items(), form.offset)

        def replaced(entry: Entry, by: Entry, factor: Fraction = Fraction(1)) -> Formula:
            terms = [(by, w * factor) if term == entry else (term, w) for term, w in weights.items()]
            return split(LinearSum.of(terms, offset), strict)

        for entry, weight in weights.items():
            node, i = entry
            kink = rewriter.pieces(node, i)
            if isinstance(node, ir.Select) or (kink and splits_kink(entry)):
                if (count := count + 1) > MAX_CASES:
                    raise _TooManyCasesError
                if kink:
                    cases = [replaced(entry, *piece) for piece in kink[1]]
                    return any_of(cases) if kink[0] == (weight > 0) else all_of(cases)
                test = split(LinearSum({(node.args[0], i): Fraction(1)}, Fraction(0)), True)
                yes, no = (replaced(entry, (arg, i)) for arg in node.args[1:])
                return all_of([any_of([negate(test), yes]), any_of([test, no])])
        return LinearSum(weights, offset).is_positive(strict)

    def split_atom(atom: Atom) -> Formula:
        return split(LinearSum(dict(atom.terms), atom.offset), atom.strict)

    try:
        return map_atoms(formula, split_atom)
    except (_TooManyCasesError, RecursionError):
        return None
