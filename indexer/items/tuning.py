"""The angle at which approximate search of a draft reaches a recall, and how much it then scans.

Segments are read one at a time, not mapped, so that memory stays bounded.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints, Keys, Mask
from ...embedstore.generation import Draft
from ...embedstore.records import StoredTable
from ...ranking.candidates import FROM_VECTORS
from ...ranking.items import ItemView
from ...ranking.score import LIKENESS, Retrieval, mean_of
from .cells import Encoded, cells_of
from .described import units
from .index import rows_of
from .metadata import IndexSegment, Purpose, Tuning
from .scan import ENTRY, NEAREST_CELLS, ROUNDING, Head, OpenEntries, Scope, nearest

QUERIES = 192
SIMILAR_K = 20
LEAST_SCANNED = 4096
"""Scanning fewer rows saves nothing that would be worth a full build."""
FAR_SHARE = 16
"""A second set of queries may get one in this many cells, as under a filter that is far from their taste."""
SAMPLED_ROWS = 4096
CAUTION = 1 / 2
"""The sample may have only this share of the allowed misses, so that other queries reach the target too."""


class TuningQueries(NamedTuple):
    """Queries to tune with, and for each the items that it must not get."""

    tastes: Floats
    barred: Keys
    """A row for each taste."""
    k: int


class _Best(NamedTuple):
    """Each query's best rows by exact search, and their scores. Where there are fewer, -1 and -inf."""

    rows: Ints
    scores: Floats


class Tuner:
    """Compares approximate with exact search on a draft, before that is published."""

    def __init__(self, draft: Draft, segments: list[IndexSegment]) -> None:
        self._draft = draft
        self._segments = segments
        self._live: Mask = draft.read("live")
        self._centres = draft.read("centres")
        self._prior = draft.read("prior")
        self._head_above = self._prior[draft.read("head")[-1]]
        self._cells = np.concatenate([Encoded.read(draft.read, segment.name).cells() for segment in segments])

    def samples(self, users: StoredTable, retrieval: Retrieval) -> dict[Purpose, TuningQueries]:
        """Queries like those of `similar`, and like those that `recommend` makes for the `users`.

        Rows lie in hash order, so the first ones are a fair sample.
        """
        keys, vectors = (self._draft.read(f"{self._segments[0].name}.{name}") for name in ("keys", "vectors"))
        some = np.flatnonzero(vectors.any(axis=1))[:QUERIES]
        similar = TuningQueries(LIKENESS * vectors[some], keys[some, None], SIMILAR_K)
        if not (people := next(users.scan(), None)):
            return {"similar": similar, "recommend": similar}
        people = people.take(np.arange(len(people.keys))[:QUERIES])
        histories = np.ascontiguousarray(people.fields["history"])
        rows = self._locate(histories.ravel())
        had = np.zeros((len(rows), vectors.shape[1]), np.float32)
        for start, segment in self._placed():
            own = (start <= rows) & (rows < start + segment.rows)
            had[own] = self._draft.read(f"{segment.name}.vectors")[rows[own] - start]
        recent = mean_of(had, np.where(rows < 0, -1, np.arange(len(rows))).reshape(histories.shape))
        tastes = retrieval.tastes(np.stack([units(people), recent, 0 * recent], axis=1))
        return {"similar": similar, "recommend": TuningQueries(tastes, histories, FROM_VECTORS)}

    def tune(self, samples: dict[Purpose, TuningQueries], target: float) -> dict[Purpose, Tuning]:
        """For each purpose, the least angle at which its queries get the recall `target`, filtered or not."""
        masks = [self._live, self._live & (self._cells % FAR_SHARE == 0)]
        best = iter(self._exact([(sample, mask) for sample in samples.values() for mask in masks]))
        return {
            purpose: self._tuning(sample.tastes, next(best), next(best), target)
            for purpose, sample in samples.items()
        }

    def _tuning(self, tastes: Floats, plain: _Best, far: _Best, target: float) -> Tuning:
        if not len(tastes):
            return Tuning(np.pi, 1, 1)
        lengths = np.linalg.norm(tastes, axis=1, keepdims=True).clip(1e-12)
        cosines = np.pad(tastes @ self._centres.T / lengths, ((0, 0), (0, 1)))
        angles = np.arccos(cosines.clip(-1, 1))
        np.put_along_axis(angles, np.argsort(angles)[:, :NEAREST_CELLS], 0, axis=1)

        def needed(rows: Ints, best: _Best) -> Floats:
            """For each query, the angle from which on its search reaches each of these rows."""
            prior = self._prior[rows]
            cosine = (best.scores[:, -1:] - prior) / lengths
            angle = np.take_along_axis(angles, self._cells[rows], axis=1) - np.arccos(cosine.clip(-1, 1))
            angle = np.where((prior > self._head_above) | (rows < 0), 0, angle)
            return np.where(cosine > ROUNDING, np.inf, angle.clip(0))

        share = 1 - CAUTION * (1 - target)
        angle = max(float(np.quantile(needed(b.rows, b), share, method="higher")) for b in (plain, far))
        sample = np.flatnonzero(self._live)[None, :SAMPLED_ROWS]
        reach = max(float((needed(sample, plain) <= angle).mean()), LEAST_SCANNED / self._live.sum())
        recall = float((needed(plain.rows, plain) <= angle).mean())
        return Tuning(min(angle, np.pi), min(float(reach), 1), recall)

    def _exact(self, searches: list[tuple[TuningQueries, Mask]]) -> list[_Best]:
        """For some queries under a mask, and so on, with one reading of each segment."""
        shapes = [(len(sample.tastes), len(self._segments), sample.k) for sample, _ in searches]
        found = [_Best(np.empty(shape, np.int64), np.empty(shape, np.float32)) for shape in shapes]
        for number, (start, segment) in enumerate(self._placed()):
            span = slice(start, start + segment.rows)
            encoded = Encoded.read(self._draft.read, segment.name)
            keys = self._draft.read(f"{segment.name}.keys")
            columns = {"vector": self._draft.read(f"{segment.name}.vectors")}
            view = ItemView(keys, np.arange(segment.rows), [columns], self._centres.shape[1], 0, b"")
            cells = cells_of(self._centres, [encoded], self._prior[span], np.inf)
            no_head = Head(np.empty(0, ENTRY), cells.centres[:0])
            for (sample, mask), best in zip(searches, found, strict=True):
                open_entries = OpenEntries.of(cells, mask[span])
                scope = Scope(
                    mask[span], no_head, cells, open_entries, np.pi, self._prior[span], np.empty(0, np.int64)
                )
                for query, taste in enumerate(sample.tastes):
                    rows = best.rows[query, number]
                    barred = view.locate(sample.barred[query].copy())
                    count = nearest(view.items, scope, taste, barred, rows, best.scores[query, number])
                    rows[:count] += start
        return [_merged(best) for best in found]

    def _locate(self, keys: Keys) -> Ints:
        return rows_of(keys, (self._draft.read(f"{segment.name}.keys") for segment in self._segments))

    def _placed(self) -> Iterator[tuple[int, IndexSegment]]:
        starts = np.cumsum([0] + [segment.rows for segment in self._segments])
        return zip(starts.tolist(), self._segments, strict=False)


def _merged(by_segment: _Best) -> _Best:
    queries, segments, k = by_segment.rows.shape
    rows = by_segment.rows.reshape(queries, segments * k)
    scores = by_segment.scores.reshape(queries, segments * k)
    order = np.argsort(-scores)[:, :k]
    return _Best(np.take_along_axis(rows, order, axis=1), np.take_along_axis(scores, order, axis=1))
