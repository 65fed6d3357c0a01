"""Builds a spec's exact tree, and writes it to a file."""

import errno
import logging
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from verifier.analysis.near import without_near
from verifier.budget import OptionKeywords, Options, subjects_of
from verifier.core.query.formula import TRUE
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.outputs.file_kinds import FileKind
from verifier.outputs.replacing import Output, require_distinct, require_ending
from verifier.regions import compression
from verifier.regions.export import FORMATS, TreeExport, leaf_bytes
from verifier.regions.forecast import Forecast
from verifier.regions.tree import Tree, build_tree
from verifier.runtime import storage
from verifier.runtime.budget import Budget, Progress
from verifier.runtime.clock import clock
from verifier.runtime.serialising import Serialisable
from verifier.spec.load import as_spec

_WIDER_DOMAIN = "the tree also covers the points that only non-linear or non-convex assumptions rule out"
_GRACE_SECONDS = 0.5


@dataclass(frozen=True)
class RegionsResult(Serialisable):
    """What `find_regions` returns: the exact tree, and its compressed form if that was asked for."""

    spec: Spec
    tree: Tree
    compressed: Tree | None
    seconds: float
    stopped_by: str | None
    """Why the tree, or its compression, is incomplete."""
    fully_compressed: bool = True
    """False if `compressed` is right, but has leaves that there was no time to merge."""
    saved_to: Path | None = None
    """The file that `output` led to."""

    json_keys = "regions nodes complete seconds stopped_by estimate unpruned_nodes vacuous warnings"

    @property
    def estimate(self) -> Forecast | None:
        """What was expected of the whole tree early on. A job that ends at once has none."""
        return self.tree.forecast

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
        """The size of the tree that splits on every neuron, as a formula: it has hundreds of digits."""
        slices, power = len(self.tree.slices), f"2^{self.tree.policy.layers.neuron_count + 1} - 1"
        return "0" if not slices else power if slices == 1 else f"{slices} * {power}"

    @property
    def warnings(self) -> list[str]:
        return [*self.spec.warnings, *([_WIDER_DOMAIN] if self.spec.assumption != TRUE else [])]

    def json_extras(self) -> dict[str, object]:
        return {
            "share_covered": self.tree.share,
            "compressed_nodes": None if self.compressed is None else self.compressed.nodes,
            "fully_compressed": None if self.compressed is None else self.fully_compressed,
        }

    def save(
        self,
        path: PathLike,
        *,
        force: bool = False,
        jobs: int | None = None,
        progress: Progress | None = None,
    ) -> Path:
        """Writes the compressed tree if there is one. The file's ending picks the format.

        Returns the path, which is another one if an incomplete tree would have replaced a complete one.
        """
        target = _output(Path(path), self.spec, force).destination(self.stopped_by)
        budget = Budget.start(jobs=jobs, progress=progress)
        tree = self.compressed or self.tree
        export = TreeExport(tree, self.spec.input_names, self.spec.output_names, budget)
        with target.open() as file:
            folder, size = target.path.resolve().parent, 0
            for chunk in FORMATS[target.path.suffix.lower()](export):
                size += file.buffer.write(chunk)
                if size > storage.MOST_IN_MEMORY and not storage.disk_room(folder):
                    raise OSError(errno.ENOSPC, f"the disk is nearly full after {size / 1e9:.1f} GB of it")
        return target.path


def find_regions(
    spec: Spec | PathLike,
    *,
    output: PathLike | None = None,
    force: bool = False,
    compress: bool = False,
    max_regions: int | None = None,
    model: PathLike | None = None,
    backend: str = "lp",
    **keywords: Unpack[OptionKeywords],
) -> RegionsResult:
    """Builds the tree over the spec's ranges and linear assumptions. A time-out or Ctrl-C cuts it short."""
    options = Options(**keywords)
    spec = without_near(as_spec(spec, model))
    if output is not None:
        require_distinct([("a checkpoint", options.checkpoint), ("the result", output)])
        _output(Path(output), spec, force).check()
    if spec.assumption != TRUE:
        logging.getLogger("verifier").warning("%s: %s", spec.path, _WIDER_DOMAIN)
    budget, started = options.start(), clock.now()
    later_bytes = 0 if output is None else leaf_bytes(spec.input_names, spec.output_names)
    compressed, is_merged = None, True
    with options.running(subjects_of(spec), budget) as budget:
        tree = build_tree(
            spec.policy, spec.domain, budget, backend, max_regions, announces=True, later_bytes=later_bytes
        )
        stopped_by = None if tree.complete else _reason(tree, budget, max_regions)
        if compress:
            compressed, is_merged = compression.compress(tree, _with_grace(budget))
    if not is_merged:
        stopped_by = stopped_by or f"{budget.reason_as_clause} while compressing"
    result = RegionsResult(spec, tree, compressed, clock.now() - started, stopped_by, is_merged)
    if output is None:
        return result
    saved_to = result.save(output, force=force, jobs=options.jobs, progress=options.progress)
    return replace(result, saved_to=saved_to)


def _with_grace(budget: Budget) -> Budget:
    """Gives a little more time, so that a small tree is compressed even if growing it spent the budget."""
    if budget.spent:
        return replace(budget, deadline=clock.now() + _GRACE_SECONDS, stop=threading.Event())
    return budget


def _reason(tree: Tree, budget: Budget, max_regions: int | None) -> str:
    if tree.shortage is not None:
        return tree.shortage
    return budget.reason_as_clause if budget.spent else f"the limit of {max_regions} regions was reached"


def _output(path: Path, spec: Spec, force: bool) -> Output:
    require_ending(path, FORMATS, (".svg", ".png"))
    return Output(path, FileKind.REGION_TREE, spec, force=force)
