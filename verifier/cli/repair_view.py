"""The result of `repair` for a reader: the verdicts before and after, and what has changed."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from verifier.cli.check_view import verdict_text
from verifier.cli.printing import table
from verifier.cli.wording import heading
from verifier.core.query.query import Verdict
from verifier.core.spec.names import abridge
from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Spec, Variable
from verifier.repairing.change import Change
from verifier.repairing.conflicts import LARGEST_OUTPUT, Conflict
from verifier.repairing.results import RepairResult
from verifier.report.details import details
from verifier.report.phrases import exact, percent, with_unit

_MOST_INPUTS = 6


def view(result: RepairResult) -> Iterator[RenderableType]:
    yield heading(result.spec)
    if result.conflict:
        yield from _conflict(result.spec, result.conflict)
    else:
        yield _verdicts(result)
    if result.ramp:
        yield f"\nA guard fades out over {percent(result.ramp)} of the range of the quantity in its `when`."
    if result.change and (result.guards or result.trained):
        yield from _change(result.spec, result.change)
    if not (result.repaired or result.conflict):
        yield from _left(result)
    if result.repaired and (marked := [repr(p.name) for p in result.spec.properties if p.expects_violation]):
        yield f"\nWhen the spec names the new policy, remove `expect: violated` from {abridge(marked)}."
    yield ""
    yield _outcome(result)


def _verdicts(result: RepairResult) -> RenderableType:
    if result.check is None:
        return table(
            ["verdict", "property"], [(verdict_text(p.verdict), p.name) for p in result.before.properties]
        )
    guards = {guard.property_name: f"{guard.kind} on {abridge(guard.outputs)}" for guard in result.guards}
    rows = [
        (
            verdict_text(old.verdict),
            verdict_text(result.check[old.name].verdict),
            old.name,
            guards.get(old.name, ""),
        )
        for old in result.before.properties
    ]
    return table(["before", "after" if result.repaired else "best", "property", "guard" * bool(guards)], rows)


def _conflict(spec: Spec, conflict: Conflict) -> Iterator[RenderableType]:
    props = [prop for prop in spec.properties if prop.name in conflict.properties]
    yield f"No policy can meet {'these properties together' if props[1:] else 'this property'}:"
    yield table(
        ["", "", ""], [(f"{spec.path.name}:{p.line}", p.name, p.text * (p.text != p.name)) for p in props], 2
    )
    state = (
        with_unit(f"{each.name} = {exact(conflict.exact_state[each.name])}", each) for each in spec.inputs
    )
    yield f"\nAt {', '.join(state)},"
    variables = {each.name: each for each in spec.outputs}
    ranges = [_covered(variables[name], *ends) for name, ends in conflict.output_ranges.items()]
    broken = "one of them" if props[1:] else "it"
    yield f"{broken} is proved to fail" + (f" for every {' and '.join(ranges)}." if ranges else ".")
    if marked := [repr(prop.name) for prop in props if prop.expects_violation]:
        yield f"\nA repair must also meet what is marked `expect: violated`, so take out {abridge(marked)}."


def _covered(output: Variable, low: float, high: float) -> str:
    """Names an output with the values that a conflict covers, unless those are all that a model can give."""
    if output.values:
        return f"{output.name} of {abridge(map(write_number, output.values))}"
    if min(-low, high) >= LARGEST_OUTPUT:
        return output.name
    return with_unit(f"{output.name} from {write_number(low, 6)} to {write_number(high, 6)}", output)


def _change(spec: Spec, change: Change) -> Iterator[RenderableType]:
    source = "rows of the trace" if change.measured_on == "trace" else "random states of the domain"
    yield f"\nThe change, on {change.states:,} {source}:"
    rows, units = [], {each.name: each for each in (*change.coordinates, *spec.outputs)}
    for name, each in change.outputs.items():
        if each.largest_at is None:
            rows.append((name, "none"))
            continue
        output, moved = units[name], f"from {each.before:.4g} to {each.after:.4g}"
        where = (
            with_unit(f"{i} from {low:.4g} to {high:.4g}", units[i]) for i, (low, high) in each.within.items()
        )
        named = [*dict.fromkeys([*each.within, *each.largest_at])]
        state = abridge((f"{i}={each.largest_at[i]:.6g}" for i in named), _MOST_INPUTS)
        share = f"{percent(each.share)} of the {'actions' if output.values else 'states'} change"
        lines = [share + (f", with {' and '.join(where)}" if each.within else "")]
        if output.values:
            lines.append(f"most {moved} at {state}")
        else:
            lines.append(with_unit(f"root mean square {each.rms:.3g}", output))
            lines.append(f"{with_unit(f'largest {each.largest:.3g}', output)}, {moved} at {state}")
        rows.append((name, "\n".join(lines)))
    yield table(["", ""], rows, indent=2)


def _left(result: RepairResult) -> Iterator[RenderableType]:
    verdicts = result.before if result.check is None else result.check
    for name in result.left:
        yield ""
        yield Text.assemble("Left: ", name, ", which is ", verdict_text(verdicts[name].verdict))
        if verdicts[name].verdict is not Verdict.UNKNOWN:
            yield table(["", ""], details(verdicts.spec, verdicts[name]), indent=2)
    if result.notes:
        yield "\n" + "\n".join(result.notes)


def _outcome(result: RepairResult) -> Text:
    seconds = f"in {result.seconds:.2f} s"
    if result.repaired:
        how = " and ".join(["training"] * result.trained + ["guards"] * bool(result.guards))
        done = f"repaired by {how}" if how else "no repair was needed"
        return Text.assemble(
            "Result: ", (done, "green"), f" {seconds}. {result.saved_to} has passed `check`."
        )
    why = f" ({result.stopped_by.value})" if result.stopped_by else ""
    written = (
        f"{result.saved_to} has the best attempt, which has not passed."
        if result.saved_to
        else "Nothing was written."
    )
    return Text.assemble("Result: ", ("not repaired", "bold red"), f"{why} {seconds}. {written}")
