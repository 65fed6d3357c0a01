"""Each field of `report.json` is changed in turn. The audit is rejected, unless the field is unchecked."""

import copy
import json
import re
from collections import defaultdict
from fractions import Fraction
from functools import cache
from pathlib import Path

from verifier.audit import loading, rechecking, restating
from verifier.core.audit.files import Files
from verifier.core.audit.unchecked import FIELDS, UNCHECKED
from verifier.spec import logged_outputs

ROOT = Path(__file__).parents[2]


def places(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def field_of(path):
    return ".".join(key for key in path if isinstance(key, str))


def is_within(field, fields):
    return any(f"{field}.".startswith(f"{prefix}.") for prefix in fields)


def changes(value, elsewhere):
    """Plausible ones: a little more or less of the same, and what this field holds elsewhere."""
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield value + 1
    elif isinstance(value, float):
        yield value - 1e-4 * (1 + abs(value))
    elif isinstance(value, str):
        yield str(Fraction(value) + Fraction(1, 64)) if re.fullmatch(r"-?\d+(/\d+)?", value) else value + "1"
    elif isinstance(value, list):
        yield from (value[:-1], value + value[-1:]) if value else ()
    elif isinstance(value, dict):
        yield from (value | {"more": 1}, None)
    yield from [other for other in elsewhere if other != value][-1:]
    yield from (1, "1") if value is None and not any(elsewhere) else ()


def forgeries(report):
    """Of items in a list, other than the properties, only the last is changed."""
    values, chosen = defaultdict(list), {}
    for path, value in places(report):
        shape = tuple(key if isinstance(key, str) else None for key in path)
        values[shape] += [value] * (value is not None)
        chosen[path[:2] if path[:1] == ("properties",) else (), shape] = path, value
    for (_, shape), (path, value) in chosen.items():
        for changed in changes(value, values[shape]) if path else ():
            yield path, changed


def with_change(report, path, value):
    holder = report = copy.deepcopy(report)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return json.dumps(report).encode()


def remembered(monkeypatch, owner, name, key):
    function, known = getattr(owner, name), {}

    def once(*arguments):
        if (found := key(*arguments)) not in known:
            known[found] = function(*arguments)
        return known[found]

    monkeypatch.setattr(owner, name, once)


def hasten(monkeypatch):
    """The work that a change cannot touch is done once. The documents and hashes pass, as if made again."""

    def of_finding(tasks, _, place, part):
        return tasks.audit.report.properties[place].model_dump_json(), place, part

    remembered(monkeypatch, rechecking._RecheckContext, "examine", of_finding)
    remembered(
        monkeypatch, rechecking._RecheckContext, "_ranges", lambda tasks, *_: repr(tasks.audit.report.ranges)
    )
    remembered(
        monkeypatch,
        rechecking._RecheckContext,
        "_envelopes",
        lambda tasks, _: repr(tasks.audit.report.envelopes),
    )
    remembered(monkeypatch, restating, "_is_as_near", lambda _, finding, *__: finding.model_dump_json())
    for owner, name in (
        (loading, "load_copied_spec"),
        (loading, "scope_of"),
        (logged_outputs, "read_with_outputs"),
        (restating, "schema_text"),
    ):
        remembered(monkeypatch, owner, name, lambda *arguments: arguments)
    monkeypatch.setattr(restating, "check_document", lambda *_: "")


def is_unchecked(report, path):
    """A margin's fields are changed one by one."""
    is_counterexample = (
        path[0] == "properties" and path[1:] and report["properties"][path[1]]["counterexample"]
    )
    if "margin" in path and "proof" not in path:
        return path[2:] == ("margin",) or (path[3] in ("found", "limits") and not is_counterexample)
    return is_within(field_of(path), FIELDS)


def test_every_change_is_rejected_or_listed_as_unchecked(folder, monkeypatch):
    hasten(monkeypatch)
    report, files = json.loads((folder / "report.json").read_bytes()), Files(folder)
    monkeypatch.setattr(rechecking, "Files", lambda _: files)
    monkeypatch.setattr(files, "path", cache(files.path))
    assert rechecking.recheck(folder, jobs=1)
    tried, passed = set(), []
    for path, value in forgeries(report):
        if not is_unchecked(report, path):
            (folder / "report.json").write_bytes(with_change(report, path, value))
            tried.add(field_of(path))
            if rechecking.recheck(folder, jobs=1).exit_code != 1:
                passed.append((path, value))
    assert passed == []
    assert {"warnings", "trace.rows", "ranges.outputs.proved", "properties.counterexample.slopes"} <= tried


def test_the_report_the_recheck_and_the_docs_state_the_list(original):
    assert original.report.unchecked == FIELDS
    assert rechecking.recheck(original.folder).unchecked == [*UNCHECKED]
    page = (original.folder / "report.html").read_text("utf-8")
    assert all(text in page for text in UNCHECKED)
    section = (
        (ROOT / "docs" / "audit.md").read_text("utf-8").partition("## Not rechecked")[2].partition("\n#")[0]
    )
    rows = [row for row in section.splitlines() if row.startswith("|")]
    assert [field for row in rows for field in re.findall("`(.*?)`", row)] == FIELDS
