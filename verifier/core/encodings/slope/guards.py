"""Takes a guard's limits out of a comparison of a slope with zero, where their slopes have the right sign.

Behind `min(y, ceiling)`, the derivative is a Select between that of y and that of the ceiling. A ceiling is
flat in places, and no bound with rounding can show that such a slope is at most zero. But its sign follows
from the weights (`monotonicity.py`). So the comparison is true where the Select takes that side, and
elsewhere it is the same comparison of the other side. That is an equivalence.
"""

from collections.abc import Mapping
from fractions import Fraction

from verifier.core.encodings.slope.monotonicity import signs_of
from verifier.core.encodings.slope.output_activation import rewriter_for_derivatives
from verifier.core.network import ir
from verifier.core.query.formula import (
    Atom,
    Formula,
    LinearSum,
    any_of,
    comparison,
    map_atoms,
    negate,
    nodes_of,
)
from verifier.core.query.rewriting import Rewriter


def without_guards(formula: Formula, activations: Mapping[ir.Node, ir.Smooth], deployed: bool) -> Formula:
    """Returns an equivalent formula. `activations` are those of `Derivatives.output_activations`."""
    rewriter = rewriter_for_derivatives(deployed)
    return map_atoms(formula, lambda atom: _restated(atom, rewriter, activations))


def _restated(atom: Atom, rewriter: Rewriter, activations: Mapping[ir.Node, ir.Smooth]) -> Formula:
    """Returns the atom itself unless a side that varies can be taken out."""
    if atom.strict or atom.offset:
        return atom
    form, cases, has_guard = rewriter.expand(atom.terms), list[Formula](), False
    signs = signs_of(nodes_of(atom), activations)
    while len(form.weights) == 1 and not form.offset:
        [((node, i), weight)] = form.weights.items()
        if node in activations:  # Its own slope is positive, so the sign is that of its argument's.
            form = rewriter.expand([((node.args[1], i), weight)])
            continue
        if not isinstance(node, ir.Select):
            break
        test, first, second = node.args
        takes_first = comparison([((test, i), Fraction(1))], Fraction(0), strict=True)
        wrong_sign = 1 if weight > 0 else 0  # The row of `signs` that would make `weight * side` negative.
        if not signs[first][wrong_sign, i]:
            takes_safe_side, safe, other = takes_first, first, second
        elif not signs[second][wrong_sign, i]:
            takes_safe_side, safe, other = negate(takes_first), second, first
        else:
            break
        cases.append(takes_safe_side)
        has_guard |= rewriter.expand([((safe, i), weight)]) != LinearSum({}, Fraction(0))
        form = rewriter.expand([((other, i), weight)])
    return any_of([*cases, form.is_positive(strict=False)]) if has_guard else atom
