"""The best k of each row of scores, leaving out what must not be served."""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from ..ranking.score import Floats

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Barred(NamedTuple):
    """For each query, the sorted rows that it must not get: `rows[starts[q]:starts[q + 1]]`."""

    rows: Ints
    starts: Ints

    @classmethod
    def of(cls, queries: Ints, rows: Ints, count: int) -> "Barred":
        order = np.lexsort((rows, queries))
        return cls(rows[order], np.searchsorted(queries[order], np.arange(count + 1)))


class Top(NamedTuple):
    """Best first. Where there are fewer than k, the rest of `rows` is -1."""

    rows: Ints
    scores: Floats

    @classmethod
    def empty(cls, queries: int, k: int) -> "Top":
        return cls(np.full((queries, k), -1), np.full((queries, k), -np.inf, np.float32))


@numba.njit(cache=True, nogil=True)
def offer(
    top: Top, queries: Ints, rows: Ints, scores: Floats, bias: Floats, open_: Mask, barred: Barred
) -> None:
    """Offer the same `rows` to each of `queries`, at `scores` plus `bias`."""
    for place, query in enumerate(queries):
        own, bar = scores[place], top.scores[query, -1]
        for i in range(len(rows)):
            if own[i] + bias[i] > bar and open_[rows[i]]:
                bar = _insert(top, query, rows[i], own[i] + bias[i], barred)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def rescore(
    top: Top,
    tastes: Floats,
    found: Ints,
    vectors: Floats,
    start: int,
    bias: Floats,
    open_: Mask,
    barred: Barred,
) -> None:
    """Score exactly, and offer, what approximate search `found` among `vectors`, the rows from `start` on."""
    for query, taste in enumerate(tastes):
        for local in found[query]:
            if local >= 0 and open_[start + local]:
                score, vector = bias[start + local], vectors[local]
                for k in range(len(taste)):
                    score += taste[k] * vector[k]
                if score > top.scores[query, -1]:
                    _insert(top, query, start + local, score, barred)


@numba.njit(cache=True, nogil=True)
def _insert(top: Top, query: int, row: int, score: np.float32, barred: Barred) -> np.float32:
    """Returns the score to beat from now on."""
    rows, scores = top.rows[query], top.scores[query]
    own = barred.rows[barred.starts[query] : barred.starts[query + 1]]
    at = np.searchsorted(own, row)
    if (at < len(own) and own[at] == row) or row in rows:
        return scores[-1]
    place = len(rows) - 1
    while place and scores[place - 1] < score:
        rows[place], scores[place] = rows[place - 1], scores[place - 1]
        place -= 1
    rows[place], scores[place] = row, score
    return scores[-1]
