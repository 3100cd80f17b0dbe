"""Runs the tests of placement, which need a process with two devices."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_placement_on_two_devices():
    tests = Path(__file__).with_name("two_devices.py")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", tests]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
