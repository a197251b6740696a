"""A store larger than its memory

Generated events (Zipf over a million users and a million items, d 64) go into a store that has already
learned 400,000, with all else at its default, on all cores. Each figure is for 200,000 more, with the
sequence encoder's rounds and the final commit. *Stalled* is the share of that time in which learning stands
still for a commit: while it waits for the one before, and while changed rows are copied.
"""

import shutil
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.measuring import events, table, zipf
from gyrec.embedstore.cache import SLOT_OVERHEAD, RowCache
from gyrec.embedstore.journal import Journal
from gyrec.embedstore.store import CACHE_SHARE
from gyrec.pipeline.writer import Writer
from gyrec.stream.batch import BATCH_EVENTS, Batch, empty_batch

EARLIER, EVENTS, IDS, DIM = 400_000, 200_000, 1_000_000, 64


@contextmanager
def watching_stalls():
    """Yields a list of the seconds that learning has waited for a commit, or has copied rows for one."""
    stalls = []

    def watched(function):
        def call(*arguments):
            started = time.perf_counter()
            result = function(*arguments)
            stalls.append(time.perf_counter() - started)
            return result

        return call

    with (
        patch.object(Journal, "await_write", watched(Journal.await_write)),
        patch.object(RowCache, "copy", watched(RowCache.copy)),
    ):
        yield stalls


def learn(store, log, memory):
    """Seconds to the end of the last commit, those spent in the others, and the closed store."""
    layer, none = {"model": {"dim": DIM}, "store": {"memory": str(memory)}}, empty_batch().rejects
    with Writer(store, [], layer, follow=False) as writer, watching_stalls() as stalls:
        started = time.perf_counter()
        for part in log.iter_slices(BATCH_EVENTS):
            writer.absorb(Batch(part, none, {}, 0))
        stalled = sum(stalls)
        writer.commit()
        return time.perf_counter() - started, stalled, writer.store


def main(folder):
    rng = np.random.default_rng(0)
    earlier = events(zipf(rng, EARLIER, IDS), zipf(rng, EARLIER, IDS))
    log = events(zipf(rng, EVENTS, IDS), zipf(rng, EVENTS, IDS), EARLIER)
    learn(folder / "warm", earlier, "8GB")

    def again(memory):
        shutil.rmtree(folder / "copy", ignore_errors=True)
        return learn(shutil.copytree(folder / "warm", folder / "copy"), log, memory)

    whole = again("8GB")
    tables = [whole[2].tables[name] for name in ("users", "items")]
    rows = sum(map(len, tables))
    rows_a_byte = sum(1 / (table.stored.dtype.itemsize + SLOT_OVERHEAD) for table in tables)
    tenth = int(rows / 10 / rows_a_byte * 2 / CACHE_SHARE)
    runs = {
        f"all {rows:,} rows (8 GB)": whole,
        "the default (1 GB)": again("1GB"),
        f"a tenth ({tenth >> 20} MB)": again(tenth),
    }
    table(
        ["in RAM", "events/s", "of all in RAM", "stalled"],
        *(
            [name, f"{EVENTS / seconds:,.0f}", f"{whole[0] / seconds:.2f}", f"{stalled / seconds:.1%}"]
            for name, (seconds, stalled, _) in runs.items()
        ),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
