"""Asks whether a loop contracts with a given policy. The work is counted, so the clock shapes no answer."""

from verifier.core.encodings.closed_loop.encoding import ClosedLoopEncoding
from verifier.core.encodings.obligations import encoding_for
from verifier.core.spec.spec import Spec
from verifier.prover.answers import Method
from verifier.repairing.candidates import screening_budget
from verifier.repairing.timing import PropertyTimes
from verifier.runtime.budget import Budget
from verifier.strategies.closed_loop.contraction import ContractionSearch
from verifier.strategies.closed_loop.goals import Goals


def new_search(spec: Spec, name: str) -> ContractionSearch | None:
    """Starts the search if the property is one of settling: it limits a `delta` from some step on."""
    [encoding] = (encoding_for(spec, prop) for prop in spec.properties if prop.name == name)
    if not isinstance(encoding, ClosedLoopEncoding):
        return None
    is_settling = "contraction" in encoding.arguments and encoding.loop.changes
    return ContractionSearch(Goals(encoding, Method.AUTO, "lp")) if is_settling else None


def searched(spec: Spec, name: str, budget: Budget, times: PropertyTimes) -> ContractionSearch | None:
    """Gives that search the effort of a screening, after which it has a `plan`, a `failure` or neither."""
    with times.measuring(name, is_proof=True):
        if search := new_search(spec, name):
            search.advance(screening_budget(spec, budget))
    return search
