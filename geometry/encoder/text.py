"""Texts as bags of words, and words as bags of the pieces that survive a typo."""

from __future__ import annotations

import numpy as np
import polars as pl
import scipy

from ...text.words import UNSPACED_START, normalize_all, split_all


def normalize(text: pl.Expr) -> pl.Expr:
    """`text.words.normalize`, as an expression."""
    return text.map_batches(normalize_all, pl.String, is_elementwise=True)


def words(texts: pl.Series) -> pl.DataFrame:
    """The distinct words of each text, as `row` and `token`."""
    found = split_all(texts).str.split(" ").list.unique(maintain_order=True)
    return found.to_frame("token").with_row_index("row").explode("token").filter(pl.col("token") != "")


def pieces(tokens: pl.Series) -> pl.DataFrame:
    """Each word whole and in character n-grams, as `row` and `token`. Unspaced scripts come in pieces."""
    word = pl.col("token")
    numbered = tokens.to_frame("token").lazy().with_row_index("row")
    unspaced = word.str.contains(UNSPACED_START)
    marked = numbered.filter(~unspaced).with_columns(token="<" + word + ">")
    grams = [
        marked.with_columns(start=pl.int_ranges(word.str.len_chars().cast(pl.Int32) - size + 1))
        .explode("start")
        .drop_nulls()
        .select("row", word.str.slice(pl.col("start"), size))
        for size in (2, 3)
    ]
    return pl.concat([numbered.filter(unspaced), marked, *grams]).unique(maintain_order=True).collect()


def bags(members: pl.DataFrame, count: int) -> tuple[scipy.sparse.csr_array, pl.Series]:
    """A `count` × tokens matrix whose rows have length one, and the token of each column."""
    names = members["token"].unique().sort()
    rows = members["row"].to_numpy()
    columns = members["token"].cast(pl.Enum(names)).to_physical().to_numpy()
    weights = np.bincount(rows, minlength=count)[rows] ** -0.5
    at = (rows.astype(np.int32), columns.astype(np.int32))
    return scipy.sparse.csr_array((weights.astype(np.float32), at), shape=(count, len(names))), names


def spell(texts: pl.Series) -> tuple[scipy.sparse.csr_array, scipy.sparse.csr_array, pl.Series]:
    """Texts × words, words × pieces, and the pieces. Each distinct word is cut up once."""
    text_words, vocabulary = bags(words(texts), len(texts))
    return text_words, *bags(pieces(vocabulary), len(vocabulary))
