"""Picks the examiner for a property that is about more than one point."""

from verifier.checking.examining import Examiner
from verifier.clock import clock
from verifier.prover.answers import Method
from verifier.spec.kinds import ClosedLoop, EdgeLimit, Perturbation
from verifier.spec.spec import Property, Spec


def examiner_for(spec: Spec, claim: Property, method: Method, backend: str) -> Examiner:
    """Each is imported here, because most specs need none of them."""
    if isinstance(claim.kind, ClosedLoop):
        with clock.paused():
            from verifier.checking.loops.closed_loop import LoopExaminer
        return LoopExaminer(spec, claim, claim.kind, method, backend)
    if isinstance(claim.kind, Perturbation):
        with clock.paused():
            from verifier.checking.sensitivity.perturbation import PerturbationExaminer
        return PerturbationExaminer(spec, claim, claim.kind, method, backend)
    if isinstance(claim.kind, EdgeLimit):
        with clock.paused():
            from verifier.checking.graph_limits import EdgeExaminer
        return EdgeExaminer(spec, claim, claim.kind, backend)
    with clock.paused():
        from verifier.checking.sensitivity.slopes import SlopeExaminer
    return SlopeExaminer(spec, claim, method, backend)
