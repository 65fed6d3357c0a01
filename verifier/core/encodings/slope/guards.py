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
        sides = node.args[1:] if isinstance(node, ir.Select) else ()
        are_right = [not signs[side][int(weight > 0), i] for side in sides]
        if not any(are_right):
            break
        takes_first = comparison([((node.args[0], i), Fraction(1))], Fraction(0), strict=True)
        cases.append(takes_first if are_right[0] else negate(takes_first))
        right, form = (rewriter.expand([((side, i), weight)]) for side in sides[:: 1 if are_right[0] else -1])
        has_guard = has_guard or right != LinearSum({}, Fraction(0))
    return any_of([*cases, form.is_positive(strict=False)]) if has_guard else atom
