"""The paper's measures of retrieval against a later day's clicks."""

from collections.abc import Sequence

import numpy as np
import polars as pl


def ranking_metrics(truth: pl.DataFrame, ranked: pl.DataFrame, cutoffs: Sequence[int]) -> dict[str, float]:
    """From `truth` (request, item_id, clicks) and `ranked` (request, item_id, rank).

    Hit rate is the share of all clicks that fell on the top k. nDCG takes a product's clicks as its gain,
    and is the mean over queries.
    """
    clicks = pl.col("clicks")
    met = truth.join(ranked, on=["request", "item_id"], how="left")
    met = met.with_columns(ideal=clicks.rank("ordinal", descending=True).over("request"))

    def gain(rank: str, k: int) -> pl.Expr:
        return (clicks / (pl.col(rank) + 1).log(2)).filter(pl.col(rank) <= k).sum()

    figures = {}
    for k in cutoffs:
        figures[f"hit_rate@{k}"] = met.select(clicks.filter(pl.col("rank") <= k).sum() / clicks.sum()).item()
        each = met.group_by("request").agg(ndcg=gain("rank", k) / gain("ideal", k))
        figures[f"ndcg@{k}"] = each.select(pl.col("ndcg").mean()).item()
    return figures


def auc(clicked: np.ndarray, others: np.ndarray) -> float:
    """The chance that a clicked pair is nearer than another pair, ties counting half."""
    ordered = np.sort(others)
    nearer = np.searchsorted(ordered, clicked, "left") + np.searchsorted(ordered, clicked, "right")
    return float(1 - nearer.mean() / (2 * len(ordered)))
