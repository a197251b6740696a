""" "Now" in event time: the median of the latest timestamps, which a few stray ones cannot move."""

import time

import msgspec
import numpy as np
from numpy.typing import NDArray

WINDOW = 101
FUTURE_MS = 86_400_000


class Watermark(msgspec.Struct):
    now: int = 0
    """Epoch milliseconds. It never goes back."""
    latest: list[int] = []

    def advance(self, times: NDArray[np.int64]) -> int:
        horizon = int(time.time() * 1000) + FUTURE_MS
        if 0 < self.now <= horizon:  # however many there are, times to come are a broken clock
            times = times[times <= horizon]
        self.latest = (self.latest + times[-WINDOW:].tolist())[-WINDOW:]
        if len(self.latest) > 2:
            self.now = max(self.now, sorted(self.latest)[(len(self.latest) - 1) // 2])
        return self.now
