"""Picks the examiner for a property that is about more than one point."""

from verifier.checking.examining import Examiner
from verifier.checking.loops.closed_loop import LoopExaminer
from verifier.checking.sensitivity.perturbation import PerturbationExaminer
from verifier.checking.sensitivity.slopes import SlopeExaminer
from verifier.clock import clock
from verifier.prover.answers import Method
from verifier.spec.kinds import ClosedLoop, EdgeLimit, Perturbation
from verifier.spec.spec import Property, Spec


def examiner_for(spec: Spec, claim: Property, method: Method, backend: str) -> Examiner:
    if isinstance(claim.kind, ClosedLoop):
        return LoopExaminer(spec, claim, claim.kind, method, backend)
    if isinstance(claim.kind, Perturbation):
        return PerturbationExaminer(spec, claim, claim.kind, method, backend)
    if isinstance(claim.kind, EdgeLimit):
        with clock.paused():
            from verifier.checking.graph_limits import EdgeExaminer
        return EdgeExaminer(spec, claim, claim.kind, backend)
    return SlopeExaminer(spec, claim, method, backend)
