"""Sharing pairs among threads so that no two touch one row: they need no locks, and the result repeats.

Rows are dealt into two buckets for each thread, or lane, and the buckets meet as in a round-robin tournament.
In each round, a lane takes the pairs of one match. Every deal is new, so all rows get to be each other's
negatives.
"""

from collections.abc import Sequence
from functools import cache

import numba
import numpy as np
from numpy.typing import NDArray

from ...arrays import Ints
from .kernel import Side

Job = tuple[Side, Side]
"""Anchors and partners."""
Marks = NDArray[np.int32]
"""For each row of a table: 0, then how many pairs it is in, then the complement of its bucket."""


class Dealer:
    def __init__(self) -> None:
        self._marks: dict[int, Marks] = {}

    def deal(self, jobs: Sequence[Job], lanes: int) -> list[tuple[Job, ...]]:
        """The jobs of each match, round after round. It does not depend on where the rows lie."""
        sides = [side for job in jobs for side in job]
        # Kept from deal to deal, since a large table's would cost more to make than to use.
        self._marks = {id(side.vectors): self._marks_for(side) for side in sides}
        marked = [(self._marks[id(side.vectors)], side.rows) for side in sides]
        loads = np.zeros(2 * lanes, np.int64)
        for marks, rows in marked:
            _count(marks, rows)
        buckets = [_assign(marks, rows, loads) for marks, rows in marked]
        for marks, rows in marked:
            marks[rows] = 0
        split = [_split(job, buckets[2 * n], buckets[2 * n + 1], lanes) for n, job in enumerate(jobs)]
        return list(zip(*split, strict=True))

    def _marks_for(self, side: Side) -> Marks:
        marks = self._marks.get(id(side.vectors))
        return marks if marks is not None and len(marks) == len(side.sums) else np.zeros(len(side.sums), "i4")


def _split(job: Job, homes: Marks, aways: Marks, lanes: int) -> list[Job]:
    anchors, partners = job
    left, right, starts = _sort(anchors.rows, partners.rows, homes, aways, _fixtures(lanes))
    spans = map(slice, starts, starts[1:])
    return [(anchors._replace(rows=left[span]), partners._replace(rows=right[span])) for span in spans]


@cache
def _fixtures(lanes: int) -> Ints:
    """The match of each two buckets, by the circle method."""
    rounds = 2 * lanes - 1
    matches = np.zeros((2 * lanes, 2 * lanes), np.int64)
    for match in range(rounds * lanes):
        round_, lane = divmod(match, lanes)
        home, away = (round_ + lane) % rounds, (round_ - lane) % rounds if lane else rounds
        matches[home, away] = matches[away, home] = match
    return matches


@numba.njit(cache=True, nogil=True)
def _count(marks: Marks, rows: Ints) -> None:
    for row in rows:
        marks[row] += 1


@numba.njit(cache=True, nogil=True)
def _assign(marks: Marks, rows: Ints, loads: Ints) -> Marks:
    """The bucket of each row. A row joins the lightest when it first appears, so the lanes end together."""
    buckets = np.empty(len(rows), np.int32)
    for i, row in enumerate(rows):
        if marks[row] > 0:
            lightest = np.argmin(loads)
            loads[lightest] += marks[row]
            marks[row] = ~lightest
        buckets[i] = ~marks[row]
    return buckets


@numba.njit(cache=True, nogil=True)
def _sort(left: Ints, right: Ints, homes: Marks, aways: Marks, fixtures: Ints) -> tuple[Ints, Ints, Ints]:
    """By match, with where each starts. Pairs within one bucket are spread over all of its matches."""
    buckets, turn = len(fixtures), 0
    matches, starts = np.empty(len(left), np.int32), np.zeros(buckets * (buckets - 1) // 2 + 2, np.int64)
    for i, home in enumerate(homes):
        turn = turn + 1 if turn < buckets - 2 else 0
        matches[i] = fixtures[home, aways[i] if aways[i] != home else turn + (turn >= home)]
        starts[matches[i] + 2] += 1
    for place in range(2, len(starts)):
        starts[place] += starts[place - 1]
    lefts, rights = np.empty_like(left), np.empty_like(right)
    for i, match in enumerate(matches):
        lefts[starts[match + 1]], rights[starts[match + 1]] = left[i], right[i]
        starts[match + 1] += 1
    return lefts, rights, starts[:-1]
