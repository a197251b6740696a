"""score = taste · item's direction + weights · log(item's decayed counts)

In-batch negatives divide popularity out of the cosine, so the second term puts it back. A taste is a weighted
sum of two directions: the user's own, and the mean of the user's latest items.
"""

import msgspec
import numba
import numpy as np
from numpy.typing import NDArray

from ..config.units import parse_duration
from .rows import HALF_LIVES, HISTORY

Floats = NDArray[np.float32]
TASTES = 2
SIGNALS = 2 * len(HALF_LIVES)
HALF_LIVES_MS = np.array([parse_duration(text) for text in HALF_LIVES], np.float32)
COUNT_FLOOR = np.float32(0.03)
"""Added before the logarithm, so that long silence is bad news but not endlessly so."""
HISTORY_DECAY = 0.97
# A call that is not inlined reaches one copy of its function in the run that compiles, and another when
# loaded from the cache. Under fastmath the two round differently, and the first run would not repeat.
compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy", forceinline=True)


class Blend(msgspec.Struct):
    """What the data has chosen so far."""

    weights: list[float] = msgspec.field(
        default_factory=lambda: (
            [2.0] * TASTES + [1 / len(HALF_LIVES)] * len(HALF_LIVES) + [0.0] * len(HALF_LIVES)
        )
    )
    """Of the tastes, then of the signals."""
    half_life: int = HALF_LIVES.index("2d")
    """Which one makes the best trending list."""

    def prior(self, counts: Floats) -> Floats:
        return signals(counts) @ np.array(self.weights[TASTES:], np.float32)


def decay(age: NDArray[np.int64]) -> Floats:
    """What is left, for each half-life, after these many milliseconds."""
    # The floor keeps clear of denormal numbers, which are slow.
    return np.exp2(np.maximum(-np.maximum(age, 0).astype(np.float32)[:, None] / HALF_LIVES_MS, -60))


def decayed(counts: Floats, counted_at: NDArray[np.int64], now: int) -> Floats:
    return counts * decay(now - counted_at)[:, None]


def signals(counts: Floats) -> Floats:
    return np.log(counts + COUNT_FLOOR).reshape(-1, SIGNALS)


def newest_first(rings: NDArray[np.uint64], lengths: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Histories unrolled. Places past a history's length hold 0, the key of no item."""
    return np.take_along_axis(rings, (lengths[:, None] - 1 - np.arange(HISTORY)) % HISTORY, axis=1)


def directions(vectors: Floats, adagrad: Floats) -> Floats:
    return directions_at(np.arange(len(vectors)), vectors, adagrad)


@compiled
def directions_at(rows: NDArray[np.int64], vectors: Floats, adagrad: Floats) -> Floats:
    """Unit vectors; zero for a row that has learned nothing, whose vector is only noise."""
    units = np.empty((len(rows), vectors.shape[1]), np.float32)
    for i, row in enumerate(rows):
        vector, square = vectors[row], np.float32(0)
        for k in range(len(vector)):
            square += vector[k] * vector[k]
        scale = np.float32(1 / np.sqrt(square) if adagrad[row] > 0 else 0)
        for k in range(len(vector)):
            units[i, k] = vector[k] * scale
    return units


@compiled
def recent_taste(units: Floats, histories: NDArray[np.int64]) -> Floats:
    """The mean direction of each history: rows of `units`, newest first, with -1 for none."""
    tastes = np.zeros((len(histories), units.shape[1]), np.float32)
    for user in range(len(histories)):
        taste, weight, total = tastes[user], np.float32(1), np.float32(0)
        for row in histories[user]:
            if row >= 0:
                for k in range(len(taste)):
                    taste[k] += weight * units[row, k]
                total += weight
            weight *= np.float32(HISTORY_DECAY)
        for k in range(len(taste) if total else 0):
            taste[k] /= total
    return tastes
