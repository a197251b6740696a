"""Answering requests that arrive together as one batch, so that they share its fixed cost.

A lone request waits for no other. A busy server first reads all that have come, and never idles for more.
"""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")
QUIET_TURNS = 3
"""The event loop takes so many turns from reading a request to submitting its job."""
ENOUGH_JOBS = 32


class Batcher(Generic[Job, Result]):
    """Only one event loop may use it."""

    def __init__(self, work: Callable[[list[Job]], Sequence[Result]]) -> None:
        """`work` gives a result for each job of a batch."""
        self._work = work
        self._batches: dict[Hashable, dict[asyncio.Future[Result], Job]] = {}
        self._waiting = 0
        self._is_busy = False

    def submit(self, key: Hashable, job: Job) -> asyncio.Future[Result]:
        """The result of `job`, which is done together with other waiting jobs of the same `key`."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._do_when_quiet, 0, 0)
        self._waiting += 1
        future = loop.create_future()
        self._batches.setdefault(key, {})[future] = job
        return future

    def _do_when_quiet(self, waiting_before: int, quiet_turns: int) -> None:
        quiet_turns = quiet_turns + 1 if self._waiting == waiting_before else 0
        if self._is_busy and quiet_turns < QUIET_TURNS and self._waiting < ENOUGH_JOBS:
            asyncio.get_running_loop().call_soon(self._do_when_quiet, self._waiting, quiet_turns)
            return
        self._is_busy = self._waiting > 1
        self._waiting = 0
        while self._batches:
            self._do(self._batches.pop(next(iter(self._batches))))

    def _do(self, batch: dict[asyncio.Future[Result], Job]) -> None:
        """If a batch fails, its jobs are done one by one, so that none fails for another's fault."""
        batch = {future: job for future, job in batch.items() if not future.cancelled()}
        try:
            results = self._work(list(batch.values())) if batch else ()
        except BaseException as error:
            for future, job in batch.items():
                if len(batch) == 1:
                    future.set_exception(error)
                else:
                    self._do({future: job})
        else:
            for future, result in zip(batch, results, strict=True):
                future.set_result(result)
