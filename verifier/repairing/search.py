"""Tries the methods of repair in order of how little they change: nothing, guards, and then training."""

from collections.abc import Iterator, Set
from contextlib import closing, suppress
from dataclasses import replace

from verifier.core.network import ir
from verifier.core.onnx import files
from verifier.core.query.formula import nodes_of
from verifier.core.query.query import Verdict
from verifier.prover.answers import Point
from verifier.repairing.candidates import Candidate, CandidateFiles, checked, screen
from verifier.repairing.conflicts import Conflict, ConflictSearch
from verifier.repairing.contractions import searched
from verifier.repairing.guards.clips import GuardShape
from verifier.repairing.guards.guarding import Guarding
from verifier.repairing.request import CannotRepairError, RepairRequest
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError
from verifier.strategies.results import CheckResult

# Tuning: no verdict's soundness depends on these.
_WIDEST_AT_FIRST, _WIDEST, _NARROWEST = 0.01, 0.64, 1e-5
"""Of a ramp, as shares of its condition's range."""
_MARGIN_GROWTH, _MOST_MARGIN_FACTOR, _STEEPER = 8, 64, 4
_CHECK_SHARE = 1 / 3
"""Of the time that is left, for a check that must bound the network. Training leaves this share too, if a
candidate is still undecided."""
_FIRST_CHECK_SECONDS = 20.0
"""Such a check takes at most this long, or later as long as the whole repair has run."""
_SECOND_LOOK = 8
"""If the original breaks no property at once, it is searched this many times as long before it is changed."""

_LIMITS_CROSS = (
    "The guards get in each other's way, however steep their ramps. Conditions that ask for different "
    "outputs need a gap between them, since rounding blurs the border."
)


