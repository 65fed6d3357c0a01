"""The command line: arguments, progress and printing."""

from verifier.cli.exits import main

__all__ = ["main"]
