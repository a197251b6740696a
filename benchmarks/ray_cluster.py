"""A Ray cluster against one process

Two Ray nodes of one core each on loopback, with two workers and two shards, against one process that is held
to one core. The cluster's figure includes its driver, its shards and Ray's own processes, on the same two
cores. Each learns the first nine tenths of the retail log, and each figure is the median of three runs. Speed
runs from the second batch to the last commit, without start-up. The bytes moved are all that cross loopback
meanwhile. *The driver* is the CPU time of the command's own process, most of which trains the sequence
encoder, and *its thread* is the one that logs and routes the events. Recall@20 is on the next 2% of the log,
with one seed; runs on Ray differ by a few percent. The last row is one run, in which a node is killed with
SIGKILL halfway.

The second table is what that thread spends on reading and logging the same events from each kind of source,
with no model. The topics have eight partitions on a local broker.
"""

import os
import re
import sys
import tempfile
import time
from contextlib import closing, contextmanager, redirect_stdout, suppress
from pathlib import Path

import numpy as np
import polars as pl
from kafka import KafkaAdminClient

from benchmarks.cuts import CUTS, HORIZON, K
from benchmarks.measuring import dataset, table
from gyrec import api
from gyrec.pipeline.writer import Writer
from gyrec.stream.batch import BATCH_EVENTS, Batch, empty_batch
from tests.broker import running_broker
from tests.conftest import Topic
from tests.nodes import two_nodes

ROUNDS = 3


def hold_to(cores):
    """Every thread of this process, since libraries have started theirs already."""
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


@contextmanager
def writing(engine):
    cores = os.sched_getaffinity(0)
    hold_to({min(cores)} if engine == "local" else cores)
    layer = {"compute": {"engine": engine, "threads": 1}}
    with tempfile.TemporaryDirectory() as name, Writer(Path(name), [], layer, follow=False) as writer:
        yield writer
    hold_to(cores)


def meters():
    """Seconds, the CPU seconds of this process and of this thread, and the bytes that crossed loopback."""
    moved = int(re.search(r"\blo: *(\d+)", Path("/proc/net/dev").read_text())[1])
    return np.array([time.perf_counter(), time.process_time(), time.thread_time(), moved])


def learn(writer, log, halfway):
    """The `meters` for an event, from the second batch on: at the first, processes load their kernels."""
    for done in range(0, len(log), BATCH_EVENTS):
        part = log.slice(done, BATCH_EVENTS)
        writer.absorb(Batch(part, empty_batch().rejects, {}, len(log) - done - len(part)))
        if done == 0:
            writer.commit()
            before = meters()
        elif halfway and done == len(log) // 2 // BATCH_EVENTS * BATCH_EVENTS:
            halfway()
    for _ in writer.consume():  # the encoder's last round
        pass
    writer.commit()
    return (meters() - before) / (len(log) - BATCH_EVENTS)


def recall(store, past, future):
    new = future.join(past, "user_id", how="semi").join(past, ["user_id", "item_id"], how="anti")
    wanted = new.group_by("user_id").agg(wanted=pl.col("item_id").unique())
    api.publish(store, force=True)
    with api.Recommender(store) as recommender:
        given = recommender.recommend(wanted["user_id"], K).group_by("user_id").agg("item_id")
    hits = pl.col("wanted").list.set_intersection("item_id").list.len()
    return wanted.join(given, "user_id").select(hits / pl.col("wanted").list.len().clip(0, K)).mean().item()


def measure(log, engine, halfway=None):
    """The `meters` for an event, and the recall."""
    start, end = (log["timestamp"][int(len(log) * share)] for share in (CUTS[-1], CUTS[-1] + HORIZON))
    past = log.filter(pl.col("timestamp") < start)
    with writing(engine) as writer:
        costs, store = learn(writer, past, halfway), writer.store.path
        assert api.status(store).events_learned == len(past)
        return *costs, recall(store, past, log[len(past) :].filter(pl.col("timestamp") < end))


def median_run(log, engine):
    return np.median([measure(log, engine) for _ in range(ROUNDS)], axis=0)


def reading_cost(source):
    """This thread's CPU seconds for an event."""
    with (
        tempfile.TemporaryDirectory() as name,
        Writer(Path(name), [str(source)], {}, follow=False, models=()) as writer,
    ):
        started = time.thread_time()
        for _ in writer.consume():
            pass
        return (time.thread_time() - started) / writer.log.end


def compare_sources(log, folder, broker):
    with closing(KafkaAdminClient(bootstrap_servers=broker)) as admin:
        events, pairs = (Topic(broker, admin, 8) for _ in range(2))
    events.produce(zip(log["user_id"], log.write_ndjson().encode().splitlines(), strict=True))
    api.pairs(events.url, pairs.url, to_end=True)
    log.write_parquet(parquet := folder / "events.parquet")
    log.write_csv(csv := folder / "events.csv")
    reading_cost(parquet)  # it imports the readers
    sources = {"Parquet": parquet, "CSV": csv, "a topic of JSON": events.url, "its pairs topic": pairs.url}
    rows = ([name, f"{1e6 * reading_cost(source):.1f}"] for name, source in sources.items())
    table(["source", "µs an event"], *rows)


def compare_engines(log):
    log = log.select("user_id", "item_id", pl.col("timestamp").dt.epoch("ms"), pl.col("label") == 1)
    alone, *_, found = median_run(log, "local")
    rows = [["one process", f"{found:.4f}", f"{1 / alone:,.0f}", "1.00x", "", "", ""]]
    with redirect_stdout(sys.stderr), two_nodes() as nodes:  # Ray prints the logs of a killed node
        runs = {
            "two nodes": median_run(log, "ray"),
            "two nodes, one killed": measure(log, "ray", nodes.kill_one),
        }
    for name, (seconds, driver, thread, moved, found) in runs.items():
        costs = [f"{alone / seconds / 2:.2f}x", f"{moved:,.0f}", f"{1e6 * driver:.1f}", f"{1e6 * thread:.1f}"]
        rows.append([name, f"{found:.4f}", f"{1 / seconds:,.0f}", *costs])
    costs = ["per core", "bytes moved an event", "the driver, µs an event", "its thread"]
    table(["", "recall@20", "events/s", *costs], *rows)


def main():
    log = pl.read_parquet(dataset("retail") / "events.parquet")
    compare_engines(log)
    with running_broker() as broker, tempfile.TemporaryDirectory() as name:
        compare_sources(log.select("user_id", "item_id", "timestamp"), Path(name), broker)


if __name__ == "__main__":
    main()
