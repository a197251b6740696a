"""Gathering the candidates of a batch of queries, and what clicks and AMCAD say of each, in compiled code."""

from typing import Any

import numpy as np

from ...arrays import Floats, Ints, Mask
from ...arrays.addresses import borrowed
from ...arrays.simd import prefetch
from ...indexer.search.amcad import Relation
from ...indexer.search.votes import NONE, VoteArrays
from ...ranking.maths import log
from . import features as f
from .features import borrowing, compiled, f32, variable

CAPACITY = 1024
SLOTS = 2048
OWN_PRODUCTS = 200
"""How many of its most clicked products the typed query brings."""
SIMILAR_PRODUCTS = 8
"""How many each similar query brings."""
AMCAD_KEYS = 3
"""How many keys are looked up in each of AMCAD's indices."""
HISTORY_KEYS = 8
"""The same, for a user's clicks."""
AMCAD_DEPTH = 12
"""How many products each key gives."""
AMCAD_QUERIES = 3
"""How many queries each key gives."""
SOFTENING = 4
"""AMCAD's log odds are divided by this, since they are those of a key that is only like the query."""
(
    STRENGTH,
    OWN_VOTES,
    OWN_TREND,
    LIKEST,
    SHARE,
    VOTES,
    CLOSE_VOTES,
    BY_PRODUCTS,
    BY_QUERIES,
    BY_NEIGHBOURS,
    BY_HISTORY,
) = range(EVIDENCE_COUNT := 11)
"""The columns of a pool's `evidence`. `STRENGTH`, from 0 to 1, is the best reason to show a product."""
POOL = np.dtype(
    [
        ("count", np.int64),
        ("best_cosine", np.float64),  # of the similar queries
        ("total_weight", np.float64),  # of the same
        ("slots", np.int16, SLOTS),  # a hash table of places in `rows`, plus one
        ("rows", np.int64, CAPACITY + 1),  # in the order in which they were first proposed
        ("evidence", np.float32, (CAPACITY + 1, EVIDENCE_COUNT)),
    ],
    align=True,
)
Pool = Any
"""One record of `POOL`: the products that have been proposed for one query."""


def new_pools(rows: Ints) -> np.ndarray:
    """A pool for each row of `rows`, which begins with its products. They are to be shown in any case."""
    pools = np.empty(len(rows), POOL)
    _begin(pools, rows)
    return pools


@borrowing
def _begin(pools: np.ndarray, rows: Ints) -> None:
    for number, pool in enumerate(pools):
        pool.count = 0
        pool.best_cosine = 0
        pool.total_weight = 0.1
        for slot in range(SLOTS):
            pool.slots[slot] = 0
        for at in range(rows.shape[1]):
            if rows[number, at] != NONE:
                pool.evidence[_place(pool, rows[number, at]), STRENGTH] = 1


@borrowing
def add_votes(
    pools: np.ndarray, table: VoteArrays, own: Ints, strength: float, similar: Ints, cosines: Floats
) -> None:
    """Add the products most clicked after each pool's `own` query, and after the `similar` ones.

    The former get the given `strength`. The latter are weighted by their queries' `cosines`.
    """
    for number, pool in enumerate(pools):
        evidence = pool.evidence
        if own[number] != NONE:
            start = table.starts[own[number]]
            for at in range(start, min(table.starts[own[number] + 1], start + OWN_PRODUCTS)):
                place = _place(pool, table.rows[at])
                evidence[place, STRENGTH] = max(evidence[place, STRENGTH], strength)
                evidence[place, OWN_VOTES] += table.votes[at]
                evidence[place, OWN_TREND] += table.trends[at]
        for rank in range(similar.shape[1]):
            query = similar[number, rank]
            if query == NONE:
                break
            cosine = cosines[number, rank]
            weight = cosine * cosine * cosine * cosine
            pool.best_cosine = max(pool.best_cosine, cosine)
            pool.total_weight += weight
            start = table.starts[query]
            for at in range(start, min(table.starts[query + 1], start + SIMILAR_PRODUCTS)):
                place = _place(pool, table.rows[at])
                votes = table.votes[at]
                evidence[place, STRENGTH] = max(evidence[place, STRENGTH], cosine)
                evidence[place, LIKEST] = max(evidence[place, LIKEST], cosine)
                evidence[place, SHARE] += weight * votes / (table.totals[query] + 1)
                evidence[place, VOTES] += weight * votes
                evidence[place, CLOSE_VOTES] += weight * weight * weight * weight * votes


