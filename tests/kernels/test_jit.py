"""The cache of compiled code. It rests on numba's private classes, so each promise is tried in real runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import verifier

CALLEE = """
from typing import NamedTuple
from verifier.kernels.jit import routine

class Pair(NamedTuple):
    first: int

@routine
def step(pair):
    return pair.first + {amount}
"""
CALLER = """
from verifier.{callee} import Pair, step
from verifier.kernels.jit import kernel

@kernel
def entry(pair):
    return step(pair)
"""


@pytest.fixture
def package(tmp_path):
    package, source = tmp_path / "verifier", Path(verifier.__file__).parent
    (package / "kernels").mkdir(parents=True)
    for name in ("__init__.py", "clock.py", "kernels/__init__.py", "kernels/jit.py"):
        shutil.copy(source / name, package / name)
    (package / "caller.py").write_text(CALLER.format(callee="callee"))
    (package / "callee.py").write_text(CALLEE.format(amount=1))
    return package


def run(package, after_import="pass"):
    """The kernel's result, and whether it was compiled."""
    cache = str(package.parent / "cache")
    variables = {"NUMBA_CACHE_DIR": cache, "XDG_CACHE_HOME": cache, "NUMBA_DISABLE_JIT": "0"}
    script = f"from verifier.caller import *; {after_import}; print(entry(Pair(0)))"
    done = subprocess.run(
        [sys.executable, "-B", "-c", script],
        cwd=package.parent,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=True,
    )
    return int(done.stdout), "Compiling" in done.stderr


def test_code_is_reused_until_any_of_its_source_changes(package):
    assert run(package) == (1, True)
    assert run(package) == (1, False)
    (package / "callee.py").write_text(CALLEE.format(amount=2))
    assert run(package) == (2, True)
    # The old index names a class in a module that is gone.
    (package / "callee.py").rename(package / "moved.py")
    (package / "caller.py").write_text(CALLER.format(callee="moved"))
    assert run(package) == (2, True)
    assert len([*package.parent.rglob("*.nbc")]) == 1


def test_a_process_that_outlives_an_upgrade_leaves_no_old_code_for_the_new_version(package):
    (package / "upgrade").write_text(CALLEE.format(amount=2))
    assert run(package, "import os; os.replace('verifier/upgrade', 'verifier/callee.py')") == (1, True)
    assert run(package) == (2, True)


def test_files_that_a_power_cut_left_empty_are_made_again(package):
    run(package)
    for file in package.parent.rglob("*.nb[ic]"):
        file.write_bytes(b"")
    assert run(package) == (1, True)
    assert run(package) == (1, False)


def test_kernels_run_with_nowhere_to_keep_them(package):
    # Permissions would not stop root, but a file in the folder's place does.
    (package / "__pycache__").touch()
    (package.parent / "cache").touch()
    assert run(package) == (1, True)
