"""Settings and fixtures that all tests share."""

import gc
import os
from contextlib import ExitStack, closing
from functools import cache

import pytest
from hypothesis import settings

# BLAS reads these when numpy is first imported. Test workers would otherwise fight for the cores.
for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
# Some tests import onnxruntime themselves.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# As the command line sets it. At Python's own pace, collecting takes a tenth of the time.
gc.set_threshold(20_000)

# The same examples on every run. No deadline, because the first example may compile a kernel.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def corpus(pytestconfig):
    """The directory of reference models and benchmarks that VERIFIER_CORPUS names."""
    location = os.environ.get("VERIFIER_CORPUS")
    if not location:
        pytest.skip("VERIFIER_CORPUS is not set")
    directory = (pytestconfig.invocation_params.dir / location).resolve()
    if not directory.is_dir():
        pytest.fail(f"VERIFIER_CORPUS names {directory}, which is not a directory")
    return directory


@pytest.fixture
def pdf_unread(monkeypatch):
    """Skips screening the PDF, which takes most of the time of a recheck by another release."""
    monkeypatch.setattr("verifier.audit.reading_pdf.check_pdf", lambda *_: None)


@pytest.fixture(scope="session")
def _browsers():
    """Gives a function from a name to this process's one browser of that kind."""
    from tests.browser import Browser

    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(closing(Browser(name))))


def _checked_tab(browser):
    yield browser
    problems = browser.problems()
    browser.driver.get("about:blank")
    assert not problems


@pytest.fixture(params=["chromium", "firefox"])
def browser(request, _browsers):
    """Each browser in turn. The last page must have had no errors."""
    yield from _checked_tab(_browsers(request.param))


@pytest.fixture
def chromium(_browsers):
    """For a test that one browser is enough for."""
    yield from _checked_tab(_browsers("chromium"))


@pytest.fixture(scope="session")
def _dask_pools():
    """Holds the running pool, if there is one."""
    yield (pools := [])
    for pool in pools:
        pool.close()


@pytest.fixture
def dask_cluster(_dask_pools, tmp_path_factory):
    """With two workers, even if the last test killed one."""
    pytest.importorskip("distributed")
    from tests.runtime.clusters import ProcessPool

    if not _dask_pools:
        _dask_pools.append(ProcessPool(tmp_path_factory.mktemp("dask")))
    _dask_pools[0].bring_workers_to(2)
    return _dask_pools[0]


@pytest.fixture(autouse=True)
def _no_idle_cluster(_dask_pools, request):
    """An idle cluster takes a twentieth of a core."""
    if _dask_pools and not _uses_cluster(request):
        _dask_pools.pop().close()


def _uses_cluster(test):
    return "dask_cluster" in getattr(test, "fixturenames", ())  # A spec's property has no fixtures.


def pytest_collection_modifyitems(items):
    """Puts the tests that use the cluster together, so that it starts once."""
    items.sort(key=lambda item: not _uses_cluster(item))


def pytest_collection_finish():
    """Modules and tests live to the end, so the garbage collector need not look through them again."""
    gc.freeze()
