"""For tests that run programs inside bubblewrap."""

import functools
import shutil
import subprocess

import pytest


@functools.cache
def _obstacle():
    """Asked of bubblewrap itself, so that a fault in xflax's command fails the tests and does not skip them."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    trial = ["bwrap", "--unshare-net", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    done = subprocess.run(trial, capture_output=True, text=True)
    return f"bubblewrap cannot make namespaces here: {done.stderr.strip()}" if done.returncode else None


def needs_bubblewrap():
    if reason := _obstacle():
        pytest.skip(reason)
