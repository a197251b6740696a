"""The first stage on the pool: its candidates, the slopes of its weights, and how trending lists would do.

All three need every item's score for an example, so one kernel finds them while those are in the cache.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints, Keys, Mask
from ...arrays.simd import multiply, transposed
from ...ranking.candidates import FROM_VECTORS
from ...ranking.describing import INTEGER_LENGTH, PER_PRODUCT
from ...ranking.maths import compiled, dot, exp, f32, largest
from ...ranking.rows import HALF_LIVES
from ...ranking.score import DIRECTIONS
from ...stream.pairs import places_among
from .retrieval import TERMS

Doubles = NDArray[np.float64]
LIVES = len(HALF_LIVES)
BLOCK = 16
"""The cosines of so many examples are computed at once."""
LEAST_LOG_ODDS = f32(-40)
"""Log odds are cut to this, to stay clear of denormal numbers."""


class PoolItems(NamedTuple):
    """The items of the pool as they are before a step, with a column for each."""

    keys: Keys
    units: NDArray[np.int32]
    signals: Floats
    prior: Floats
    weights: Floats
    """Of the directions."""


class PoolQueries(NamedTuple):
    """What is asked of the pool, for each example. Keys that are not in the pool are passed over."""

    directions: Floats
    barred: Keys
    barred_starts: Ints
    targets: Keys
    """A row for each example. One with none that is in the pool and not barred adds nothing to the slopes."""
    tested: Keys
    """The item to find in the trending lists."""


class PoolResults(NamedTuple):
    """The slopes are those of the log likelihood, in the weights of the directions and then the signals."""

    best: Keys
    """For each example, its candidates and then zeros."""
    trending_ranks: Doubles
    """For each half-life and example; infinite if no item was tested. Ties count half."""
    fitted: Mask
    """The examples that are in the slopes."""
    gradient: Doubles
    curvature: Doubles


@compiled
def search(pool: PoolItems, queries: PoolQueries) -> PoolResults:
    """Score the pool for each example."""
    count, _, dim = queries.directions.shape
    size = len(pool.keys)
    found = PoolResults(
        np.zeros((count, FROM_VECTORS), np.uint64),
        np.full((LIVES, count), np.inf),
        np.zeros(count, np.bool_),
        np.zeros(TERMS),
        np.zeros((TERMS, TERMS)),
    )
    block = np.empty((BLOCK * DIRECTIONS, size), f32)
    chances = np.empty(size, f32)
    sums = np.zeros((DIRECTIONS + 1, size), f32)
    all_barred = places_among(pool.keys, queries.barred)
    all_tested = places_among(pool.keys, queries.tested)
    targets = places_among(pool.keys, queries.targets.reshape(-1)).reshape(queries.targets.shape)
    directions = as_integers(queries.directions.reshape(-1, dim))
    for example in range(count):
        first = example % BLOCK * DIRECTIONS
        if not first:
            multiply(directions[example * DIRECTIONS : (example + BLOCK) * DIRECTIONS], pool.units, block)
        cosines = block[first : first + DIRECTIONS]
        for direction in range(DIRECTIONS):
            for item in range(size):
                cosines[direction, item] *= PER_PRODUCT
        barred = all_barred[queries.barred_starts[example] : queries.barred_starts[example + 1]]
        _fill_chances(pool, cosines, barred, chances)
        for number, place in enumerate(largest(chances, FROM_VECTORS)):
            found.best[example, number] = pool.keys[place]
        tested = all_tested[example]
        for life in range(LIVES if tested >= 0 else 0):
            found.trending_ranks[life, example] = _rank(pool.signals[life], chances, tested)
        found.fitted[example] = _add_slopes(pool, cosines, chances, targets[example], sums, found)
    _add_signal_squares(pool.signals, sums, found.curvature)
    return found


@compiled
def as_integers(vectors: Floats) -> NDArray[np.int32]:
    """Vectors that are at most 1 long, with two numbers in each element, as `multiply` takes them."""
    pairs = np.zeros((len(vectors), (vectors.shape[1] + 1) // 2), np.int32)
    integers = pairs.view(np.int16)
    for row in range(len(vectors)):
        for k in range(vectors.shape[1]):
            integers[row, k] = vectors[row, k] * INTEGER_LENGTH
    return pairs


def as_columns(units: Floats) -> NDArray[np.int32]:
    """A column for each of these vectors, as `PoolItems` has them."""
    return transposed(as_integers(units).view(f32)).view(np.int32)


@compiled
def _fill_chances(pool: PoolItems, cosines: Floats, barred: Ints, chances: Floats) -> None:
    """The softmax of the first stage's scores, with 0 for the `barred` items."""
    for item in range(len(chances)):
        score = pool.prior[item]
        for direction in range(DIRECTIONS):
            score += pool.weights[direction] * cosines[direction, item]
        chances[item] = score
    for item in barred:
        if item >= 0:
            chances[item] = f32(-1e9)
    best = f32(-1e9)
    for score in chances:
        best = score if score > best else best
    for item in range(len(chances)):
        root = exp(max(chances[item] - best, LEAST_LOG_ODDS) * f32(0.5))
        chances[item] = root * root
    for item in barred:
        if item >= 0:
            chances[item] = 0
    total = f32(1e-30)
    for item in range(len(chances)):
        total += chances[item]
    for item in range(len(chances)):
        chances[item] *= f32(1) / total


