"""Sparse matrices in memory-mapped files, built and read a piece at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy

from ...arrays.compiling import jit
from ...stream import spill
from . import mapped_arrays
from .bags import Bags

_SCHEMA = pl.Schema({"rows": pl.Int32(), "columns": pl.Int32(), "weights": pl.Float32()})


class Entries(NamedTuple):
    """Some entries of a sparse matrix, in any order."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, frame: pl.DataFrame) -> Entries:
        """From a frame of three columns: row, column and weight."""
        return cls(*(column.to_numpy() for column in frame))

    def transposed(self) -> Entries:
        return Entries(self.columns, self.rows, self.weights)


def mapped_matrix(pieces: Iterable[Entries], shape: tuple[int, int], folder: Path) -> scipy.sparse.csr_array:
    """A matrix of all `pieces`, in files under `folder`. Entries with the same row and column are summed."""
    frames = (pl.DataFrame(piece._asdict(), _SCHEMA) for piece in pieces if len(piece.rows))
    spool = spill.Spool(frames, folder)
    bags = sort_into_rows(lambda: map(Entries.of, spool), shape[0], folder)
    matrix = scipy.sparse.csr_array((bags.weights, bags.columns, bags.starts), shape)
    matrix.sum_duplicates()
    return matrix


def sort_into_rows(read: Callable[[], Iterable[Entries]], row_count: int, folder: Path) -> Bags:
    """A stable counting sort of entries by row, into files under `folder`.

    `read` gives the entries in pieces. It is called twice: to count them, and to place them.
    """
    counts = np.zeros(row_count + 2, np.int64)
    for piece in read():
        np.add.at(counts[2:], piece.rows, 1)
    total = counts.sum()
    index_type = scipy.sparse.get_index_dtype(maxval=total)  # with any other, scipy would copy the arrays
    bags = Bags(
        weights=mapped_arrays.blank(folder, total, np.float32),
        columns=mapped_arrays.blank(folder, total, index_type),
        starts=counts.cumsum(dtype=index_type)[:-1],
    )
    for piece in read():
        _place(piece, bags)
    return bags


@jit(nogil=True)
def _place(piece: Entries, bags: Bags) -> None:
    """Append entries to their rows. As a row fills, `starts[row + 1]` moves from its start to its end."""
    for at, row in enumerate(piece.rows):
        end = bags.starts[row + 1]
        bags.columns[end] = piece.columns[at]
        bags.weights[end] = piece.weights[at]
        bags.starts[row + 1] = end + 1


def spans(matrix: scipy.sparse.csr_array) -> list[slice]:
    """Slices that cover the rows of `matrix`, each with few enough entries to work on in RAM."""
    size = spill.PIECE_ROWS
    cuts = np.unique(matrix.indptr.searchsorted(np.arange(size, matrix.nnz, size)))
    return [slice(*ends) for ends in pairwise([0, *cuts.tolist(), matrix.shape[0]])]


def entries(matrix: scipy.sparse.csr_array, less: scipy.sparse.csr_array | None = None) -> Iterator[Entries]:
    """The entries of `matrix`, or of `matrix - less`, in pieces and in order of row."""
    for span in spans(matrix):
        piece = (matrix[span] if less is None else matrix[span] - less[span]).tocoo()
        yield Entries(span.start + piece.row, piece.col, piece.data)
