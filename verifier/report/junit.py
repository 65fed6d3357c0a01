"""Verdicts as JUnit XML, which most CI systems can show."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from verifier.checking.files import check_target, writing
from verifier.checking.results import CheckResult
from verifier.checking.store import default_store
from verifier.errors import BadInputError
from verifier.query.question import Verdict
from verifier.report.details import UNEXPECTED_PASS, plain_details
from verifier.spec.spec import Spec

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def to_junit(result: CheckResult) -> str:
    """One test case for each property. Only `holds` passes, and an expected violation is skipped."""
    spec, seconds = result.spec, f"{result.seconds:.3f}"
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=spec.name, time=seconds)
    settings = SubElement(suite, "properties")
    for name, value in (("model", spec.model.path.name), ("arithmetic", spec.arithmetic.value)):
        SubElement(settings, "property", name=name, value=value)
    expected = {claim.name for claim in spec.properties if claim.expects_violation}
    for own in result.properties:
        place = {"classname": spec.name, "file": spec.path.as_posix(), "line": str(own.line)}
        case = SubElement(suite, "testcase", place, name=own.name, time=f"{own.seconds:.3f}")
        kind, message = "failure", own.verdict.value
        if own.name in expected and own.verdict is Verdict.VIOLATED:
            kind, message = "skipped", "violated, as the spec expects"
        elif own.name in expected and own.verdict is Verdict.HOLDS:
            message = UNEXPECTED_PASS
        elif own.verdict is Verdict.HOLDS:
            continue
        SubElement(case, kind, type=own.verdict.value, message=message).text = plain_details(spec, own)
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for element in (root, suite):
        element.attrib.update({name: str(len(suite.findall(path))) for name, path in counted.items()})
    indent(root)
    text = _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def check_junit_target(path: Path, spec: Spec, store: Path | None) -> None:
    model, store = spec.model.path, store or default_store(spec.path)
    check_target(path, [spec.path, model, model.with_name(f"{model.name}.data"), store])
    if path.resolve() == store.resolve():
        raise BadInputError("this is the counterexample store; choose another name for the report", path)


def save_junit(result: CheckResult, path: Path) -> None:
    with writing(path) as file:
        file.write(to_junit(result))
