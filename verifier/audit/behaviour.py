"""Words the report's sections on how the policy behaves. Each figure says what it rests on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR
from string import ascii_uppercase

from verifier.audit import blocks
from verifier.audit.blocks import Block, Cell
from verifier.audit.wording import assigned, counted, verdict_cell
from verifier.core.audit.record import Quantity, RegionEntry, Regions, Report, Scan, Skipped, Surrogate
from verifier.core.query.query import Verdict
from verifier.core.spec.numbers import read_number, write_number
from verifier.report.phrases import percent

_MOST_INPUTS = 12
_WIDER = "Some bounds are wider than they need be, or missing, for lack of time. Those given are true."
_CHANGE_COLUMNS = [("No.", 6), ("Change", 38), ("Where, for example", 40), ("Crossed by the trace", 16)]
_TREE_RESULTS = {Verdict.HOLDS: "passed", Verdict.VIOLATED: "failed", Verdict.VACUOUS: "does not apply"}


def describe(report: Report) -> Iterator[Block]:
    mark = " (not rechecked)" * isinstance(report.ranges, Skipped)
    yield from ranges_section(report, mark, "no limit proved", _WIDER)
    yield from regions_sections(report, " (not rechecked)")
    yield blocks.heading("Simplified rules (not rechecked)")
    tree = report.surrogate
    yield from skipped(tree) if isinstance(tree, Skipped) else _surrogate(report, tree)


def regions_sections(report: Report, mark: str) -> Iterator[Block]:
    """Yields the sections on control laws and abrupt changes. `mark` follows each heading."""
    regions = report.regions
    yield blocks.heading(f"Control laws{mark}")
    if isinstance(regions, Skipped):
        yield from skipped(regions)
    else:
        yield from _scanned_laws(report, regions, regions.scan) if regions.scan else _laws(report, regions)
    yield blocks.heading(f"Abrupt changes{mark}")
    if isinstance(regions, Skipped):
        yield blocks.paragraph("Not computed, as it needs the regions.")
    elif regions.scan:
        yield from _scanned_changes(report, regions, regions.scan)
    else:
        yield from _abrupt(report, regions)


def skipped(section: Skipped) -> Iterator[Block]:
    yield blocks.paragraph(
        f"Not computed: {section.skipped_because.rstrip('.')}. No verdict depends on this."
    )


def _number(value: float | None, rounding: str, missing: str) -> str:
    return missing if value is None else write_number(value, 4, rounding)


def ranges_section(report: Report, mark: str, unproved: str, if_incomplete: str) -> Iterator[Block]:
    yield blocks.heading(f"Setpoint ranges{mark}")
    if isinstance(ranges := report.ranges, Skipped):
        yield from skipped(ranges)
        return
    units = {output.name: output.unit for output in report.scope.outputs}
    yield blocks.paragraph(
        "The lowest and highest value that the policy can ask for, anywhere in the domain."
    )
    yield blocks.table(
        [("Output", 24), ("Unit", 12), ("Proved to stay within", 32), ("Found to reach", 32)],
        (
            [
                span.output,
                units.get(span.output, ""),
                " to ".join(
                    unproved if end is None else write_number(read_number(end)) for end in span.proved
                ),
                " and ".join("none found" if end is None else write_number(end, 4) for end in span.reached),
            ]
            for span in ranges.outputs
        ),
    )
    if not ranges.complete:
        yield blocks.note(if_incomplete)


def _named(quantity: Quantity) -> str:
    return f"{quantity.name} ({quantity.unit})" if quantity.unit else quantity.name


def _inputs_to_list(inputs: Sequence[Quantity], regions: Sequence[RegionEntry]) -> list[Quantity]:
    """Returns the inputs with the largest gains in these regions, in the spec's order."""
    laws = [law for region in regions for law in region.laws.values()]
    ranked = sorted(inputs, key=lambda quantity: -sum(abs(law.gains[quantity.name]) for law in laws))
    return [quantity for quantity in inputs if quantity in ranked[:_MOST_INPUTS]]


