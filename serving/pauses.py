"""Keeping the interpreter's own pauses out of requests."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..embedstore.cache import stamp

SWITCH_SECONDS = 0.0001
"""A request gives up the GIL dozens of times, and each time may wait this long for a busy thread."""
YOUNG_OBJECTS = 10_000
"""The collector waits for so many new objects. At its default, each batch of requests would set it off."""


@contextmanager
def short_pauses() -> Iterator[None]:
    """Within the block, threads take short turns, and objects that existed before are not garbage collected.

    A full collection would otherwise walk all of the libraries' objects, for a tenth of a second.
    """
    stamp(np.empty(0, np.int64), np.empty(0, np.int64), 0)  # numba makes most of them at its first call
    interval = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_SECONDS)
    thresholds = gc.get_threshold()
    gc.set_threshold(YOUNG_OBJECTS)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)
