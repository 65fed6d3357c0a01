"""The `audit` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from verifier.cli import options
from verifier.cli.printing import print_json, show, table
from verifier.cli.progress import with_progress

if TYPE_CHECKING:
    from verifier.budget import OptionKeywords

_Timeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="The time to share out among the parts.  [default: 600]"),
]
_Run = Annotated["OptionKeywords", options.RUN | {"timeout": (_Timeout, None)}]


def audit(
    spec: options.SpecPath,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.", show_default=False)
    ],
    model: options.Model = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="CSV", help="An operating log, to show where operation is.")
    ] = None,
    decimal: options.Decimal = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier audit in DIR.")] = False,
    *,
    run: _Run,
    as_json: options.Json = False,
) -> int:
    """Write a report to sign, with certificates that anyone can recheck.

    Exits with 0 only if every property holds and is certified and the spec lists no `unconfirmed` guess,
    with 1 if one is violated, and otherwise with 3. The folder is written in each of these cases.

    \b
    Example:
      verifier audit specs/mountaincar_safe.yaml -o audit --force --timeout 20
    """
    from verifier.audit.auditing import write_audit
    from verifier.audit.content.results import numbered, outcome
    from verifier.audit.wording import DRAFT, headline
    from verifier.cli.check_view import verdict_text
    from verifier.core.audit.files import HTML, PDF

    with with_progress(run) as keywords:
        result = write_audit(spec, output, model=model, trace=trace, decimal=decimal, force=force, **keywords)
    if as_json:
        print_json(result.to_json())
        return result.exit_code
    report = result.report
    rows = [
        (verdict_text(each.finding.verdict), each.title, "\n".join(outcome(each)))
        for each in numbered(report)
    ]
    show(
        f"{report.scope.name}\n",
        table(["verdict", "property", "outcome"], rows),
        *(
            f"\nNo certificate for {finding.name}: {finding.evidence.missing_because}."
            for finding in report.uncovered
        ),
        f"\n{headline(report)}",
        f"{DRAFT}\nThe draft is {output / HTML}"
        if report.scope.unconfirmed
        else f"The report is {output / HTML}, and to sign, {output / PDF}",
    )
    return result.exit_code
