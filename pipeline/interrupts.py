"""Ctrl-C and SIGTERM stop work between batches, never inside one."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A stop signal that comes during the block is delivered after it."""
    if threading.current_thread() is not threading.main_thread():
        yield  # handlers run on the main thread only
        return
    held: list[int] = []
    handlers = {stop: signal.signal(stop, lambda number, _: held.append(number)) for stop in STOP_SIGNALS}
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
    if held:
        signal.raise_signal(held[0])
