"""Verdicts as JUnit XML, which most CI systems can show."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from verifier.core.audit.files import sha256_of
from verifier.core.onnx.files import external_files
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Spec
from verifier.outputs.file_kinds import FileKind
from verifier.outputs.replacing import Output
from verifier.report.details import UNEXPECTED_PASS, plain_details
from verifier.report.limit_phrases import miss_text
from verifier.strategies.results import CheckResult

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def model_hashes(spec: Spec) -> dict[str, str]:
    """Returns the SHA-256 of each model's file and external weights, under the name of a JUnit property."""
    hashes = {}
    for model in spec.models:
        if model.path.is_file():
            weights = [] if model.path.suffix.lower() == ".json" else external_files(model.path)
            for path in (model.path, *(model.path.parent / name for name in weights)):
                hashes[f"sha256 of {Path(os.path.normpath(path)).as_posix()}"] = sha256_of(path)
    return hashes


def to_junit(result: CheckResult, hashes: Mapping[str, str] | None = None) -> str:
    """Writes a test case for each property. Only `holds` passes, and an expected violation is skipped.

    It keeps to junit-10.xsd of Jenkins's xUnit plugin. `hashes` default to those of the files now.
    """
    spec, seconds = result.spec, f"{result.seconds:.3f}"
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=spec.name, file=spec.path.as_posix(), time=seconds)
    settings = SubElement(suite, "properties")
    hashes = model_hashes(spec) if hashes is None else hashes
    for name, value in {"model": spec.model_names, "arithmetic": spec.arithmetic.value, **hashes}.items():
        SubElement(settings, "property", name=name, value=value)
    expected = {prop.name for prop in spec.properties if prop.expects_violation}
    for outcome in result.properties:
        case = SubElement(
            suite, "testcase", classname=spec.name, name=outcome.name, time=f"{outcome.seconds:.3f}"
        )
        kind, message = "failure", outcome.verdict.value
        if outcome.name in expected and outcome.verdict is Verdict.VIOLATED:
            kind, message = "skipped", "violated, as the spec expects"
        elif outcome.verdict is Verdict.VIOLATED and outcome.limits:
            message += f": {miss_text(outcome.limits[0])}"
        elif outcome.name in expected and outcome.verdict is Verdict.HOLDS:
            message = UNEXPECTED_PASS
        elif outcome.verdict is Verdict.HOLDS:
            if outcome.requirement or outcome.description:
                SubElement(case, "system-out").text = plain_details(spec, outcome)
            continue
        SubElement(case, kind, type=outcome.verdict.value, message=message).text = plain_details(
            spec, outcome
        )
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for element in (root, suite):
        element.attrib.update({name: str(len(suite.findall(path))) for name, path in counted.items()})
    del root.attrib["skipped"]
    indent(root)
    text = _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def check_junit_target(path: Path, spec: Spec, force: bool = False) -> Output:
    return Output(path, FileKind.JUNIT, spec, force=force).check()


def save_junit(
    result: CheckResult, path: Path, force: bool = False, hashes: Mapping[str, str] | None = None
) -> None:
    """Writes the report, also of a run that was cut short: the one that it replaces may be green."""
    check_junit_target(path, result.spec, force).write(to_junit(result, hashes).encode())
