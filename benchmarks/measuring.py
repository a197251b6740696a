"""What the benchmarks share: generated traffic, timing, and Markdown tables."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

DATA = Path(os.environ.get("GYREC_DATA", "../shared/data"))
"""Folders of public logs and graphs, which are not part of the project."""
GYREC = [sys.executable, "-m", "gyrec.cli"]


def zipf(rng, count, ids):
    """Id n comes up in proportion to 1/n."""
    return (np.exp(rng.random(count) * np.log(ids + 1)) - 1).astype(np.int64)


def events(users, items, start=0):
    """Ten events a second."""
    return pl.DataFrame(
        {
            "user_id": "user-" + pl.Series(users).cast(pl.String),
            "item_id": "item-" + pl.Series(items).cast(pl.String),
            "timestamp": 1_700_000_000_000 + 100 * (start + np.arange(len(users))),
            "label": np.ones(len(users), bool),
        }
    )


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command(*arguments, **options):
    """Run gyrec; return seconds from start to exit, and its peak resident megabytes."""
    # A child's peak starts at its parent's size, so a small process stands in between.
    watcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", watcher, *GYREC, *map(str, arguments)],
        capture_output=True,
        text=True,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - started, int(done.stdout) / 1024


def table(header, *rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
