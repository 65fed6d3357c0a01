"""Words a counterexample from its JSON, for `check` and for an audit, whose format these rows are part of.

Numbers have the digits that are needed to see the fault. The JSON has them all.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.encodings.replay import Evaluation, Point
from verifier.core.network import ir
from verifier.core.network.exact import IndefiniteError
from verifier.core.query.formula import And, Atom, all_of, atoms, between, nodes_of
from verifier.core.query.query import Arithmetic
from verifier.core.spec.names import canonical
from verifier.core.spec.numbers import round_to_digits
from verifier.core.spec.spec import Property, Spec, Symbol
from verifier.query.scores import columns_read
from verifier.report import grid_details
from verifier.report.limit_phrases import miss_text, share_text
from verifier.report.phrases import amount, digits_to_tell_apart, exact, filled, time_of, with_unit
from verifier.report.readings import error_lines, failed_sensors, out_of_range, with_readings
from verifier.report.relevance import irrelevant_names
from verifier.report.step_table import step_table
from verifier.spec.named_values import arguments_of, names_read
from verifier.spec.units import unit_of

Row = tuple[str, str]
Json = Mapping[str, Any]

NO_PART = "no part"
"""The label of the row that names the quantities whose values are left out."""
_MOST_MISSES = 4
_NO_PART_NOTE = "(the failure does not depend on these, so they are left out)"
_TABLE_DIGITS, _MOST_DIGITS = 5, 17


def counterexample_rows(
    spec: Spec, prop: Property, found: Json, limits: Sequence[LimitMargin]
) -> Iterator[Row]:
    """Describes a counterexample that misses these limits."""
    yield from missed_rows(limits)
    yield from failed_sensors(spec, found.get("faults"), bool(found["trajectory"]))
    pairs = [(each.value, each.bound) for each in limits if each.value is not None and each.bound is not None]
    digits = max((digits_to_tell_apart(*pair) for pair in pairs), default=9)
    left_out = _left_out(spec, prop, found, limits)
    if path := found["trajectory"]:
        yield from trajectory_rows(spec, prop, path, "trajectory", max(digits, _TABLE_DIGITS), left_out)
    elif facet := found["facet"]:
        yield "between", "regions {} and {}".format(*facet["regions"])
        yield "at", _input_lines(spec, prop, facet["point"], digits)
        yield "change", facet["text"]
    else:
        yield from _point_rows(spec, prop, found, digits, left_out)
    if left_out:
        yield NO_PART, "\n".join([*filled(left_out), _NO_PART_NOTE])


def names_left_out(rows: Sequence[Row]) -> list[str]:
    """Reads the names back from a counterexample's rows."""
    return dict(rows).get(NO_PART, "").removesuffix(_NO_PART_NOTE).replace(",", " ").split()


def _left_out(spec: Spec, prop: Property, found: Json, limits: Sequence[LimitMargin]) -> list[str]:
    """Lists what plays no part, if the fault is a missed limit of the property itself.

    Any quantity may be the cause of an undefined value, or of a run that leaves the domain.
    """
    path = found["trajectory"]
    leaves = path and (path["outside"] or path["ending"] == "leaves_domain")
    return [] if leaves or found["facet"] or not limits else irrelevant_names(spec, prop)


def missed_rows(limits: Sequence[LimitMargin]) -> Iterator[Row]:
    lines = [
        miss_text(limit)
        + (f" (a miss of {share})" if (share := share_text(limit)) else "")
        + "; nor is any alternative met" * limit.has_alternatives
        for limit in limits[:_MOST_MISSES]
    ]
    if len(limits) > _MOST_MISSES:
        lines.append(f"and {len(limits) - _MOST_MISSES:,} more, which the JSON gives")
    if lines:
        yield "missed", "\n".join(lines)


def trajectory_rows(
    spec: Spec, prop: Property, path: Json, label: str, digits: int = 9, left_out: Collection[str] = ()
) -> Iterator[Row]:
    """Describes a trajectory by its ending and the values of its steps."""
    from verifier.core.encodings.closed_loop.trajectories import Ending

    steps = [
        with_readings(step["state"] | step["outputs"] | step["disturbances"], step.get("faults"))
        for step in path["steps"]
    ]
    last, instant = len(steps) - 1, path["steps"][-1]["time"] if path.get("between_samples") else None
    summary = Ending(path["ending"]).summary(
        last, path["outside"], instant, spec.step.unit if spec.step else ""
    )
    time = time_of(spec, last) if last and instant is None else ""
    yield label, summary.replace(f"step {last}", f"step {last} ({time})", 1) if time else summary
    if spec.grid:
        yield from grid_details.run_rows(spec, prop.name, steps, instant is not None, left_out)
    else:
        first = _named_by(spec, prop)
        names = [name for name in steps[0] if name not in left_out]
        names.sort(key=lambda name: canonical(name) not in first)
        ordered = [{name: step[name] for name in names if name in step} for step in steps]
        yield from step_table(ordered, instant is not None, digits=digits, spec=spec)


