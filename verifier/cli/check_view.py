"""The result of `check` for a reader: a table of verdicts, then the details of all that do not hold."""

from collections import Counter
from collections.abc import Iterator
from decimal import ROUND_CEILING

from rich.console import RenderableType
from rich.text import Text

from verifier.cli.printing import table
from verifier.cli.wording import heading
from verifier.core.query.query import Verdict
from verifier.core.spec.numbers import write_number
from verifier.report.details import UNEXPECTED_PASS, details
from verifier.strategies.results import CheckResult, PropertyResult

_STYLES = {Verdict.HOLDS: "green", Verdict.VIOLATED: "bold red"}


def view(result: CheckResult) -> Iterator[RenderableType]:
    yield heading(result.spec)
    rows = [
        (verdict_text(outcome.verdict), outcome.name, margin_text(outcome)) for outcome in result.properties
    ]
    yield table(["verdict", "property", "margin"], rows)
    if any(margin.startswith("<=") for *_, margin in rows):
        yield "\nA margin with <= is the least that the search met; the true one may be smaller."
    for prop in result.spec.properties:
        if prop.kind.verdict_note and result[prop.name].verdict is Verdict.HOLDS:
            yield f"\n{prop.name}: {prop.kind.verdict_note}"
    for outcome in result.properties:
        if outcome.verdict is not Verdict.HOLDS:
            place = f"{result.spec.path.name}:{outcome.line}"
            yield ""
            yield Text.assemble(verdict_text(outcome.verdict), f": {outcome.name} ({place})")
            yield table(["", ""], details(result.spec, outcome), indent=2)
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


def verdict_text(verdict: Verdict) -> Text:
    return Text(verdict.value, _STYLES.get(verdict, "yellow"))


def margin_text(result: PropertyResult) -> str:
    margin = result.to_json()["margin"]
    if margin is None:
        return ""
    return (
        write_number(margin, 4) if result.margin_is_least else f"<= {write_number(margin, 4, ROUND_CEILING)}"
    )
