"""Verdicts as JUnit XML, which most CI systems can show."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Spec
from verifier.outputs.file_kinds import FileKind
from verifier.outputs.replacing import Output
from verifier.report.details import UNEXPECTED_PASS, plain_details
from verifier.strategies.results import CheckResult

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def to_junit(result: CheckResult) -> str:
    """Writes a test case for each property. Only `holds` passes, and an expected violation is skipped."""
    spec, seconds = result.spec, f"{result.seconds:.3f}"
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=spec.name, time=seconds)
    settings = SubElement(suite, "properties")
    for name, value in (("model", spec.model_names), ("arithmetic", spec.arithmetic.value)):
        SubElement(settings, "property", name=name, value=value)
    expected = {prop.name for prop in spec.properties if prop.expects_violation}
    for outcome in result.properties:
        place = {"classname": spec.name, "file": spec.path.as_posix(), "line": str(outcome.line)}
        case = SubElement(suite, "testcase", place, name=outcome.name, time=f"{outcome.seconds:.3f}")
        kind, message = "failure", outcome.verdict.value
        if outcome.name in expected and outcome.verdict is Verdict.VIOLATED:
            kind, message = "skipped", "violated, as the spec expects"
        elif outcome.name in expected and outcome.verdict is Verdict.HOLDS:
            message = UNEXPECTED_PASS
        elif outcome.verdict is Verdict.HOLDS:
            continue
        SubElement(case, kind, type=outcome.verdict.value, message=message).text = plain_details(
            spec, outcome
        )
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for element in (root, suite):
        element.attrib.update({name: str(len(suite.findall(path))) for name, path in counted.items()})
    indent(root)
    text = _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def check_junit_target(path: Path, spec: Spec, force: bool = False) -> Output:
    return Output(path, FileKind.JUNIT, spec, force=force).check()


def save_junit(result: CheckResult, path: Path, force: bool = False) -> None:
    """Writes the report, also of a run that was cut short: the one that it replaces may be green."""
    check_junit_target(path, result.spec, force).write(to_junit(result).encode())