def _point_rows(
    spec: Spec, prop: Property, point: Json, digits: int, left_out: Collection[str]
) -> Iterator[Row]:
    inputs = {name: Fraction(value) for name, value in point["exact_inputs"].items()}

    def assignments(values: Mapping[str, float] | None) -> str:
        lines = (f"{name} = {amount(x, unit_of(spec, name), digits)}" for name, x in (values or {}).items())
        return "\n".join(lines) or "no definite value"

    if spec.grid:
        yield from grid_details.state_rows(spec, prop.name, {**point["inputs"], **point["outputs"]}, left_out)
        yield from out_of_range(spec, inputs)
    else:
        yield "at", _input_lines(spec, prop, inputs, digits, left_out)
        yield from out_of_range(spec, inputs)
        in_runtime, real = assignments(point["runtime_outputs"]), assignments(point["real_outputs"])
        yield "onnxruntime", in_runtime
        if real != in_runtime:
            yield "exactly", real
    if spec.arithmetic is Arithmetic.REAL and not point["replays"] and not point["slopes"]:
        yield "note", "after rounding, this point does not break the property in onnxruntime"
    if point["slopes"]:
        yield "slopes", assignments(point["slopes"])
    if other := point["perturbed"]:
        read = {name: Fraction(value) for name, value in other["exact_inputs"].items()}
        errors = {name: x - inputs[name] for name, x in read.items() if x != inputs[name]}
        yield "perturbed", "\n".join(error_lines(spec, errors | (other.get("errors") or {}))) or "not at all"
        before, after = point["outputs"], other["outputs"]
        changes = (
            f"{assignments({name: x})}, so {assignments({f'delta({name})': x - before[name]})}"
            for name, x in (after if before else {}).items()
        )
        yield "then", "\n".join(changes) or "no definite value"


def _named_by(spec: Spec, prop: Property) -> set[str]:
    """Lists the names that a property's conditions read, and those of the sensors that it disturbs."""
    read = (name for text in (*prop.when_parts, *prop.then_parts) for name in names_read(spec, text))
    return {
        *(part for name in read for part in arguments_of(name)),
        *(prop.fault.ranges if prop.fault else ()),
    }


def _input_lines(
    spec: Spec,
    prop: Property,
    inputs: Mapping[str, Fraction | float],
    digits: int,
    left_out: Collection[str] = (),
) -> str:
    """Gives each input that the property names a line, and then fills lines with the others."""
    point, first = [Fraction(inputs[name]) for name in spec.input_names], _named_by(spec, prop)
    rounded, named, others = _rounded(spec, prop, point, digits), list[str](), list[str]()
    for variable, x in zip(spec.inputs, rounded, strict=True):
        text = with_unit(f"{variable.name} = {exact(x)}", variable)
        if variable.name not in left_out:
            (named if canonical(variable.name) in first else others).append(text)
    return "\n".join([*named, *filled(others), *["(rounded; the JSON has every digit)"] * (rounded != point)])


def _rounded(spec: Spec, prop: Property, point: Point, digits: int) -> list[Fraction]:
    """Rounds the inputs, but never so far that one leaves its range or a comparison of inputs turns."""
    domain, counts = spec.domain, []
    for x, low, high in zip(point, domain.lower, domain.upper, strict=True):
        # The leading digits that the whole range has in common tell nothing.
        counts.append(digits + (len(str(abs(x) // (high - low)).lstrip("0")) if low < high else 0))
    ranges = (
        between((spec.input, i), *ends) for i, ends in enumerate(zip(domain.lower, domain.upper, strict=True))
    )
    tests = [atom for atom in atoms(And((*ranges, prop.when, prop.then))) if _reads_only_inputs(spec, atom)]

    def truths(at: Point) -> list[bool]:
        values = Evaluation(nodes_of(*tests), domain, at, replay=False)
        return [values.value_of(test) > 0 if test.strict else values.value_of(test) >= 0 for test in tests]

    with suppress(IndefiniteError):
        wanted = truths(point)
        for _ in range(_MOST_DIGITS):
            pairs = zip(point, counts, strict=True)
            rounded = [
                x if count > _MOST_DIGITS else Fraction(round_to_digits(x, count)) for x, count in pairs
            ]
            turned = [test for test, a, b in zip(tests, wanted, truths(rounded), strict=True) if a != b]
            if not turned:
                return rounded
            for i in columns_read(all_of(turned), len(point)):
                counts[i] += 1
    return [*point]


def _reads_only_inputs(spec: Spec, atom: Atom) -> bool:
    nodes = ir.ancestry(nodes_of(atom), lambda node: () if node is spec.output else node.args)
    return not any(node is spec.output or isinstance(node, Symbol) for node in nodes)
