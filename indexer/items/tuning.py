"""How much of a draft a query must scan to reach a recall, and the recall that this really gives.

Segments are read one at a time, not mapped, so that memory stays bounded.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...embedstore.records import Keys, StoredTable
from ...ranking.score import Blend, Floats, newest_first, recent_taste
from ..generation import Draft
from .described import units
from .facts import MEASURED_K, Segment, Tuning
from .index import match
from .top import Barred, Ints, Mask, Top, count_open, nearest_cells, score

QUERIES, LEAST_SCANNED = 192, 4096
CAUTION = 1 / 2
"""Of the misses allowed, the sample gets only this share, so that other queries reach the target too."""


class Sample(NamedTuple):
    tastes: Floats
    barred: Keys
    """A row for each taste."""


def sample_queries(items: StoredTable, users: StoredTable, blend: Blend) -> tuple[Sample, Sample]:
    """Of `similar` and of `recommend`. Rows lie in hash order, so the first are a fair sample."""
    some = next(items.scan())
    some = some.take(np.flatnonzero(some.fields["adagrad"])[:QUERIES])
    similar = Sample(units(some), some.keys[:, None])
    if not (people := next(users.scan(), None)):
        return similar, similar
    people = people.take(np.arange(len(people.keys))[:QUERIES])
    histories = newest_first(people.fields["history"], people.fields["length"])
    had = items.fetch(np.unique(histories))[1]
    at, found = match(had.keys, histories.ravel())
    recent = recent_taste(units(had), np.where(found, at, -1).reshape(histories.shape))
    return similar, Sample(blend.taste(units(people), recent, 0 * recent), histories)


class Tuner:
    def __init__(self, draft: Draft, segments: list[Segment]) -> None:
        self._draft, self._segments = draft, segments
        self._live: Mask = draft.read("live")
        self._cells = np.concatenate([draft.read(f"{segment.name}.cells") for segment in segments])
        self._centres = draft.read("centres")
        sizes = np.zeros(len(self._centres) + 1, np.int64)
        count_open(self._cells, self._live, sizes)
        self._sizes = sizes[:-1]

    def tune(self, sample: Sample, target: float, *, with_prior: bool) -> Tuning:
        if not len(tastes := sample.tastes):
            return Tuning(1, 1)
        bias = self._draft.read("prior") if with_prior else np.zeros(len(self._live), np.float32)
        head = self._draft.read("head") if with_prior else np.empty(0, np.int64)
        truth, barred = self._exact(sample, bias)
        # A head item that ties with one of the best is as good an answer.
        free = np.isin(truth, head) | (truth < 0)
        directionless = self._cells[truth] == len(self._centres)
        free |= directionless & (bias[truth] >= bias[head].min() if len(head) else True)

        orders = np.argsort(-tastes @ self._centres.T)
        before = np.zeros((len(tastes), len(self._centres) + 1))
        np.put_along_axis(before, orders, self._sizes[orders].cumsum(1) - self._sizes[orders], 1)
        needed = np.where(free, 0, np.take_along_axis(before, self._cells[truth].astype(np.int64), 1))
        enough = float(np.quantile(needed, 1 - CAUTION * (1 - target), method="higher")) + 1
        wanted = max(enough, LEAST_SCANNED)

        cells = nearest_cells(orders, self._sizes, wanted)
        found = self._approximate(tastes, cells, MEASURED_K + int(np.diff(barred.starts).max()), with_prior)
        hits = free | np.array([np.isin(best, some) for best, some in zip(truth, found, strict=True)])
        return Tuning(min(wanted / int(self._live.sum()), 1), float(hits.mean()))

    def _exact(self, sample: Sample, bias: Floats) -> tuple[Ints, Barred]:
        queries, rows = np.arange(len(sample.tastes)), np.full(sample.barred.size, -1)
        for start, segment in self._placed():
            at, found = match(self._draft.read(f"{segment.name}.keys"), sample.barred.ravel())
            rows[found] = start + at[found]
        owners = np.repeat(queries, sample.barred.shape[1])
        barred, top = (
            Barred.of(owners[rows >= 0], rows[rows >= 0], len(queries)),
            Top.empty(len(queries), MEASURED_K),
        )
        for start, segment in self._placed():
            own, name = start + np.arange(segment.rows), f"{segment.name}.vectors"
            score(top, queries, sample.tastes, own, self._draft.read(name), bias, self._live, barred)
        return top.rows, barred

    def _approximate(self, tastes: Floats, cells: Ints, k: int, with_prior: bool) -> Ints:
        from .approximate import Codes, extended

        found = []
        for start, segment in self._placed():
            bits = np.packbits(self._live[start : start + segment.rows], bitorder="little")
            rows = Codes(self._draft.read(f"{segment.name}.codes")).search(
                extended(tastes, with_prior), cells, k, bits
            )
            found.append(np.where(rows < 0, -1, start + rows))
        return np.concatenate(found, axis=1)

    def _placed(self) -> Iterator[tuple[int, Segment]]:
        starts = np.cumsum([0] + [segment.rows for segment in self._segments])
        return zip(starts.tolist(), self._segments, strict=False)