def _laws(report: Report, regions: Regions) -> Iterator[Block]:
    count = counted(regions.regions, "region")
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
    rows = report.trace.rows if report.trace and regions.regions_visited is not None else None
    yield from _law_tables(report, regions, regions.trace_rows or rows)
    if regions.map:
        yield blocks.figure(regions.map)


def _law_tables(report: Report, regions: Regions, trace_rows: int | None) -> Iterator[Block]:
    scope, main = report.scope, regions.main
    inputs = _inputs_to_list(scope.inputs, main)

    def table(title: str, rows: list[tuple[str, list[str]]]) -> Block:
        columns = [(title, 30), *((f"Region {letter}", 14) for letter in ascii_uppercase[: len(main)])]
        return blocks.table(columns, ([(label, "faint"), *cells] for label, cells in rows))

    if trace_rows is not None:
        shares = "share of the trace", [percent((region.rows or 0) / max(trace_rows, 1)) for region in main]
    else:
        shares = f"share {regions.size_measure}", [percent(region.size or 0) for region in main]
    state = [(_named(q), [f"{region.at[q.name]:.5g}" for region in main]) for q in inputs]
    state += [
        (f"gives {_named(q)}", [f"{region.outputs[q.name]:.4g}" for region in main]) for q in scope.outputs
    ]
    yield table("A state in each", [shares, *state])
    for output in (output for output in scope.outputs if not output.values):
        laws = [region.laws[output.name] for region in main]
        rows = [(f"gain on {q.name}", [f"{law.gains[q.name]:.4g}" for law in laws]) for q in inputs]
        rows.append(("constant", [f"{law.offset:.5g}" for law in laws]))
        if any(law.squashing_slope is not None for law in laws):
            rows.append(("slope of the squashing", [f"{law.squashing_slope or 0:.3g}" for law in laws]))
        yield table(f"Law for {output.name} (computed)", rows)
    if any(law.squashing_slope is not None for region in main for law in region.laws.values()):
        yield blocks.note(
            "A law gives the value before the final squashing, scale and clip. For the gain that the plant "
            "sees at the region's state, multiply by the slope of the squashing."
        )
    if len(inputs) < len(scope.inputs):
        yield blocks.note(f"Only {len(inputs)} inputs are shown. All are in report.json.")


def _scanned_laws(report: Report, regions: Regions, scan: Scan) -> Iterator[Block]:
    text = f"This section and the next do not cover the domain: {regions.incomplete_because}."
    if scan.steepest:
        yield blocks.paragraph(f"{text} Sampled: these are the steepest gains found. Steeper ones may exist.")
        yield blocks.table(
            [("Gain", 30), ("Value", 26), ("Where", 44)],
            (
                [
                    f"{g.output} on {g.input}",
                    f"{g.gain:.4g} {g.unit}".rstrip(),
                    _place(report, g.at, g.input, g.line),
                ]
                for g in scan.steepest
            ),
        )
    elif scan.smooth:
        yield blocks.paragraph(f"{text} No output was found to have a gain.")
    else:
        text += f" Sampled: that meets {counted(regions.regions, 'region')}, each with one linear law."
        yield blocks.paragraph(text + " These hold most rows of the trace." * bool(regions.main))
    if regions.main:
        yield from _law_tables(report, regions, regions.trace_rows)
    if regions.map:
        yield blocks.figure(regions.map)


def _place(report: Report, at: Mapping[str, str], main_input: str | None, line: int | None) -> str:
    """Writes a point, or of many inputs only the main one."""
    inputs = report.scope.inputs
    shown = [q for q in inputs if len(inputs) <= _MOST_INPUTS or q.name == main_input]
    rest = " (the rest is in report.json)" * (len(shown) < len(inputs))
    return assigned(shown, at) + rest + ("" if line is None else f", by line {line} of the trace")


