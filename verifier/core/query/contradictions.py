"""Finds the comparisons of a formula that contradict the rest of it, whatever the model computes.

Bounds cannot show that `y <= 2 and y > 2` is never met, because they allow for rounding in each comparison
on its own. But however a model rounds, each output is one number. So here each is an unknown real, and
Fourier-Motzkin elimination decides in fractions. Nothing inside a model is looked at: two of its operations
may see one tensor differently rounded.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from verifier.core.network import ir
from verifier.core.network.number_types import NumberType
from verifier.core.query.complements import ComplementPruner
from verifier.core.query.domain import Domain
from verifier.core.query.formula import (
    FALSE,
    TRUE,
    And,
    Atom,
    Entry,
    Formula,
    ScaledAtom,
    all_of,
    any_of,
    atoms,
    between,
    cancel,
    comparison,
    conjuncts,
    entries_of,
    map_atoms,
    negate,
    nodes_of,
)
from verifier.core.query.rewriting import Rewriter

# Tuning: no verdict's soundness depends on these, but changing one invalidates stored certificates.
_MOST_WORK, _MOST_WORK_EACH = 20_000, 400
"""Terms that are handled for a query, and for one comparison. Giving up only keeps a comparison."""
_MOST_FAILURES = 2
"""How often the work for one comparison may run out."""
_MOST_UNKNOWNS = 24

_ONE = Fraction(1)


class _TooMuchWorkError(Exception):
    pass


def without_contradictions(
    domain: Domain, goal: Formula, condition: Formula, deployed: bool
) -> tuple[Formula | None, Formula | None]:
    """Returns a goal and a condition that together allow the same points; None for one that is unchanged."""
    outside = ir.ancestry(
        nodes_of(goal, condition), lambda node: () if isinstance(node, ir.ModelCall) else node.args
    )
    if any(isinstance(node, ir.Select) for node in outside):
        # A derivative's network is too large, and its formulas were pruned before it was put in.
        return None, None
    pruner = _Pruner(domain, deployed)
    goal, condition = (map_atoms(formula, pruner.rewriter.rewrite) for formula in (goal, condition))
    complements = ComplementPruner(pruner.is_definite)
    new_goal, new_condition = complements.pruned(goal, condition), complements.pruned(condition, goal)
    new_goal, new_condition = (
        pruner.pruned(new_goal, conjuncts(new_condition)),
        pruner.pruned(new_condition, conjuncts(new_goal)),
    )
    return None if new_goal == goal else new_goal, None if new_condition == condition else new_condition


def _unknowns_in(*formulas: Formula) -> list[Entry]:
    return [entry for entry in entries_of(*formulas) if not isinstance(entry[0], ir.Input)]


class _Pruner:
    """Replaces a comparison by false where it cannot be met together with the conjuncts around it."""

    def __init__(self, domain: Domain, deployed: bool) -> None:
        self.rewriter = Rewriter(deployed, through_argmax=False, into_models=False)
        self._domain, self._deployed, self._work, self._limit = domain, deployed, 0, 0
        self._failures = 0
        self._definitions: dict[Entry, Formula] = {}
        self._behind: dict[Formula, dict[Entry, None]] = {}

    def is_definite(self, formula: Formula) -> bool:
        """Tells whether each entry is one number. Inside a model, a float16 may be read rounded or not."""
        return not self._deployed or all(x.number_type is not NumberType.FLOAT16 for x in nodes_of(formula))

    def pruned(self, formula: Formula, context: Sequence[Formula]) -> Formula:
        """Returns a formula that is equivalent wherever all of the context is true."""
        if self._work > _MOST_WORK or self._failures >= _MOST_FAILURES:
            return formula
        if isinstance(formula, Atom):
            return FALSE if self._contradicts(formula, context) else formula
        parts = formula.parts
        if not isinstance(formula, And):
            return any_of(self.pruned(part, context) for part in parts)
        if self._are_met_together([*parts, *context]):
            return formula
        return all_of(
            self.pruned(part, [*context, *parts[:k], *parts[k + 1 :]]) for k, part in enumerate(parts)
        )

    def _are_met_together(self, parts: Sequence[Formula]) -> bool:
        """Tests quickly whether each is a comparison that is met by moving an unknown that none opposes."""
        rows = [part for part in parts if isinstance(part, Atom)]
        if len(rows) < len(parts) or any(self._definition(entry) != TRUE for entry in _unknowns_in(*rows)):
            return False
        rows = [row for row in rows if any(not isinstance(node, ir.Input) for (node, _), _ in row.terms)]
        signs = {(entry, weight > 0) for row in rows for entry, weight in row.terms}
        return all(
            any(
                (entry, weight < 0) not in signs and not isinstance(entry[0], ir.Input)
                for entry, weight in row.terms
            )
            for row in rows
        )

    def _definition(self, entry: Entry) -> Formula:
        """Returns what is known of a maximum, a minimum or a discrete action."""
        if entry not in self._definitions:
            self._definitions[entry] = TRUE
            if kink := self.rewriter.pieces(*entry):
                sign = _ONE if kink[0] else -_ONE
                leads = [self.rewriter.expand([(entry, sign), (piece, -sign * w)]) for piece, w in kink[1]]
                beyond, reached = ([lead.is_positive(strict) for lead in leads] for strict in (True, False))
                self._definitions[entry] = all_of([*reached, negate(all_of(beyond))])
            elif isinstance(entry[0], ir.ArgMax):
                values = entry[0].values.fractions
                self._definitions[entry] = any_of(between(entry, value, value) for value in values)
        return self._definitions[entry]

    def _unknowns(self, formula: Formula) -> dict[Entry, None]:
        """Returns the unknowns that it reads, and some of those that their definitions read."""
        if formula not in self._behind:
            found = _unknowns_in(formula)
            for entry in found:
                if len(found) <= _MOST_UNKNOWNS:
                    found += [new for new in _unknowns_in(self._definition(entry)) if new not in found]
            self._behind[formula] = dict.fromkeys(found)
        return self._behind[formula]

    def _contradicts(self, atom: Atom, context: Sequence[Formula]) -> bool:
        read = self._unknowns(atom)
        if not read:
            return False
        self._work += len(context)
        near = [part for part in context if not read.keys().isdisjoint(self._unknowns(part))]
        if not near:
            return False
        # Few comparisons are tried first, since many may be too much work.
        if self._is_impossible([atom, *near], context):
            return True
        reached = read | {entry: None for part in near for entry in self._unknowns(part)}
        parts = [atom, *(part for part in context if not reached.keys().isdisjoint(self._unknowns(part)))]
        unknowns = {entry: None for part in parts for entry in self._unknowns(part)}
        parts += conjuncts(all_of(map(self._definition, unknowns)))
        return len(parts) > 1 + len(near) and self._is_impossible(parts, context)

    def _is_impossible(self, parts: list[Formula], context: Sequence[Formula]) -> bool:
        parts = [*filter(self.is_definite, parts)]
        inputs = [entry for entry in entries_of(all_of(parts)) if isinstance(entry[0], ir.Input)]
        self._limit = self._work + _MOST_WORK_EACH
        try:
            return not self._is_possible([], [*parts, *self._limits_on(inputs, context)])
        except _TooMuchWorkError:
            self._failures += 1
            return False

    def _limits_on(self, inputs: Sequence[Entry], context: Sequence[Formula]) -> Iterable[Formula]:
        """Yields what the domain and the context say about these inputs alone."""
        domain, named = self._domain, {i: (node, i) for node, i in inputs}
        yield from (between(entry, domain.lower[i], domain.upper[i]) for i, entry in named.items())
        yield from (part for part in context if inputs and set(entries_of(part)).issubset(inputs))
        for h in domain.halfspaces if inputs else ():
            if all(i in named for i, weight in enumerate(h.weights) if weight):
                yield comparison(((entry, h.weights[i]) for i, entry in named.items()), h.offset, h.strict)

    def _is_possible(self, chosen: list[Atom], formulas: Sequence[Formula]) -> bool:
        """Decides whether the atoms and formulas can be met together, by trying each disjunct in turn."""
        parts = conjuncts(all_of(formulas))
        chosen = [*chosen, *(part for part in parts if isinstance(part, Atom))]
        choices = [part for part in parts if not isinstance(part, Atom)]
        self._spend(len(parts))
        if not self._has_solution(chosen):
            return False
        return not choices or any(self._is_possible(chosen, [x, *choices[1:]]) for x in choices[0].parts)

    def _has_solution(self, rows: list[Atom]) -> bool:
        """Eliminates one entry after another, each time the one that makes the fewest sums."""
        while rows:
            self._spend(len(rows))
            sides: dict[Entry, tuple[list[ScaledAtom], list[ScaledAtom]]] = {}
            for row in rows:
                for entry, weight in row.terms:
                    sides.setdefault(entry, ([], []))[weight < 0].append((row, 1 / abs(weight)))
            lower, upper = min(sides.values(), key=lambda side: len(side[0]) * len(side[1]))
            self._spend(sum(len(a.terms) + len(b.terms) for a, _ in lower for b, _ in upper))
            used = {id(row) for row, _ in lower + upper}
            sums = cancel(lower, upper)
            if sums == FALSE:
                return False
            rows = [*(row for row in rows if id(row) not in used), *atoms(sums)]
        return True

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > self._limit:
            raise _TooMuchWorkError
