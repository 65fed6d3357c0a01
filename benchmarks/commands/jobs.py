"""For each command: its files, its command line, and the Python call that does the same."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import verifier
from benchmarks.commands import plants, references
from benchmarks.diff import save_perturbed
from verifier.runtime.budget import Budget

TIMEOUT, AUDIT_TIMEOUT = 30, 60
GAP_TIMEOUT = 5
"""For the commands that narrow a bracket, which on some networks takes as long as they are given."""
NODES = 15
MOST_ENUMERATED_INPUTS = 20
"""With more, `graph` scans the policy along lines."""
PLANTS = {"steps": plants.write_loop, "buses": plants.write_grid, "rows": plants.write_near}
"""By the option that gives the size."""


@dataclass(frozen=True)
class Job:
    arguments: list
    """What follows `python -m`."""
    call: Callable | None
    """Takes the number of cores."""
    reference: Callable
    """Gives a name and a function."""
    amount: Callable = lambda result: None
    """Gives the size of the job, as a number and its unit."""
    fresh: list = field(default_factory=list)
    """Files that must not exist when the command starts."""


def _job(command, function, path, reference, amount, timeout=TIMEOUT, **options):
    """For the commands whose options are named as their function's."""
    options = {name: value for name, value in options.items() if value is not None} | {"timeout": timeout}
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]

    def call(jobs):
        return function(path, **options, jobs=jobs)

    return Job(["verifier", command, path, *flags], call, reference, amount)


def _parameters(policy):
    return lambda _: (policy.parameters, "parameters")


def _regions(result):
    return result.regions, "regions"


def _help(policy):
    return Job(["verifier", "--help"], None, references.starting_python)


def _supports(policy):
    return Job(["verifier", "supports", "--onnx-operators"], None, references.starting_python)


def _case(policy, properties=5, margin=0.25, violated_every=5, **size):
    """Writes a spec with pointwise properties, or one of `PLANTS`. Gives it, a reference and its amount."""
    if size:
        ((unit, count),) = size.items()
        return PLANTS[unit](policy, count), partial(references.sampling, policy), lambda _: (count, unit)
    claims = policy.claims(properties, margin, violated_every)
    amount = (lambda _: (properties, "properties")) if properties > 5 else _parameters(policy)
    return policy.write_spec(claims), partial(references.proving, policy, claims), amount


def _init(policy, rows=0, buses=0):
    target, reference = policy.folder / "starter.yaml", partial(references.loading, policy)
    arguments, write, amount = [policy.model], partial(verifier.init, policy.model), _parameters(policy)
    if rows:
        trace = policy.write_trace(rows)
        arguments, write = [*arguments, "--trace", trace], partial(write, trace=trace)
        reference, amount = partial(references.reading, trace), lambda _: (rows, "rows")
    if buses:
        (grid, chosen), model = plants.write_grid_file(policy, buses), plants.write_droop(policy)
        inverters, names = [f"{bus}:1:0.4" for bus in chosen], {"inputs": "vm,sun", "outputs": "q"}
        arguments = [model, "--grid", grid, *(f"--inverter={each}" for each in inverters)]
        arguments += [f"--{option}={value}" for option, value in names.items()]
        write = partial(verifier.init_grid, grid, model, inverters=inverters, **names)
        amount = lambda _: (buses, "buses")  # noqa: E731

    def call(jobs):
        target.unlink(missing_ok=True)
        return write(target)

    return Job(["verifier", "init", *arguments, "-o", target], call, reference, amount, [target])


def _check(policy, **case):
    return _job("check", verifier.check, *_case(policy, **case))


def _repair(policy, **case):
    output = policy.folder / "repaired.onnx"
    return _job("repair", verifier.repair, *_case(policy, **case), output=output, force=True)


def _monitor(policy, **case):
    (spec, _, amount), output = _case(policy, **case), policy.folder / "monitor.onnx"
    return Job(
        ["verifier", "monitor", spec, "-o", output, "--force"],
        lambda jobs: verifier.write_monitor(spec, output, force=True),
        partial(references.loading, policy),
        amount,
    )


def _pytest(policy, properties):
    spec = policy.write_spec(policy.claims(properties))
    return Job(
        ["pytest", "-q", "-p", "no:cacheprovider", spec],
        None,
        lambda: ("`verifier.check`", lambda: verifier.check(spec, jobs=1)),
        lambda _: (properties, "properties"),
    )


def _bounds(policy, **size):
    spec, _, amount = _case(policy, properties=0, **size)
    return _job("bounds", verifier.bounds, spec, partial(references.sampling, policy), amount, GAP_TIMEOUT)


def _find_regions(policy, output=None):
    reference, output = partial(references.counting, policy), output and policy.folder / output
    return _job("regions", verifier.find_regions, policy.write_spec(), reference, _regions, output=output)