def _scanned_changes(report: Report, regions: Regions, scan: Scan) -> Iterator[Block]:
    along = "along the trace" if regions.trace_rows else "along random lines through the domain"
    if not regions.abrupt:
        yield blocks.paragraph(f"Sampled: no abrupt change was found {along}. There may be some elsewhere.")
        return
    kind = "At a bend a gain changes quickly" if scan.smooth else "A kink changes a gain"
    yield blocks.paragraph(
        f"Sampled: where the control law changes most sharply {along}. Sharper changes may lie elsewhere. "
        f"{kind}, and a jump changes the setpoint itself. Operation near one may hunt or chatter."
    )
    uncounted = "not counted" if regions.trace_rows else "no trace"
    yield blocks.table(
        _CHANGE_COLUMNS,
        (
            [
                str(rank),
                change.text,
                _place(report, change.at, change.main_input, change.line),
                uncounted if change.crossings is None else counted(change.crossings, "time"),
            ]
            for rank, change in enumerate(regions.abrupt, 1)
        ),
    )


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
            _CHANGE_COLUMNS,
            (
                [
                    str(rank),
                    change.text,
                    assigned(report.scope.inputs, change.at),
                    "no trace" if change.crossings is None else counted(change.crossings, "time"),
                ]
                for rank, change in enumerate(regions.abrupt, 1)
            ),
        )
    if regions.graph:
        yield blocks.figure(regions.graph)


def tree_description(report: Report, tree: Surrogate, basis: str) -> Iterator[Block]:
    """Describes the surrogate tree. `basis` says what its bounds rest on."""
    units = {output.name: output.unit for output in report.scope.outputs}
    yield blocks.paragraph(
        f"A decision tree with {counted(tree.decision_nodes, 'question')}, fitted to the policy as an aid to "
        f"understanding ({tree.file}). It is not the audited policy."
    )
    yield blocks.code(tree.rules.rstrip())
    within = ", to within 5% of each output's range," * bool(tree.deviations)
    text = f"Sampled: it agrees with the policy{within} at {percent(tree.sampled_agreement)} "
    text += f"of {tree.sampled_points:,} random states."
    if share := tree.disagreement_bounds:
        low = write_number(100 * share[0], 3, ROUND_FLOOR)
        high = write_number(100 * share[1], 3, ROUND_CEILING)
        text += f" {basis}: it picks another action on between {low}% and {high}% of the domain."
    yield blocks.paragraph(text)
    if tree.deviations:
        yield blocks.table(
            [
                ("Distance from the policy", 28),
                (f"{basis}: at most", 22),
                ("Found: up to", 22),
                ("Sampled: typical (RMS)", 28),
            ],
            (
                [
                    f"{deviation.output} ({unit})"
                    if (unit := units.get(deviation.output))
                    else deviation.output,
                    _number(deviation.bound, ROUND_CEILING, "no limit"),
                    _number(deviation.reached, ROUND_FLOOR, ""),
                    write_number(deviation.sampled_rms, 3),
                ]
                for deviation in tree.deviations
            ),
        )


def _surrogate(report: Report, tree: Surrogate) -> Iterator[Block]:
    yield from tree_description(report, tree, "Without a certificate")
    if not tree.complete:
        yield blocks.note("The time ran out, so these bounds are wider than they need be.")
    yield tree_verdicts(report, tree, lambda verdict: _TREE_RESULTS.get(verdict, "undecided"))


def tree_verdicts(report: Report, tree: Surrogate, cell: Callable[[Verdict], Cell]) -> Block:
    """Sets each verdict on the policy beside that on the tree, which `cell` words."""
    findings = (finding for finding in report.properties if finding.name in tree.verdicts)
    return blocks.table(
        [("Property", 60), ("The policy", 16), ("The tree (no certificates)", 28)],
        ([f.name, verdict_cell(f.verdict), cell(tree.verdicts[f.name])] for f in findings),
    )
