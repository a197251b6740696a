"""Each item's neighbours: a bounded list of the items that were taken with it, with fading weights.

A neighbour can lie only in the one small set of places that its key picks, so an update reads two or three
cache lines. Weights are integers, in `UNIT`s.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays import Columns, Floats, Ints, Keys
from ...arrays.simd import prefetch
from ...embedstore.cache import Slots
from ...embedstore.table import Table
from ...ranking.maths import borrowing, compiled
from ...ranking.neighbourhood import UNIT
from ...ranking.rows import BASKET, EARLIER, LATER, NEIGHBOURS, NEXT, RELATIONS
from ...stream.pairs import Covisits

Weights = NDArray[np.uint16]
SET = 16
PLACE_BYTES = 8
"""Of a neighbour's key, and of its weights."""
AHEAD = 8
"""The sets of a co-visit are prefetched this many co-visits before it is counted."""
LARGEST = 2**16 - 1
RELATION_COUNT = len(RELATIONS)
FADING_PERIOD_MS = 30 * 86_400_000
"""Weights fade once in each such period of event time."""
KEPT = 0.5 ** (1 / 6)
"""What is left of a weight after one period: the half-life is six periods."""
WEAR = 4
"""A newcomer to a full set wears the lightest neighbour down by its own weight over this."""


