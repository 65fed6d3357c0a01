"""The pytest plugin's closing notes."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

ORIGIN = "This comes from the pytest plugin of the package `verifier`; `-p no:verifier` turns it off."
_LISTING_OPTIONS = "collectonly", "setuponly", "showfixtures", "show_fixtures_per_test"
OUTCOME = pytest.StashKey[dict[str, Any]]()
"""Of a property that was checked: the model's hashes, and the counterexamples to add to a store."""


def outcome_of(report: pytest.TestReport) -> dict[str, Any] | None:
    return getattr(report, "verifier_outcome", None)


class Summary:
    """Records what was checked and what was passed over, so that a green run cannot hide a gap."""

    def __init__(self) -> None:
        self.spec_folders: set[Path] = set()
        self.others: set[Path] = set()
        """YAML files that are not specs."""
        self.notes: set[str] = set()
        self._has_checked = False
        self._hashes: dict[str, str] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if outcome := outcome_of(report):
            self._has_checked = True
            self._hashes |= outcome["hashes"]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        """Puts a property's outcome on its report, which xdist passes on.

        As `user_properties` it would go into the test case, where Jenkins's xUnit schema allows none.
        """
        report = (yield).get_result()
        if call.when == "call" and OUTCOME in item.stash:
            report.verifier_outcome = item.stash[OUTCOME]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Takes an xdist worker's notes, as only the workers collect."""
        self.notes.update(getattr(node, "workeroutput", {}).get("verifier", ()))

    @pytest.hookimpl(tryfirst=True)  # Before the JUnit report is written.
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = session.config
        for plugin in config.pluginmanager.get_plugins():
            for name, value in sorted(self._hashes.items()) if hasattr(plugin, "add_global_property") else ():
                plugin.add_global_property(name, value)
        passed_over = (path for path in self.others if path.parent in self.spec_folders)
        self.notes.update(f"not checked, as it does not look like a spec: {path}" for path in passed_over)
        # Pytest shows a plugin no link whose target is gone.
        broken = (path for folder in self.spec_folders for path in folder.glob("*.y*ml") if not path.exists())
        self.notes.update(f"not checked, as it is a broken link: {path}" for path in broken)
        if hasattr(config, "workeroutput"):
            config.workeroutput["verifier"] = sorted(self.notes)
        elif config.getoption("verifier_model") and not self._has_checked:
            runs_tests = not any(config.getoption(option, False) for option in _LISTING_OPTIONS)
            if runs_tests and session.exitstatus == pytest.ExitCode.OK:
                self.notes.add(f"error: --verifier-model was given, but no property was checked. {ORIGIN}")
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for note in sorted(self.notes):
            terminalreporter.write_line(f"verifier: {note}")


SUMMARY = pytest.StashKey[Summary]()
