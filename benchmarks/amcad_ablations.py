"""Ablations of the search model

Table VII of the AMCAD paper: Q2I by the model alone on the last 20% of a log, with one seed. Gaps under about
0.005 in hit rate are within the spread of seeds.
"""

from benchmarks.amcad_logs import HITS, LOGS, NDCG, variant
from benchmarks.measuring import table

VARIANTS = {
    "full": {},
    "− mixed": {"spaces": "U"},
    "− curv": {"spaces": "E"},
    "− fusion": {"fusion": False},
    "− proj": {"edge_spaces": False},
    "− comb": {"attention": False},
    "softmax loss, not in the paper": {"loss": "softmax"},
}


def measure(name):
    runs = [variant(log, **VARIANTS[name]) for log in LOGS]
    return name, *(f"{run[figure]:.4f}" for run in runs for figure in (HITS, NDCG))


if __name__ == "__main__":
    header = [f"{log}: {figure}" for log in LOGS for figure in ("hit rate@5", "nDCG@100")]
    table(["variant", *header], *map(measure, VARIANTS))
