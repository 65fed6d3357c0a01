"""Reads the lists of conditions in a spec, and catches slips that would make them say nothing."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from verifier.core.network import ir
from verifier.core.query.formula import Atom, Entry, Formula, all_of, atoms, nodes_of, positive
from verifier.core.spec.document import Document, Place
from verifier.core.spec.expressions import read_condition
from verifier.core.spec.names import canonical, suggest
from verifier.core.spec.scope import Scope
from verifier.core.spec.spec import Kind, Plant, Property, Symbol, Variable
from verifier.runtime.errors import BadInputError

MAX_NONLINEAR_TERMS = 1_000
"""In one list of conditions. Each becomes neurons of the network, and comparisons read them densely."""
MAX_TIE_ENTRIES = 100_000
"""Comparisons among several inputs, times the inputs. They make a dense matrix of fractions."""
MAX_EQUALITY_ENTRIES = 5_000
"""Equalities among several inputs, times the inputs. Each takes an exact linear program."""


class Conjunction(NamedTuple):
    """A list of conditions, all of which apply."""

    formula: Formula
    text: str
    named: frozenset[Entry] = frozenset()
    """All that the text names, even if it cancels in the formula."""
    outputs: frozenset[int] = frozenset()
    """The positions of the policy's outputs among those."""
    parts: tuple[str, ...] = ()
    """Each condition as it was typed."""


class ConditionReader:
    """Reads conditions about one policy, and collects the warnings. The reader of each kind uses it."""

    def __init__(
        self,
        document: Document,
        scope: Scope,
        policy: tuple[Sequence[Variable], Sequence[Variable]],
        output: ir.Node,
        plant: Plant | None,
    ) -> None:
        """`policy` holds the inputs and the outputs, and `output` is the node of the latter."""
        self.document, (self.inputs, self.outputs), self.output, self.plant = document, policy, output, plant
        self.warnings: list[str] = []
        self.unperturbed: Collection[int] = ()
        """The inputs that are not just what the policy reads: it does not, or also reads them otherwise."""
        self.readings: Sequence[str] = [variable.name for variable in self.inputs]
        """The names of what the policy reads."""
        self.assumes_outputs = False
        self.symbols: dict[Hashable, Symbol] = {}
        """Each slope or delta is one node, however often the spec names it."""
        disturbances = (canonical(variable.name) for variable in (plant.disturbances if plant else ()))
        elsewhere = dict.fromkeys(disturbances, "is a disturbance; only the plant and `at_rest` read it")
        self.scope = replace(scope, elsewhere={**scope.elsewhere, **elsewhere})
        self._scopes: dict[str, Scope] = {}

    def scope_with(
        self, name: str, function: Callable[[Sequence[str]], Entry], base: Scope | None = None
    ) -> Scope:
        """Returns a scope with a function of names. It is made once, since it holds the definitions."""
        scope = replace(base or self.scope, functions={name: function})
        return self._scopes.setdefault(name + " and states" * bool(base), scope)

    def warn(self, problem: str, place: Place) -> None:
        self.warnings.append(self.document.warning(problem, *place))

    def error(self, problem: str, place: Place) -> BadInputError:
        return BadInputError(problem, self.document.path, self.document.line(*place))

    def read(
        self, texts: Sequence[str], place: Place, scope: Scope | None = None, is_requirement: bool = False
    ) -> Conjunction:
        """Reads conditions that are taken as given, or with `is_requirement` ones that are to be proved."""
        conditions = []
        for position, text in enumerate(texts):
            with self.document.at(*place, position):
                conditions.append(read_condition(text, scope or self.scope))
                for slip in conditions[-1].impossible_equalities:
                    if is_requirement and slip.always_passes:
                        raise BadInputError(
                            f"{slip.problem}. That would hold for any policy; use one of them"
                        )
                    self.warn(slip.problem, (*place, position))
        parts = [condition.expression.text for condition in conditions]
        joined = " and ".join(f"({part})" if len(parts) > 1 and " or " in part else part for part in parts)
        formula = all_of(condition.formula for condition in conditions)
        with self.document.at(*place):
            _check_size(formula)
        named = frozenset(entry for condition in conditions for entry in condition.named)
        outputs = frozenset(i for node, i in named if node is self.output)
        return Conjunction(formula, joined, named, outputs, tuple(texts))

    def scope_with_states(self, key: str, place: Place) -> Scope:
        """Returns the names for a property that needs the plant, whose unobserved states it may read."""
        if self.plant is None:
            problem = f"`{key}` is about the closed loop, so the spec needs a `plant` with `next` or `rates`"
            raise self.error(problem, place)
        states = _with_variables(self.scope, self.plant.states, self.plant.unobserved, 0)
        return self._scopes.setdefault("states", states)

    def scope_with_disturbances(self, key: str, place: Place) -> Scope:
        """Adds the disturbances to those names, for a property in which they are constant."""
        scope, plant = self.scope_with_states(key, place), self.plant
        assert plant is not None
        scope = _with_variables(
            scope, plant.disturbances, plant.present, len(self.inputs) + len(plant.states)
        )
        return self._scopes.setdefault("disturbances", scope)

    def property(
        self, kind: Kind, when: Conjunction, then: Conjunction, outputs: Iterable[int], place: Place
    ) -> Property:
        """Makes a property under its default name. `outputs` are those whose deployed values it compares."""
        return Property(
            name=kind.default_name(when.text, then.text),
            line=self.document.line(*place),
            kind=kind,
            when=when.formula,
            then=then.formula,
            when_text=when.text,
            then_text=then.text,
            named_outputs=tuple(sorted(outputs)),
            when_parts=when.parts,
            then_parts=then.parts,
        )

    def reading(self, name: str) -> Variable:
        """Returns an input of the policy. It has values only if it is a discrete input of the spec."""
        declared = {canonical(each): each for each in self.readings}
        if canonical(name) not in declared:
            raise BadInputError(f"{name!r} is not an input of the policy; {suggest(name, self.readings)}")
        own = (variable for variable in self.inputs if canonical(variable.name) == canonical(name))
        return next(own, Variable(declared[canonical(name)]))

    def is_computed(self, name: str) -> bool:
        """Tells whether this is a reading that is computed, or that others are computed from."""
        if canonical(name) not in map(canonical, self.readings):
            return False
        alone = (v.name for i, v in enumerate(self.inputs) if i not in self.unperturbed)
        return canonical(name) not in map(canonical, alone)

    @staticmethod
    def position_of(name: str, variables: Sequence[Variable], role: str) -> int:
        names = [canonical(variable.name) for variable in variables]
        if canonical(name) not in names:
            raise BadInputError(f"{name!r} is not {role}; {suggest(name, names)}")
        return names.index(canonical(name))


