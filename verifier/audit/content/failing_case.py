"""Words a counterexample: the state or the run, what the policy does there, and what the log shows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from verifier.audit import blocks
from verifier.audit.blocks import Block, Cell
from verifier.audit.content import coverage
from verifier.audit.content.results import Result
from verifier.audit.formulas import readable
from verifier.audit.wording import FAILED_SENSORS, NOT_RECHECKED, as_sentence, assigned, in_runs, kind_of
from verifier.core.audit.record import Quantity, Report, Scope, Voltages
from verifier.core.query.query import Verdict
from verifier.core.spec.faults import READING
from verifier.core.spec.numbers import write_number
from verifier.report.phrases import amount
from verifier.report.value_rows import NO_PART, names_left_out

Row = tuple[str, Cell]

_STATE_DIGITS, _ROUND_DIGITS, _SETPOINT_DIGITS = range(5, 11), 3, 4
_MOST_INPUTS, _MOST_STEPS, _VOLTAGE_DECIMALS = 12, 5, 4
_BUSES = re.compile(r"\bvm_([0-9]+)(?:\.\.vm_([0-9]+))?\b")
_WORDED_HERE = {"missed", "onnxruntime", "exactly", "perturbed", "then", "slopes", NO_PART}
_FOR_EXPERTS = {"region", "local law", "found by", "between", "cosine distance", "fails in", "search"}
"""The labels of the stored rows that the report words in its own way, and of those left to report.json."""
_LABELS = {
    "at": "Failing case",
    "trajectory": "Failing case",
    "failed": "Failed in this case",
    "proved on": "Settled for",
    "proved near": "Settled for",
    "loads": "Load factors",
    "generators": "Generator factors",
    "setpoints": "New setpoints",
    "pandapower": "In pandapower",
}
_PLAIN_WORDS = {
    "over the reals": "in exact arithmetic",
    "the domain": "the covered states",
    "the JSON": "report.json",
    "the trace": "the log",
    "breaks the condition": "breaks the property",
    "`assume`": "the assumptions",
    "the `when`": "the property's condition",
    "`": "",
}
"""For the stored rows, which are worded for those who write specs."""


def rows(report: Report, result: Result) -> Iterator[Row]:
    """Yields the rows that follow a property's verdict. Without a counterexample, they say what is known."""
    finding, scope, case = result.finding, report.scope, result.finding.counterexample or {}
    is_run = bool(case and case["trajectory"])
    is_point = bool(case) and not (is_run or case.get("facet"))
    # A state on a grid has voltages, which only the stored rows give.
    has_own_state = is_point and not coverage.grid_of(scope)
    left_out = _FOR_EXPERTS | (_WORDED_HERE if case else set())
    left_out |= {*["at"] * has_own_state, *[""] * is_run, *["why"] * (finding.verdict is Verdict.VACUOUS)}
    labels = _LABELS | ({"at": "State"} if is_run else {})

    def stored(rows: Sequence[tuple[str, str]], mark: str) -> Iterator[Row]:
        return (_stored(label, text, labels, mark) for label, text in rows if label not in left_out)

    yield from (("Worse case", text) for text in worse_voltage(report, result))
    irrelevant = names_left_out(finding.details)
    if has_own_state:
        inputs = [each for each in scope.inputs if each.name not in irrelevant]
        yield "Failing case", _state(inputs, case["inputs"], result.claim.text)
        yield "New setpoints", _setpoints(scope.outputs, case["outputs"])
    yield from stored(finding.details, "")
    if is_point:
        yield from _gains_and_errors(scope, result, case)
    if irrelevant:
        they_play = "It plays" if len(irrelevant) == 1 else "They play"
        yield "Left out", f"{in_runs(irrelevant)}. {they_play} no part in this failure."
    yield from stored(finding.remarks, NOT_RECHECKED)


def worse_voltage(report: Report, result: Result) -> Iterator[str]:
    """Yields a sentence if the table of bus voltages has one further past the limit than the failing case.

    That table covers all steady states with exact readings, so it only compares with a property that does.
    """
    claim, voltages, grid = result.claim, report.voltages, coverage.grid_of(report.scope)
    if not (isinstance(voltages, Voltages) and voltages.at_rest and grid and grid.band and result.missed):
        return
    kind, missed = kind_of(claim), result.missed[0]
    is_narrower = {kind.when_label, FAILED_SENSORS} & dict(claim.statement).keys()
    if not kind.needs_plant or kind.has_trajectory or is_narrower or missed.unit != "pu":
        return
    end, sign = (1, 1) if missed.relation.startswith("<") else (0, -1)
    runs = _BUSES.findall(" ".join(text for _, text in claim.statement))
    limited = {
        bus
        for bus, *ends in grid.band.limits
        if ends[end] == missed.bound and any(int(first) <= bus <= int(last or first) for first, last in runs)
    }
    found = [(x, each.bus) for each in voltages.buses if each.bus in limited and (x := each.reached[end])]
    if found and missed.value is not None:
        voltage, bus = max(found, key=lambda pair: sign * pair[0])
        if sign * (round(voltage, _VOLTAGE_DECIMALS) - round(missed.value, _VOLTAGE_DECIMALS)) > 0:
            yield f"Another steady state was found with {voltage:.{_VOLTAGE_DECIMALS}f} pu at bus {bus}."


