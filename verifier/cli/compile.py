"""The `compile` command."""

from typing import Annotated

import typer

from verifier.cli import options
from verifier.cli.exits import DONE
from verifier.cli.printing import print_text
from verifier.cli.progress import showing_progress


def compile(
    key: Annotated[
        bool, typer.Option("--key", help="Only print a key under which CI can keep the cache.")
    ] = False,
    jobs: options.Jobs = None,
) -> int:
    """Compile the numerical routines now, so that later runs start at once.

    They go to the folder that NUMBA_CACHE_DIR names, or else beside the package.

    \b
    Example:
      verifier compile --key
    """
    from verifier.budget import Options
    from verifier.compiling import cache_key, compile_kernels

    if key:
        print_text(cache_key())
    else:
        with showing_progress() as progress:
            compile_kernels(Options(jobs=jobs, progress=progress))
        print_text("The kernels are compiled.")
    return DONE
