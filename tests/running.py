"""The installed command, run as a user would."""

import json
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

COMMAND = [sys.executable, "-m", "gyrec.cli"]
# A shell starts background jobs with SIGINT ignored, and the commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def gyrec(*arguments, check=True, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def refusal(*arguments, **options):
    """The one line with which a command fails."""
    done = gyrec(*arguments, check=False, **options)
    assert done.returncode == 1
    [line] = [line for line in done.stderr.splitlines() if not line.startswith(("reading", "learning"))]
    return line


def status(store):
    return json.loads(gyrec("status", "--store", store, "--json").stdout)


@contextmanager
def started(*arguments, **options):
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options)
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(*arguments, **options):
    """`run` or `serve` on a free port. Yields the process and a client."""
    with started(*arguments, "--port", 0, **options) as process:
        said = ""
        while not (found := re.search(r"serving on (http://[^\s\"]+)", said)):
            line = process.stderr.readline()
            assert line, said
            said += line
        with httpx.Client(base_url=found[1], timeout=60, trust_env=False) as client:
            yield process, client


def eventually(attempt, seconds=90):
    """The first true result."""
    deadline = time.monotonic() + seconds
    while not (result := attempt()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result