def fade(items: Table, slots: Slots, now: int) -> None:
    """Fade the weights of these items for the periods since they were last counted."""
    slots = slots[slots >= 0]
    last = items["counted_at"][slots]
    due = np.unique(slots[(last > 0) & (last // FADING_PERIOD_MS < now // FADING_PERIOD_MS)])
    kept = KEPT ** (now // FADING_PERIOD_MS - items["counted_at"][due] // FADING_PERIOD_MS)
    weights = items["neighbour_weights"]
    weights[due] = np.rint(weights[due] * kept.astype(np.float32)[:, None, None])
    items["covisits"][due] *= kept[:, None]


def count(items: Table, covisits: Covisits, own: Slots, others: Slots, part: int = 0, parts: int = 1) -> None:
    """Add each co-visit to both of its items: its event's `own`, and the other.

    It changes only one `part` of the items, so a thread can run for each of the `parts`, a power of two.
    """
    neighbours = items["neighbours"]
    weights = items["neighbour_weights"]
    _count(neighbours, weights, items["covisits"], items.cache.keys, covisits, own, others, part, parts - 1)


@compiled
def _count(
    neighbours: Keys,
    weights: Weights,
    totals: Floats,
    keys: Keys,
    covisits: Covisits,
    own: Slots,
    others: Slots,
    part: int,
    mask: int,
) -> None:
    amounts = np.empty(RELATION_COUNT, np.int64)
    added = covisits.weights
    for pair, came_first in enumerate(covisits.came_first):
        later = min(pair + AHEAD, len(own) - 1)
        if own[later] >= 0 and others[later] >= 0:
            if own[later] & mask == part:
                _prefetch_set(neighbours, weights, own[later], keys[others[later]])
            if others[later] & mask == part:
                _prefetch_set(neighbours, weights, others[later], keys[own[later]])
        first = own[pair] if came_first else others[pair]
        second = others[pair] if came_first else own[pair]
        if first < 0 or second < 0:
            continue
        for relation in range(RELATION_COUNT):
            amounts[relation] = np.rint(added[pair, relation] * UNIT)
        if amounts[LATER] or amounts[BASKET]:
            if first & mask == part:
                _add(neighbours, weights, first, keys[second], amounts)
                _add_to_totals(totals, first, amounts)
            amounts[EARLIER] = amounts[LATER]
            amounts[LATER] = 0
            amounts[NEXT] = 0
            if second & mask == part:
                _add(neighbours, weights, second, keys[first], amounts)
                _add_to_totals(totals, second, amounts)


@borrowing
def _set_of(key: np.uint64) -> int:
    """The first of the places where this neighbour can lie."""
    return int(np.int64(key >> np.uint64(20))) % (NEIGHBOURS // SET) * SET


@borrowing
def _prefetch_set(neighbours: Keys, weights: Weights, item: int, key: np.uint64) -> None:
    offset = (item * NEIGHBOURS + _set_of(key)) * PLACE_BYTES
    prefetch(np.int64(neighbours.ctypes.data) + offset, SET * PLACE_BYTES)
    prefetch(np.int64(weights.ctypes.data) + offset, SET * PLACE_BYTES)


@borrowing
def _add_to_totals(totals: Floats, item: int, amounts: Ints) -> None:
    for relation in range(RELATION_COUNT):
        totals[item, relation] = max(totals[item, relation] + np.float32(amounts[relation] / UNIT), 0)


@borrowing
def _add(neighbours: Keys, weights: Weights, item: int, key: np.uint64, amounts: Ints) -> None:
    """Add to a neighbour's weights. A new one takes the place of the lightest, if it outweighs that."""
    first = _set_of(key)
    place = _place_of(neighbours, item, first, key)
    incoming = amounts[LATER] + amounts[EARLIER] + amounts[BASKET]
    if incoming < 0:
        if place >= 0:
            _take_back(neighbours, weights, item, place, amounts)
        return
    if place < 0:
        place, least = _lightest(weights, item, first, key)
        kept = np.float32(0) if incoming >= least else np.float32(1 - incoming / (WEAR * least))
        for relation in range(RELATION_COUNT):
            weights[item, place, relation] = np.uint16(np.float32(weights[item, place, relation]) * kept)
        if kept:
            return
        neighbours[item, place] = key
    for relation in range(RELATION_COUNT):
        if weights[item, place, relation] + amounts[relation] > LARGEST:
            for other in range(NEIGHBOURS):  # all of the item's weights, so that their shares hold
                for each in range(RELATION_COUNT):
                    weights[item, other, each] //= 2
        weights[item, place, relation] = min(weights[item, place, relation] + amounts[relation], LARGEST)


@borrowing
def _take_back(neighbours: Keys, weights: Weights, item: int, place: int, amounts: Ints) -> None:
    """Add negative `amounts` to a neighbour's weights. It leaves the list when nothing is left of them."""
    left = 0
    for relation in range(RELATION_COUNT):
        weights[item, place, relation] = max(weights[item, place, relation] + amounts[relation], 0)
        left += weights[item, place, relation]
    if not left:
        neighbours[item, place] = 0


@borrowing
def _lightest(weights: Weights, item: int, first: int, key: np.uint64) -> tuple[int, int]:
    """A place in the set that begins at `first`, and its weight, which is less than twice the least.

    The newcomer's `key` picks among the light ones. If it were always the lightest, newcomers would only
    replace each other.
    """
    turn = int(np.int64(key >> np.uint64(40)))
    lowest = 2**62
    for offset in range(SET):  # with the offset in its low bits, so that the loop has no branch
        own = _weight_at(weights, item, first + offset)
        lowest = min(lowest, own * (SET + ((turn + offset) & (SET - 1))) * SET + offset)
    place = first + (lowest & (SET - 1))
    return place, _weight_at(weights, item, place)


@borrowing
def _weight_at(weights: Weights, item: int, place: int) -> int:
    row = np.uint64(item)
    at = np.uint64(place)
    return int(np.int64(weights[row, at, LATER]) + weights[row, at, EARLIER] + weights[row, at, BASKET])


@borrowing
def _place_of(neighbours: Keys, item: int, first: int, key: np.uint64) -> int:
    """Where the key is in the set that begins at `first`, or -1."""
    found = 0
    for place in range(SET):
        found += (neighbours[item, np.uint64(first + place)] == key) * (first + place + 1)
    return found - 1


class _Lists(NamedTuple):
    """The neighbours of some items."""

    keys: Keys
    weights: Weights
    words: NDArray[np.uint64]
    """The same memory as `weights`, with all of a neighbour's in one number."""


def merge(items: Columns, slots: Slots, before: Columns, after: Columns) -> None:
    """Make a worker's change to these rows, which other workers may have changed since it took its copy."""
    _merge(_lists_of(items), slots, _lists_of(before), _lists_of(after), np.empty(RELATION_COUNT, np.int64))


def _lists_of(items: Columns) -> _Lists:
    weights = items["neighbour_weights"]
    return _Lists(items["neighbours"], weights, weights.view(np.uint64).reshape(-1, NEIGHBOURS))


@borrowing
def _merge(items: _Lists, slots: Slots, before: _Lists, after: _Lists, amounts: Ints) -> None:
    for row, item in enumerate(slots):
        for first in range(0, NEIGHBOURS, SET):
            if _is_same_set(before, row, after, row, first):
                continue
            is_ours_alone = _is_same_set(before, row, items, item, first)
            for place in range(first, first + SET):
                key = after.keys[row, place]
                if is_ours_alone:
                    items.keys[item, place] = key
                    items.words[item, place] = after.words[row, place]
                    continue
                was = place if before.keys[row, place] == key else _place_of(before.keys, row, first, key)
                if key and (was < 0 or before.words[row, was] != after.words[row, place]):
                    for relation in range(RELATION_COUNT):
                        earlier = np.int64(before.weights[row, was, relation]) * (was >= 0)
                        amounts[relation] = after.weights[row, place, relation] - earlier
                    _add_change(items, item, key, after.weights[row, place], amounts)


@borrowing
def _is_same_set(one: _Lists, row: int, other: _Lists, other_row: int, first: int) -> bool:
    """Whether two rows agree in the set that begins at `first`."""
    differences = np.uint64(0)
    for place in range(first, first + SET):
        differences |= one.keys[row, place] ^ other.keys[other_row, place]
        differences |= one.words[row, place] ^ other.words[other_row, place]
    return not differences


@borrowing
def _add_change(items: _Lists, item: int, key: np.uint64, ours: Weights, amounts: Ints) -> None:
    """Add the `amounts` by which a worker has changed a neighbour's weights, leaving them at `ours`."""
    grown = 0
    for relation in range(RELATION_COUNT):
        place = _place_of(items.keys, item, _set_of(key), key) if amounts[relation] < 0 else -1
        if place >= 0:  # two workers may both have taken the same part off
            theirs = np.int64(items.weights[item, place, relation])
            least = min(theirs, np.int64(ours[relation]))
            items.weights[item, place, relation] = max(theirs + amounts[relation], least)
        amounts[relation] = max(amounts[relation], 0)
        grown += amounts[relation]
    if grown:
        _add(items.keys, items.weights, item, key, amounts)
