"""Compares a spec's policy with an older one, with proofs."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from operator import eq, ne
from pathlib import Path
from typing import Unpack

from verifier.budget import OptionKeywords, Options, subjects_of
from verifier.checking.bounds import NEAR_SECONDS, named_bounds
from verifier.checking.check import FIRST_LOOK_SECONDS
from verifier.core.encodings.tree.policies import as_exported
from verifier.core.network import build
from verifier.core.network.rationals import float_above
from verifier.core.query.formula import Atom, Formula, any_of
from verifier.core.query.query import Query, Verdict
from verifier.core.spec.load import PathLike
from verifier.core.spec.names import canonical, suggest
from verifier.core.spec.numbers import Number, read_number
from verifier.core.spec.spec import Spec
from verifier.diffing import actions
from verifier.diffing.by_leaves import LeafByLeaf
from verifier.diffing.old_policy import on_one_domain, with_old_policy
from verifier.diffing.results import DiffResult, Disagreement, LimitCheck, PropertyChange, Standing
from verifier.outputs.replacing import same_file
from verifier.prover.answers import Range
from verifier.prover.decide import decide
from verifier.prover.differential.difference import Pair, bracket_difference
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.runtime.time_scheduler import share_time
from verifier.spec.load import as_spec
from verifier.strategies.results import PropertyResult
from verifier.surrogate.disagreement import VolumeBounds
from verifier.surrogate.verdicts import check_or_unknown, is_decided

# Tuning: no verdict's soundness depends on these.
ACTIONS_SECONDS = 30.0  # Without a time-out, for each bracket on actions. With many inputs they never close.
LIMIT_SECONDS = 10.0  # Without a time-out, for a threshold that lies inside its bracket.
_VERDICTS_TIME, _ACTIONS_TIME, _LIMITS_TIME = 0.4, 0.6, 0.5  # Shares of the time that is left.


def diff(
    spec: Spec | PathLike,
    against: PathLike,
    *,
    model: PathLike | None = None,
    against_output: str | None = None,
    gap: float = 0.01,
    threshold: Number | Mapping[str, Number] | None = None,
    max_share: float | None = None,
    **keywords: Unpack[OptionKeywords],
) -> DiffResult:
    """Brackets new minus old to the share `gap` of that difference's range, the rounding envelopes aside.

    `against` is the old model, or its spec. `threshold` limits the size of the change, in all outputs or by
    name, with "*" for the rest. `max_share` limits the share of the domain on which actions differ.
    """
    options = Options(**keywords)
    if not 0 <= gap < math.inf:
        raise BadInputError(f"the gap is a share of the difference's range, such as 0.01, not {gap}")
    new = as_spec(spec, model)
    new, old = on_one_domain(new, with_old_policy(new, against, against_output))
    limits = _limits(new, threshold)
    if same_file(Path(against), new.model.path) and old.model.output_name == new.model.output_name:
        warning = "%s is compared with itself; --model names the new one"
        logging.getLogger("verifier").warning(warning, against)
    discrete = actions.discrete_in_both(new, old)
    if max_share is not None and not (discrete and 0 <= max_share <= 1):
        raise BadInputError("the largest share is a number from 0 to 1, and needs a discrete output")
    if max_share is not None and new.unbounded:
        problem = f"the range of {new.input_names[min(new.unbounded)]} is unbounded"
        raise BadInputError(f"{problem}, so a share of it has no meaning; give a finite one", new.path)
    # A change is that of the numbers which a tree's exports give. Actions are compared by their labels.
    after, before = as_exported(new), as_exported(old)
    when, entries = _either_assumption(after, before), range(len(new.outputs))
    nodes = [(build.entry(before.output, i), build.entry(after.output, i)) for i in entries]
    pairs = [Pair(new.input, new.domain, when, *old_and_new, new.arithmetic) for old_and_new in nodes]
    budget, started = options.start(), clock.now()

    def part(fraction: float, default: float = math.inf) -> Budget:
        return budget.at_most(default if options.timeout is None else budget.seconds_left * fraction)

    def attempt(i: int, share: Budget) -> Range | None:
        if options.timeout is None and i in discrete:
            share = share.at_most(ACTIONS_SECONDS)
        limit = float(limits[i]) if i in limits else None
        trees = actions.tree_of(after), actions.tree_of(before)
        # A network's actions are found sooner in one search than in one for each leaf.
        if not is_same and (all(trees) or (any(trees) and i not in discrete)):
            found = LeafByLeaf(new, pairs[i], *trees, i).bracket(gap, share, limit)
        else:
            found = bracket_difference(pairs[i], gap, share, limit)
        return found and actions.tightened_to_actions(after, before, i, found)

    with options.running(subjects_of(new) | {"old policy": old.policy}, budget) as budget:
        is_identical = all(pair.is_identical for pair in pairs)
        is_same = is_identical and not new.deployed
        changes = _property_changes(new, new if is_same else old, part(_VERDICTS_TIME))
        most = NEAR_SECONDS if new.near else math.inf
        stage = part(1 - _ACTIONS_TIME * bool(discrete) - _LIMITS_TIME / 4 * bool(limits), most)
        answers = share_time(new.output_names, attempt, lambda found: found is None or found.closed, stage)
        ranges = [] if None in answers else [found for found in answers if found]
        gates = []
        for i, limit in limits.items() if ranges else ():
            stage = part(_LIMITS_TIME, LIMIT_SECONDS)
            ranges[i], standing = _against_limit(pairs[i], ranges[i], limit, stage)
            gates.append(LimitCheck(new.output_names[i], float(limit), standing))
        disagreement = None
        if discrete and ranges:
            both, stage = replace(new, assumption=_either_assumption(new, old)), part(1.0, ACTIONS_SECONDS)
            disagreement = _disagreement(both, old, ranges, gap, max_share, stage)
            if max_share is not None:
                gates.append(LimitCheck(None, max_share, _share_standing(disagreement.share, max_share)))
    outputs = {name: named_bounds(new, found) for name, found in zip(new.output_names, ranges, strict=False)}
    is_equal = bool(ranges) and (is_identical or (not new.deployed and all(map(_is_zero, ranges))))
    return DiffResult(new, old, outputs, is_equal, disagreement, changes, tuple(gates), clock.now() - started)


def _either_assumption(new: Spec, old: Spec) -> Formula:
    """Keeps each state at which either policy meets the assumption, which may be about the outputs."""
    return new.assumption if new.assumption == old.assumption else any_of([new.assumption, old.assumption])


def _is_zero(found: Range) -> bool:
    return found.low.proved == found.high.proved == 0


def _limits(spec: Spec, threshold: Number | Mapping[str, Number] | None) -> dict[int, Fraction]:
    """Returns the threshold of each output that has one, by its index."""
    given = threshold if isinstance(threshold, Mapping) else {} if threshold is None else {"*": threshold}
    names, limits = [*map(canonical, spec.output_names)], dict[int, Fraction]()
    for name in sorted(given, key=lambda name: name != "*"):
        if name != "*" and canonical(name) not in names:
            raise BadInputError(f"unknown output {name!r}; {suggest(name, spec.output_names)}")
        if (limit := read_number(given[name])) < 0:
            raise BadInputError(f"a threshold limits the size of the change, so it cannot be {given[name]}")
        limits |= dict.fromkeys(range(len(names)) if name == "*" else [names.index(canonical(name))], limit)
    return dict(sorted(limits.items()))


def _against_limit(pair: Pair, found: Range, limit: Fraction, budget: Budget) -> tuple[Range, Standing]:
    """Asks the prover about each end whose bracket has the limit inside it, and narrows that end."""
    ends, difference = {-1: found.low, 1: found.high}, build.subtract(pair.new, pair.old)
    # A value that is reached has been rounded outwards, so the limit is too.
    if any(abs(end.reached or 0) > float_above(limit) for end in ends.values()):
        return found, Standing.EXCEEDED
    signs = [sign for sign, end in ends.items() if not sign * end.proved <= limit]

    def attempt(k: int, share: Budget) -> Standing:
        sign, end = signs[k], ends[signs[k]]
        then = Atom((((difference, 0), Fraction(-sign)),), limit, strict=False)
        query = Query(pair.input, pair.domain, then, pair.when, pair.arithmetic)
        decision = decide(query, share, explain=False)
        if decision.verdict is Verdict.HOLDS:
            proved = sign * float_above(limit) + 0.0
            rounding = min(end.rounding, abs(proved - (end.reached or 0)))
            ends[sign] = replace(end, proved=proved, rounding=rounding)
            return Standing.WITHIN
        if decision.verdict is Verdict.VIOLATED and decision.point is not None:
            excess = WitnessChecker.for_query(query).score(decision.point) or 0
            ends[sign] = replace(end, reached=sign * float_above(limit + Fraction(excess)), at=decision.point)
            return Standing.EXCEEDED
        return Standing.UNDECIDED

    is_final, is_exceeded = partial(ne, Standing.UNDECIDED), partial(eq, Standing.EXCEEDED)
    standings = share_time([None] * len(signs), attempt, is_final, budget, is_decisive=is_exceeded)
    worst = next((x for x in (Standing.EXCEEDED, Standing.UNDECIDED) if x in standings), Standing.WITHIN)
    return Range(ends[-1], ends[1]), worst


def _share_standing(share: VolumeBounds, limit: float) -> Standing:
    if share.high <= limit:
        return Standing.WITHIN
    return Standing.EXCEEDED if share.low > limit else Standing.UNDECIDED


def _disagreement(
    new: Spec, old: Spec, ranges: list[Range], gap: float, limit: float | None, budget: Budget
) -> Disagreement:
    """Bounds the share of differing actions to `gap`, and more finely while `limit` is undecided."""
    discrete = [ranges[i] for i in actions.discrete_in_both(new, old)]
    if all(map(_is_zero, discrete)):
        return Disagreement(VolumeBounds(0.0, 0.0), True, ())
    known = [[*map(float, end.at)] for found in discrete for end in (found.low, found.high) if end.at]
    switches = tuple(actions.find_switches(new, old, known, budget.seed))
    share, wanted = actions.disagreeing_share(new, old, gap, budget), gap
    while limit and _share_standing(share, limit) is Standing.UNDECIDED and share.width <= wanted:
        wanted = share.width / 3
        finer = actions.disagreeing_share(new, old, wanted, budget)
        share = VolumeBounds(max(share.low, finer.low), min(share.high, finer.high))
    return Disagreement(share, share.width <= gap, switches)


def _property_changes(new: Spec, old: Spec, budget: Budget) -> tuple[PropertyChange, ...]:
    """Checks every property for both policies. One that does not suit a policy is `unknown` for it."""
    props, count = new.properties, len(new.properties)

    def attempt(k: int, share: Budget) -> PropertyResult:
        return check_or_unknown(new if k < count else old, share, k % count)

    names = [prop.name for prop in props] * (1 if old is new else 2)
    results = share_time(names, attempt, is_decided, budget, FIRST_LOOK_SECONDS)
    changes = zip(results[-count:], results, props, strict=False)
    return tuple(PropertyChange(before, after, prop.expects_violation) for before, after, prop in changes)
