"""A node's input to the encoder: the features of Table IV, as weighted bags."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl
import scipy

from ...text.words import KEYWORD
from . import text
from .categories import levels_in, paths_in

_LABEL_WEIGHT = 0.25  # of an id, category, brand or shop, beside the terms' 1
_BID_WEIGHT = 0.5


class Features(NamedTuple):
    """A node is a bag of tokens and a token a bag of features, so a word's pieces are summed only once."""

    tokens: scipy.sparse.csr_array
    """Nodes × tokens. The first tokens are the nodes' own ids, in their order."""
    parts: scipy.sparse.csr_array
    """Tokens × features."""
    names: pl.Series
    """Each feature's key in the store."""


def keywords(nodes: pl.DataFrame) -> pl.DataFrame:
    """Each node's distinct bid words, as `row` and `token`."""
    listed = nodes.select(token=pl.col("bid_words").str.extract_all(KEYWORD)).with_row_index("row")
    spelled = listed.explode("token").with_columns(text.normalize(pl.col("token")))
    return spelled.filter(pl.col("token") != "").unique(maintain_order=True)


def _ancestors(nodes: pl.DataFrame) -> pl.DataFrame:
    """Each node's category and those above it, as `row` and `token`: "a/b" belongs to "a" as well."""
    distinct = nodes.select(pl.col("category").drop_nulls().unique())
    paths = distinct.with_columns(path=paths_in(pl.col("category"))).explode("path")
    path = levels_in(pl.col("path"))
    levels = paths.with_columns(path=path, depth=pl.int_ranges(path.list.len())).explode("depth")
    levels = levels.select(
        "category", token=pl.col("path").list.head(pl.col("depth").fill_null(0) + 1).list.join("/")
    ).unique(maintain_order=True)
    return nodes.select("category").with_row_index("row").join(levels, "category", maintain_order="left")


def describe(nodes: pl.DataFrame) -> Features:
    """The features of `nodes`, from their `node`, `text`, `category`, `brand`, `shop` and `bid_words`.

    Any of those may be null.
    """
    count = len(nodes)
    labels = {"c": _ancestors(nodes)} | {
        name[0]: nodes.select(token=text.normalize(pl.col(name))).with_row_index("row")
        for name in ("brand", "shop")
    }
    bags = [scipy.sparse.eye_array(count, dtype=np.float32)]
    names = [nodes["node"]]
    for prefix, members in labels.items():
        bag, tokens = text.bags(members.filter(pl.col("token") != ""), count)
        bags.append(bag)
        names.append(f"{prefix}:" + tokens)
    words, pieces, terms = text.spell(pl.concat([nodes["text"], nodes["bid_words"]]))
    plain = _LABEL_WEIGHT * scipy.sparse.hstack(bags)
    return Features(
        scipy.sparse.hstack([plain, words[:count] + _BID_WEIGHT * words[count:]], "csr", np.float32),
        scipy.sparse.block_diag([scipy.sparse.eye_array(plain.shape[1]), pieces], "csr", np.float32),
        pl.concat([*names, "t:" + terms]),
    )


def term_names(texts: pl.Series) -> pl.Series:
    """The names of the features that the words of these texts have."""
    return "t:" + text.pieces(text.words(texts)["token"].unique())["token"].unique()


def predict_categories(votes: scipy.sparse.csr_array, categories: pl.Series) -> pl.Series:
    """For each row of `votes`, the category that holds most of its weight, if one holds over half."""
    entries = votes.tocoo()
    weighted = pl.DataFrame(
        {"row": entries.row, "category": categories.gather(entries.col), "weight": entries.data}
    )
    totals = weighted.drop_nulls().group_by("row", "category").agg(pl.col("weight").sum())
    winners = totals.filter(pl.col("weight") > 0.501 * pl.col("weight").sum().over("row"))
    return categories.clear(votes.shape[0]).scatter(winners["row"], winners["category"])
