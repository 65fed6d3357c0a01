"""A spec as a pytest file, and each of its properties as a test."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from verifier.checking.check import check
from verifier.checking.store import entries_of
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Property, Spec
from verifier.outputs.replacing import default_store
from verifier.report.details import plain_details
from verifier.report.junit import model_hashes
from verifier.runtime.budget import Shortage
from verifier.runtime.errors import BadInputError
from verifier.spec.load import load_spec
from verifier.strategies.diagnosis import Remedy
from verifier.testing.summary import ORIGIN, OUTCOME, SUMMARY

_MORE_TIME = "\nTo allow more time, use --verifier-timeout=SECONDS."


class NotProvedError(AssertionError):
    """The property is marginal, vacuous or unknown."""


class ViolatedError(AssertionError):
    """The property has a counterexample."""


class SpecCollector(pytest.File):
    """Loads a spec, and gives a test for each of its properties."""

    def __init__(self, *, is_doubtful: bool, **options: Any) -> None:
        super().__init__(**options)
        self._is_doubtful = is_doubtful

    def collect(self) -> Iterator[pytest.Item]:
        model, summary = self.config.getoption("verifier_model"), self.config.stash[SUMMARY]
        try:
            if self._is_doubtful:
                load_spec(self.path)
        except BadInputError as error:
            summary.notes.add(f"not checked, as it has no claims and does not load as a spec: {error}")
            return
        summary.spec_folders.add(self.path.parent)
        spec = load_spec(self.path, model and self.config.invocation_params.dir / model)
        if not spec.properties:
            raise BadInputError("the spec has no properties, so nothing would be checked", self.path)
        for warning in spec.warnings:
            self.warn(pytest.PytestWarning(warning))
        hashes = model_hashes(spec) if self.config.getoption("xmlpath", None) else {}
        for prop in spec.properties:
            # Pytest would read `::` in a name as a further level of the test's id.
            yield PropertyItem.from_parent(
                self, name=prop.name.replace("::", ": :"), spec=spec, prop=prop, hashes=hashes
            )

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> str:  # type: ignore[override]
        failure = excinfo.value if isinstance(excinfo.value, BadInputError) else super().repr_failure(excinfo)
        return f"{failure}\n{ORIGIN}\nTo leave out this file alone, use --ignore or `collect_ignore`."


class PropertyItem(pytest.Item):
    """A test that passes only if its property holds."""

    def __init__(self, *, spec: Spec, prop: Property, hashes: dict[str, str], **options: Any) -> None:
        super().__init__(**options)
        self._spec, self._prop, self._hashes = replace(spec, properties=(prop,)), prop, hashes
        self.add_marker("verifier")
        if prop.expects_violation:
            reason = "the spec says `expect: violated`"
            self.add_marker(pytest.mark.xfail(reason=reason, raises=ViolatedError, strict=True))

    def runtest(self) -> None:
        jobs = 1 if hasattr(self.config, "workerinput") else None
        [result] = check(self._spec, timeout=self.config.getoption("verifier_timeout"), jobs=jobs).properties
        if result.cut_short_by is Shortage.INTERRUPT:
            raise KeyboardInterrupt
        entries = entries_of([result]) if self.config.getoption("verifier_record") else ()
        self.stash[OUTCOME] = {
            "hashes": self._hashes,
            "store": str(default_store(self.path)),
            "counterexamples": [entry.to_json() for entry in entries],
        }
        if result.verdict is not Verdict.HOLDS:
            kind = ViolatedError if result.verdict is Verdict.VIOLATED else NotProvedError
            remedies = [advice.remedy for advice in result.diagnosis.advice] if result.diagnosis else []
            hint = _MORE_TIME if Remedy.MORE_TIME in remedies else ""
            raise kind(plain_details(self._spec, result) + hint)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, ViolatedError | NotProvedError | BadInputError):
            return f"{excinfo.value}\n\n{ORIGIN}"
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._prop.line - 1, f"property: {self.name}"
