"""The result of `distill` for a reader: the rules, how near they are to the network, and their verdicts."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR

from rich.console import RenderableType

from verifier.cli import check_view
from verifier.cli.printing import table
from verifier.cli.wording import assignments, heading, outward
from verifier.core.spec.numbers import write_number
from verifier.report.near_details import share_of
from verifier.report.phrases import percent, with_unit
from verifier.surrogate.comparing import LeafComparison
from verifier.surrogate.results import CLOSE_ENOUGH, DistillResult


def view(result: DistillResult) -> Iterator[RenderableType]:
    yield heading(result.spec)
    yield f"{result.decision_nodes} decision node(s), trained in {result.training_seconds:.1f} s:\n"
    yield result.rules
    yield table(["", ""], _fidelity(result))
    yield ""
    leaves = zip(result.fidelity.leaf_shares, result.comparison.leaves, strict=True)
    rows = [(str(number), percent(share), _leaf(report)) for number, (share, report) in enumerate(leaves)]
    yield table(["leaf", "points", "the network there (proved)"], rows)
    if not result.comparison.complete:
        yield "\nSome bounds are wider than asked for. They are sound; a longer --timeout narrows them."
    if result.repair:
        yield ""
        yield from _repair(result)
    if not result.properties:
        yield "\nThe spec has no properties, so none was checked."
        return
    yield "\nThese verdicts are the tree's, not the network's:\n"
    yield from check_view.view(result.check)
    if result.proved_for_network:
        yield "\nProved for the network too, with each output widened by its deviation from the tree:"
        yield table([""], [[name] for name in result.proved_for_network], indent=2)
    if len(result.proved_for_network) < len(result.properties):
        yield f"\nFor the network's own verdicts, run: verifier check {result.spec.path}"


def _fidelity(result: DistillResult) -> Iterator[tuple[str, str]]:
    fidelity, spec = result.fidelity, result.spec
    within = f", to within {percent(CLOSE_ENOUGH)} of each output's range" if fidelity.rmse else ""
    yield "agreement", f"{percent(fidelity.agreement)} of {fidelity.points:,} held-out points{within}"
    if share := result.comparison.disagreement:
        low, high = outward(100 * share.low, ROUND_FLOOR, 3), outward(100 * share.high, ROUND_CEILING, 3)
        yield "disagreement", f"proved to be from {low}% to {high}% of {share_of(spec)}"
    deviations = result.comparison.deviations
    for output in spec.outputs:
        if deviation := deviations.get(output.name):
            lines = [with_unit(f"proved to be at most {outward(deviation.proved, ROUND_CEILING, 4)}", output)]
            if deviation.at is not None:
                lines.append(
                    f"reaches {deviation.reached:.4g} at {assignments(spec.inputs, deviation.at, 9)}"
                )
            lines.append(f"root mean square {fidelity.rmse[output.name]:.4g} on the held-out points")
            yield f"deviation of {output.name}", "\n".join(lines)


def _leaf(report: LeafComparison) -> str:
    lines = [
        f"{name} - tree from {outward(found.low, ROUND_FLOOR, 4)} to {outward(found.high, ROUND_CEILING, 4)}"
        for name, found in report.deviations.items()
    ]
    for name, actions in report.actions.items():
        listed = (write_number(action) + "?" * (action in actions.undecided) for action in actions.possible)
        lines.append(
            f"{name} is one of {', '.join(listed)}" + "  (?: not ruled out)" * bool(actions.undecided)
        )
    return "\n".join(lines) or "no point of the domain gets here"


def _repair(result: DistillResult) -> Iterator[RenderableType]:
    repair = result.repair
    if repair is None or not repair.failed_before:
        yield "The tree needed no repair."
        return
    yield f"Repair, from an agreement of {percent(repair.agreement_before)}:"
    names = dict.fromkeys((*repair.failed_before, *repair.still_failing))
    rows = [("still fails" if name in repair.still_failing else "repaired", name) for name in names]
    yield table(["", ""], rows, indent=2)
    if repair.still_failing:
        yield "More --nodes, oblique splits or affine leaves may help, unless the properties conflict."
