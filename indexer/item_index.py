"""Searching one generation of the items.

Items lie in segments, each sorted by key. A later segment replaces an earlier one's row of the same key, so a
new generation need only add what changed. A row is an item's place in all the segments laid end to end.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..embedstore.records import Keys
from ..ranking.score import Blend, Floats
from .generation import Generation
from .top import Barred, Ints, Mask, Top, offer, rescore

if TYPE_CHECKING:
    from .approximate import Cells

BLOCK_ROWS, BLOCK_QUERIES = 32_768, 128
MAX_OVERFETCH = 4096
FEW_OPEN = 1 / 20
"""When a filter leaves a smaller share of the items, scoring them all is faster as well as exact."""


class Segment(msgspec.Struct):
    name: str
    rows: int
    base: bool
    """Written by a full build."""
    probes: int = 0
    """0 where it is searched exactly."""
    recall: float = 1.0


class Basis(msgspec.Struct):
    """What the model was when a generation was built from it."""

    dim: int
    blend: Blend
    now: int
    events: int
    removed: int
    """Items that had left the store."""
    lift: float | None
    """The model's test-then-train MRR over that of trending."""


class Facts(msgspec.Struct):
    basis: Basis
    segments: list[Segment]
    items: int
    spread: float
    """Of the directions just written: 1 when even over the sphere, 0 when all are the same."""

    @property
    def recall(self) -> float:
        return min((segment.recall for segment in self.segments), default=1.0)


class ItemIndex:
    def __init__(self, generation: Generation) -> None:
        self.generation, self.facts = generation, generation.facts(Facts)
        self.prior, self.trending, self.live = (generation[name] for name in ("prior", "trending", "live"))
        segments = self.facts.segments
        self._starts = np.cumsum([0] + [segment.rows for segment in segments])
        self._keys = [generation[f"{segment.name}.keys"] for segment in segments]
        self._vectors = [generation[f"{segment.name}.vectors"] for segment in segments]
        self._ids = [generation.texts(f"{segment.name}.ids") for segment in segments]
        self._no_bias = np.zeros(len(self), np.float32)
        self._cells = {number: self._open_cells(s) for number, s in enumerate(segments) if s.probes}
        self._head = generation["head"]
        self._head_vectors = self.vectors(self._head)

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def keys(self) -> Keys:
        return np.concatenate([np.empty(0, np.uint64), *self._keys])

    def locate(self, keys: Keys) -> Ints:
        """-1 for a key that is not here."""
        rows = np.full(len(keys), -1)
        for start, own in zip(self._starts, self._keys, strict=False):
            at, found = match(own, keys)
            rows[found] = start + at[found]
        return rows

    def vectors(self, rows: Ints) -> Floats:
        vectors = np.empty((len(rows), self.facts.basis.dim), np.float32)
        for number, places, local in self._by_segment(rows):
            vectors[places] = self._vectors[number][local]
        return vectors

    def ids(self, rows: Ints) -> NDArray[np.object_]:
        ids = np.empty(len(rows), object)
        for number, places, local in self._by_segment(rows):
            ids[places] = self._ids[number].take(pa.array(local)).to_numpy(zero_copy_only=False)
        return ids

    def search(self, tastes: Floats, k: int, open_: Mask, barred: Barred, *, with_prior: bool) -> Top:
        """The best open rows by taste · direction, plus the prior if asked."""
        top, everyone = Top.empty(len(tastes), k), np.arange(len(tastes))
        bias = self.prior if with_prior else self._no_bias
        share = np.count_nonzero(open_) / max(len(self), 1)
        if share < FEW_OPEN:
            self._scan(top, everyone, tastes, np.flatnonzero(open_), bias, open_, barred)
            return top
        offer(top, everyone, self._head, tastes @ self._head_vectors.T, bias[self._head], open_, barred)
        depth = min(int((k + np.diff(barred.starts).max(initial=0)) / share), MAX_OVERFETCH)
        for number, (start, vectors) in enumerate(zip(self._starts, self._vectors, strict=False)):
            if cells := self._cells.get(number):
                found = cells.search(tastes, float(with_prior), depth)
                rescore(top, tastes, found, vectors, start, bias, open_, barred)
            else:
                _score(top, everyone, tastes, start + np.arange(len(vectors)), vectors, bias, open_, barred)
        if self._cells and len(short := np.flatnonzero(top.rows[:, -1] < 0)):
            self._scan(top, short, tastes, np.flatnonzero(open_), bias, open_, barred)
        return top

    def trend(self, top: Top, queries: Ints, open_: Mask, barred: Barred) -> None:
        """Fill the answers of these queries with what is trending."""
        for rows in (self.generation["trending.head"], None):
            if len(queries := queries[top.rows[queries, -1] < 0]):
                rows = np.arange(len(self)) if rows is None else rows
                nothing = np.broadcast_to(self._no_bias[: len(rows)], (len(queries), len(rows)))
                offer(top, queries, rows, nothing, self.trending[rows], open_, barred)

    def _scan(
        self, top: Top, queries: Ints, tastes: Floats, rows: Ints, bias: Floats, open_: Mask, barred: Barred
    ) -> None:
        for start in range(0, len(rows), BLOCK_ROWS):
            block = rows[start : start + BLOCK_ROWS]
            _score(top, queries, tastes, block, self.vectors(block), bias, open_, barred)

    def _by_segment(self, rows: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        numbers = np.searchsorted(self._starts, rows, "right") - 1
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            places = np.flatnonzero(numbers == number)
            yield number, places, rows[places] - self._starts[number]

    def _open_cells(self, segment: Segment) -> "Cells":
        from .approximate import Cells  # faiss takes a third of a second to import

        return Cells(self.generation[f"{segment.name}.cells"], segment.probes)


def match(ordered: Keys, keys: Keys) -> tuple[Ints, Mask]:
    """Where each key is among the sorted ones, and whether it is there."""
    at = ordered.searchsorted(keys)
    return at, ordered.take(at, mode="clip") == keys if len(ordered) else np.zeros(len(keys), bool)


def _score(
    top: Top,
    queries: Ints,
    tastes: Floats,
    rows: Ints,
    vectors: Floats,
    bias: Floats,
    open_: Mask,
    barred: Barred,
) -> None:
    own = bias[rows]
    for start in range(0, len(queries), BLOCK_QUERIES):
        block = queries[start : start + BLOCK_QUERIES]
        offer(top, block, rows, tastes[block] @ vectors.T, own, open_, barred)
