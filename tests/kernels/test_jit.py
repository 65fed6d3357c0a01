"""The cache of compiled code. It rests on numba's private classes, so each promise is tried in real runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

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


def test_code_is_reused_until_any_of_its_source_changes(tmp_path):
    package, source = tmp_path / "verifier", Path(verifier.__file__).parent
    (package / "kernels").mkdir(parents=True)
    for name in ("__init__.py", "clock.py", "kernels/__init__.py", "kernels/jit.py"):
        shutil.copy(source / name, package / name)
    cache = tmp_path / "cache"
    variables = os.environ | {"NUMBA_CACHE_DIR": str(cache), "NUMBA_DISABLE_JIT": "0"}

    def run():
        command = [sys.executable, "-B", "-c", "from verifier.caller import *; print(entry(Pair(0)))"]
        done = subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=True
        )
        return int(done.stdout), "Compiling" in done.stderr

    (package / "caller.py").write_text(CALLER.format(callee="callee"))
    (package / "callee.py").write_text(CALLEE.format(amount=1))
    assert run() == (1, True)
    assert run() == (1, False)
    (package / "callee.py").write_text(CALLEE.format(amount=2))
    assert run() == (2, True)
    # The old index names a class in a module that is gone.
    (package / "callee.py").rename(package / "moved.py")
    (package / "caller.py").write_text(CALLER.format(callee="moved"))
    assert run() == (2, True)
    assert len([*cache.rglob("*.nbc")]) == 1
