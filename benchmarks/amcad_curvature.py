"""Mixed curvature against Euclidean

Q2I by the search model alone on the last 20% of a log, after training on the rest: mean ± standard deviation
of five seeds. Both have two subspaces and the same settings, which were chosen with the mixed model. The
generated log is `synthetic/marketplace.py`: 1,980 items, 396 ads and 30,000 sessions.
"""

from itertools import product

from benchmarks.amcad_logs import AUC, HITS, LOGS, NDCG, spread, variant
from benchmarks.measuring import table

SPACES = {"mixed": "UU", "Euclidean": "EE"}


def measure(log, dim, space):
    runs = [variant(log, dim=dim, spaces=SPACES[space], seed=seed) for seed in range(5)]
    return log, dim, space, *(spread(runs, figure) for figure in (HITS, NDCG, AUC))


if __name__ == "__main__":
    table(
        ["log", "dimensions", "space", "hit rate@5", "nDCG@100", "AUC"],
        *(measure(*case) for case in product(LOGS, (120, 16), SPACES)),
    )
