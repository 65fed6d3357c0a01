"""The pytest plugin. It loads in every pytest run, so it imports nothing more until it meets a spec."""

from pathlib import Path

import pytest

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
    # Under xdist only the controller writes, so that workers cannot overwrite each other.
    if config.getoption("verifier_record") and not hasattr(config, "workerinput"):
        from verifier.testing.recording import Recorder

        config.pluginmanager.register(Recorder())


def pytest_report_header(config: pytest.Config) -> list[str]:
    model = config.getoption("verifier_model")
    return [] if model is None else [f"verifier: checking the candidate {model}"]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() not in (".yaml", ".yml"):
        return None
    from verifier.testing.recognising import is_spec

    if not is_spec(file_path, parent.session.isinitpath(file_path)):
        return None
    from verifier.testing.items import SpecFile

    return SpecFile.from_parent(parent, path=file_path)
