"""Finds what the margin of a limit is a share of, so that limits in different units can be ranked."""

import ast
import math
from collections.abc import Sequence

from verifier.core.encodings.limit_margin import ShareOf
from verifier.core.spec.numbers import UNBOUNDED
from verifier.core.spec.spec import Spec
from verifier.core.spec.syntax import Expression, parse
from verifier.spec.limits import Limit
from verifier.spec.named_values import arguments_of, names_read
from verifier.spec.units import Units


class Scales:
    """The scales of one property's limits."""

    def __init__(self, spec: Spec, limits: Sequence[Limit]) -> None:
        self._spec, self._variables = spec, Units.of(spec).variables
        self._tightest: dict[tuple[str, bool], float] = {}
        """Of the required constant limits, by what they limit and whether from above."""
        for limit in limits:
            if (
                limit.is_required
                and limit.is_expression
                and limit.constant is not None
                and not limit.is_equality
            ):
                key, pick = (self._limited(limit), limit.is_upper), min if limit.is_upper else max
                self._tightest[key] = pick(self._tightest.get(key, limit.constant), limit.constant)

    def of(self, limit: Limit, bound: float | None) -> tuple[float, ShareOf]:
        """Returns the first there is of the allowed span, the quantity's range and the size of the limit."""
        if limit.is_expression:
            if limit.is_equality and self._is_discrete(limit.quantity):
                return 0.0, ""
            if (band := self._band(limit)) > 0:
                return band, "the allowed span"
            if width := self._width(self._resolved(limit.quantity)):
                return width, "its range"
        return (abs(bound), "the limit") if bound else (0.0, "")

    def _resolved(self, quantity: str) -> Expression:
        """Parses a quantity, with a definition in the place of its name."""
        expression, definitions = parse(quantity), self._spec.definitions.expressions
        while isinstance(name := expression.tree, ast.Name) and name.id not in self._variables:
            if not isinstance(defined := definitions.get(name.id), Expression):
                break
            expression = defined
        return expression

    def _limited(self, limit: Limit) -> str:
        """Names what a limit bounds. An upper limit on a max, or a lower on a min, bounds each argument."""
        form, extreme = self._resolved(limit.quantity), "max" if limit.is_upper else "min"
        return form.text.removeprefix(extreme) if _function(form) == extreme else form.text

    def _is_discrete(self, quantity: str) -> bool:
        variables = (self._variables.get(name) for name in names_read(self._spec, quantity))
        return all(variable and variable.values for variable in variables)

    def _band(self, limit: Limit) -> float:
        """Measures from the limit to the opposite one, if there is any."""
        if limit.constant is None or limit.is_equality:
            return 0.0
        if limit.is_upper and _function(self._resolved(limit.quantity)) == "abs":
            return 2 * limit.constant
        opposite = self._tightest.get((self._limited(limit), not limit.is_upper), limit.constant)
        return limit.constant - opposite if limit.is_upper else opposite - limit.constant

    def _width(self, form: Expression) -> float:
        """Returns the width of a name's declared range. A slope has that of its output over its input's."""
        if isinstance(form.tree, ast.Name):
            names = [form.tree.id]
        elif _function(form) in ("slope", "delta"):
            names = arguments_of(*names_read(self._spec, form.text))
        else:
            return 0.0
        extents = (self._variables[name].extent if name in self._variables else None for name in names)
        widths = [
            float(ends[1] - ends[0]) if ends and UNBOUNDED not in map(abs, ends) else 0.0 for ends in extents
        ]
        return widths[0] / math.prod(widths[1:]) if all(widths) else 0.0


def _function(form: Expression) -> str:
    return form.source(form.tree.func) if isinstance(form.tree, ast.Call) else ""
