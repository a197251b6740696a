"""The heterogeneous graph of queries, items and ads."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
import scipy

from ...config.amcad import AmcadSettings
from ...geometry.encoder import features, text
from ...geometry.encoder.network import AD, ITEM, QUERY, TYPES
from ...stream.spill import Spool, group_frames
from . import affinity
from .clicks import decay
from .matrices import Entries, mapped_matrix, spans

KINDS = 4
"""The number of kinds of edge."""
CLICK, CO_CLICK, SEMANTIC, CO_BID = range(KINDS)
CATALOG_COLUMNS = ("title", "category", "brand", "shop", "kind", "bid_words")


@dataclass(frozen=True)
class Graph:
    """The nodes and edges of the graph. What belongs to a node is in RAM, and the edges are mapped files."""

    folder: Path
    """Where the files of edges are made."""
    nodes: pl.DataFrame
    """Queries, items, then ads: `node`, `type`, `text`, `seen`, `clicked` and catalog columns."""
    bounds: np.ndarray
    """Where each type's nodes start, and where the last end."""
    categories: np.ndarray
    """A number for each node's leaf category, or -1."""
    features: features.Features
    clicks: scipy.sparse.csr_array
    """Decayed counts, from queries to products."""
    fresh: scipy.sparse.csr_array
    """The clicks and co-clicks that no model has learned yet."""
    unmet: scipy.sparse.csr_array
    """The clicks whose query and product no model has learned as a pair."""
    others: dict[int, scipy.sparse.csr_array]
    """The other kinds of edge, each in one direction. Co-clicks of queries follow from `clicks`."""


def build_graph(
    edges: Iterable[pl.DataFrame], catalog: pl.DataFrame, now: int, settings: AmcadSettings, folder: Path
) -> Graph:
    """The graph of the behavioural `edges` and the `catalog`, with weights decayed to the time `now`.

    The pieces of `edges` have `clicks.EDGE_SCHEMA`, and are read twice. Files are made under `folder`.
    """
    rng = np.random.default_rng(settings.seed)
    nodes = _nodes(edges, catalog, now, folder)
    shape = (len(nodes), len(nodes))
    bounds = np.searchsorted(nodes["type"].to_numpy(), np.arange(TYPES + 1))
    ends = pl.col("source", "target").cast(pl.Enum(nodes["node"])).to_physical()
    weights = pl.col("weight", "fresh") * decay(now, settings)
    numbered = Spool((piece.select(ends, weights) for piece in edges), folder)

    def matrix(wanted: pl.Expr, weight: str = "weight") -> scipy.sparse.csr_array:
        pieces = (piece.filter(wanted).select("source", "target", weight) for piece in numbered)
        return mapped_matrix(map(Entries.of, pieces), shape, folder)

    searched = pl.col("source") < bounds[ITEM]
    fresh = pl.col("fresh")
    clicks = matrix(searched)
    queries = nodes["text"][: int(bounds[ITEM])]
    bids = features.keywords(nodes).filter(pl.col("row") >= bounds[AD])
    others = {
        CO_CLICK: matrix(~searched),
        SEMANTIC: mapped_matrix(affinity.semantic_edges(queries, settings.jaccard, rng), shape, folder),
        CO_BID: mapped_matrix([affinity.co_bid_edges(bids, rng)], shape, folder),
    }
    predicted = pl.concat(
        features.predict_categories(clicks[span], nodes["category"]) for span in spans(clicks)
    )
    nodes = nodes.with_columns(pl.col("category").fill_null(predicted))
    categories = nodes["category"].rank("dense").fill_null(0).to_numpy().astype(np.int32) - 1
    return Graph(
        folder=folder,
        nodes=nodes,
        bounds=bounds,
        categories=categories,
        features=features.describe(nodes),
        clicks=clicks,
        fresh=matrix(fresh > 0, "fresh"),
        unmet=matrix(searched & (fresh > 0.999 * pl.col("weight"))),
        others=others,
    )


def _nodes(edges: Iterable[pl.DataFrame], catalog: pl.DataFrame, now: int, folder: Path) -> pl.DataFrame:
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
    latest = pl.col("seen", "clicked").max()
    pieces = (piece.with_columns(clicked=True) for piece in edges)
    ends = (piece.group_by(node=end).agg(latest) for piece in pieces for end in ("source", "target"))
    unused = listed.select(node, seen=pl.lit(now, pl.Int64), clicked=False)
    uses = group_frames(chain(ends, [unused]), "node", folder)
    names = pl.concat([unused.clear(), *(piece.group_by(node).agg(latest) for piece in uses)])
    return (
        names.join(listed, on="node", how="left")
        .with_columns(
            type=node.str.head(1).replace_strict({"q": QUERY, "i": ITEM, "a": AD}, return_dtype=pl.Int8)
        )
        .with_columns(text=pl.when(pl.col("type") == QUERY).then(node.str.slice(2)).otherwise("title"))
        .drop("title")
        .sort("type", "node")
    )
