"""What `graph` returns: the abrupt changes with what they were found on, and its files."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from verifier.adjacency.export import FORMATS, GraphExport, Outline
from verifier.adjacency.graph import Graph
from verifier.adjacency.ranking import RankedSurface, find_abrupt
from verifier.adjacency.traces import FollowedTrace, TraceOnGraph
from verifier.adjacency.transitions import AbruptChange, changes_of
from verifier.core.query.formula import TRUE
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.outputs.file_kinds import FileKind
from verifier.outputs.replacing import Output, require_ending
from verifier.runtime.budget import Budget, Progress
from verifier.runtime.caching import cached_property
from verifier.runtime.serialising import Serialisable

if TYPE_CHECKING:
    from verifier.spec.trace import Trace

WIDER_DOMAIN = "the graph also covers the points that only non-linear or non-convex assumptions rule out"

Exported = tuple[Graph | Outline, Mapping[str, np.ndarray], Mapping[str, np.ndarray]]
"""A graph, with further attributes of its regions and of its edges."""


@dataclass(frozen=True, kw_only=True)
class BaseGraphResult(Serialisable, ABC):
    """What a `GraphResult` and a `ScanResult` share. Both also have `abrupt`, `regions`, `edges`, `graph`."""

    spec: Spec
    """With the inputs that were fixed or narrowed."""
    stopped_by: str | None
    """Why the graph is incomplete."""
    seconds: float = 0.0
    restrictions: tuple[str, ...] = ()
    """How the domain is smaller than the spec's, such as `velocity = 0`."""
    operation: FollowedTrace | None = None
    """What the trace does, if there is one."""
    trace: Path | None = None
    saved_to: Path | None = None
    """The file that `output` led to."""

    json_keys = (
        "regions edges complete seconds abrupt trace restricted_to grown_outward stopped_by output_ranges "
        "vacuous warnings"
    )

    @property
    def complete(self) -> bool:
        """It has every region of the domain, and every edge."""
        return False

    @property
    def vacuous(self) -> bool:
        return False

    @property
    def incomplete_because(self) -> str | None:
        """Why the graph, or the following of its trace, is incomplete."""
        if not self.complete:
            return self.stopped_by or "some regions or edges are missing"
        is_followed = self.operation is None or self.operation.traffic.complete
        return None if is_followed else "the trace was not followed to its end"

    @property
    def warnings(self) -> list[str]:
        traced = self.operation.warnings if self.operation else []
        return [*self.spec.warnings, *([WIDER_DOMAIN] if self.spec.assumption != TRUE else []), *traced]

    def json_extras(self) -> dict[str, object]:
        return {"trace": self.operation, "restricted_to": self.restrictions}

    @abstractmethod
    def _exported(self) -> Exported: ...

    def save(
        self,
        path: PathLike,
        *,
        force: bool = False,
        jobs: int | None = None,
        progress: Progress | None = None,
    ) -> Path:
        """Writes the graph in the format that the file's ending picks.

        Returns the path, which is another one if an incomplete graph would have replaced a complete one.
        """
        target = graph_output(Path(path), self.spec, self.trace, force).destination(self.incomplete_because)
        spec, (graph, of_regions, of_edges) = self.spec, self._exported()
        budget = Budget.start(jobs=jobs, progress=progress)
        export = GraphExport(
            graph, spec.input_names, spec.output_names, self.to_json(), of_regions, of_edges, budget
        )
        with target.open() as file:
            file.buffer.writelines(FORMATS[target.path.suffix.lower()](export))
        return target.path


@dataclass(frozen=True, kw_only=True)
class GraphResult(BaseGraphResult):
    """A neighbourhood graph, and the abrupt changes in it."""

    graph: Graph
    findings: list[RankedSurface]
    operation: TraceOnGraph | None = None

    @property
    def regions(self) -> int:
        return self.graph.regions

    @property
    def edges(self) -> int:
        return self.graph.edges

    @property
    def complete(self) -> bool:
        return self.graph.complete

    @property
    def vacuous(self) -> bool:
        return self.complete and not self.regions

    @cached_property
    def abrupt(self) -> list[AbruptChange]:
        """The findings, in the spec's names and units."""
        return changes_of(self.spec, self.graph, self.findings)

    def _exported(self) -> Exported:
        return self.graph, *(self.operation.columns() if self.operation else ({}, {}))

    def json_extras(self) -> dict[str, object]:
        ranges = zip(self.spec.output_names, self.graph.output_ranges, strict=True) if self.regions else ()
        return super().json_extras() | {
            "abrupt": [
                change.to_json() | (self.operation.crossed(finding.edges) if self.operation else {})
                for change, finding in zip(self.abrupt, self.findings, strict=True)
            ],
            "grown_outward": self.graph.tree is None,
            "output_ranges": dict(ranges),
        }


def ranked(
    spec: Spec,
    built: Graph,
    stopped_by: str | None,
    top: int,
    trace: "Trace | None",
    stated: Spec,
    budget: Budget,
) -> GraphResult:
    """Ranks a graph's abrupt changes, and follows the trace, whose rows are held to the `stated` spec."""
    return GraphResult(
        spec=spec,
        graph=built,
        operation=TraceOnGraph.of(stated, built, trace, budget) if trace and built.regions else None,
        findings=find_abrupt(built, top),
        stopped_by=stopped_by,
        trace=trace.path if trace else None,
    )


def graph_output(path: Path, spec: Spec, trace: Path | None, force: bool) -> Output:
    """Returns the file for a graph, and refuses an ending that names no format."""
    require_ending(path, FORMATS, (".svg", ".png", ".html"))
    return Output(path, FileKind.GRAPH, spec, [trace] if trace else [], force)
