"""Counts ids that have no row yet, in fixed memory, to keep one-off ids out of a table."""

import numpy as np
from numpy.typing import NDArray

from ..arrays import Keys, Mask
from .section import Section

PAGES, PAGE_BYTES = 2048, 4096
PROBE_SHIFTS = np.array([0, 20, 41], np.uint64)
MAX_FILL = 0.25
"""Three probes all meet strangers 1.6% of the time at this fill. Past it, counting starts again."""


class AdmissionSketch:
    """A count-min sketch: it may let an id in early, and holds one back only across a fresh start."""

    def __init__(self, section: Section, threshold: int) -> None:
        self._section, self._threshold = section, threshold
        self._pages = np.zeros((PAGES, PAGE_BYTES), np.uint8)
        self._changed = np.zeros(PAGES, bool)
        for number, page in section.items():
            self._pages[int(number)] = np.frombuffer(page, np.uint8)
        self._filled = int(np.count_nonzero(self._pages))

    def admits(self, keys: Keys, occurrences: NDArray[np.intp]) -> Mask:
        """Count the occurrences of these distinct keys, and say which have now been seen enough."""
        counters = self._pages.reshape(-1)
        if self._filled > MAX_FILL * len(counters):
            counters[:], self._changed[:], self._filled = 0, True, 0
        cells = (keys[:, None] >> PROBE_SHIFTS).astype(np.int64) & (len(counters) - 1)
        seen = counters[cells].min(axis=1) + occurrences
        waiting = seen < self._threshold
        cells = cells[waiting]
        self._filled += len(np.unique(cells[counters[cells] == 0]))
        np.maximum.at(counters, cells, seen[waiting, None].astype(np.uint8))
        self._changed[cells // PAGE_BYTES] = True
        return ~waiting

    def save(self) -> None:
        for number in np.flatnonzero(self._changed):
            self._section.put(str(number), self._pages[number].tobytes())
        self._changed[:] = False