@compiled
def _rank(counts: Floats, chances: Floats, tested: int) -> float:
    bar = counts[tested]
    ahead = f32(1)
    for item in range(len(counts)):
        ahead += (f32(counts[item] > bar) + f32(counts[item] >= bar)) * f32(chances[item] > 0)
    return float(ahead / 2)


@compiled
def _add_slopes(
    pool: PoolItems, cosines: Floats, chances: Floats, targets: Ints, sums: Floats, found: PoolResults
) -> bool:
    """Add one example, whose targets share one vote, and return whether it had any.

    Signals are the same in every example, so their second moments wait in `sums`: for each item, its chance
    times each cosine, and then its chance alone.
    """
    taken = np.zeros(TERMS)
    votes = 0
    for number, item in enumerate(targets):
        is_new = item >= 0 and chances[item] > 0
        for earlier in targets[: number if is_new else 0]:
            is_new &= earlier != item
        for term in range(TERMS if is_new else 0):
            taken[term] += cosines[term, item] if term < DIRECTIONS else pool.signals[term - DIRECTIONS, item]
        votes += is_new
    if not votes:
        return False
    means = np.empty(TERMS)
    weighted = np.empty_like(chances)
    for term in range(TERMS):
        means[term] = dot(chances, cosines[term] if term < DIRECTIONS else pool.signals[term - DIRECTIONS])
    for direction in range(DIRECTIONS):
        for item in range(len(chances)):
            weighted[item] = chances[item] * cosines[direction, item]
            sums[direction, item] += weighted[item]
        for other in range(DIRECTIONS):
            found.curvature[direction, other] += dot(weighted, cosines[other])
    for item in range(len(chances)):
        sums[DIRECTIONS, item] += chances[item]
    for term in range(TERMS):
        found.gradient[term] += taken[term] / votes - means[term]
        for other in range(TERMS):
            found.curvature[term, other] -= means[term] * means[other]
    return True


@compiled
def _add_signal_squares(signals: Floats, sums: Floats, curvature: Doubles) -> None:
    """In double precision, since the signals nearly repeat each other."""
    weighted = np.empty(signals.shape[1])
    for term in range(TERMS):
        for item in range(len(weighted)):
            factor = signals[term - DIRECTIONS, item] if term >= DIRECTIONS else f32(1)
            weighted[item] = np.float64(factor) * sums[min(term, DIRECTIONS), item]
        for other in range(max(term, DIRECTIONS), TERMS):
            total = 0.0
            for item in range(len(weighted)):
                total += weighted[item] * signals[other - DIRECTIONS, item]
            curvature[term, other] += total
            curvature[other, term] += total * (other != term)
