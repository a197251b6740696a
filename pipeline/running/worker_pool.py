"""The main process's side of its workers: it starts them, answers them, and replaces any that ends."""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from pathlib import Path

from msgspec.structs import replace

from ...errors import GyrecError
from ...monitoring.processes import SHARED_METRICS
from ...serving.http.events import OverloadedError, Post, Rejections
from ..interrupts import uninterrupted
from .messages import Acknowledgement, Channel, Posted, Report, Started, Stop
from .server import ServerSetup
from .thread_group import ThreadGroup
from .worker import work, work_in_process

REPORT_SECONDS = 0.1
NICENESS = 10
"""A thread that is this much nicer than a worker gets a tenth of a core that both want."""
Prepare = Callable[[], None]
"""What a new process calls first, to set up its logging."""
_log = logging.getLogger(__name__)


class WorkerPool:
    """Workers that share one listening socket. The pool owns them, and a supervising thread for each."""

    def __init__(self, setup: ServerSetup, threads: ThreadGroup, count: int, prepare: Prepare | None) -> None:
        """Launch `count` processes, which load their libraries and wait for `start`.

        Without `prepare` there is just one worker, on threads of this process.
        """
        self._setup = setup
        self._threads = threads
        self._prepare = prepare
        self._supervisors: list[threading.Thread] = []
        self._replacing = threading.Lock()
        self._is_closing = False
        self._shared_metrics = None
        if prepare and count > 1:  # workers then count in files, which any of them can add up
            self._shared_metrics = tempfile.TemporaryDirectory(prefix="gyrec-metrics-")
            os.environ[SHARED_METRICS] = self._shared_metrics.name
        self._workers = [_Worker(setup, threads, prepare) for _ in range(count if prepare else 1)]

    def start(self, report: Callable[[], Report], post: Post | None = None) -> None:
        """Return when every worker answers. They hear each `report`, and their events go to `post`."""
        for number in range(len(self._workers)):
            supervise = partial(self._supervise, number, report, post)
            self._supervisors.append(self._threads.start(f"supervisor-{number}", supervise))
        while not all(worker.has_started for worker in self._workers):
            if self._threads.stop.wait(0.01):
                self._threads.raise_failure()
                return

    def give_way(self) -> None:
        """Put this process's threads behind the workers', on Linux, where each has a priority of its own.

        The supervisors keep theirs, which a worker that they start inherits.
        """
        supervisors = {supervisor.native_id for supervisor in self._supervisors}
        for thread in {int(task.name) for task in Path("/proc/self/task").glob("*")} - supervisors:
            with suppress(OSError):  # it may have ended
                os.setpriority(os.PRIO_PROCESS, thread, os.getpriority(os.PRIO_PROCESS, thread) + NICENESS)

    def close(self) -> None:
        """Stop the workers, once they have answered the requests under way."""
        with uninterrupted():
            with self._replacing:
                self._is_closing = True
            self._setup.listener.close()
            for worker in self._workers:
                worker.channel.send(Stop())
            for supervisor in self._supervisors:
                supervisor.join()
            for worker in self._workers:
                worker.join()
            if self._shared_metrics:
                os.environ.pop(SHARED_METRICS, None)
                self._shared_metrics.cleanup()

    def _supervise(self, number: int, report: Callable[[], Report], post: Post | None) -> None:
        while True:
            worker = self._workers[number]
            with suppress(EOFError):
                self._converse(worker, report, post)
            status = worker.join()
            with self._replacing:
                if self._is_closing or self._threads.stop.is_set():
                    return
                if not worker.has_started:
                    raise GyrecError("a worker ended while starting")
                _log.warning("a worker ended with status %s; starting another", status)
                self._workers[number] = _Worker(self._setup, self._threads, self._prepare)

    def _converse(self, worker: "_Worker", report: Callable[[], Report], post: Post | None) -> None:
        """Until the worker's end of the pipe closes."""

        def send_report() -> float:
            process_ids = {os.getpid(): None} | {each.process_id: None for each in self._workers}
            worker.channel.send(replace(report(), process_ids=list(process_ids)))
            return time.monotonic()

        reported_at = send_report()
        while True:
            message = worker.channel.receive(REPORT_SECONDS)
            if isinstance(message, Started):
                if message.failure:
                    raise GyrecError(message.failure)
                worker.has_started = True
            elif isinstance(message, Posted) and post:
                _pass_on(message, post, worker.channel)
            if worker.has_started and time.monotonic() >= reported_at + REPORT_SECONDS:
                reported_at = send_report()


class _Worker:
    def __init__(self, setup: ServerSetup, threads: ThreadGroup, prepare: Prepare | None) -> None:
        ours, theirs = multiprocessing.Pipe()
        self.channel = Channel(ours)
        self.has_started = False
        self._runner: threading.Thread | multiprocessing.process.BaseProcess
        if prepare:
            self._runner = _spawn(theirs, setup, prepare)
        else:
            own = setup._replace(listener=setup.listener.dup())
            self._runner = threads.start("worker", partial(work, theirs, own, ThreadGroup()))
        self.process_id: int = getattr(self._runner, "pid", os.getpid())

    def join(self) -> int | None:
        """Wait for its end, and return its exit status if it is a process."""
        self._runner.join()
        self.channel.close()
        return getattr(self._runner, "exitcode", None)


def _spawn(
    connection: Connection, setup: ServerSetup, prepare: Prepare
) -> multiprocessing.process.BaseProcess:
    context = multiprocessing.get_context("spawn")  # RocksDB and polars have threads, so no fork
    process = context.Process(target=work_in_process, args=(connection, setup, prepare))
    resource_tracker.ensure_running()  # now, since starting that helper unblocks signals
    # The worker inherits the blocked signal: Ctrl-C reaches every process, and is for the main one to handle.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        with uninterrupted(), connection:  # or a worker would be left half started
            process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    return process


def _pass_on(posted: Posted, post: Post, channel: Channel) -> None:
    """Give the events to the trainer, and send the receipt once it has stored or refused them."""

    def refuse(error: BaseException) -> None:
        channel.send(Acknowledgement(posted.number, [], str(error), isinstance(error, OverloadedError)))

    def answer(outcome: Future[Rejections]) -> None:
        if error := outcome.exception():
            refuse(error)
        else:
            channel.send(Acknowledgement(posted.number, outcome.result()))

    try:
        post(posted.events).add_done_callback(answer)
    except GyrecError as error:
        refuse(error)
