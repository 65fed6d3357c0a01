"""Gathers the counterexamples of a pytest run, and writes each store once."""

from collections import defaultdict
from pathlib import Path

import pytest

from verifier.checking.store import StoreEntry, add_to_store
from verifier.runtime.errors import BadInputError
from verifier.testing.summary import outcome_of


class Recorder:
    def __init__(self) -> None:
        self._found: dict[Path, list[StoreEntry]] = defaultdict(list)
        self._lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if outcome := outcome_of(report):
            for entry in outcome["counterexamples"]:
                self._found[Path(outcome["store"])].append(StoreEntry.from_json(entry))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for path, entries in self._found.items():
            try:
                added = add_to_store(path, sorted(entries, key=lambda entry: entry.property_name))
                self._lines.append(f"verifier: added {added} counterexample(s) to {path}")
            except BadInputError as error:
                self._lines.append(f"verifier: error: {error}")
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for line in self._lines:
            terminalreporter.write_line(line)
