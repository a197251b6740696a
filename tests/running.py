"""The installed command, run as a user would."""

import json
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx

COMMAND = [sys.executable, "-m", "gyrec.cli"]
PATIENCE_SECONDS = 120
HELD = """
import select, sys
from gyrec.cli import main
from gyrec.pipeline.writer import Writer

def absorb(self, batch, absorb=Writer.absorb):
    while not (batch.remaining or select.select([sys.stdin], [], [], 0.05)[0]):
        pass
    absorb(self, batch)

Writer.absorb = absorb
main()
"""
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
def started(*arguments, held=False, **options):
    """If `held`, it learns its last batch only once its standard input is closed, so it cannot end first."""
    command = [*([sys.executable, "-c", HELD] if held else COMMAND), *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    ) as process:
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
        with client_of(found[1]) as client:
            yield process, client


def client_of(url):
    """It waits for kernels to be compiled. Threads must not share it: one may close another's connection."""
    return httpx.Client(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False)


def eventually(attempt, despite=()):
    """The first true result. The errors of `despite` count as not yet."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(despite):
            if result := attempt():
                return result
        time.sleep(0.05)
    raise AssertionError("it never happened")