class RepairSearch:
    """One repair. `run` fills in the attributes."""

    def __init__(
        self, request: RepairRequest, candidates: CandidateFiles, ramp: float | None, budget: Budget
    ) -> None:
        self._request, self._candidates, self._ramp, self._budget = request, candidates, ramp, budget
        self._seconds = budget.seconds_left
        self._conflicts = ConflictSearch(request.spec, request.states, budget)
        self.before = request.before
        self.best: Candidate | None = None
        """The one that passes, or else the one with the fewest properties left."""
        self._undecided: Candidate | None = None
        """The best of those that more time may still prove."""
        self.conflict: Conflict | None = None
        self.notes: dict[str, None] = {}
        """Why a method did not do, in order."""

    @property
    def _is_over(self) -> bool:
        return bool(self.conflict or (self.best and self.best.passes) or self._budget.spent)

    def run(self) -> None:
        spec, budget = self._request.spec, self._budget
        for prop in spec.properties:
            is_about_states = spec.output not in ir.ancestry(nodes_of(prop.when, spec.assumption))
            if self.before[prop.name].verdict is Verdict.VACUOUS and prop.is_pointwise and is_about_states:
                self.notes[f"{prop.name!r} applies to no state, so no policy can make it hold."] = None
                return
        if self.before.verdict is not Verdict.HOLDS:
            budget.progress("looking for conflicts", 0.0)
            self.conflict = self._conflicts.search(_counterexamples(self.before))
        if not self._is_over and self._request.hidden is None:
            self._without_training()
        if not self._is_over:
            self._train()
        if not self._is_over and self._undecided:
            self._keep(checked(self._undecided, budget, "checking", self._request.times))

    def _without_training(self) -> None:
        spec = self._request.spec
        original = Candidate(b"", self.before, is_checked=False)
        if original.left and not original.refuted:
            self.before = screen(spec, self._budget, "checking the policy", _SECOND_LOOK)
            self._request.times.add_proofs(self.before)
            original = replace(original, verdicts=self.before)
        if not self._guard(original) and not original.refuted:
            self._judge(self._screened(files.parse_file(spec.model.path)[1], self._budget, "checking"))

    def _screened(self, content: bytes, budget: Budget, label: str, skips_search: bool = False) -> Candidate:
        candidate = self._candidates.screened(content, budget, label, skips_search)
        self._request.times.add_proofs(candidate.verdicts)
        return candidate

    def _judge(self, candidate: Candidate, by_guards: Set[str] = frozenset()) -> Candidate:
        """Checks a candidate unless the short search has refuted it, and keeps it if it is the best.

        `by_guards` are the properties whose proofs need no bound on the network.
        """
        if not candidate.refuted:
            share, spent = self._budget, self._seconds - self._budget.seconds_left
            if not candidate.left <= by_guards:
                share = share.share(_CHECK_SHARE).at_most(max(_FIRST_CHECK_SECONDS, spent))
            elif candidate.left:
                share = share.share(1 - _CHECK_SHARE)
            candidate = checked(candidate, share, "checking", self._request.times)
        self._keep(candidate)
        if candidate.refuted:
            self.conflict = self._conflicts.at_any(_counterexamples(candidate.verdicts))
        return candidate

    def _keep(self, candidate: Candidate) -> None:
        def rank(each: Candidate) -> tuple[bool, int, int]:
            return not each.passes, len(each.left), len(each.refuted)

        self.best = min(filter(None, [candidate, self.best]), key=rank)
        if not candidate.refuted:
            self._undecided = min(filter(None, [candidate, self._undecided]), key=rank)

    def _guard(self, bare: Candidate) -> bool:
        """Tries guards on a policy for the properties that it has left. Returns whether any suit them."""
        if not bare.left:
            return False
        self._budget.progress("building guards", 0.0)
        try:
            guarding = Guarding(bare.spec, self._request.states)
            for name in (name for name in guarding.refusals if name in bare.left and not bare.is_trained):
                self.notes[f"No guard can enforce {name!r}: {guarding.refusals[name]}."] = None
            if not (names := bare.left & guarding.requirements.keys()):
                return False
            if guarding.couples_outputs():
                other = Guarding(bare.spec, self._request.states, first_gives_way=True)
                options = [each for each in (guarding, other) if names <= each.requirements.keys()]
                guarding = min(options, key=lambda each: each.cost(names, GuardShape(_WIDEST_AT_FIRST)))
            self._vary_guards(bare, guarding, names)
        except (CannotRepairError, BadInputError) as error:
            self.notes[f"Guards cannot be built into this file: {getattr(error, 'problem', error)}."] = None
            return False
        return True

    def _vary_guards(self, bare: Candidate, guarding: Guarding, names: set[str]) -> None:
        """Tries guards of different shapes until the verdicts suggest no other.

        A property that the guards break gets a guard too. If they miss their own properties, their ramps get
        steeper or their margins wider. If they break a property of another kind, their ramps get gentler.
        """
        shape: GuardShape | None = GuardShape(self._ramp or guarding.gentlest_ramp(names, _WIDEST_AT_FIRST))
        has_widened = has_tightened = False
        while shape and not self._is_over:
            has_ramps, guards = guarding.has_ramps(names), guarding.guards(names)
            if has_ramps and not (self._ramp or has_tightened):
                shape = self._keeping_contractions(bare, guarding, names, shape)
            content, is_whole = guarding.content(names, shape), len(names) == len(bare.spec.properties)
            tried = self._screened(content, self._budget, "trying guards", skips_search=is_whole)
            ramp = shape.ramp if has_ramps else None
            tried = replace(tried, is_trained=bare.is_trained, guards=guards, ramp=ramp)
            if more := (tried.left & guarding.requirements.keys()) - names:
                names = names | more
                self._keep(tried)
                continue
            tried = self._judge(tried, set() if guarding.couples_outputs() else names)
            may_vary = has_ramps and not self._ramp
            others = tried.refuted - {p.name for p in bare.spec.properties if p.is_pointwise}
            if (own := (tried.refuted - others) & names) and not has_widened:
                is_rounding = all(tried.verdicts[name].verdict is not Verdict.VIOLATED for name in own)
                shape, has_tightened = _tightened(shape, may_vary and not is_rounding), not is_rounding
            elif others - bare.refuted and may_vary and not (own or has_tightened) and shape.ramp < _WIDEST:
                shape, has_widened = _widened(shape), True
            else:
                shape = None
            if shape is None and has_tightened and has_ramps and own and not bare.is_trained:
                self.notes[_LIMITS_CROSS] = None

    def _keeping_contractions(
        self, bare: Candidate, guarding: Guarding, names: set[str], shape: GuardShape
    ) -> GuardShape:
        """Widens the ramps until each loop that contracts without guards still does, if any width will do.

        Otherwise such a loop is seldom shown to be violated. It stays `unknown` until the time runs out.
        """
        budget, times, wider = self._budget, self._request.times, shape
        candidates = (prop.name for prop in bare.spec.properties if prop.name not in bare.refuted)
        contracting = [
            name for name in candidates if (old := searched(bare.spec, name, budget, times)) and old.plan
        ]
        while contracting and wider.ramp <= _WIDEST and not budget.spent:
            budget.progress("choosing the ramps", wider.ramp / _WIDEST)
            spec = self._candidates.loaded(guarding.content(names, wider))
            if not any((new := searched(spec, name, budget, times)) and new.failure for name in contracting):
                return wider
            wider = _widened(wider)
        return shape

    def _train(self) -> None:
        """Trains round by round, and tries each trained policy as it is and then with guards."""
        from verifier.repairing.training.loop import candidates

        request = replace(self._request, before=self.before)
        budget = self._budget.share(1 - _CHECK_SHARE) if self._undecided else self._budget
        try:
            with closing(candidates(request, budget)) as trained, suppress(StopIteration):
                content = next(trained)
                while True:
                    bare = self._screened(content, budget, "trying the trained policy")
                    bare = self._judge(replace(bare, is_trained=True))
                    if not self._is_over and all(
                        p.is_pointwise for p in bare.spec.properties if p.name in bare.left
                    ):
                        self._guard(bare)
                    if self._is_over:
                        return
                    content = trained.send(bare.verdicts)
        except CannotRepairError as error:
            self.notes[f"Training is not possible: {error}."] = None


def _widened(shape: GuardShape) -> GuardShape:
    return shape._replace(ramp=max(2 * shape.ramp, _WIDEST_AT_FIRST))


def _tightened(shape: GuardShape, may_steepen: bool) -> GuardShape | None:
    """Returns the next shape for guards that miss their own properties, as one's ramp may cross another."""
    if may_steepen and shape.ramp / _STEEPER >= _NARROWEST:
        return shape._replace(ramp=shape.ramp / _STEEPER)
    return (
        shape._replace(margin_factor=shape.margin_factor * _MARGIN_GROWTH)
        if shape.margin_factor < _MOST_MARGIN_FACTOR
        else None
    )


def _counterexamples(verdicts: CheckResult) -> Iterator[Point]:
    for prop in verdicts.spec.properties:
        if prop.is_pointwise and (found := verdicts[prop.name].counterexample):
            yield tuple(found.exact_inputs.values())
