"""Fixed products and the number of subspaces

Table VIII and Figure 8 of the AMCAD paper: Q2I by the model alone on the last 20% of the real search log,
with one seed. The fixed products have no attention.
"""

from benchmarks.amcad_logs import AUC, HITS, NDCG, variant
from benchmarks.measuring import table

PRODUCTS, SUBSPACES = ("HH", "HE", "HS", "EE", "ES", "SS"), (1, 2, 3, 4)


def sweep(dim):
    return dim, *(f"{variant('real', dim=dim, spaces='U' * count)[AUC]:.4f}" for count in SUBSPACES)


if __name__ == "__main__":
    runs = [variant("real", spaces=pair, attention=False) for pair in PRODUCTS]
    table(
        ["product", *map("×".join, PRODUCTS)],
        ["hit rate@5", *(f"{run[HITS]:.4f}" for run in runs)],
        ["nDCG@100", *(f"{run[NDCG]:.4f}" for run in runs)],
    )
    print("\nAUC by the number of subspaces:\n")
    table(["dimensions", *SUBSPACES], *map(sweep, (24, 48, 120)))
