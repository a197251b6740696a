"""Node classification

The outside referee's Micro-F1 of logistic regression on `gyrec embed`'s vectors (d 128), over five splits.
The published figures are Table 1 of the spherical paper. The default's walks were chosen on these two graphs.

DeepWalk is gensim's skip-gram with a hierarchical softmax, as in the original, in one pass from a rate of
0.05 over uniform walks that numpy draws. On BlogCatalog that scored far better for its time than gensim's
default of negative sampling. Each graph has a short run and a longer one. gyrec is then given the fewest
`--epochs`, from a ladder of steps of about 1.4, that reach the same score. All times are CPU seconds of a
process on one thread from start to exit, taken beside other work.
"""

import os
import resource
import runpy
import subprocess
import sys
import warnings
from argparse import Namespace
from bisect import bisect_left
from functools import cache

import numpy as np
import polars as pl

from benchmarks.measuring import DATA, GYREC, table

GRAPHS = {"blogcatalog": (0.5, 0.4263, 0.4048), "dblp": (0.05, 0.6032, 0.5754)}
# Walks from each node, their length, and the window.
WALKS = {"blogcatalog": [(10, 40, 5), (20, 40, 10)], "dblp": [(2, 40, 5), (10, 40, 5)]}
EPOCHS = (1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128, 180)


def deepwalk(path, out, count, length, window):
    from gensim.models import Word2Vec

    edges, rng = pl.read_parquet(path, columns=["source", "target"]), np.random.default_rng(0)
    nodes = pl.concat(edges.get_columns()).unique().sort()
    ends = edges.select(pl.all().cast(pl.Enum(nodes)).to_physical()).to_numpy(order="c").ravel()
    neighbours, degrees = ends[np.argsort(ends) ^ 1], np.bincount(ends)
    starts, steps = degrees.cumsum() - degrees, [rng.permutation(len(nodes) * count) % len(nodes)]
    for _ in range(length - 1):
        steps.append(neighbours[starts[steps[-1]] + rng.integers(degrees[steps[-1]])])
    walks = np.stack(steps, 1)
    model = Word2Vec(
        vector_size=128, window=window, min_count=0, sg=1, hs=1, negative=0, alpha=0.05, workers=1
    )
    model.build_vocab_from_freq(dict(enumerate(np.bincount(walks.ravel()).tolist())))
    model.train(map(np.ndarray.tolist, walks), total_examples=len(walks), epochs=1)
    pl.DataFrame({"node_id": nodes[model.wv.index_to_key], "vector": model.wv.vectors}).write_parquet(out)


def cpu_seconds(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
    subprocess.run(list(map(str, command)), check=True, capture_output=True, env=os.environ | one_thread)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def judged(graph, embed):
    """The referee's figures for the vectors that `embed(edges, out)` writes."""
    judge = runpy.run_path(DATA.parent / "referee.py")["nodes"]
    judge.__globals__["gyrec"] = lambda *arguments: embed(arguments[1], arguments[-1])
    return judge(Namespace(data=DATA / graph, train_ratio=GRAPHS[graph][0], extra=()))


@cache
def gyrec(graph, *options):
    return judged(
        graph, lambda edges, out: cpu_seconds(*GYREC, "embed", edges, "--out", out, "--threads", 1, *options)
    )


def cell(run):
    return f"{run['gyrec']:.4f} ± {run['spread']:.4f} in {run['train_seconds']:.1f} s"


def presets(graph):
    ratio, *published = GRAPHS[graph]
    runs = (gyrec(graph, "--preset", preset) for preset in ("default", "paper"))
    return f"{graph} ({ratio:.0%} labelled)", *map(cell, runs), *published


def race(graph, walks):
    peer = judged(graph, lambda *files: cpu_seconds(sys.executable, "-m", "benchmarks.nodes", *files, *walks))
    at = bisect_left(
        EPOCHS, peer["gyrec"], hi=len(EPOCHS) - 1, key=lambda n: gyrec(graph, "--epochs", n)["gyrec"]
    )
    own = gyrec(graph, "--epochs", EPOCHS[at])
    share = (
        f"{own['train_seconds'] / peer['train_seconds']:.2f}"
        if own["gyrec"] >= peer["gyrec"]
        else "not reached"
    )
    return graph, "{} × {}, window {}".format(*walks), cell(peer), EPOCHS[at], cell(own), share


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(deepwalk(*sys.argv[1:3], *map(int, sys.argv[3:])))
    warnings.filterwarnings("ignore", "Label not")  # rare labels are missing from a small training set
    table(["graph", "default", "`--preset paper`", "published", "published DeepWalk"], *map(presets, GRAPHS))
    print()
    table(
        ["graph", "walks", "gensim's DeepWalk", "epochs", "gyrec", "gyrec's share of the time"],
        *(race(graph, walks) for graph in GRAPHS for walks in WALKS[graph]),
    )
