"""Gives a job its cluster and its checkpoint, for as long as it runs."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from verifier.budget import Budget
from verifier.clock import clock
from verifier.work.cluster import ClusterLike, connected
from verifier.work.digests import digest

if TYPE_CHECKING:
    from verifier.spec.spec import Spec
    from verifier.work.checkpoint import Checkpoint

CheckpointLike: TypeAlias = "str | Path | Checkpoint"

_NOT_MEANING = "label", "line", "path", "runtime"
"""A spec may be moved, or get other comments, and still be the same spec."""


@contextmanager
def equipped(
    budget: Budget,
    cluster: "ClusterLike | None",
    checkpoint: "CheckpointLike | None",
    subjects: Mapping[str, object],
) -> Iterator[Budget]:
    """Ctrl-C spends the budget meanwhile. A checkpoint is refused if it was made for other subjects."""
    with ExitStack() as stack:
        if isinstance(checkpoint, str | Path):
            from verifier.work.checkpoint import opened

            with clock.paused():
                digests = {name: digest(subject, _NOT_MEANING) for name, subject in subjects.items()}
                checkpoint = stack.enter_context(opened(Path(checkpoint), digests))
        connection = stack.enter_context(connected(cluster))
        with budget.ending_on_interrupt():
            yield replace(budget, cluster=connection, checkpoint=checkpoint)


def subjects_of(spec: "Spec") -> dict[str, object]:
    meaning = spec.arithmetic, spec.policy, spec.domain, spec.assumption, spec.properties, spec.plant
    return {"model": spec.model.network, "spec": meaning}
