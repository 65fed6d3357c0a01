"""Words the sections of format 1 on how the policy behaves."""

from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR
from string import ascii_uppercase

from verifier.audit import blocks
from verifier.audit.blocks import Block, Style
from verifier.audit.wording import counted
from verifier.core.audit.record import Quantity, Ranges, RegionEntry, Regions, Report, Skipped, Surrogate
from verifier.core.query.query import Verdict
from verifier.core.spec.numbers import write_number
from verifier.report.phrases import percent

_MOST_INPUTS = 12
_STYLES: dict[Verdict, Style] = {Verdict.HOLDS: "good", Verdict.VIOLATED: "bad"}
_WIDER = "The time ran out, so the proved figures are wider than they need be. They are still true."


def verdict_cell(verdict: Verdict) -> tuple[str, Style]:
    return verdict.value, _STYLES.get(verdict, "open")


def describe(report: Report) -> Iterator[Block]:
    ranges, regions, tree = report.ranges, report.regions, report.surrogate
    yield blocks.heading("Setpoint ranges")
    yield from _skipped(ranges) if isinstance(ranges, Skipped) else _ranges(report, ranges)
    yield blocks.heading("Control laws")
    yield from _skipped(regions) if isinstance(regions, Skipped) else _laws(report, regions)
    yield blocks.heading("Abrupt changes")
    if isinstance(regions, Skipped):
        yield blocks.paragraph("Not computed, as it needs the regions.")
    else:
        yield from _abrupt(report, regions)
    yield blocks.heading("Simplified rules")
    yield from _skipped(tree) if isinstance(tree, Skipped) else _surrogate(report, tree)


def _skipped(section: Skipped) -> Iterator[Block]:
    yield blocks.paragraph(
        f"Not computed: {section.skipped_because.rstrip('.')}. No verdict depends on this."
    )


def _number(value: float | None, rounding: str, missing: str) -> str:
    return missing if value is None else write_number(value, 4, rounding)


def _ranges(report: Report, ranges: Ranges) -> Iterator[Block]:
    units = {each.name: each.unit for each in report.scope.outputs}
    yield blocks.paragraph(
        "The lowest and highest value that the policy can ask for, anywhere in the domain."
    )
    yield blocks.table(
        [("Output", 24), ("Unit", 12), ("Proved to stay within", 32), ("Found to reach", 32)],
        (
            [
                each.output,
                units.get(each.output, ""),
                f"{_number(each.proved[0], ROUND_FLOOR, 'no limit')} to "
                + _number(each.proved[1], ROUND_CEILING, "no limit"),
                " and ".join("none found" if end is None else write_number(end, 4) for end in each.reached),
            ]
            for each in ranges.outputs
        ),
    )
    if not ranges.complete:
        yield blocks.note(_WIDER)


def _named(quantity: Quantity) -> str:
    return f"{quantity.name} ({quantity.unit})" if quantity.unit else quantity.name


def _inputs_to_list(inputs: Sequence[Quantity], regions: Sequence[RegionEntry]) -> list[Quantity]:
    laws = [law for region in regions for law in region.laws.values()]
    ranked = sorted(inputs, key=lambda each: -sum(abs(law.gains[each.name]) for law in laws))
    return [each for each in inputs if each in ranked[:_MOST_INPUTS]]


