"""Commits written behind the trainer, one at a time and in order."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

from .database import COMMITS, Change, Primary


class Journal:
    def __init__(self, database: Primary) -> None:
        self.database = database
        self.step = 1
        """Rows that were asked for during this step stay in their slots."""
        self.durable = database.commits()
        self.open = self.durable + 1
        """The number of the commit that will carry changes made now."""
        self.pending: dict[bytes, bytes | None] = {}
        """Changes to anything but rows."""
        self.borrower: Future[None] | None = None
        """Work on another thread that still uses cached rows."""
        self._thread = ThreadPoolExecutor(1, "gyrec-commit")
        self._writing: Future[None] | None = None

    def write(self, rows: list[Iterable[Change]], then: Callable[[], None] | None) -> None:
        """Start the open commit, with the pending changes. `then` runs once it is durable."""
        self.await_write()
        changes = chain(*rows, self.pending.items(), [(COMMITS, b"%d" % self.open)])
        self._writing = self._thread.submit(self._write, self.open, changes, then)
        self.open, self.pending = self.open + 1, {}

    def await_write(self) -> None:
        """A failed write raises here, and at every later call: no commit may follow a lost one."""
        if self._writing:
            self._writing.result()

    def await_borrower(self) -> None:
        if self.borrower:
            self.borrower.result()

    def close(self) -> None:
        self._thread.shutdown()

    def _write(self, number: int, changes: Iterable[Change], then: Callable[[], None] | None) -> None:
        self.database.write(changes)
        self.durable = number
        if then:
            then()
