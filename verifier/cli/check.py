"""The `check` command."""

from typing import Annotated, Literal

import typer

from verifier.cli import options
from verifier.cli.printing import print_json, show
from verifier.cli.progress import showing_progress


def check(
    spec: options.SpecPath,
    model: options.Model = None,
    method: Annotated[
        Literal["auto", "branch", "regions"],
        typer.Option(help="`regions` goes region by region, and lists every violating one."),
    ] = "auto",
    backend: options.Backend = "lp",
    timeout: options.Timeout = None,
    jobs: options.Jobs = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> int:
    """Prove or refute every property of a spec.

    Exits with 0 only if all of them hold, with 1 if one is violated, and with 3 if one is marginal,
    vacuous or unknown. Ctrl-C keeps the verdicts reached so far.

    \b
    Example:
      verifier check specs/mountaincar.yaml --timeout 60
    """
    from verifier.checking import check as checking
    from verifier.cli.check_view import view

    with showing_progress() as progress:
        result = checking.check(
            spec,
            model=model,
            method=method,
            backend=backend,
            timeout=timeout,
            jobs=jobs,
            seed=seed,
            progress=progress,
        )
    if as_json:
        print_json(result.to_json())
    else:
        show(*view(result))
    return result.verdict.exit_code
