"""Reads a spec's assumptions and properties, and catches slips that would make them say nothing."""

from collections.abc import Sequence

from verifier.errors import BadInputError
from verifier.network import ir
from verifier.query.formula import Formula, all_of, nodes_of
from verifier.spec.document import Document, Place
from verifier.spec.expressions import Scope, read_condition
from verifier.spec.schema import PropertySection
from verifier.spec.spec import Property


class PropertyReader:
    def __init__(self, document: Document, scope: Scope, output: ir.Node) -> None:
        self.warnings: list[str] = []
        self._document, self._scope, self._output = document, scope, output

    def warn(self, problem: str, place: Place) -> None:
        self.warnings.append(f"{self._document.path}:{self._document.line(*place)}: warning: {problem}")

    def conditions(self, texts: Sequence[str], place: Place, is_claim: bool = False) -> tuple[Formula, str]:
        """The conjunction, and its text. A claim is to be proved; anything else is taken as given."""
        conditions = []
        for position, text in enumerate(texts):
            with self._document.at(*place, position):
                conditions.append(read_condition(text, self._scope))
                for slip in conditions[-1].slips:
                    if is_claim and slip.always_passes:
                        raise BadInputError(
                            f"{slip.problem}. That would hold for any policy; use one of them"
                        )
                    self.warn(slip.problem, (*place, position))
        parts = [condition.expression.text for condition in conditions]
        joined = " and ".join(f"({part})" if len(parts) > 1 and " or " in part else part for part in parts)
        return all_of(condition.formula for condition in conditions), joined

    def properties(self, sections: Sequence[PropertySection]) -> tuple[Property, ...]:
        named: dict[str, Property] = {}
        for position, section in enumerate(sections):
            claim = self._property(section, ("properties", position))
            if claim.name in named:
                problem = f"the property on line {named[claim.name].line} is also called {claim.name!r}"
                raise BadInputError(f"{problem}; give each its own `name`", self._document.path, claim.line)
            named[claim.name] = claim
        return tuple(named.values())

    def _property(self, section: PropertySection, place: Place) -> Property:
        when, when_text = self.conditions(section.when, (*place, "when"))
        then, then_text = self.conditions(section.then, (*place, "then"), is_claim=True)
        read = ir.ancestry(nodes_of(when, then), lambda node: () if node is self._output else node.args)
        if self._output not in read:
            self.warn("this property depends on no output, so it says nothing about the policy", place)
        name = " ".join(section.name.split()) or then_text + (f" when {when_text}" if when_text else "")
        return Property(
            name, self._document.line(*place), when, then, when_text, then_text, self._output in read
        )