def _with_variables(scope: Scope, variables: Sequence[Variable], node: ir.Node, first: int) -> Scope:
    """Adds names for the node's entries from `first` on."""
    entries: dict[Entry, Variable] = {(node, i): variable for i, variable in enumerate(variables, first)}
    names = {canonical(variable.name): entry for entry, variable in entries.items()}
    discrete = {entry: variable.values for entry, variable in entries.items() if variable.values}
    return replace(scope, names={**scope.names, **names}, discrete={**scope.discrete, **discrete})


def _check_size(formula: Formula) -> None:
    """Refuses conditions that would take too much memory or time to set up."""
    if (count := len(nodes_of(formula))) > MAX_NONLINEAR_TERMS:
        problem = f"these conditions have about {count:,} terms such as abs, min or max"
        raise BadInputError(f"{problem}, and the limit is {MAX_NONLINEAR_TERMS:,}; split them up")
    ties = {
        atom
        for atom in atoms(formula)
        if len(atom.terms) > 1 and all(isinstance(node, ir.Input) for (node, _), _ in atom.terms)
    }
    inputs = max((node.size for node in nodes_of(*ties)), default=1)
    equalities = sum(not atom.strict and _mirrored(atom) in ties for atom in ties) // 2
    for noun, count, entries in (
        ("equalities", equalities, MAX_EQUALITY_ENTRIES),
        ("comparisons", len(ties), MAX_TIE_ENTRIES),
    ):
        if count * inputs > entries:
            problem = f"{count:,} {noun} tie inputs to each other"
            raise BadInputError(f"{problem}; with {inputs:,} inputs the limit is {entries // inputs:,}")


def _mirrored(atom: Atom) -> Formula:
    return positive({entry: -weight for entry, weight in atom.terms}, -atom.offset, atom.strict)
