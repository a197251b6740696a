"""Positives become pairs: (item, user) and (item, recent item), from a bounded history for each user."""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]
Ints = NDArray[np.int64]
BURST_HALF_LIFE_MS = 3_600_000


class Histories(NamedTuple):
    """Arrays with a row for each user, updated in place."""

    rings: Keys
    """The latest distinct items."""
    lengths: Ints
    last: Keys
    burst: NDArray[np.float32]
    burst_at: Ints


class Pairs(NamedTuple):
    items: Keys
    """(recent item, item). The (item, user) pairs are the positives themselves."""
    novel: NDArray[np.bool_]
    """For each positive: its item was not in the user's ring."""
    burst: NDArray[np.float32]
    """For each positive: how many its user had in about the last hour, this one included."""
    full_users: Ints
    full_numbers: Ints
    full_rings: Keys
    """Each time a ring went once round: whose, the how-manieth time, and a copy."""


def make_pairs(
    users: Ints, items: Keys, times: Ints, histories: Histories, replay: int, rng: np.random.Generator
) -> Pairs:
    """Each positive pairs with its user's last item.

    Each round of `replay` draws an item from the history, and pairs it with the positive and with the item
    drawn before. Unlike a buffer of old pairs, that needs no memory and touches no inactive user.
    """
    return Pairs(*_walk(users, items, times, histories, rng.random((len(users), replay), np.float32)))


@numba.njit(cache=True, nogil=True)
def _walk(users: Ints, items: Keys, times: Ints, h: Histories, draws: NDArray[np.float32]) -> tuple:
    count, size = len(users), h.rings.shape[1]
    pairs, made = np.empty((count * (1 + 2 * draws.shape[1]), 2), np.uint64), 0
    novel, burst = np.empty(count, np.bool_), np.empty(count, np.float32)
    full, full_rings, fills = np.empty((2, count), np.int64), np.empty((count, size), np.uint64), 0
    for event in range(count):
        user, item = users[event], items[event]
        ring, held = h.rings[user], min(h.lengths[user], size)
        if held:
            made = _add(pairs, made, h.last[user], item)
            earlier = h.last[user]
            for draw in draws[event]:
                drawn = ring[int(draw * held)]
                made = _add(pairs, made, drawn, item)
                made = _add(pairs, made, earlier, drawn)
                earlier = drawn
        h.last[user] = item

        idle = max(times[event] - h.burst_at[user], 0)
        h.burst[user] = burst[event] = 1 + h.burst[user] * 0.5 ** (idle / BURST_HALF_LIFE_MS)
        h.burst_at[user] += idle

        novel[event] = True
        for place in range(held):
            novel[event] &= ring[place] != item
        if novel[event]:
            ring[h.lengths[user] % size] = item
            h.lengths[user] += 1
            if h.lengths[user] % size == 0:
                full[0, fills], full[1, fills] = user, h.lengths[user] // size - 1
                for place in range(size):
                    full_rings[fills, place] = ring[place]
                fills += 1
    return pairs[:made], novel, burst, full[0, :fills], full[1, :fills], full_rings[:fills]


@numba.njit(cache=True, inline="always")
def _add(pairs: Keys, made: int, recent: np.uint64, item: np.uint64) -> int:
    pairs[made, 0], pairs[made, 1] = recent, item
    return made + (1 if recent != item else 0)
