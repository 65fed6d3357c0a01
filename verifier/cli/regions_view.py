"""How the `regions` command prints its result."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import RenderableType

from verifier.analysis.regions import RegionsResult
from verifier.cli.printing import table
from verifier.cli.wording import regions_heading
from verifier.regions.forecast import count_text
from verifier.report.phrases import percent


def view(result: RegionsResult, output: Path | None) -> Iterator[RenderableType]:
    yield regions_heading(result.spec)
    rows = [("regions", f"{result.regions:,}"), ("nodes", f"{result.nodes:,}")]
    if result.compressed is not None:
        rows.append(("nodes after compression", f"{result.compressed.nodes:,}"))
    rows += [("nodes without pruning", result.unpruned_nodes), ("seconds", f"{result.seconds:.3f}")]
    yield table(["", ""], rows)
    if result.vacuous:
        yield "\nNo point meets the assumptions."
    if not result.complete:
        share = percent(result.tree.share)
        yield f"\nIncomplete: {result.stopped_by}. The regions cover an estimated {share} of the domain."
        if result.estimate is not None and result.estimate.regions > result.tree.leaves:
            yield f"The whole tree has about {count_text(result.estimate.regions)} regions."
        yield "Narrow or fix some inputs. `verifier check` and `verifier bounds` need no tree."
    if not result.fully_compressed:
        yield "\nThe compression was cut short. The tree is right, but more of its leaves may merge."
    if output is not None:
        yield f"\nWrote {output}"
