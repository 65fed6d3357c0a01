"""Opens a page in headless Chromium."""

import os
import shutil
import subprocess

import pytest


def opened(path):
    """The document after its scripts have run. The console must stay empty."""
    browser = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom enable-logging=stderr window-size=1200,800"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    words = [*(f"--{flag}" for flag in flags.split()), f"--user-data-dir={path.parent / 'profile'}"]
    run = subprocess.run([browser, *words, path.as_uri()], capture_output=True, encoding="utf-8", timeout=120)
    assert [line for line in run.stderr.splitlines() if "CONSOLE" in line] == []
    return run.stdout