def _graph(policy, output=None, picture=None, rows=0):
    graph = partial(_job, "graph", verifier.graph, policy.write_spec())
    if rows:
        trace = policy.write_trace(rows)
        return graph(partial(references.reading, trace), lambda _: (rows, "rows"), trace=trace)
    if "tanh" in policy.traits or policy.inputs > MOST_ENUMERATED_INPUTS:
        return graph(partial(references.sampling, policy), _parameters(policy))
    job = graph(partial(references.counting, policy), _regions, output=output and policy.folder / output)
    if not picture:
        return job

    def call(jobs):
        verifier.draw(result := job.call(jobs), policy.folder / picture)
        return result

    return replace(job, arguments=[*job.arguments, "-o", policy.folder / picture], call=call)


def _explain(policy):
    spec, point = policy.write_spec(), dict(zip(policy.names, policy.points(1)[0].tolist(), strict=True))
    return Job(
        ["verifier", "explain", spec, *(f"{name}={x}" for name, x in point.items()), f"--timeout={TIMEOUT}"],
        lambda jobs: verifier.explain(spec, point, timeout=TIMEOUT, jobs=jobs),
        partial(references.loading, policy),
        _parameters(policy),
    )


def _distill(policy, samples=100_000):
    reference = partial(references.fitting_cart, policy, samples, NODES)
    spec, options = policy.write_spec(), {"nodes": NODES, "samples": samples}
    return _job("distill", verifier.distill, spec, reference, lambda _: (samples, "samples"), **options)


def _diff(policy, **size):
    other = save_perturbed(policy.model, policy.folder / "other.onnx", 0.01)
    (spec, _, amount), reference = _case(policy, properties=0, **size), partial(references.sampling, policy)
    return _job("diff", verifier.diff, spec, reference, amount, GAP_TIMEOUT, against=other)


def _audit(policy, **case):
    output = policy.folder / "audit"
    return _job(
        "audit", verifier.write_audit, *_case(policy, **case), AUDIT_TIMEOUT, output=output, force=True
    )


def _recheck(policy, **case):
    (spec, _, amount), folder = _case(policy, **case), policy.folder / "audit"
    verifier.write_audit(spec, folder, force=True, timeout=AUDIT_TIMEOUT)

    def reference():
        return "`verifier.check`", lambda: verifier.check(spec, jobs=1)

    return _job("recheck", verifier.recheck, folder, reference, amount)


def _smtlib(policy):
    spec = policy.write_spec(policy.claims(5))
    return Job(
        ["verifier", "smtlib", spec, "-o", policy.folder / "script.smt2"],
        lambda jobs: verifier.smtlib(spec),
        partial(references.printing_weights, policy),
        _parameters(policy),
    )


def _vnnlib(policy, instances=0):
    from verifier.checking.vnnlib.version1 import read_instances, solve_instances, solve_vnnlib

    claims, command = policy.claims(instances or 1), ["verifier", "vnnlib", f"--timeout={TIMEOUT}"]
    queries = [policy.write_query(claim, number) for number, claim in enumerate(claims)]
    reference = partial(references.proving, policy, claims)
    if not instances:
        return Job(
            [*command, policy.model, *queries],
            lambda jobs: solve_vnnlib(policy.model, queries[0], Budget.start(TIMEOUT, jobs)),
            reference,
            _parameters(policy),
        )
    table = policy.folder / "instances.csv"
    table.write_text("".join(f"{policy.model.name},{query.name}\n" for query in queries))
    return Job(
        [*command, "--instances", table],
        lambda jobs: list(solve_instances(read_instances(table), Budget.start(TIMEOUT, jobs))),
        reference,
        lambda _: (instances, "instances"),
    )


def _verify(policy):
    from verifier.checking.vnnlib.version2 import verify

    claims = policy.claims(1)
    query = policy.write_typed_query(claims[0])
    return Job(
        ["verifier", "verify", query, f"--network=policy={policy.model}", f"--timeout={TIMEOUT}"],
        lambda jobs: verify(query, {"policy": policy.model}, Budget.start(TIMEOUT, jobs)),
        partial(references.proving, policy, claims),
        _parameters(policy),
    )


JOBS = {
    "--help": _help,
    "supports": _supports,
    "init": _init,
    "check": _check,
    "pytest": _pytest,
    "bounds": _bounds,
    "regions": _find_regions,
    "graph": _graph,
    "explain": _explain,
    "distill": _distill,
    "diff": _diff,
    "repair": _repair,
    "monitor": _monitor,
    "audit": _audit,
    "recheck": _recheck,
    "smtlib": _smtlib,
    "vnnlib": _vnnlib,
    "verify": _verify,
}
