"""The search model at ten million edges

A first `gyrec amcad` under torchrun with two workers, on generated logs of two sizes, cut short after 100
steps and a checkpoint, so without building the indices. Private memory is what Linux calls anonymous: the
rest of the resident memory is libraries and mapped files, which workers share and which the kernel can drop.
Each worker's private memory includes its copy of the feature table. Times are CPU seconds; the median step
includes sampling and the exchange of gradients.
"""

import json
import sys
import tempfile
import threading
import time
from itertools import islice
from pathlib import Path
from unittest.mock import DEFAULT, patch

import numpy as np

from benchmarks.amcad_workers import torchrun
from benchmarks.measuring import table
from gyrec import api
from gyrec.pipeline.search import update
from gyrec.synthetic.marketplace import marketplace
from gyrec.trainer.amcad import training

STEPS = 100


def megabytes(name):
    return int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0]) // 1024


def work(folder):
    figures, train = {"imports": megabytes("RssAnon"), "peak": 0}, training.train

    def watch():
        while not time.sleep(0.02):
            figures["peak"] = max(figures["peak"], megabytes("RssAnon"))

    def briefly(model, course, progress):
        figures["preparing"], steps, times = time.process_time(), train(model, course, progress), []
        for _ in islice(steps, STEPS):
            yield times.append(time.process_time())
        figures.update(
            rank=model.team.rank,
            nodes=len(course.whole.types),
            edges=len(course.whole.links.neighbours) // 2,
            table=model.fetch().vectors.nbytes >> 20,
            step=np.median(np.diff(times)),
            training=megabytes("RssAnon"),
            resident=megabytes("VmRSS"),
        )

    threading.Thread(target=watch, daemon=True).start()
    with (
        patch.object(training, "train", briefly),
        patch.multiple(update, _publish=DEFAULT, CHECKPOINT_SECONDS=1e9),
    ):
        api.amcad(f"{folder}/events.parquet", f"{folder}/store", catalog=f"{folder}/catalog.parquet")
    sys.stdout.write(json.dumps(figures) + "\n")


def measure(sessions):
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in marketplace(sessions // 15, sessions)._asdict().items():
            frame.write_parquet(Path(folder, f"{name}.parquet"))
        return sorted(torchrun(2, "benchmarks.amcad_scale", folder), key=lambda worker: worker["rank"])


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(work(*sys.argv[1:]))
    sizes = [measure(sessions) for sessions in (270_000, 2_300_000)]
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
    print()
    table(
        [
            "edges",
            "worker",
            "private MB after imports",
            "in training",
            "at the peak",
            "resident MB in training",
        ],
        *(
            [f"{w[name]:,}" for name in ("edges", "rank", "imports", "training", "peak", "resident")]
            for workers in sizes
            for w in workers
        ),
    )
