"""Weighted bags of ids, as in torch's `EmbeddingBag`, and compiled steps that cut out those of one batch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from ...arrays.compiling import jit


class Bags(NamedTuple):
    """The arrays of a CSR matrix, in a form that compiled code accepts. Each row is a bag."""

    weights: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    """Bag b has the entries from `starts[b]` to `starts[b + 1]`."""

    @classmethod
    def of(cls, matrix: scipy.sparse.csr_array) -> Bags:
        """The rows of `matrix`, without a copy."""
        return cls(matrix.data, matrix.indices, matrix.indptr)


@jit(nogil=True)
def take(bags: Bags, rows: np.ndarray) -> Bags:
    """A copy of the bags numbered `rows`."""
    starts = np.zeros(len(rows) + 1, np.int32)
    for at, row in enumerate(rows):
        starts[at + 1] = starts[at] + bags.starts[row + 1] - bags.starts[row]
    weights = np.empty(starts[-1], np.float32)
    columns = np.empty(starts[-1], np.int32)
    for at, row in enumerate(rows):
        for offset in range(starts[at + 1] - starts[at]):
            weights[starts[at] + offset] = bags.weights[bags.starts[row] + offset]
            columns[starts[at] + offset] = bags.columns[bags.starts[row] + offset]
    return Bags(weights, columns, starts)


@jit(nogil=True)
def distinct(ids: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """The distinct `ids`, in the order of their first appearance.

    `scratch` has an entry for every possible id, and is all -1 before and after.
    """
    found = np.empty(len(ids), np.int32)
    count = 0
    for value in ids:
        if scratch[value] < 0:
            scratch[value] = 0
            found[count] = value
            count += 1
    scratch[found[:count]] = -1
    return found[:count]


@jit(nogil=True)
def renumber(ids: np.ndarray, found: np.ndarray, scratch: np.ndarray) -> None:
    """Replace each of `ids` by its position in `found`. `scratch` is as in `distinct`."""
    for position, value in enumerate(found):
        scratch[value] = position
    for at, value in enumerate(ids):
        ids[at] = scratch[value]
    scratch[found] = -1
