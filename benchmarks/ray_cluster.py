"""A Ray cluster against one process

Two Ray nodes of one core each on loopback, with two workers and two shards, against one process that is held
to one core. The cluster's figure includes its driver, its shards and Ray's own processes, on the same two
cores. Speed runs from the first batch to the last commit, without start-up, and is the best of the runs. The
generated log has a million events of 200,000 users and 100,000 items (Zipf). Recall@20 is on the retail log,
at the four cuts of the recall benchmark, as the mean of three seeds with their range. In the last row, a node
is killed with SIGKILL halfway through the log.
"""

import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measuring import DATA, events, table, zipf
from gyrec import api
from gyrec.pipeline.writer import Writer
from gyrec.stream.batch import BATCH_EVENTS, Batch, empty_batch
from tests.nodes import two_nodes

CUTS, HORIZON, K = (0.6, 0.7, 0.8, 0.9), 0.02, 20


@contextmanager
def writing(engine, seed, memory="1GB"):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)} if engine == "local" else cores)
    layer = {
        "model": {"seed": seed},
        "compute": {"engine": engine, "threads": 1},
        "store": {"memory": memory},
    }
    with tempfile.TemporaryDirectory() as name, Writer(Path(name), [], layer, follow=False) as writer:
        yield writer
    os.sched_setaffinity(0, cores)


def learn(writer, log):
    started = time.perf_counter()
    for part in log.iter_slices(BATCH_EVENTS):
        writer.absorb(Batch(part, empty_batch().rejects, {}, 0))
    writer.commit()
    return time.perf_counter() - started


def recall(store, past, future):
    new = future.join(past, "user_id", how="semi").join(past, ["user_id", "item_id"], how="anti")
    wanted = new.group_by("user_id").agg(wanted=pl.col("item_id").unique())
    api.publish(store, force=True)
    with api.Recommender(store) as recommender:
        given = recommender.recommend(wanted["user_id"], K).group_by("user_id").agg("item_id")
    hits = pl.col("wanted").list.set_intersection("item_id").list.len()
    return wanted.join(given, "user_id").select(hits / pl.col("wanted").list.len().clip(0, K)).mean().item()


def on_retail(log, engine, seed, mishap=None):
    """Recall, and events a second."""
    recalls, done, seconds = [], 0, 0
    with writing(engine, seed) as writer:
        for cut in CUTS:
            start, end = (log["timestamp"][int(len(log) * share)] for share in (cut, cut + HORIZON))
            past = log.filter(pl.col("timestamp") < start)
            if mishap and not done:
                for part in past[: (done := len(log) // 2)].iter_slices(BATCH_EVENTS):
                    writer.absorb(Batch(part, empty_batch().rejects, {}, 0))
                mishap()
            seconds, done = seconds + learn(writer, past[done:]), len(past)
            recalls.append(recall(writer.store.path, past, log[done:].filter(pl.col("timestamp") < end)))
        assert api.status(writer.store.path).events_learned == done
    return np.mean(recalls), done / seconds


def on_generated(engine):
    rng = np.random.default_rng(0)
    log = events(zipf(rng, 10**6, 200_000), zipf(rng, 10**6, 100_000))
    with writing(engine, 0) as writer:
        return len(log) / learn(writer, log)


def main():
    log = pl.read_parquet(DATA / "retail/events.parquet")
    log = log.select("user_id", "item_id", pl.col("timestamp").dt.epoch("ms"), pl.col("label") == 1)
    runs = {"one process": [on_retail(log, "local", seed) for seed in range(3)]}
    alone = on_generated("local")
    with two_nodes() as nodes:
        runs["two nodes"] = [on_retail(log, "ray", seed) for seed in range(3)]
        spread = on_generated("ray")
        runs["two nodes, one killed"] = killed = []
        for seed in range(3):
            killed.append(on_retail(log, "ray", seed, nodes.kill_one))
            nodes.add()
    recalls, speeds = ({name: np.array(own)[:, n] for name, own in runs.items()} for n in (0, 1))
    base = recalls["one process"].mean()
    table(
        ["", "recall@20", "range", "against one process"],
        *(
            [name, f"{r.mean():.4f}", f"{r.min():.4f} to {r.max():.4f}", f"{r.mean() / base - 1:+.1%}"]
            for name, r in recalls.items()
        ),
    )
    print()
    pairs = {"retail": (speeds["one process"].max(), speeds["two nodes"].max()), "generated": (alone, spread)}
    table(
        ["log", "one process, events/s", "two nodes, events/s", "per core"],
        *(
            [name, f"{one:,.0f}", f"{two:,.0f}", f"{two / 2 / one:.2f}x"]
            for name, (one, two) in pairs.items()
        ),
    )


if __name__ == "__main__":
    main()
