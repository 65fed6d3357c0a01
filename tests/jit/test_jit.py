"""The cache of compiled code. Each promise is tried in real runs, with numba's private classes or not."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import verifier
from verifier.jit.cache import _CheckedFiles

CALLEE = """
from typing import NamedTuple
from verifier.jit.decorators import routine

class Pair(NamedTuple):
    first: int

@routine
def step(pair):
    return pair.first + {amount}
"""
CALLER = """
from verifier.{callee} import Pair, step
from verifier.jit.decorators import kernel

@kernel
def entry(pair):
    return step(pair)
"""
MEETING = """
import logging, os, time
from pathlib import Path
from numba.core import event

class Meeting(logging.Handler, event.Listener):
    def emit(self, record):
        # Neither process goes on until both have found the cache empty.
        logging.lastResort.emit(record)
        Path(f"missed-{os.getpid()}").touch()
        while len([*Path().glob("missed-*")]) < 2:
            time.sleep(0.01)

    def on_start(self, _):
        Path(f"compiled-{os.getpid()}").touch()

    def on_end(self, _):
        pass

logging.getLogger("verifier").addHandler(Meeting())
event.register("numba:compile", Meeting())
"""


@pytest.fixture
def package(tmp_path):
    package, source = tmp_path / "verifier", Path(verifier.__file__).parent
    for name in ("jit", "runtime"):
        shutil.copytree(source / name, package / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(source / "__init__.py", package)
    (package / "caller.py").write_text(CALLER.format(callee="callee"))
    (package / "callee.py").write_text(CALLEE.format(amount=1))
    return package


def run(package, after_import="pass", before_import="pass"):
    """The kernel's result, and whether it was compiled."""
    cache = str(package.parent / "cache")
    variables = {"NUMBA_CACHE_DIR": cache, "XDG_CACHE_HOME": cache, "NUMBA_DISABLE_JIT": "0"}
    # Collecting garbage would only slow down the start and the end.
    script = f"import atexit, gc; gc.disable(); atexit.register(gc.freeze); {before_import}\n"
    script += f"from verifier.caller import *; {after_import}; print(entry(Pair(0)))"
    done = subprocess.run(
        [sys.executable, "-B", "-c", script],
        cwd=package.parent,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    )
    return int(done.stdout), "Compiling" in done.stderr


def test_code_is_reused_until_any_of_its_source_changes(package):
    assert run(package) == (1, True)
    assert run(package) == (1, False)
    (package / "callee.py").write_text(CALLEE.format(amount=2))
    assert run(package) == (2, True)
    # The old file names a class in a module that is gone.
    (package / "callee.py").rename(package / "moved.py")
    (package / "caller.py").write_text(CALLER.format(callee="moved"))
    assert run(package) == (2, True)
    assert len([*package.parent.rglob("*.kernel")]) == 1


def test_another_program_s_compilation_is_not_announced(package):
    run(package)
    assert run(package, "import numba; numba.njit(lambda: 1)()") == (1, False)


def test_a_change_in_how_we_compile_counts_as_a_change_of_source(package):
    run(package)
    with (package / "jit/pipeline.py").open("a") as source:
        source.write("# Changed\n")
    assert run(package) == (1, True)


def test_of_two_processes_one_compiles_and_the_other_waits(package):
    (package / "meeting.py").write_text(MEETING)
    with ThreadPoolExecutor() as threads:
        results = threads.map(run, [package] * 2, ["import verifier.meeting"] * 2)
    assert [*results] == [(1, True)] * 2
    assert len([*package.parent.glob("compiled-*")]) == 1


def test_a_process_does_not_wait_for_ever(package):
    rival = (
        "import filelock, verifier.jit.cache as jit; jit._LONGEST_WAIT_SECONDS = 0.1; "
        "Lock, held = filelock.FileLock, []; "
        "filelock.FileLock = lambda path, timeout: held.append(Lock(path).acquire()) or Lock(path, timeout)"
    )
    assert run(package, rival) == (1, True)
    assert run(package) == (1, False)


def test_a_process_that_outlives_an_upgrade_leaves_no_old_code_for_the_new_version(package):
    (package / "upgrade").write_text(CALLEE.format(amount=2))
    assert run(package, "import os; os.replace('verifier/upgrade', 'verifier/callee.py')") == (1, True)
    assert run(package) == (2, True)


def test_a_damaged_file_is_made_again(package):
    run(package)
    [file] = package.parent.rglob("*.kernel")
    file.write_bytes(file.read_bytes()[:4096].ljust(file.stat().st_size, b"\0"))
    assert run(package) == (1, True)
    assert run(package) == (1, False)


def test_no_file_is_loaded_that_is_cut_short_has_a_zeroed_block_or_is_for_another_processor(tmp_path):
    files, compiled = _CheckedFiles(tmp_path, "kernel."), bytes(range(1, 256)) * 20
    files.save("this processor", compiled)
    assert files.load("this processor") == compiled
    whole = (path := files.path("this processor")).read_bytes()
    for start in range(0, len(whole), 64):
        for damaged in whole[:start], (whole[:start] + bytes(64) + whole[start + 64 :])[: len(whole)]:
            path.write_bytes(damaged)
            assert files.load("this processor") is None
    files.path("another processor").write_bytes(whole)
    assert files.load("another processor") is None


def test_code_for_two_processors_shares_a_cache(package):
    generic = "import os; os.environ['NUMBA_CPU_NAME'] = 'generic'"
    assert [run(package), run(package, before_import=generic), run(package)] == [(1, True)] * 2 + [(1, False)]


def test_kernels_run_with_nowhere_to_keep_them(package):
    # Permissions would not stop root, but a file in the folder's place does.
    (package / "__pycache__").touch()
    (package.parent / "cache").touch()
    assert run(package) == (1, True)


NUMBA = "import numba; from numba.core import caching, codegen; "
LATER_NUMBA = NUMBA + "numba.version_info = numba.version_info._replace(short=(9, 0)); "
CHANGES = {
    "no library": NUMBA + "del codegen.JITCodeLibrary",
    "no cache": NUMBA + "numba.core.caching = None",
    "another library": LATER_NUMBA + "codegen.JITCodeLibrary = type('Library', (), {})",
    "another index": LATER_NUMBA + "caching.FunctionCache.save_overload = lambda *_: None",
}
PRIVATE = "from verifier.jit.decorators import USES_PRIVATE_CLASSES; assert USES_PRIVATE_CLASSES is {}"


@pytest.mark.parametrize("change", CHANGES)
def test_plain_njit_stands_in_for_private_classes_that_are_gone_or_changed(package, change):
    assert run(package, PRIVATE.format(False), CHANGES[change]) == (1, True)


def test_plain_njit_keeps_no_code_since_nothing_would_check_it(package):
    assert run(package, before_import=CHANGES["no library"]) == (1, True)
    assert not [*package.parent.rglob("*.nb[ic]")]


def test_a_later_numba_whose_private_classes_work_is_tried_once(package):
    assert run(package, PRIVATE.format(True), LATER_NUMBA) == (1, True)
    assert run(package, PRIVATE.format(True), LATER_NUMBA) == (1, False)


def test_vectors_work_under_plain_njit(package):
    (package / "callee.py").write_text(
        CALLEE.format(amount="int(total(abs(multiply_add(splat(2.0), splat(-3.0), splat(1.0)))))").replace(
            "\nclass", "from verifier.jit.simd import multiply_add, splat, total\n\nclass"
        )
    )
    assert run(package, PRIVATE.format(False), CHANGES["no library"]) == (40, True)
