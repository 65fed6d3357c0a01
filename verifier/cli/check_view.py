"""The result of `check` for a reader: a table of verdicts, then the details of all that do not hold."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING

from rich.console import RenderableType
from rich.text import Text

from verifier.cli.printing import table
from verifier.cli.wording import heading
from verifier.core.query.query import Verdict
from verifier.core.spec.numbers import write_number
from verifier.report.details import UNEXPECTED_PASS, details, plain_details
from verifier.strategies.results import NOT_STARTED, CheckResult, PropertyResult, finite

_STYLES = {Verdict.HOLDS: "green", Verdict.VIOLATED: "bold red"}
_MOST_TABLE_ROWS = 200
"""More are written as plain text, since laying a table out takes longer than deciding its rows."""


def view(result: CheckResult) -> Iterator[RenderableType]:
    yield heading(result.spec)
    rows = [
        (verdict_text(outcome.verdict), outcome.name, margin_text(outcome)) for outcome in result.properties
    ]
    is_long = len(rows) > _MOST_TABLE_ROWS
    yield _plain_table(rows) if is_long else table(["verdict", "property", "margin"], rows)
    if any(margin.startswith("<=") for *_, margin in rows):
        yield "\nA margin with <= is the least that the search met; the true one may be smaller."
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


def _plain_table(rows: Sequence[tuple[Text, str, str]]) -> str:
    cells = [("verdict", "property", "margin"), *((verdict.plain, *rest) for verdict, *rest in rows)]
    first, second = (max(len(row[column]) for row in cells) for column in (0, 1))
    return "\n".join(f"{verdict:{first}}  {name:{second}}  {margin}" for verdict, name, margin in cells)


def verdict_text(verdict: Verdict) -> Text:
    return Text(verdict.value, _STYLES.get(verdict, "yellow"))


def margin_text(result: PropertyResult) -> str:
    margin = finite(result.margin)
    if margin is None:
        return ""
    return (
        write_number(margin, 4) if result.margin_is_least else f"<= {write_number(margin, 4, ROUND_CEILING)}"
    )
