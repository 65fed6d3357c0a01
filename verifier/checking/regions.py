"""Builds a spec's exact tree, and writes it to a file."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from verifier.budget import Budget, Progress
from verifier.checking.files import check_target, writing
from verifier.checking.resources import CheckpointLike, equipped, subjects_of
from verifier.clock import clock
from verifier.errors import BadInputError
from verifier.query.formula import TRUE
from verifier.regions.export import FORMATS, Export
from verifier.regions.growth import MOST_BYTES, leaves_that_fit
from verifier.regions.patterns import LEAF
from verifier.regions.tree import Tree, build_tree
from verifier.spec.load import PathLike, as_spec
from verifier.spec.spec import Spec
from verifier.work.cluster import ClusterLike

_WIDER_DOMAIN = "the tree also covers the points that only non-linear or non-convex assumptions rule out"


@dataclass(frozen=True)
class RegionsResult:
    spec: Spec
    tree: Tree
    compressed: Tree | None
    seconds: float
    stopped_by: str | None
    """Why the tree is incomplete."""

    @property
    def regions(self) -> int:
        return self.tree.regions

    @property
    def nodes(self) -> int:
        return self.tree.nodes

    @property
    def complete(self) -> bool:
        return self.tree.complete

    @property
    def vacuous(self) -> bool:
        return self.complete and not self.regions

    @property
    def unpruned_nodes(self) -> str:
        """A formula, because the number has hundreds of digits."""
        slices, power = len(self.tree.slices), f"2^{self.tree.policy.layers.units + 1} - 1"
        return "0" if not slices else power if slices == 1 else f"{slices} * {power}"

    @property
    def warnings(self) -> list[str]:
        return [*self.spec.warnings, *([_WIDER_DOMAIN] if self.spec.assumption != TRUE else [])]

    def to_json(self) -> dict[str, Any]:
        return {
            "regions": self.regions,
            "nodes": self.nodes,
            "complete": self.complete,
            "seconds": self.seconds,
            "share_covered": self.tree.share,
            "stopped_by": self.stopped_by,
            "compressed_nodes": None if self.compressed is None else self.compressed.nodes,
            "unpruned_nodes": self.unpruned_nodes,
            "vacuous": self.vacuous,
            "warnings": self.warnings,
        }

    def save(self, path: PathLike) -> None:
        """Writes the compressed tree if there is one. The file's ending picks the format."""
        path = _checked(Path(path), self.spec)
        export = Export(self.compressed or self.tree, self.spec.input_names, self.spec.output_names)
        with writing(path) as file:
            file.writelines(FORMATS[path.suffix.lower()](export))


def find_regions(
    spec: Spec | PathLike,
    *,
    output: PathLike | None = None,
    compress: bool = False,
    max_regions: int | None = None,
    model: PathLike | None = None,
    backend: str = "lp",
    timeout: float | None = None,
    jobs: int | None = None,
    cluster: "ClusterLike | None" = None,
    checkpoint: "CheckpointLike | None" = None,
    progress: Progress | None = None,
) -> RegionsResult:
    """The tree over the spec's ranges and linear assumptions. A time-out or Ctrl-C leaves it incomplete."""
    loaded = as_spec(spec, model)
    if output is not None:
        _checked(Path(output), loaded)
    if loaded.assumption != TRUE:
        logging.getLogger("verifier").warning("%s: %s", loaded.path, _WIDER_DOMAIN)
    budget, started = Budget.start(timeout, jobs, progress=progress), clock.now()
    with equipped(budget, cluster, checkpoint, subjects_of(loaded)) as budget, budget.ending_on_interrupt():
        tree = build_tree(loaded.policy, loaded.domain, budget, backend, max_regions)
    stopped_by = None if tree.complete else _reason(tree, budget, max_regions)
    compressed = tree.compressed() if compress else None
    result = RegionsResult(loaded, tree, compressed, clock.now() - started, stopped_by)
    if output is not None:
        result.save(output)
    return result


def _reason(tree: Tree, budget: Budget, max_regions: int | None) -> str:
    if budget.spent:
        return budget.reason_as_clause
    if np.count_nonzero(tree.splits == LEAF) < (max_regions or leaves_that_fit(tree.policy.layers)):
        return "the memory ran out"
    if max_regions is None:
        return f"the tree reached {MOST_BYTES // 2**30} GiB, a limit that --max-regions replaces"
    return f"the limit of {max_regions} regions was reached"


def _checked(path: Path, spec: Spec) -> Path:
    if path.suffix.lower() not in FORMATS:
        raise BadInputError(
            f"the file's ending picks the format, and must be one of {', '.join(FORMATS)}, "
            "or for a picture .svg, .png",
            path,
        )
    check_target(path, [spec.path, spec.model.path])
    return path
