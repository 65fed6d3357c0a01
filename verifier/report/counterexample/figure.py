"""Draws a counterexample against the limit that it misses by most."""

from matplotlib.figure import Figure

from verifier.core.spec.spec import Property, Spec
from verifier.report.counterexample.case import FailingCase
from verifier.report.counterexample.edges import edge_views
from verifier.report.counterexample.panel import panels_figure
from verifier.report.counterexample.subject import Subject
from verifier.report.counterexample.views import views_of
from verifier.report.operation import Operation
from verifier.strategies.results import PropertyResult


def counterexample_figure(
    spec: Spec, prop: Property, result: PropertyResult, operation: Operation | None = None
) -> tuple[Figure, str] | None:
    """Returns the figure and its caption, or None if no limit is missed, as when a value is undefined."""
    found = result.counterexample
    if found is None or not found.outputs or not result.limits:
        return None
    subject = None if found.facet else Subject.of(FailingCase(spec, prop, found), result.limits[0])
    views = edge_views(spec, found.facet, result.limits[0]) if found.facet else subject and views_of(subject)
    return (panels_figure(views[0], operation), views[1]) if views else None