def _laws(report: Report, regions: Regions) -> Iterator[Block]:
    scope, trace, count = report.scope, report.trace, counted(regions.regions, "region")
    text = "The domain falls into regions. Within each one, the policy follows one linear control law. "
    if regions.incomplete_because:
        text += f"This section and the next cover only {count}: {regions.incomplete_because}."
    else:
        text += f"Computed: {count} in all, with {counted(regions.edges, 'border')} between them."
    if regions.regions_visited is None:
        text += " No trace shows where operation spends its time, so the largest are listed."
    else:
        text += f" Sampled: the trace visits {regions.regions_visited:,} of them"
        if regions.rows_elsewhere:
            text += f", and has {counted(regions.rows_elsewhere, 'row')} in regions that were not examined"
        text += ". These are the most visited."
    yield blocks.paragraph(text)
    main, inputs = regions.main, _inputs_to_list(scope.inputs, regions.main)

    def table(title: str, rows: list[tuple[str, list[str]]]) -> Block:
        columns = [(title, 30), *((f"Region {letter}", 14) for letter in ascii_uppercase[: len(main)])]
        return blocks.table(columns, ([(label, "faint"), *cells] for label, cells in rows))

    if trace and regions.regions_visited is not None:
        shares = "share of the trace", [percent((each.rows or 0) / max(trace.rows, 1)) for each in main]
    else:
        shares = f"share {regions.size_measure}", [percent(each.size or 0) for each in main]
    state = [(_named(q), [f"{each.at[q.name]:.5g}" for each in main]) for q in inputs]
    state += [(f"gives {_named(q)}", [f"{each.outputs[q.name]:.4g}" for each in main]) for q in scope.outputs]
    yield table("A state in each", [shares, *state])
    for output in (each for each in scope.outputs if not each.values):
        laws = [each.laws[output.name] for each in main]
        rows = [(f"gain on {q.name}", [f"{law.gains[q.name]:.4g}" for law in laws]) for q in inputs]
        rows.append(("constant", [f"{law.offset:.5g}" for law in laws]))
        if any(law.squashing_slope is not None for law in laws):
            rows.append(("slope of the squashing", [f"{law.squashing_slope or 0:.3g}" for law in laws]))
        yield table(f"Law for {output.name} (computed)", rows)
    if any(law.squashing_slope is not None for each in main for law in each.laws.values()):
        yield blocks.note(
            "A law gives the value before the final squashing, scale and clip. For the gain that the plant "
            "sees at the region's state, multiply by the slope of the squashing."
        )
    if len(inputs) < len(scope.inputs):
        yield blocks.note(f"Only {len(inputs)} inputs are shown. All are in report.json.")
    if regions.map:
        yield blocks.figure(regions.map)


def _abrupt(report: Report, regions: Regions) -> Iterator[Block]:
    among = " among the regions examined" * bool(regions.incomplete_because)
    if not regions.abrupt:
        yield blocks.paragraph(f"Computed: the control law has no kink or jump{among}.")
    else:
        yield blocks.paragraph(
            f"Computed: the borders at which the control law changes most sharply{among}. A kink changes "
            "a gain and a jump changes the setpoint itself. Operation near one may hunt or chatter."
        )
        yield blocks.table(
            [("No.", 6), ("Change", 38), ("Where, for example", 40), ("Crossed by the trace", 16)],
            (
                [
                    str(rank),
                    each.text,
                    ", ".join(
                        f"{q.name}={each.at.get(q.name)} {q.unit}".rstrip() for q in report.scope.inputs
                    ),
                    "no trace" if each.crossings is None else counted(each.crossings, "time"),
                ]
                for rank, each in enumerate(regions.abrupt, 1)
            ),
        )
    if regions.graph:
        yield blocks.figure(regions.graph)


def _surrogate(report: Report, tree: Surrogate) -> Iterator[Block]:
    units = {each.name: each.unit for each in report.scope.outputs}
    yield blocks.paragraph(
        f"A decision tree with {counted(tree.decision_nodes, 'question')}, fitted to the policy as an aid to "
        f"understanding ({tree.file}). It is not the audited policy."
    )
    yield blocks.code(tree.rules.rstrip())
    within = ", to within 5% of each output's range," * bool(tree.deviations)
    text = f"Sampled: it agrees with the policy{within} at {percent(tree.sampled_agreement)} "
    text += f"of {tree.sampled_points:,} random states."
    if share := tree.disagreement_bounds:
        low, high = (
            write_number(100 * share[0], 3, ROUND_FLOOR),
            write_number(100 * share[1], 3, ROUND_CEILING),
        )
        text += f" Proved: it picks another action on between {low}% and {high}% of the domain."
    yield blocks.paragraph(text)
    if tree.deviations:
        yield blocks.table(
            [
                ("Distance from the policy", 28),
                ("Proved: at most", 22),
                ("Found: up to", 22),
                ("Sampled: typical (RMS)", 28),
            ],
            (
                [
                    f"{each.output} ({unit})" if (unit := units.get(each.output)) else each.output,
                    _number(each.bound, ROUND_CEILING, "no limit"),
                    _number(each.reached, ROUND_FLOOR, ""),
                    write_number(each.sampled_rms, 3),
                ]
                for each in tree.deviations
            ),
        )
    if not tree.complete:
        yield blocks.note(_WIDER)
    yield blocks.table(
        [("Property", 60), ("The policy", 16), ("The tree (no certificates)", 28)],
        (
            [each.name, verdict_cell(each.verdict), verdict_cell(tree.verdicts[each.name])]
            for each in report.properties
            if each.name in tree.verdicts
        ),
    )
