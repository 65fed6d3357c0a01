"""Words what is known of a domain that is near a trace."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from verifier.core.spec.names import abridge
from verifier.core.spec.spec import Spec
from verifier.report.phrases import percent
from verifier.strategies.near_rows import NearRows

_MOST_RUNS = 16


def only_near(spec: Spec) -> str:
    """Returns a line that says which states a result is about, or without `near` nothing."""
    if spec.near is None or spec.domain.near is None:
        return ""
    return f"Only states near the {_rows(spec.domain.near.count)} of {spec.near.name} are covered.\n"


def share_of(spec: Spec) -> str:
    """Names what a share of the domain is a share of."""
    return "a row's neighbourhood, on average" if spec.near else "the domain"


def near_details(spec: Spec, found: NearRows) -> Iterator[tuple[str, str]]:
    if spec.near and found.counterexample_line is not None:
        yield "near", f"line {found.counterexample_line} of {spec.near.name}"
    for label, lines in (("fails near", found.failing_lines), ("undecided", found.undecided_lines)):
        if lines:
            yield label, f"{_rows(len(lines))}: line{'s' * (len(lines) > 1)} {_runs(lines)}"
    yield "proved near", f"{found.proved_rows:,} of {_rows(found.rows)}, {percent(found.proved_share)}"
    yield "distance", _distance(found.proved_factor, found.failing_factor)


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def _runs(lines: Sequence[int]) -> str:
    numbered = enumerate(dict.fromkeys(lines))
    runs = ([line for _, line in run] for _, run in groupby(numbered, lambda pair: pair[1] - pair[0]))
    return abridge((f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs), _MOST_RUNS)


def _distance(proved: float | None, failing: float | None) -> str:
    if failing == 0:
        return "it fails at a row itself, so no smaller `within` helps"
    fails = "" if failing is None else f"; it fails with {failing:g} times"
    if proved is None:
        return f"no smaller `within` was proved for all rows{fails}"
    return f"proved near all rows with {proved:g} times `within`{fails}"
