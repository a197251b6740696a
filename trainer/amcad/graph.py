"""The heterogeneous graph of queries, items and ads."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...config.amcad import AmcadSettings
from ...geometry.encoder import features, text
from ...geometry.encoder.network import AD, ITEM, QUERY
from . import affinity
from .clicks import decay

CLICK, CO_CLICK, SEMANTIC, CO_BID = range(4)
CATALOG_COLUMNS = ("title", "category", "brand", "shop", "kind", "bid_words")


@dataclass(frozen=True)
class Graph:
    nodes: pl.DataFrame
    """`node`, `type`, `text`, `seen`, `people` and the catalog's columns: queries, then items, then ads."""
    bounds: np.ndarray
    """Where each type's nodes start, and where the last end."""
    categories: np.ndarray
    """A number for each node's leaf category, or -1."""
    features: features.Features
    clicks: sp.csr_array
    """Decayed counts, from queries to products."""
    fresh: sp.csr_array
    """The clicks and co-clicks that no model has learned yet."""
    others: dict[int, sp.csr_array]
    """The other kinds of edge, each in one direction. Co-clicks of queries follow from `clicks`."""


def build_graph(edges: pl.DataFrame, catalog: pl.DataFrame, now: int, settings: AmcadSettings) -> Graph:
    rng = np.random.default_rng(settings.seed)
    nodes = _nodes(edges, catalog, now)
    count, bounds = len(nodes), np.searchsorted(nodes["type"].to_numpy(), np.arange(4))

    def matrix(source: np.ndarray, target: np.ndarray, weight: np.ndarray) -> sp.csr_array:
        return sp.csr_array((weight, (source.astype(np.int32), target.astype(np.int32))), (count, count))

    numbered = edges.select(
        pl.col("source", "target").cast(pl.Enum(nodes["node"])).to_physical(),
        pl.col("weight", "fresh") * decay(now, settings),
    )
    source, target, weight, fresh = (column.to_numpy() for column in numbered)
    searched = source < bounds[ITEM]
    clicks = matrix(source[searched], target[searched], weight[searched])
    words, pieces, _ = text.spell(nodes["text"][: int(bounds[ITEM])])
    bids = features.keywords(nodes).filter(pl.col("row") >= bounds[AD])
    others = {
        CO_CLICK: matrix(source[~searched], target[~searched], weight[~searched]),
        SEMANTIC: matrix(*affinity.semantic_edges(words @ pieces, settings.jaccard, rng)),
        CO_BID: matrix(*affinity.co_bid_edges(bids, rng)),
    }
    predicted = features.predict_categories(clicks, nodes["category"])
    nodes = nodes.with_columns(pl.col("category").fill_null(predicted))
    categories = nodes["category"].rank("dense").fill_null(0).to_numpy().astype(np.int32) - 1
    described = features.describe(nodes)
    unlearned = matrix(source[fresh > 0], target[fresh > 0], fresh[fresh > 0])
    return Graph(nodes, bounds, categories, described, clicks, unlearned, others)


def _nodes(edges: pl.DataFrame, catalog: pl.DataFrame, now: int) -> pl.DataFrame:
    """Everything in the catalog, and everything clicked or typed."""
    node = pl.col("node")
    absent = [pl.lit(None, pl.String).alias(name) for name in CATALOG_COLUMNS if name not in catalog]
    listed = catalog.with_columns(absent).select(
        "title",
        "brand",
        "shop",
        "bid_words",
        category=text.normalize(pl.col("category")).replace("", None),
        node=pl.when(pl.col("kind") == "ad").then(pl.lit("a:")).otherwise(pl.lit("i:")) + pl.col("item_id"),
    )
    ends = (edges.group_by(node=end).agg(pl.col("seen", "people").max()) for end in ("source", "target"))
    uses = [end.select("seen", "people", node.cast(pl.String)) for end in ends]
    uses.append(listed.select(seen=pl.lit(now, pl.Int64), people=pl.lit(0, pl.UInt32), node=node))
    names = pl.concat(uses).group_by("node").agg(pl.col("seen", "people").max())
    return (
        names.join(listed, on="node", how="left")
        .with_columns(
            type=node.str.head(1).replace_strict({"q": QUERY, "i": ITEM, "a": AD}, return_dtype=pl.Int8)
        )
        .with_columns(text=pl.when(pl.col("type") == QUERY).then(node.str.slice(2)).otherwise("title"))
        .drop("title")
        .sort("type", "node")
    )
