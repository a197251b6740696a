"""The neighbours of a user's latest items, gathered once for both proposing and describing candidates."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints, Keys
from .items import Items, neighbours_of, prefetch_neighbours, weight_of
from .maths import borrowing, compiled, f32
from .profile import Profile
from .rows import BASKET, EARLIER, LATER, NEIGHBOURS, NEXT, RELATIONS

SOURCES = 24
"""The neighbours of this many of the latest items count."""
UNIT = 64
"""A neighbour's stored weight for one whole co-occurrence."""
DOUBT = f32(3 * UNIT)
"""Added to the total of an item's weights, so that its first co-occurrences do not pass for certainties."""
RELATION_COUNT = len(RELATIONS)
PLACES_PER_NEIGHBOUR = 4
"""The hash index is this roomy, since each collision is a mispredicted branch."""


class Neighbourhood(NamedTuple):
    """The distinct neighbours of some items, which are called its sources."""

    keys: Keys
    hash_index: NDArray[np.int16]
    """An open-addressing index into `keys`. 0 is a free place."""
    votes: Floats
    """For each of `keys`, the sum of its shares of the sources' weights. Later sources count for more."""
    entries: NDArray[np.uint16]
    """For each source, where each of its neighbours stands in `keys`."""
    totals: Floats
    """For each source and relation, the sum of its weights, with `DOUBT`."""


@compiled
def neighbourhood_of(items: Items, profile: Profile, places: Ints, rows: Ints) -> Neighbourhood:
    """The neighbourhood of the items that have these `places` in the profile, and these `rows`."""
    room = len(rows) * NEIGHBOURS
    size = 16
    while size < PLACES_PER_NEIGHBOUR * room:
        size *= 2
    index = np.zeros(size, np.int16)
    roomy = Neighbourhood(
        keys=np.empty(room + 1, np.uint64),
        hash_index=index,
        votes=np.zeros(room + 1, f32),
        entries=np.zeros((len(rows), NEIGHBOURS), np.uint16),
        totals=np.empty((len(rows), RELATION_COUNT), f32),
    )
    shares = np.empty(NEIGHBOURS, f32)
    count = _gather(
        items.segments, profile.taken, places, rows, roomy, shares, np.empty(NEIGHBOURS + 1, np.uint8)
    )
    return Neighbourhood(roomy.keys[:count], index, roomy.votes[:count], roomy.entries, roomy.totals)


@borrowing
def _gather(
    segments: NDArray[np.void],
    taken: NDArray[np.void],
    places: Ints,
    rows: Ints,
    into: Neighbourhood,
    shares: Floats,
    unmatched: NDArray[np.uint8],
) -> int:
    """Returns the number of entries. The last two arguments are room for one source's neighbours."""
    # The first entry stands for empty places, whose key is 0, and for free places of the index.
    into.keys[0] = 0
    count: Any = np.int64(1)  # with a literal, numba would compile the callee twice
    for source in range(len(rows)):
        prefetch_neighbours(segments, rows[min(source + 1, len(rows) - 1)])
        keys, weights = neighbours_of(segments, rows[source])
        item = taken[places[source]]
        _fill_shares(weights, item.fast + f32(0.5) * item.slow + f32(0.05), into.totals[source], shares)
        count = _enter(into.hash_index, into.keys, count, keys, into.entries[source], unmatched)
        for place in range(len(keys)):
            into.votes[into.entries[source, place]] += shares[place]
    into.votes[0] = 0
    return count


@borrowing
def entry_of(neighbourhood: Neighbourhood, key: np.uint64) -> int:
    """Where `key` stands in the neighbourhood's keys; 0 if it is absent."""
    return neighbourhood.hash_index[_place_of(neighbourhood.hash_index, neighbourhood.keys, key)]


@borrowing
def _fill_shares(weights: Keys, worth: np.float32, totals: Floats, shares: Floats) -> None:
    """Write a source's `totals`, and its neighbours' `shares` of its `worth`."""
    next_ = later = earlier = basket = DOUBT
    for place in range(len(weights)):
        next_ += weight_of(weights[place], NEXT)
        later += weight_of(weights[place], LATER)
        earlier += weight_of(weights[place], EARLIER)
        basket += weight_of(weights[place], BASKET)
    totals[NEXT] = next_
    totals[LATER] = later
    totals[EARLIER] = earlier
    totals[BASKET] = basket
    per_next = worth * f32(0.5) / totals[NEXT]
    per_later = worth / totals[LATER]
    per_earlier = worth * f32(0.7) / totals[EARLIER]
    per_basket = worth / totals[BASKET]
    for place in range(len(weights)):
        shares[place] = (
            weight_of(weights[place], NEXT) * per_next
            + weight_of(weights[place], LATER) * per_later
            + weight_of(weights[place], EARLIER) * per_earlier
            + weight_of(weights[place], BASKET) * per_basket
        )


@borrowing
def _enter(
    index: NDArray[np.int16],
    found: Keys,
    count: int,
    keys: Keys,
    entries: NDArray[np.uint16],
    unmatched: NDArray[np.uint8],
) -> int:
    """Write where each of the `keys` stands among the `count` that were `found`, and return their new number.

    Whether a key is new cannot be predicted. So a pass with no branch sets aside those that are not where
    they are first looked for.
    """
    mask = np.uint64(len(index) - 1)
    others = np.uint64(0)
    for place in range(len(keys)):
        entries[place] = entry = np.uint16(index[keys[place] & mask])
        unmatched[others] = place
        others += np.uint64(found[entry] != keys[place])
    for number in range(others):
        key = keys[unmatched[number]]
        at = _place_of(index, found, key)
        if key and not index[at]:
            index[at] = count
            found[np.uint64(count)] = key
            count += 1
        entries[unmatched[number]] = index[at]
    return count


@borrowing
def _place_of(index: NDArray[np.int16], found: Keys, key: np.uint64) -> np.uint64:
    """Like `probe`, for an index in which 0 is a free place."""
    mask = np.uint64(len(index) - 1)
    place = key & mask
    while index[place] and found[np.uint16(index[place])] != key:
        place = (place + np.uint64(1)) & mask
    return place
