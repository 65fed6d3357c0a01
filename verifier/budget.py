"""The options that every long job takes, and the budget that they give it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypedDict

from verifier.runtime.budget import Budget, Progress
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError

if TYPE_CHECKING:
    from verifier.core.spec.spec import Spec
    from verifier.runtime.checkpoint import Checkpoint
    from verifier.runtime.cluster import ClusterLike

__all__ = ["Budget", "OptionKeywords", "Options", "subjects_of"]

CheckpointLike: TypeAlias = "str | Path | Checkpoint"

_NOT_MEANING = (
    *("label", "line", "path", "runtime", "name", "description", "requirement"),
    *("when_text", "then_text", "when_parts", "then_parts"),
)
"""A spec may be moved, or get other comments or spacing, and still be the same spec."""


@dataclass(frozen=True)
class Options:
    """How a job runs. None of these changes what a verdict means."""

    timeout: float | None = None
    """In seconds, for the whole job."""
    jobs: int | None = None
    """The number of threads. The default is one for each core."""
    seed: int = 0
    progress: Progress | None = None
    cluster: "ClusterLike | None" = None
    checkpoint: "CheckpointLike | None" = None

    def start(self) -> Budget:
        """Starts the clock of a budget on this machine alone."""
        return Budget.start(self.timeout, self.jobs, self.seed, self.progress)

    @contextmanager
    def resources(self, subjects: Mapping[str, object], budget: Budget | None = None) -> Iterator[Budget]:
        """Opens the checkpoint and connects to the cluster, for a new budget or one that has started.

        A checkpoint is refused if it was made for other subjects. A subject that is a path is that file.
        """
        budget, checkpoint = budget or self.start(), self.checkpoint
        with ExitStack() as stack:
            if isinstance(checkpoint, str | Path):
                from verifier.runtime.checkpoint import opened

                with clock.paused():
                    digests = {name: _digest_of(subject) for name, subject in subjects.items()}
                    checkpoint = stack.enter_context(opened(Path(checkpoint), digests))
            if self.cluster is not None:
                from verifier.runtime.cluster import connected

                began, cluster = clock.now(), stack.enter_context(connected(self.cluster))
                # Connecting does not count. To pause the clock for it would hold up other threads' time-outs.
                budget = replace(budget.extended(clock.now() - began), cluster=cluster)
            yield replace(budget, checkpoint=checkpoint)

    @contextmanager
    def running(self, subjects: Mapping[str, object], budget: Budget | None = None) -> Iterator[Budget]:
        """Gives a budget with its `resources`, which Ctrl-C spends so that the results so far are kept."""
        with self.resources(subjects, budget) as budget, budget.ending_on_interrupt():
            yield budget


class OptionKeywords(TypedDict, total=False):
    """The fields of `Options`, as the public functions take them."""

    timeout: float | None
    jobs: int | None
    seed: int
    progress: Progress | None
    cluster: "ClusterLike | None"
    checkpoint: "CheckpointLike | None"


def subjects_of(spec: "Spec") -> dict[str, object]:
    """Lists what a checkpoint of work on this spec depends on."""
    meaning = spec.arithmetic, spec.policy, spec.domain, spec.assumption, spec.properties, spec.plant
    return {"model": [model.network for model in spec.models], "spec": meaning}


def _digest_of(subject: object) -> str:
    from verifier.runtime.digests import digest

    try:
        return digest(subject.read_bytes() if isinstance(subject, Path) else subject, _NOT_MEANING)
    except OSError as error:
        raise BadInputError(f"cannot be read: {error.strerror}", Path(error.filename)) from None