@compiled
def add_amcad(
    pools: np.ndarray,
    table: VoteArrays,
    to_products: Relation,
    to_queries: Relation,
    between_products: Relation,
    own: Ints,
    similar: Ints,
    cosines: Floats,
    trust: float,
) -> None:
    """Follow AMCAD's indices from each pool's `own` query and the `similar` ones, and from their products."""
    pools = borrowed(pools)
    table = borrowed(table)
    to_products = borrowed(to_products)
    to_queries = borrowed(to_queries)
    between_products = borrowed(between_products)
    queries = np.empty(1 + similar.shape[1], np.int64)
    weights = np.ones(len(queries), np.float32)
    keys = variable(AMCAD_KEYS)
    depth = variable(AMCAD_DEPTH)
    for number, pool in enumerate(pools):
        queries[0] = own[number]
        for rank in range(similar.shape[1]):
            square = cosines[number, rank] * cosines[number, rank]
            queries[1 + rank] = similar[number, rank]
            weights[1 + rank] = square * square
        rows, odds = _follow(to_products, queries, weights, keys, depth)
        _add_products(pool, rows, odds, variable(BY_PRODUCTS), trust)
        others, odds = _follow(to_queries, queries, weights, keys, variable(AMCAD_QUERIES))
        _add_shares(pool, table, others, odds, variable(BY_QUERIES))
        rows, shares = _most_clicked(pool)
        rows, odds = _follow(between_products, rows, shares, keys, depth)
        _add_products(pool, rows, odds, variable(BY_NEIGHBOURS), trust / 2)


@compiled
def add_history(
    pools: np.ndarray,
    number: int,
    table: VoteArrays,
    to_products: Relation,
    to_queries: Relation,
    history: Ints,
) -> None:
    """Mark in one pool what AMCAD finds near the products of the `history`. That brings no candidate."""
    ones = np.ones(len(history), np.float32)
    keys = variable(HISTORY_KEYS)
    rows, odds = _follow(to_products, history, ones, keys, variable(AMCAD_DEPTH))
    _add_products(pools[number], rows, odds, variable(BY_HISTORY), 0.0)
    queries, odds = _follow(to_queries, history, ones, keys, variable(AMCAD_QUERIES))
    _add_shares(pools[number], table, queries, odds, variable(BY_HISTORY))


@compiled
def admit(
    pools: np.ndarray, allowed: Mask, least_strengths: Floats, most_weak: int, popularity: Floats
) -> tuple[Ints, Ints, Floats, Floats]:
    """The `allowed` products that are strong enough: where each pool's start, their rows, their evidence,
    and the ranker's features, with those filled in that come from clicks after other queries.

    Of a pool's products with a strength under 1, only the first `most_weak` come. `popularity` has each
    product's votes and trend.
    """
    pools = borrowed(pools)
    starts = np.zeros(len(pools) + 1, np.int64)
    places = np.empty(len(pools) * CAPACITY, np.int64)
    size = 0
    for number, pool in enumerate(pools):
        weak = 0
        for place in range(pool.count):
            strength = pool.evidence[place, STRENGTH]
            if strength >= (least_strengths[number] if weak < most_weak else 1) and allowed[pool.rows[place]]:
                weak += strength < 1
                places[size] = place
                size += 1
                prefetch(popularity.ctypes.data + pool.rows[place] * popularity.strides[0], 1)
        starts[number + 1] = size
    rows = np.empty(size, np.int64)
    evidence = np.empty((size, EVIDENCE_COUNT), np.float32)
    features = np.zeros((size, f.FEATURE_COUNT), np.float32)
    for number, pool in enumerate(pools):
        for at in range(starts[number], starts[number + 1]):
            row = rows[at] = pool.rows[places[at]]
            for column in range(EVIDENCE_COUNT):
                evidence[at, column] = pool.evidence[places[at], column]
            votes = max(popularity[row, 0] - evidence[at, OWN_VOTES], f32(0))
            trend = max(popularity[row, 1] - evidence[at, OWN_TREND], f32(0))
            features[at, f.POPULARITY] = log(f32(1) + votes)
            features[at, f.TREND] = log(f32(1) + trend)
            features[at, f.WAS_CLICKED] = min(10 * votes, 1)
            features[at, f.LIKEST_QUERY] = evidence[at, LIKEST]
            features[at, f.SHARE_OF_SIMILAR] = np.sqrt(evidence[at, SHARE] / f32(pool.total_weight))
            features[at, f.VOTES_OF_SIMILAR] = log(f32(1 + 4 * evidence[at, VOTES])) / 2
            features[at, f.VOTES_OF_NEARLY_SAME] = log(f32(1 + 4 * evidence[at, CLOSE_VOTES])) / 2
            features[at, f.AMCAD_PRODUCTS] = np.sqrt(evidence[at, BY_PRODUCTS])
            features[at, f.AMCAD_QUERIES] = np.sqrt(evidence[at, BY_QUERIES])
            features[at, f.AMCAD_NEIGHBOURS] = np.sqrt(evidence[at, BY_NEIGHBOURS])
            features[at, f.BEST_SIMILARITY] = pool.best_cosine
    return starts, rows, evidence, features


