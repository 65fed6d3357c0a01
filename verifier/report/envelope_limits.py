"""Finds the limits that an envelope is compared with. No verdict rests on this."""

from dataclasses import replace

from verifier.core.encodings.envelopes import EnvelopeQueries
from verifier.core.query.formula import TRUE
from verifier.core.spec.spec import Property
from verifier.report.limits import Limits, Span, limits_along

MOST_PROPERTIES = 24
"""One picture shows the limits of no more."""


def properties_shown(queries: EnvelopeQueries) -> tuple[Property, ...]:
    """Returns the pointwise properties that name the output, first those that apply to all of its states.

    One that also applies outside the envelope's states is left out: it may fail although the band keeps it.
    """
    output = queries.y[1]
    named = (prop for prop in queries.covered if prop.is_pointwise and output in prop.named_outputs)
    return tuple(sorted(named, key=lambda prop: prop.when != TRUE)[:MOST_PROPERTIES])


def limits_for(queries: EnvelopeQueries, x_span: Span, y_span: Span) -> list[Limits]:
    spec = replace(queries.spec, properties=properties_shown(queries))
    return limits_along(spec, queries.y[1], queries.x, x_span, y_span)
