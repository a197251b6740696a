"""Derived edges: between queries that read alike or led to the same product, and ads that bid alike.

None of them is found by comparing all pairs.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl
import scipy

from ...arrays.compiling import jit
from ...geometry.encoder import text
from ...stream import spill
from .matrices import Entries, spans

_BANDS = 16  # of two hashes each: a pair with Jaccard 0.5 shares a band 99 times in 100
_WINDOW = 4  # in a large group, a member meets only this many of the others


def _pairs_within_groups(groups: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each member, paired with the next few of its group. `groups` is sorted."""
    steps = [(np.flatnonzero(groups[:-step] == groups[step:]), step) for step in range(1, _WINDOW + 1)]
    return (
        np.concatenate([members[at] for at, _ in steps]),
        np.concatenate([members[at + step] for at, step in steps]),
    )


@jit(nogil=True)
def _jaccard(
    starts: np.ndarray, terms: np.ndarray, count: int, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """The Jaccard similarity of each pair of rows `left` and `right` of a CSR matrix of `count` terms."""
    overlap = np.empty(len(left), np.float32)
    holder = np.full(count, -1)
    for pair, (a, b) in enumerate(zip(left, right)):  # noqa: B905
        if pair == 0 or a != left[pair - 1]:
            for term in terms[starts[a] : starts[a + 1]]:
                holder[term] = a
        shared = 0
        for term in terms[starts[b] : starts[b + 1]]:
            shared += holder[term] == a
        overlap[pair] = shared / (starts[a + 1] - starts[a] + starts[b + 1] - starts[b] - shared)
    return overlap


@jit(nogil=True)
def _min_hashes(starts: np.ndarray, terms: np.ndarray, rows: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """For each column of `hashes` and each of `rows`, the smallest hash of the row's terms."""
    least = np.full((hashes.shape[1], len(rows)), 2**31)
    for at, row in enumerate(rows):
        for term in terms[starts[row] : starts[row + 1]]:
            for h in range(len(least)):
                least[h, at] = min(least[h, at], hashes[term, h])
    return least


def semantic_edges(texts: pl.Series, threshold: float, rng: np.random.Generator) -> Iterator[Entries]:
    """Edges between `texts` whose terms have a Jaccard similarity of `threshold` or more, as weight.

    MinHash proposes the pairs, and each proposal is checked.
    """
    words, parts, _ = text.spell(texts)
    terms = words @ parts

    def measured(pairs: np.ndarray) -> Entries:
        left = pairs >> 32
        right = pairs & 0xFFFFFFFF
        return Entries(left, right, _jaccard(terms.indptr, terms.indices, terms.shape[1], left, right))

    rows = np.flatnonzero(np.diff(terms.indptr))
    close = np.zeros(0, np.int64)  # each pair of rows is packed into one number
    for _ in range(_BANDS):
        hashes = rng.integers(2**31, size=(3, terms.shape[1])).T.copy()
        first, second, tie = _min_hashes(terms.indptr, terms.indices, rows, hashes)
        band = first << 31 | second
        order = np.lexsort((tie, band))  # a third hash brings the closest of a crowded bucket together
        a, b = _pairs_within_groups(band[order], rows[order])
        proposed = np.sort(np.minimum(a, b) << 32 | np.maximum(a, b))
        close = np.concatenate([close, proposed[measured(proposed).weights >= threshold]])
        close.sort(kind="stable")  # merges two runs
        close = close[np.diff(close, prepend=-1) > 0]
    return map(measured, np.array_split(close, len(close) // spill.PIECE_ROWS + 1))


def co_bid_edges(bids: pl.DataFrame, rng: np.random.Generator) -> Entries:
    """Edges between ads that bid on the same keyword. `bids` has an ad's `row` and a keyword's `token`."""
    shuffled = bids[rng.permutation(len(bids))].sort("token", maintain_order=True)
    left, right = _pairs_within_groups(shuffled["token"].rle_id().to_numpy(), shuffled["row"].to_numpy())
    return Entries(left, right, np.ones(len(left), np.float32))


def query_co_clicks(by_product: scipy.sparse.csr_array, rng: np.random.Generator) -> Iterator[Entries]:
    """Edges between queries that led to the same product. Each click is paired with one, drawn by weight."""
    for span in spans(by_product):
        clicks = by_product[span]
        total = np.concatenate([[0], np.cumsum(clicks.data, dtype=np.float64)])
        first, last = (
            np.repeat(end, np.diff(clicks.indptr)) for end in (clicks.indptr[:-1], clicks.indptr[1:])
        )
        drawn = np.searchsorted(total, rng.uniform(total[first], total[last]), "right") - 1
        left = clicks.indices
        right = clicks.indices[drawn.clip(first, last - 1)]
        other = left != right
        yield Entries(left[other], right[other], clicks.data[other])
