"""Two cores against one

Processes that are held to one core and to two, with `--threads` left to find that out. They take turns, and
each figure is the median of three runs. *Learning* runs from the first batch to the last. The whole run, from
start to exit, adds starting, reading and publishing, which use about one core. The other columns are shares
of learning's CPU time on two cores, and bound the gain from more. *Serial* is what the reading thread does
not share with others. Beside it, each ranker trains on one thread, and the sequence encoder on at most four.
The generated log has 600,000 events of 100,000 users and 50,000 items (Zipf). The graph is BlogCatalog.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measuring import dataset, events, table, zipf

EVENTS, ROUNDS = 600_000, 3


def measure(function, *arguments):
    """Prints the seconds of learning, and the shares of the reading thread, the rankers and the encoder."""
    from gyrec import api
    from gyrec.arrays.threads import ThreadPool
    from gyrec.ranking.ranker import Ranker
    from gyrec.trainer.sequence import fitting

    def watch(owner, name, only_reader=False):
        """The CPU seconds of each call."""
        calls, work = [], getattr(owner, name)

        def watched(*arguments):
            started = time.thread_time()
            result = work(*arguments)
            if not only_reader or threading.current_thread() is threading.main_thread():
                calls.append(time.thread_time() - started)
            return result

        setattr(owner, name, watched)
        return calls

    def progress(stage, done, total):
        if done:
            serial = time.thread_time() - sum(shared)
            marks.append([time.perf_counter(), time.process_time(), serial, sum(rankers), sum(encoder)])

    marks = []
    shared = watch(ThreadPool, "run", only_reader=True)
    rankers, encoder = watch(Ranker, "learn"), watch(fitting, "_work")
    getattr(api, function)(*arguments, progress=progress)
    seconds, of_all, *parts = np.subtract(marks[-1], marks[0])
    print(seconds, *(part / of_all for part in parts))


def on_cores(cores, function, source):
    """Seconds of learning and of the whole run, and the shares."""
    hold = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores])
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, "-m", "benchmarks.threads", function, source]
        started = time.perf_counter()
        said = subprocess.check_output(command + [store] * (function == "train"), preexec_fn=hold)
        whole = time.perf_counter() - started
    learning, *shares = map(float, said.split())
    return learning, whole, *shares


def row(name, call):
    one, two = np.median([[on_cores(cores, *call) for cores in (1, 2)] for _ in range(ROUNDS)], axis=0)
    gains = (f"{a:.1f} s to {b:.1f} s, {a / b:.2f}x" for a, b in zip(one[:2], two[:2], strict=True))
    return name, *gains, *(f"{share:.0%}" if share else "" for share in two[2:])


def main(log):
    rng = np.random.default_rng(0)
    events(zipf(rng, EVENTS, 100_000), zipf(rng, EVENTS, 50_000)).write_parquet(log)
    calls = {
        "`train`, generated": ("train", log),
        "`train`, retail": ("train", dataset("retail") / "events.parquet"),
        "`embed`": ("embed", dataset("blogcatalog") / "edges.parquet"),
    }
    table(
        ["", "learning", "whole run", "serial", "rankers", "encoder"], *(row(*each) for each in calls.items())
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as name:
            main(Path(name) / "log.parquet")
