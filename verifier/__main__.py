"""Runs the command line as `python -m verifier`."""

from verifier.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
