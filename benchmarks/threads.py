"""Two cores against one

Whole commands, from start to exit, held to one core and to two, with `--threads` left to find that out. Best
of two runs. The generated log has four million events of 100,000 users and 50,000 items (Zipf). The graph is
BlogCatalog. Starting, reading and publishing use about one core, which is why a short log gains less. On a
virtual machine, the two-core time of one and the same command can differ by 30% from one minute to the next.
"""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measuring import DATA, command, events, table, zipf

EVENTS = 4_000_000


def measure(name, arguments, store):
    def seconds(count):
        shutil.rmtree(store, ignore_errors=True)
        cores = sorted(os.sched_getaffinity(0))[:count]
        return command(*arguments, preexec_fn=partial(os.sched_setaffinity, 0, cores))[0]

    one, two = np.min([[seconds(1), seconds(2)] for _ in range(2)], axis=0)
    return name, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}x"


def main(folder):
    rng, store = np.random.default_rng(0), folder / "store"
    events(zipf(rng, EVENTS, 100_000), zipf(rng, EVENTS, 50_000)).write_parquet(log := folder / "log.parquet")
    jobs = {
        "`train`, generated": ("train", log, "--store", store),
        "`train`, retail": ("train", DATA / "retail/events.parquet", "--store", store),
        "`embed`": ("embed", DATA / "blogcatalog/edges.parquet", "--out", folder / "nodes.parquet"),
    }
    table(
        ["command", "one core, s", "two cores, s", "ratio"], *(measure(*job, store) for job in jobs.items())
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
