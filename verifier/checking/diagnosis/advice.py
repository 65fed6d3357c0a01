"""Chooses what to try next, by what kept a property from being proved."""

import math
from collections.abc import Iterator
from decimal import ROUND_CEILING

from verifier.core.encodings.tree.policies import bare_tree
from verifier.core.query.formula import TRUE, atoms, conjuncts
from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Property, Spec
from verifier.runtime.budget import Shortage
from verifier.strategies.diagnosis import Advice, Diagnosis, Remedy
from verifier.strategies.results import PropertyResult

# Tuning: no verdict's soundness depends on these.
_TOO_SHORT_TO_TELL = 1.0
"""Seconds. Much of such an attempt goes to setting it up."""
_MOST_TIME_FACTOR = 30
"""A forecast further ahead than this many times the time so far is not to be trusted."""
_MANY_INPUTS, _MANY_PARAMETERS = 8, 3000
_SMALL_GAP = 0.25
"""Of the limit."""


def advice_for(spec: Spec, prop: Property, result: PropertyResult, found: Diagnosis) -> Iterator[Advice]:
    """Yields remedies, the cheapest first. A search that gave up says why in its reason, and gets none."""
    if result.cut_short_by is Shortage.INTERRUPT:
        return
    if result.cut_short_by is Shortage.TIME:
        yield from _about_time(spec, result, found)
        yield from _about_limit(prop, result, found)
    elif result.cut_short_by is None and not result.reason.startswith(("too large", Shortage.MEMORY)):
        return
    if len(conjuncts(prop.then)) > 1:
        yield Advice(Remedy.SPLIT, "write its conditions as separate properties, to see which are proved")
    if result.cut_short_by is Shortage.TIME:
        yield from _about_domain(spec, prop, found)
    if spec.parameter_count > _MANY_PARAMETERS and not spec.policies and bare_tree(spec) is None:
        size = f"the policy has {spec.parameter_count:,} parameters"
        yield Advice(Remedy.SMALLER_NETWORK, f"{size}; `verifier repair --hidden 32,32` trains a smaller one")


def _about_time(spec: Spec, result: PropertyResult, found: Diagnosis) -> Iterator[Advice]:
    needed = math.inf if found.seconds_needed is None else found.seconds_needed
    if needed <= _MOST_TIME_FACTOR * result.seconds:
        total = write_number(result.seconds + needed, 1, ROUND_CEILING)
        yield Advice(Remedy.MORE_TIME, f"allow more time: at its recent pace it needs about {total} s in all")
    elif result.seconds < _TOO_SHORT_TO_TELL:
        yield Advice(Remedy.MORE_TIME, f"allow more time: it had only {result.seconds:.2f} s")
    else:
        return
    if len(spec.properties) > 1:
        yield Advice(Remedy.SELECT, "give it all the time, with --property")


def _about_limit(prop: Property, result: PropertyResult, found: Diagnosis) -> Iterator[Advice]:
    limit = max((abs(atom.offset) for atom in atoms(prop.then)), default=0)
    if found.gap and found.proved_bound and found.gap <= _SMALL_GAP * max(limit, result.margin or 0):
        yield Advice(Remedy.LOOSER_LIMIT, f"if it is enough, ask for `{found.proved_bound}`, which is proved")


def _about_domain(spec: Spec, prop: Property, found: Diagnosis) -> Iterator[Advice]:
    domain, kind = spec.domain, prop.kind
    free = sum(low < high for low, high in zip(domain.lower, domain.upper, strict=True))
    if domain.near:
        yield Advice(Remedy.NEAR, "shorten the distances under `near: within`")
    elif kind.needs_plant or spec.grid or free < _MANY_INPUTS:
        key = "from" if kind.has_trajectory else "when"
        if found.proved_ranges:
            yield Advice(Remedy.NARROW, f"if no other states can occur, put the proved ranges under `{key}`")
        else:
            yield Advice(Remedy.NARROW, "narrow the ranges to the states that can occur")
    else:
        cause = f"most states of {free} free inputs cannot occur"
        yield Advice(Remedy.NEAR, f"{cause}; prove it around those in a log, with `near`")
        if not domain.halfspaces and spec.assumption == TRUE:
            remedy = "`verifier init --trace` fits that to a log"
            yield Advice(Remedy.ASSUME, f"say under `assume` how the inputs move together; {remedy}")
    if (kind.sensor_errors() or kind.computed_errors()) and not found.proved_ranges:
        yield Advice(Remedy.SMALLER_ERROR, "perturb fewer inputs, or by less")
