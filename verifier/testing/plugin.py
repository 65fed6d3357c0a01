"""The pytest plugin. It loads in every pytest run, so it imports nothing more until it meets a spec."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from verifier.testing.summary import SUMMARY, Summary

DEFAULT_SECONDS = 120
"""One property that is too hard should fail its own test, and not hold up the whole run for ever."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("verifier", "properties of neural control policies")
    group.addoption("--verifier-model", metavar="FILE", type=Path, help="check this model in every spec")
    group.addoption(
        "--verifier-timeout",
        metavar="SECONDS",
        type=float,
        default=DEFAULT_SECONDS,
        help="time limit for each property, or inf (default: %(default)s)",
    )
    group.addoption(
        "--verifier-record", action="store_true", help="add new counterexamples to each spec's store"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "verifier: a property of a spec, decided by proof")
    model, timeout = config.getoption("verifier_model"), config.getoption("verifier_timeout")
    if model is not None and not (config.invocation_params.dir / model).is_file():
        raise pytest.UsageError(f"--verifier-model: there is no file {model}")
    if not timeout >= 0:
        raise pytest.UsageError("--verifier-timeout must be zero or more seconds")
    config.stash[SUMMARY] = Summary()
    config.pluginmanager.register(config.stash[SUMMARY])
    # Under xdist only the controller writes, so that workers cannot overwrite each other.
    if config.getoption("verifier_record") and not hasattr(config, "workerinput"):
        from verifier.testing.recording import Recorder

        config.pluginmanager.register(Recorder())


def pytest_report_header(config: pytest.Config) -> list[str]:
    model = config.getoption("verifier_model")
    return [] if model is None else [f"verifier: checking the candidate {model}"]


@pytest.hookimpl(hookwrapper=True)
def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Generator[None, Any, None]:
    """Collects a YAML file if it is a spec. It wraps the other plugins' hooks, to see if it is theirs."""
    outcome = yield
    if file_path.suffix.lower() not in (".yaml", ".yml") or outcome.excinfo:
        return
    from verifier.testing.recognising import Likeness, likeness

    collectors, is_named = outcome.get_result(), parent.session.isinitpath(file_path)
    if not is_named and _is_copy_in_audit(file_path):
        return
    found, summary = likeness(file_path, is_named and not collectors), parent.config.stash[SUMMARY]
    if found is Likeness.OTHER:
        summary.others.add(file_path)
        return
    from verifier.runtime.collecting import import_without_collecting

    items = import_without_collecting("verifier.testing.items")
    is_doubtful = found is Likeness.DOUBTFUL and not (is_named and not collectors)
    collectors.append(items.SpecCollector.from_parent(parent, path=file_path, is_doubtful=is_doubtful))


def _is_copy_in_audit(path: Path) -> bool:
    """Tells whether this is an audit's copy of a spec, in which the path to the model leads nowhere."""
    return path.parent.name == "spec" and (path.parent.parent / "report.schema.json").is_file()
