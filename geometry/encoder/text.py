"""Text to words, and words to the pieces that survive a typo."""

import numpy as np
import polars as pl
import scipy.sparse as sp

MAX_CHARACTERS = 256
# Scripts written without spaces: a run of them is one word, and its pieces are one or two characters long.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}ー"
_WORD = rf"[{_UNSPACED}]+|\p{{N}}+|[\p{{L}}\p{{M}}--[{_UNSPACED}]]+"
_PLAIN_LETTERS = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ı": "i", "ς": "σ"}


def normalize(text: pl.Expr) -> pl.Expr:
    """The spelling under which a query is known: no case, accents, wide forms or spare spaces."""
    return (
        text.str.normalize("NFKD")
        .str.to_lowercase()
        .str.replace_all("[\u0300-\u036f]", "")
        .str.replace_many(_PLAIN_LETTERS)
        .str.normalize("NFC")
        .str.replace_all(r"\s+", " ")
        .str.strip_chars()
        .str.slice(0, MAX_CHARACTERS)
    )


def words(texts: pl.Series) -> pl.DataFrame:
    """The distinct words of each text, as `row` and `token`."""
    found = normalize(pl.col("token")).str.replace_all("['’]", "").str.extract_all(_WORD)
    found = found.list.unique(maintain_order=True)
    frame = texts.to_frame("token").lazy().with_row_index("row").with_columns(found)
    return frame.explode("token").drop_nulls().collect()


def pieces(tokens: pl.Series) -> pl.DataFrame:
    """Each word whole and in character n-grams, as `row` and `token`."""
    word = pl.col("token")
    unspaced = word.str.contains(f"^[{_UNSPACED}]")
    marked = tokens.to_frame("token").lazy().with_row_index("row")
    marked = marked.with_columns(
        token=pl.when(unspaced).then(word).otherwise("<" + word + ">"),
        size=pl.when(unspaced).then(1).otherwise(2),
    )
    grams = [
        marked.with_columns(start=pl.int_ranges(word.str.len_chars().cast(pl.Int32) - size + 1))
        .explode("start")
        .drop_nulls()
        .select("row", word.str.slice(pl.col("start"), size))
        for size in (pl.col("size"), pl.col("size") + 1)
    ]
    return pl.concat([marked.select("row", "token"), *grams]).unique(maintain_order=True).collect()


def bags(members: pl.DataFrame, count: int) -> tuple[sp.csr_array, pl.Series]:
    """A `count` × tokens matrix whose rows have length one, and the token of each column."""
    names = members["token"].unique().sort()
    rows, columns = members["row"].to_numpy(), members["token"].cast(pl.Enum(names)).to_physical().to_numpy()
    weights = np.bincount(rows, minlength=count)[rows] ** -0.5
    at = (rows.astype(np.int32), columns.astype(np.int32))
    return sp.csr_array((weights.astype(np.float32), at), shape=(count, len(names))), names


def spell(texts: pl.Series) -> tuple[sp.csr_array, sp.csr_array, pl.Series]:
    """Texts × words, words × pieces, and the pieces. Each distinct word is cut up once."""
    text_words, vocabulary = bags(words(texts), len(texts))
    return text_words, *bags(pieces(vocabulary), len(vocabulary))
