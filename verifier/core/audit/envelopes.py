"""Derives what confirms the envelopes in an audit: a query for each of their certificates."""

from collections.abc import Iterator

from verifier.core.audit.files import envelope_certificate
from verifier.core.audit.quoting import quoted
from verifier.core.audit.record import EnvelopeEntry, Envelopes
from verifier.core.audit.verdicts import RangeEnd
from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.envelopes import EnvelopeQueries
from verifier.core.spec.spec import Spec
from verifier.runtime.errors import BadInputError


def queries_for(spec: Spec, entry: EnvelopeEntry) -> EnvelopeQueries:
    """Makes the queries that an entry is about, and checks what it says of its axis."""
    given = None if entry.given is None else entry.given - 1
    try:
        queries = EnvelopeQueries(spec, entry.output, entry.against, given)
    except BadInputError as error:
        raise RejectedError(quoted(error.problem)) from None
    across = queries.across
    if (entry.against, entry.unit, entry.is_unbounded) != (across.name, across.unit, queries.is_unbounded):
        raise RejectedError(f"the report describes {quoted(entry.against)} wrongly")
    return queries


def claims_of(spec: Spec, envelopes: Envelopes) -> Iterator[RangeEnd]:
    """Lists queries that together imply all envelopes."""
    for position, entry in enumerate(envelopes.shown):
        places = ["its extent", *(f"from {piece.start} to {piece.end}" for piece in entry.pieces)]
        for number, query in enumerate(queries_for(spec, entry).of_chain(entry.pieces)):
            label = f"{entry.output} against {entry.against}, {places[number]}"
            yield RangeEnd(label, query, envelope_certificate(position, number))
