"""The result of `check` for a reader: a table of verdicts, then the details of all that do not hold."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rich.console import RenderableType
from rich.text import Text

from verifier.cli.printing import table
from verifier.cli.wording import heading
from verifier.core.query.query import Verdict
from verifier.report.details import UNEXPECTED_PASS, details, margin_text, nearest_limit, plain_details
from verifier.strategies.results import NOT_STARTED, CheckResult

_STYLES = {Verdict.HOLDS: "green", Verdict.VIOLATED: "bold red"}
_MOST_TABLE_ROWS = 200
"""More are written as plain text, since laying a table out takes longer than deciding its rows."""


def view(result: CheckResult) -> Iterator[RenderableType]:
    yield heading(result.spec)
    is_long = len(result.properties) > _MOST_TABLE_ROWS
    columns = _columns(result)
    yield _plain_table(columns) if is_long else table([*columns], zip(*columns.values(), strict=True))
    if any(str(margin).startswith("<=") for margin in columns["margin"]):
        yield "\nA margin with <= is the least that the search met; the true one may be smaller."
    if any(outcome.verdict is Verdict.HOLDS and outcome.margin == 0 for outcome in result.properties):
        yield "\nWhere a property holds with a margin of 0, that limit is reached and never passed."
    for prop in result.spec.properties:
        if prop.kind.verdict_note and result[prop.name].verdict is Verdict.HOLDS:
            yield f"\n{prop.name}: {prop.kind.verdict_note}"
    not_started = sum(outcome.reason == NOT_STARTED for outcome in result.properties)
    for outcome in result.properties:
        if outcome.verdict is Verdict.HOLDS or outcome.reason == NOT_STARTED:
            continue
        if is_long:
            yield f"\n{plain_details(result.spec, outcome)}"
            continue
        place = f"{result.spec.path.name}:{outcome.line}"
        yield ""
        yield Text.assemble(verdict_text(outcome.verdict), f": {outcome.name} ({place})")
        yield table(["", ""], details(result.spec, outcome), indent=2)
    if not_started:
        yield f"\nTime ran out before {not_started:,} of them had a turn. Allow more, or use --property."
    for prop in result.spec.properties:
        if prop.expects_violation and result[prop.name].verdict is Verdict.HOLDS:
            yield f"\n{prop.name}: {UNEXPECTED_PASS}."
    counts = Counter(outcome.verdict for outcome in result.properties)
    tally = ", ".join(f"{counts[verdict]} {verdict.value}" for verdict in Verdict if counts[verdict])
    tally += f", {len(result.left_out)} not checked" if result.left_out else ""
    yield ""
    scope = " for a batch of one row only" if result.spec.mixes_rows else ""
    yield Text.assemble(
        "Result: ", verdict_text(result.verdict), f"{scope} ({tally}) in {result.seconds:.2f} s"
    )


def _columns(result: CheckResult) -> dict[str, list[Text | str]]:
    """Returns the cells of the table by heading. A column that would be empty is left out."""
    outcomes = result.properties
    columns: dict[str, list[Text | str]] = {
        "verdict": [verdict_text(outcome.verdict) for outcome in outcomes],
        "requirement": [outcome.requirement for outcome in outcomes],
        "property": [outcome.name for outcome in outcomes],
        "margin": [*map(margin_text, outcomes)],
        "limit": [nearest_limit(result.spec, outcome) for outcome in outcomes],
    }
    return {heading: cells for heading, cells in columns.items() if any(cells) or heading == "margin"}


def _plain_table(columns: Mapping[str, Sequence[Text | str]]) -> str:
    texts = [[heading, *map(str, cells)] for heading, cells in columns.items()]
    widths = [max(map(len, column)) for column in texts]
    return "\n".join("  ".join(map(str.ljust, row, widths)) for row in zip(*texts, strict=True))


def verdict_text(verdict: Verdict) -> Text:
    return Text(verdict.value, _STYLES.get(verdict, "yellow"))