def _stored(label: str, text: str, labels: Mapping[str, str], mark: str) -> Row:
    for word, plain in _PLAIN_WORDS.items():
        text = text.replace(word, plain)
    if label == "trajectory":
        text = as_sentence(
            f"the plant {text}" if text.startswith(("stays", "settles")) else f"a run that {text}"
        )
    if label == "setpoints" or label.startswith(("at", "before")):  # They are wrapped for a terminal.
        text = text.replace("\n", ", ")
    return labels.get(label, label.capitalize()), (text + mark, "plain" if label else "code")


def _state(inputs: Sequence[Quantity], values: Mapping[str, float], statement: str) -> str:
    """Writes a state, with the inputs that the property names first. Of many, the rest are left out."""
    words = {*re.findall(r"\w+", statement)}
    shown = sorted(inputs, key=lambda each: each.name not in words)[:_MOST_INPUTS]
    rest = f", and {len(inputs) - len(shown)} more in report.json" * (len(shown) < len(inputs))
    return assigned(shown, {each.name: _rounded(values[each.name]) for each in shown}) + rest


def _rounded(value: float) -> str:
    """Rounds a state's value, but not onto a round number, which is often a limit that it just keeps."""
    texts = (write_number(value, digits) for digits in _STATE_DIGITS)
    round_number = write_number(value, _ROUND_DIGITS)
    return next((text for text in texts if text != round_number), round_number)


def _setpoints(outputs: Sequence[Quantity], values: Mapping[str, float] | None) -> str:
    if not values:
        return "no definite value"
    return assigned(outputs, {name: write_number(x, _SETPOINT_DIGITS) for name, x in values.items()})


def _gains_and_errors(scope: Scope, result: Result, case: Mapping[str, Any]) -> Iterator[Row]:
    if case["slopes"] and not result.finding.margin.limits:
        gains = (
            f"{readable(name)} = {write_number(x, _SETPOINT_DIGITS)}" for name, x in case["slopes"].items()
        )
        yield "Gains", "\n".join(gains)
    if not (other := case["perturbed"]):
        return
    units = {each.name: each.unit for each in (*scope.inputs, *scope.readings)}
    errors = {
        name: Fraction(x) - Fraction(case["exact_inputs"][name]) for name, x in other["exact_inputs"].items()
    }
    alike: dict[str, list[str]] = {}
    for name, error in (errors | (other.get("errors") or {})).items():
        if error:
            size = amount(abs(float(error)), units.get(name, ""), digits=3)
            alike.setdefault(f"{size} too {'high' if error > 0 else 'low'}", []).append(name)
    yield "Misread", "; ".join(f"{in_runs(names)}: {size}" for size, names in alike.items()) or "nothing"
    yield "Setpoints then", _setpoints(scope.outputs, other["outputs"])


def run(report: Report, result: Result) -> Iterator[Block]:
    """Yields the steps of a failing run as a table, with only the first and the last ones of a long run."""
    case, scope = result.finding.counterexample, report.scope
    if not (case and (path := case["trajectory"])):
        return
    if coverage.grid_of(scope):  # Its table has the voltages, which only the power flow gives.
        stored = (*result.finding.details, *result.finding.remarks)
        tables = [text for label, text in stored if not label]
        yield from [blocks.code("\n".join(tables).replace("the JSON", "report.json"))] if tables else ()
        return
    steps, last = [*map(_values, path["steps"])], len(path["steps"]) - 1
    shown = [k for k in range(last + 1) if k < 2 or k > last + 2 - _MOST_STEPS]
    plant = (*scope.plant.states, *scope.plant.disturbances) if scope.plant else ()
    units = {each.name: each.unit for each in (*scope.inputs, *scope.outputs, *plant)}
    titles = [f"Before {k}" if path.get("between_samples") and k == last else f"Step {k}" for k in shown]
    irrelevant = names_left_out(result.finding.details)
    label, titles = ("The failing run", titles) if last else ("The failing state", ["Value"])
    yield blocks.table(
        [(label, 25), *((title, 75 // len(shown)) for title in titles)],
        (
            [
                (f"{name} ({units[name]})" if units.get(name) else name, "faint"),
                *(_rounded(steps[k][name]) if name in steps[k] else "" for k in shown),
            ]
            for name in steps[0]
            if name not in irrelevant
        ),
    )
    if len(shown) <= last:
        yield blocks.note("The steps in between are in report.json.")


def _values(step: Mapping[str, Any]) -> dict[str, float]:
    readings = {READING.format(name): x for name, x in (step.get("faults") or {}).items()}
    return {**step["state"], **step["outputs"], **step["disturbances"], **readings}
