"""The public function `repair`."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from verifier.core.onnx.model import TreeModel
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.repairing.candidates import CandidateFiles, screen
from verifier.repairing.change import measure
from verifier.repairing.request import RepairRequest
from verifier.repairing.results import RepairResult, policy_output
from verifier.repairing.sampling import domain_states
from verifier.repairing.search import RepairSearch
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget, Progress, Shortage
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.spec.load import as_spec

DEFAULT_SECONDS = 600.0
"""Training need not end by itself, so there is always a time-out."""


def repair(
    spec: Spec | PathLike,
    output: PathLike | None = None,
    *,
    model: PathLike | None = None,
    trace: PathLike | None = None,
    decimal: str | None = None,
    hidden: Sequence[int] | None = None,
    ramp: float | None = None,
    partial: bool = False,
    force: bool = False,
    timeout: float | None = None,
    jobs: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> RepairResult:
    """Changes a policy as little as it can until it passes `check`, and writes it to `output` if it does.

    The change is measured on the rows of `trace`, or else on the domain. With `hidden`, a new network with
    those widths imitates the policy. `ramp` fixes the width of the guards' ramps, as a share of each
    condition's range. With `partial`, the best attempt is written even if it has not passed.
    """
    loaded, sources = as_spec(spec, model), (Path(trace),) if trace else ()
    _require_suitable(loaded, hidden, ramp)
    if output is not None:
        policy_output(Path(output), loaded, sources, force)
    budget = Budget.start(DEFAULT_SECONDS if timeout is None else timeout, jobs, seed, progress)
    started = clock.now()
    with budget.ending_on_interrupt(), TemporaryDirectory(prefix="verifier-repair-") as folder:
        states = _states(loaded, trace, decimal, budget)
        before = screen(loaded, budget, "checking the policy")
        request = RepairRequest(loaded, states, None if hidden is None else tuple(hidden), before)
        candidates = CandidateFiles(loaded, Path(folder), Path(output or "repaired.onnx").name)
        search = RepairSearch(request, candidates, ramp, budget)
        request.times.add_proofs(before)
        search.run()
    best = None if search.conflict else search.best
    is_repaired = best is not None and best.passes
    stopped_by = budget.shortage if budget.spent and not (is_repaired or search.conflict) else None
    result = RepairResult(
        spec=loaded,
        repaired=is_repaired,
        before=search.before,
        check=best.verdicts if best else None,
        content=best.content if best else None,
        trained=bool(best and best.is_trained),
        guards=best.guards if best else (),
        ramp=best.ramp if best else None,
        change=measure(loaded, best.spec, states, "trace" if trace else "domain") if best else None,
        conflict=search.conflict,
        notes=(*search.notes, *(request.times.notes() if stopped_by is Shortage.TIME else ())),
        stopped_by=stopped_by,
        seconds=clock.now() - started,
        sources=sources,
    )
    if output is None or not (is_repaired or (best and partial)):
        return result
    return result.written_to(result.save(output, force=force, partial=partial))


def _states(spec: Spec, trace: PathLike | None, decimal: str | None, budget: Budget) -> Floats:
    """Returns the states on which the change is measured."""
    if trace is not None:
        from verifier.spec.trace import read_trace

        return read_trace(trace, spec, decimal, steps=False, budget=budget).points
    budget.progress("sampling the domain", 0.0)
    return domain_states(spec, budget.seed)


def _require_suitable(spec: Spec, hidden: Sequence[int] | None, ramp: float | None) -> None:
    if not spec.properties:
        raise BadInputError(
            "the spec has no properties, so there is nothing to repair the policy for", spec.path
        )
    if spec.policies:
        problem = "a repair writes one policy, and this spec has several"
        raise BadInputError(f"{problem}; repair each with a spec of its own, then check them here", spec.path)
    if isinstance(spec.model, TreeModel):
        problem = "this policy is a distilled tree, which guards and training would not leave a tree"
        raise BadInputError(f"{problem}; use `verifier distill --repair`", spec.model.path)
    if hidden is not None and not (hidden and all(width >= 1 for width in hidden)):
        raise BadInputError("the hidden layers need widths of 1 or more, as in 32,32")
    if ramp is not None and not 0 < ramp <= 1:
        raise BadInputError(f"a ramp is a share of a range, above 0 and at most 1, not {ramp}")
