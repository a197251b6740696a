"""Edges that need no shopper: queries that read alike, and ads that bid alike. Neither compares all pairs."""

import numba
import numpy as np
import polars as pl
import scipy.sparse as sp

Edges = tuple[np.ndarray, np.ndarray, np.ndarray]  # one end, the other end, weight

_BANDS, _HASHES = 16, 2  # a pair with Jaccard 0.5 shares a band 99 times in 100
_WINDOW = 4  # in a large group, a member meets only this many of the others


def _group_mates(groups: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each member, paired with the next few of its group. `groups` is sorted."""
    steps = [(np.flatnonzero(groups[:-step] == groups[step:]), step) for step in range(1, _WINDOW + 1)]
    return (
        np.concatenate([members[at] for at, _ in steps]),
        np.concatenate([members[at + step] for at, step in steps]),
    )


@numba.njit(cache=True, nogil=True)
def _jaccard(
    starts: np.ndarray, terms: np.ndarray, count: int, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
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


@numba.njit(cache=True, nogil=True)
def _least(starts: np.ndarray, terms: np.ndarray, rows: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    least = np.full((hashes.shape[1], len(rows)), 2**31)
    for at, row in enumerate(rows):
        for term in terms[starts[row] : starts[row + 1]]:
            for h in range(len(least)):
                least[h, at] = min(least[h, at], hashes[term, h])
    return least


def semantic_edges(terms: sp.csr_array, threshold: float, rng: np.random.Generator) -> Edges:
    """Rows whose sets of terms overlap by `threshold`: MinHash proposes, and each proposal is checked."""

    def measured(pairs: np.ndarray) -> Edges:
        left, right = pairs >> 32, pairs & 0xFFFFFFFF
        return left, right, _jaccard(terms.indptr, terms.indices, terms.shape[1], left, right)

    rows, close = np.flatnonzero(np.diff(terms.indptr)), np.zeros(0, np.int64)
    for _ in range(_BANDS):
        hashes = rng.integers(2**31, size=(_HASHES + 1, terms.shape[1])).T.copy()
        first, second, tie = _least(terms.indptr, terms.indices, rows, hashes)
        band = first << 31 | second
        order = np.lexsort((tie, band))  # a third hash brings the closest of a crowded bucket together
        a, b = _group_mates(band[order], rows[order])
        proposed = np.sort(np.minimum(a, b) << 32 | np.maximum(a, b))
        close = np.concatenate([close, proposed[measured(proposed)[2] >= threshold]])
        close.sort(kind="stable")  # merges two runs
        close = close[np.diff(close, prepend=-1) > 0]
    return measured(close)


def co_bid_edges(bids: pl.DataFrame, rng: np.random.Generator) -> Edges:
    """Ads (`row`) that bid on the same keyword (`token`)."""
    shuffled = bids[rng.permutation(len(bids))].sort("token", maintain_order=True)
    left, right = _group_mates(shuffled["token"].rle_id().to_numpy(), shuffled["row"].to_numpy())
    return left, right, np.ones(len(left), np.float32)


def query_co_clicks(clicks: sp.csr_array, rng: np.random.Generator) -> sp.csr_array:
    """Queries that led to the same product: each click meets one other, drawn by weight."""
    by_product = clicks.T.tocsr()
    total = np.concatenate([[0], np.cumsum(by_product.data, dtype=np.float64)])
    first, last = (
        np.repeat(end, np.diff(by_product.indptr)) for end in (by_product.indptr[:-1], by_product.indptr[1:])
    )
    drawn = np.searchsorted(total, rng.uniform(total[first], total[last]), "right") - 1
    left, right = by_product.indices, by_product.indices[drawn.clip(first, last - 1)]
    other = left != right
    return sp.csr_array((by_product.data[other], (left[other], right[other])), clicks.shape)
