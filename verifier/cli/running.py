"""Runs a command, and turns however it ends into an exit code."""

import io
import math
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress

from verifier.cli.exits import BAD_INPUT, DONE, INCOMPLETE, INTERNAL_ERROR, Finished
from verifier.cli.process import set_up_process
from verifier.runtime import memory
from verifier.runtime.errors import BadInputError, OutOfTimeError, SolverError
from verifier.runtime.frames import in_one_chunk

_LARGEST_LIBRARY = 128 * memory.MEBIBYTE


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs `verifier`. Only a command that ran to its end can give 1, and a crash never gives 0."""
    try:
        _run(arguments)
    except Finished as finished:
        return finished.code
    except SystemExit as stop:
        # From typer: 0 after --help, 2 after a usage error and 130 after Ctrl-C.
        if stop.code == 130:
            return _fail("interrupted", INCOMPLETE)
        return stop.code if stop.code in (DONE, BAD_INPUT) else INTERNAL_ERROR
    except BadInputError as error:
        return _fail(f"error: {error}", BAD_INPUT)
    except KeyboardInterrupt:
        return _fail("interrupted", INCOMPLETE)
    except MemoryError as error:
        return _fail(memory.reason_for(error), INCOMPLETE)
    except OutOfTimeError as error:
        return _fail(str(error), INCOMPLETE)
    except SolverError as error:
        return _fail(f"a solver failed: {error}", INCOMPLETE)
    except BaseException as error:
        if _is_near_address_limit():
            # Libraries report this as a failed import, a thread that does not start, and so on.
            cause = error.__cause__ or error
            return _fail(f"memory ran out under the limit of `ulimit -v`: {cause!r:.200}", INCOMPLETE)
        return _fail(f"{traceback.format_exc()}internal error: do not rely on this run", INTERNAL_ERROR)
    return INTERNAL_ERROR


def _is_near_address_limit() -> bool:
    try:
        return memory.address_limit() < math.inf and memory.room() < _LARGEST_LIBRARY
    except (ImportError, MemoryError):
        return True


@in_one_chunk
def _run(arguments: Sequence[str] | None) -> None:
    if arguments is None:
        set_up_process()
    memory.spare_address_space()
    # Imported here so that a broken installation is an internal error too.
    from verifier.cli.app import app_for
    from verifier.cli.progress import showing_messages

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with showing_messages():
        app_for(sys.argv[1:] if arguments is None else arguments)(args=arguments, prog_name="verifier")


def _fail(message: str, code: int) -> int:
    with suppress(OSError):
        print(message, file=sys.stderr)
    return code