@borrowing
def _add_shares(pool: Pool, table: VoteArrays, queries: Ints, weights: Floats, column: int) -> None:
    """Add to `column` each product's share of the votes of these queries, times their `weights`."""
    for number, query in enumerate(queries):
        start = table.starts[query]
        for at in range(start, min(table.starts[query + 1], start + SIMILAR_PRODUCTS)):
            place = _place(pool, table.rows[at])
            pool.evidence[place, column] += weights[number] * table.votes[at] / (table.totals[query] + 1)


@borrowing
def _add_products(pool: Pool, rows: Ints, weights: Floats, column: int, trust: float) -> None:
    """Add the `weights` to `column`. The fourth root of a weight, times `trust`, is its strength."""
    for at, row in enumerate(rows):
        place = _place(pool, row)
        pool.evidence[place, column] += weights[at]
        strength = trust * np.sqrt(np.sqrt(weights[at]))
        pool.evidence[place, STRENGTH] = max(pool.evidence[place, STRENGTH], strength)


@compiled
def _follow(
    relation: Relation, keys: Ints, weights: Floats, most_keys: int, depth: int
) -> tuple[Ints, Floats]:
    """The nearest `depth` results of the first `most_keys` keys that one of AMCAD's indices has.

    Each comes with its key's weight, times its odds beside those of the key's nearest result.
    """
    results = np.empty(most_keys * depth, np.int64)
    odds = np.empty(most_keys * depth, np.float32)
    size = used = 0
    for number, key in enumerate(keys):
        if used == most_keys:
            break
        node = relation.nodes[key] if 0 <= key < len(relation.nodes) else NONE
        if node == NONE:
            continue
        used += 1
        nearest = -1.0
        for at in range(min(depth, relation.ids.shape[1])):
            neighbour = relation.ids[node, at]
            distance = relation.distances[node, at]
            if neighbour == NONE or relation.results[neighbour] == NONE or distance < 1e-2:  # itself
                continue
            nearest = distance if nearest < 0 else nearest
            results[size] = relation.results[neighbour]
            odds[size] = weights[number] * np.exp(
                f32(relation.temperature * (nearest - distance) / SOFTENING)
            )
            size += 1
    return results[:size], odds[:size]


@compiled
def _most_clicked(pool: Pool) -> tuple[Ints, Floats]:
    """The `AMCAD_KEYS` products with the largest share of the similar queries' votes, and those shares."""
    rows = np.zeros(AMCAD_KEYS, np.int64)
    shares = np.zeros(AMCAD_KEYS, np.float32)
    size = 0
    for at in range(pool.count):
        share = pool.evidence[at, SHARE]
        if share > shares[-1]:
            place = min(size, AMCAD_KEYS - 1)
            size = place + 1
            while place and shares[place - 1] < share:
                rows[place], shares[place] = rows[place - 1], shares[place - 1]
                place -= 1
            rows[place], shares[place] = pool.rows[at], min(share, 1)
    return rows[:size], shares[:size]


@borrowing
def _place(pool: Pool, row: int) -> int:
    """The product's place in the pool, which it joins if it is new. A full pool gives a spare place."""
    slot = row * 40503 & SLOTS - 1
    while pool.slots[slot] and pool.rows[pool.slots[slot] - 1] != row:
        slot = slot + 1 & SLOTS - 1
    if pool.slots[slot]:
        return pool.slots[slot] - 1
    place = pool.count
    pool.rows[place] = row
    for column in range(EVIDENCE_COUNT):
        pool.evidence[place, column] = 0
    if place < CAPACITY:
        pool.count += 1
        pool.slots[slot] = place + 1
    return place
