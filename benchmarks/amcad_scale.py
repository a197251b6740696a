"""The search model at ten million edges

A first `gyrec amcad` under torchrun with two workers, on generated logs, cut short after 40 steps and a
checkpoint, so without building the indices. The second log has the nodes of the first and eight times its
clicks. Private memory is what Linux calls anonymous: the rest of the resident
memory is libraries and mapped files, which workers share and which the kernel can drop. Worker 0 builds the
graph; in training, each worker's private memory includes its copy of the feature table. Times are CPU
seconds; the median step includes sampling and the exchange of gradients.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks.measuring import table
from gyrec import api
from gyrec.models.search import amcad, publishing
from gyrec.synthetic.marketplace import marketplace
from gyrec.trainer.amcad import training

STEPS = 40


def torchrun(folder):
    """What two workers print, which is a line of JSON each."""
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*launch, *loopback, "-m", "benchmarks.amcad_scale", folder]
    printed = subprocess.check_output(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    return list(map(json.loads, printed.splitlines()))


def megabytes(name):
    return int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0]) // 1024


def work(folder):
    figures = {"imports": megabytes("RssAnon"), "peak": 0}
    train, write_dataset = training.train, amcad.write_dataset

    def watch():
        while not time.sleep(0.02):
            figures["peak"] = max(figures["peak"], megabytes("RssAnon"))

    def built(*arguments):
        dataset, figures["building"] = write_dataset(*arguments), figures["peak"]
        return dataset

    def briefly(model, dataset, progress):
        figures["preparing"], steps, times = time.process_time(), train(model, dataset, progress), []
        for _ in islice(steps, STEPS):
            yield times.append(time.process_time())
        figures.update(
            rank=model.group.rank,
            nodes=len(dataset.whole.types),
            edges=len(dataset.whole.adjacency.neighbours) // 2,
            table=model.fetch().vectors.nbytes >> 20,
            step=np.median(np.diff(times)),
            training=megabytes("RssAnon"),
            resident=megabytes("VmRSS"),
        )

    threading.Thread(target=watch, daemon=True).start()
    with (
        patch.object(training, "train", briefly),
        patch.multiple(amcad, write_dataset=built, CHECKPOINT_SECONDS=1e9),
        patch.object(publishing, "publish_index"),
    ):
        api.amcad(f"{folder}/events.parquet", f"{folder}/store", catalog=f"{folder}/catalog.parquet")
    sys.stdout.write(json.dumps(figures) + "\n")


def measure(sessions, copies):
    """Each further copy of the log has visits of its own, and its items shuffled."""
    events, catalog = marketplace(sessions // 15, sessions)
    others = [(pl.col("item_id").shuffle(n), pl.col("session_id") + f"-{n}") for n in range(1, copies)]
    with tempfile.TemporaryDirectory() as folder:
        pl.concat([events, *map(events.with_columns, others)]).write_parquet(Path(folder, "events.parquet"))
        catalog.write_parquet(Path(folder, "catalog.parquet"))
        return sorted(torchrun(folder), key=lambda worker: worker["rank"])


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(work(*sys.argv[1:]))
    sizes = [measure(270_000, 1), measure(270_000, 8)]
    table(
        ["edges", "nodes", "feature table, MB", "reading and building", "a worker's step"],
        *(
            [
                *(f"{w[name]:,}" for name in ("edges", "nodes", "table")),
                f"{w['preparing']:.0f} s",
                f"{1000 * w['step']:.0f} ms",
            ]
            for w, _ in sizes
        ),
    )
    columns = {
        "edges": "edges",
        "nodes": "nodes",
        "rank": "worker",
        "imports": "private MB after imports",
        "building": "most while building",
        "training": "in training",
        "peak": "at the peak",
        "resident": "resident MB in training",
    }
    rows = ([f"{w[name]:,}" if name in w else "" for name in columns] for workers in sizes for w in workers)
    table(columns.values(), *rows)
