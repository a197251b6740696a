"""Node classification

The outside referee's Micro-F1 of logistic regression on `gyrec embed`'s vectors (d 128), over five
splits, with the seconds from start to exit. The published figures are Table 1 of the spherical paper. The
default's walks were chosen on these two graphs.
"""

from benchmarks.measuring import DATA, table
from benchmarks.recall import referee


def measure(name, ratio, published, deepwalk):
    runs = [
        referee("nodes", DATA / name, "--train-ratio", ratio, "--", "--preset", p)
        for p in ("default", "paper")
    ]
    cells = (f"{run['gyrec']:.4f} ± {run['spread']:.4f} in {run['train_seconds']:.0f} s" for run in runs)
    return f"{name} ({ratio:.0%} labelled)", *cells, published, deepwalk


if __name__ == "__main__":
    table(
        ["graph", "default", "`--preset paper`", "published", "published DeepWalk"],
        measure("blogcatalog", 0.5, 0.4263, 0.4048),
        measure("dblp", 0.05, 0.6032, 0.5754),
    )
