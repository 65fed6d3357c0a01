"""Turns a property and a plan into the queries that imply its verdict."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from verifier.core.certificate.recheck import check_certificate
from verifier.core.certificate.results import Rechecked
from verifier.core.encodings.encoding import AnyQuery, Encoding, Obligation
from verifier.core.encodings.plan import Plan, Witness
from verifier.core.encodings.table import FAULT_CASES, KINDS, Row
from verifier.core.encodings.tree.policies import as_exported, bare_tree
from verifier.core.query.exact_range import limit_to_prove
from verifier.core.query.formula import Atom
from verifier.core.query.query import Query, Verdict
from verifier.core.spec.spec import Property, Spec
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock

if TYPE_CHECKING:
    from verifier.core.encodings.replay import Replay

# Tuning: but changing this invalidates stored certificates.
MOST_FAULT_CASES = 1000
"""With more sets of sensors than this, the prover chooses among them by their flags."""


def encoding_for(spec: Spec, prop: Property, margin: str | None = None) -> Encoding[Any]:
    """Looks the property's kind up in the table, and makes its encoding."""
    if prop.fault and 1 < math.comb(len(prop.fault.ranges), prop.fault.at_most) <= MOST_FAULT_CASES:
        return _encoding(FAULT_CASES, spec, prop, margin)
    return encoding_in_one_case(spec, prop, margin)


def encoding_in_one_case(spec: Spec, prop: Property, margin: str | None) -> Encoding[Any]:
    """Makes the encoding of the property's kind, with all of its faults at once."""
    if prop.changes_readings:
        with clock.paused():
            from verifier.core.encodings.sensors import with_sensor_inputs
        spec = with_sensor_inputs(spec, prop)
        [prop] = spec.properties
    row = KINDS[type(prop.kind)]
    row = row.for_trees if row.for_trees and bare_tree(spec) is not None else row
    return _encoding(row, spec, prop, margin)


def _encoding(row: Row, spec: Spec, prop: Property, margin: str | None) -> Encoding[Any]:
    with clock.paused():
        encoding: type[Encoding[Any]] = resolve_name(f"verifier.core.encodings.{row.encoding}")
    return encoding(row, spec, prop, margin)


class Obligations:
    """All that a verdict on one property needs.

    That is what its encoding lists, but twice for a tree with actions that float32 cannot hold: for the
    numbers that the tree's exports give, and for the actions as written.
    """

    def __init__(self, spec: Spec, prop: Property, margin: str | None = None) -> None:
        alone = replace(spec, properties=(prop,))
        exported = as_exported(alone)
        self._prop = prop
        self.encoding = encoding_for(exported, exported.properties[0], margin)
        self.as_written = None if exported is alone else encoding_for(alone, prop, margin)

    def for_verdict(self, verdict: Verdict, plan: Plan) -> Iterator[Obligation]:
        """Lists queries that imply `vacuous`, or else `holds`. Raises `RejectedError` for an unfit plan."""
        if verdict is Verdict.VACUOUS:
            yield from self.encoding.vacuity_obligations(plan)
            return
        self.encoding.check_argument(plan.with_margin(self.encoding.margin))
        yield from self.encoding.obligations(plan)
        if self.as_written:
            self.as_written.check_argument(plan)
            for label, query in self.as_written.obligations(plan):
                yield Obligation(f"{label}, with the actions as written", query)

    def replays(self, witness: Witness) -> Iterator["Replay"]:
        """Checks a counterexample, and gives each of the encoding's replays in the spec's own terms."""
        from verifier.core.encodings.sensor_names import with_named_sensors

        for replay in self.encoding.replays(witness):
            yield with_named_sensors(self._prop, replay) if self._prop.changes_readings else replay


def check_obligation(
    query: AnyQuery, certificate: bytes, budget: Budget, reference: bool = False
) -> Rechecked:
    """Returns only if the certificate proves the query, which may be vacuous.

    Reachable sets have no reference checker.
    """
    if isinstance(query, Query):
        return check_certificate(query, certificate, budget, may_be_vacuous=True, reference=reference)
    from verifier.core.reach.certificate import check_reach_certificate

    return check_reach_certificate(query, certificate, budget)


def range_query(spec: Spec, output: int, end: int, limit: Fraction) -> Query:
    """States that an output is at least the limit (end 0) or at most the limit (end 1) on the domain."""
    spec, sign = as_exported(replace(spec, properties=())), 1 if end else -1
    most = limit_to_prove((spec.output, output), sign, sign * limit, spec.deployed)
    then = Atom((((spec.output, output), Fraction(-sign)),), most, strict=False)
    return Query(spec.input, spec.domain, then, spec.assumption, spec.arithmetic)
