"""The compiled path from a batch of requests to their best items: propose, search, describe and rank."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Keys, Mask
from ..arrays.addresses import borrowed
from ..indexer.items.scan import Scope, nearest, trending
from ..ranking.candidates import FROM_VECTORS, PROPOSED, propose_one
from ..ranking.describing import describe_one, room_for
from ..ranking.items import Items, gather_directions, locate
from ..ranking.maths import best_first, borrowing, compiled, dot, f32
from ..ranking.score import LIKENESS
from ..ranking.scoring import Scorer, final_scores
from ..ranking.sequence import add_scaled
from ..ranking.user_state import UserState, state_of
from .users import PackedRequests, unpack

NO_LISTS: Keys = np.zeros((0, 0), np.uint64)


class FirstStage(NamedTuple):
    """What finds candidates among the items that a filter leaves open."""

    scope: Scope
    trending: Keys
    """The first few of the trending list."""
    weights: tuple[float, ...]
    """Of a request's directions in its taste."""


class Ranked(NamedTuple):
    """The results of request `i` are those from `starts[i]` up to `starts[i + 1]`, best first."""

    starts: Ints
    keys: Keys
    rows: Ints
    """-1 for an item that the index does not have."""
    scores: Floats
    known: Mask
    """For each request, whether anything was known of its user or its items."""


class _Retrieved(NamedTuple):
    """What is found for one request, before the ranker."""

    proposed: Keys
    """The candidates, with 0 in empty places."""
    rows: Ints
    """Those that the first stage's search found, best first. The first `FROM_VECTORS` are candidates."""
    scores: Floats


@compiled
def best(
    items: Items, first_stage: FirstStage, scorer: Scorer, packed: PackedRequests, lists: Keys, k: int
) -> Ranked:
    """The `k` best items for each request: of its row of `lists`, or with `NO_LISTS` of all open items.

    In a list, 0 stands for no item. The candidates do not depend on `k`, so a longer answer begins with the
    shorter one. When they run out, it goes on in the order of the first stage.
    """
    items = borrowed(items)
    first_stage = borrowed(first_stage)
    scorer = borrowed(scorer)
    packed = borrowed(packed)
    requests = unpack(packed)
    ranked = _room_for(len(requests.now), k)
    candidates = room_for(1, max(lists.shape[1], PROPOSED + FROM_VECTORS))
    for request in range(len(requests.now)):
        state = state_of(items, requests, request)
        if len(lists):
            retrieved = _Retrieved(lists[request], np.empty(0, np.int64), np.empty(0, f32))
        else:
            retrieved = _retrieve(items, first_stage, state, packed.repeats, k)
        count = describe_one(
            items, requests, request, state, retrieved.proposed, candidates, candidates.starts[0]
        )
        scores = final_scores(scorer, candidates, count)
        end = ranked.starts[request]
        for place in best_first(scores, k):
            end = _put(ranked, end, candidates.keys[place], candidates.rows[place], scores[place])
        ranked.starts[request + 1] = _fill_up(
            items, retrieved, candidates.rows[:count], ranked, end, k - count
        )
        ranked.known[request] = state.has_own or len(state.rows) > 0
    return _trimmed(ranked)


@compiled
def most_similar(items: Items, scope: Scope, keys: Keys, k: int) -> Ranked:
    """For each of the `keys`, the `k` open items most like it. One that has learned nothing has none."""
    items = borrowed(items)
    scope = borrowed(scope)
    ranked = _room_for(len(keys), k)
    rows = locate(items, keys)
    tastes = np.empty((len(keys), items.dim), f32)
    gather_directions(items, rows, tastes, LIKENESS)
    found = np.empty(k, np.int64)
    scores = np.empty(k, f32)
    for request in range(len(keys)):
        taste = tastes[request]
        end = ranked.starts[request]
        if dot(taste, taste) > 0:
            for place in range(nearest(items, scope, taste, rows[request : request + 1], found, scores)):
                end = _put(ranked, end, items.keys[found[place]], found[place], scores[place])
        ranked.starts[request + 1] = end
        ranked.known[request] = rows[request] >= 0
    return _trimmed(ranked)


@compiled
def _retrieve(items: Items, first_stage: FirstStage, state: UserState, repeats: bool, k: int) -> _Retrieved:
    """The first stage. For a request of which nothing is known, its search finds what is trending."""
    state = borrowed(state)
    scope = first_stage.scope
    proposed = np.zeros(PROPOSED + FROM_VECTORS, np.uint64)
    rows = np.empty(max(k, FROM_VECTORS), np.int64)
    scores = np.empty(len(rows), f32)
    if not len(scope.open_):
        return _Retrieved(proposed, rows[:0], scores[:0])
    barred = propose_one(items, state, repeats, first_stage.trending, scope.open_, proposed)
    if state.personal:
        taste = np.zeros(items.dim, f32)
        for direction, weight in enumerate(first_stage.weights):
            add_scaled(taste, f32(weight), state.directions[direction])
        count = nearest(items, scope, taste, locate(items, barred), rows, scores)
    else:
        count = trending(scope, rows, scores)
    for place in range(min(count, FROM_VECTORS)):
        proposed[PROPOSED + place] = items.keys[rows[place]]
    return _Retrieved(proposed, rows[:count], scores[:count])


@borrowing
def _fill_up(
    items: Items, retrieved: _Retrieved, candidates: Ints, ranked: Ranked, end: int, room: int
) -> int:
    """After the `candidates`, which `end` there, write up to `room` further rows. Returns where those end."""
    last = end - 1
    for place in range(FROM_VECTORS, len(retrieved.rows)):
        row = retrieved.rows[place]
        if end - last <= room and not _holds(candidates, row):
            # It falls as far below the candidates' last score as it does in the first stage.
            fall = min(retrieved.scores[place] - retrieved.scores[FROM_VECTORS - 1], f32(0))
            end = _put(ranked, end, items.keys[row], row, ranked.scores[last] + fall)
    return end


@borrowing
def _holds(rows: Ints, row: int) -> bool:
    held = False
    for place in range(len(rows)):
        held |= rows[place] == row
    return held


@compiled
def _room_for(requests: int, k: int) -> Ranked:
    return Ranked(
        np.zeros(requests + 1, np.int64),
        np.empty(requests * k, np.uint64),
        np.empty(requests * k, np.int64),
        np.empty(requests * k, f32),
        np.empty(requests, np.bool_),
    )


@borrowing
def _put(ranked: Ranked, place: int, key: np.uint64, row: int, score: np.float32) -> int:
    """Write one result, and return the next place."""
    ranked.keys[place] = key
    ranked.rows[place] = row
    ranked.scores[place] = score
    return place + 1


@compiled
def _trimmed(ranked: Ranked) -> Ranked:
    end = ranked.starts[-1]
    return Ranked(ranked.starts, ranked.keys[:end], ranked.rows[:end], ranked.scores[:end], ranked.known)
