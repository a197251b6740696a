"""One thread that works on cached rows, in order, while the caller fetches those of later steps."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

MAX_AHEAD = 3


class Worker:
    def __init__(self) -> None:
        self.step = 1
        self._thread = ThreadPoolExecutor(1, "gyrec-worker")
        self._steps: deque[tuple[int, Future[None]]] = deque()
        self._last: Future[None] | None = None

    def submit(self, work: Callable[[], object]) -> Future[None]:
        """After a failure, all later work fails too."""
        earlier = self._last

        def run() -> None:
            if earlier:
                earlier.result()
            work()

        self._last = self._thread.submit(run)
        return self._last

    def end_step(self, work: Callable[[], None] | None) -> None:
        if work:
            self._steps.append((self.step, self.submit(work)))
        self.step += 1
        while len(self._steps) > MAX_AHEAD:
            self._steps.popleft()[1].result()

    def earliest_step(self) -> int:
        """Rows that this step or a later one asked for must stay in their slots."""
        return next((step for step, work in self._steps if not work.done()), self.step)

    def wait(self) -> None:
        if self._last:
            self._last.result()

    def close(self) -> None:
        self._thread.shutdown()
