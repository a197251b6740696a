"""When the encoder learns, and from which events.

It learns in rounds. A round covers the events that no round has covered yet, and as many older ones, so its
cost follows what is new. It starts only on events that the ranker has already been tested on, so the ranker
never sees a logit that knows the answer.

A round learns on a copy of the items' embeddings, beside the stream. Its results take effect at a fixed
offset of the log, but sooner in idle time, and later if a live stream outruns it. The copy is stored, so an
interrupted round starts again, and comes to the same result.
"""

import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import polars as pl

from ...arrays import distinct
from ...config.model import ModelSettings
from ...embedstore.store import Store
from ...eventlog.reader import LogReader
from .embeddings import EMBEDDED, Embedded, EncoderHost
from .epochs import Signals, rehearse
from .fitting import DenseState
from .state import EMBEDDINGS, NETWORK, PROGRESS, SECTION, RehearsalProgress, RehearsalRound
from .window import Window

FIRST_EVENTS = 4096
"""A shorter log is not rehearsed."""
BUSY_GROWTH = 1 / 5
"""While events wait, a round starts each time the log has grown by this share."""
IDLE_GROWTH = 1 / 32
"""In idle time, a round starts once the log has grown by this share."""
IDLE_EVENTS = 100_000
"""It also starts once the log has grown by this many events."""
DELAY = 1 / 2
"""A round is due when this many events have come for each of its new ones."""
CHUNK_ITEMS = 8192
WAIT_SECONDS = 0.02
Slices = Generator[bool, None, None]
"""Work that is done a short slice at a time. Each says whether it only waited for the round's thread."""


class Rehearsal:
    """Trains the encoder of a `host`. Call it between two batches, with the offset that they have reached."""

    def __init__(
        self, store: Store, host: EncoderHost, log: LogReader, settings: ModelSettings, threads: int
    ) -> None:
        self._store = store
        self._host = host
        self._log = log
        self._window = Window(log)
        self._settings = settings
        self._threads = threads
        self._section = store.section(SECTION)
        self.progress = self._section.load(PROGRESS, RehearsalProgress)
        self._slices: Slices | None = None
        self._is_waiting = False
        """Whether the round's thread has been started, and its results are yet to be taken."""

    def keep_pace(self, offset: int) -> bool:
        """Do a short slice of starting a round, or of ending one that is due. Returns whether it did."""
        if not self._settings.sequence_epochs:
            return False
        self._start_round(offset, BUSY_GROWTH * self.progress.rehearsed)
        if not (round_ := self.progress.round):
            return False
        if self._is_waiting and offset - round_.end < DELAY * (round_.end - round_.start):
            return False
        self._advance(round_)
        return True

    def use_idle_time(self, offset: int) -> bool:
        """Do a short slice of work, and return whether there was any."""
        if not self._settings.sequence_epochs:
            return False
        self._start_round(offset, min(IDLE_GROWTH * self.progress.rehearsed, IDLE_EVENTS))
        if round_ := self.progress.round:
            self._advance(round_)
        return round_ is not None

    def cancel(self) -> None:
        """Stop the round's thread, and forget its events. It starts again on what the log then has."""
        if self._slices:
            self._slices.close()
        self._slices = None
        self._is_waiting = False
        self._window = Window(self._log)

    def _start_round(self, end: int, least_new: float) -> None:
        progress = self.progress
        if progress.round is None and end >= FIRST_EVENTS and end - progress.rehearsed >= least_new:
            progress.round = RehearsalRound(progress.rehearsed, end)

    def _advance(self, round_: RehearsalRound) -> None:
        self._slices = self._slices or self._work(round_)
        self._is_waiting = next(self._slices, False)
        self._section.save(PROGRESS, self.progress)
        if not self.progress.round:
            self._slices = None

    def _work(self, round_: RehearsalRound) -> Slices:
        if round_.stored != "results":
            for _ in self._window.move_to(round_):
                yield False
            if self._window.positives.height:
                yield from self._learn(round_, self._window.positives)
        for number in range(round_.chunks if round_.stored == "results" else 0):
            self._host.write_embeddings(self._chunk(number))
            yield False
        if self.progress.targets:
            self._host.adopt_encoder(self._dense().parameters.astype("<f4").tobytes())
        self._keep(round_, np.empty(0, EMBEDDED))
        self.progress.rehearsed = round_.end
        self.progress.round = None

    def _learn(self, round_: RehearsalRound, positives: pl.DataFrame) -> Slices:
        chunks = [np.empty(0, EMBEDDED), *map(self._chunk, range(round_.chunks))]
        if round_.stored == "nothing":
            keys = distinct(positives["item"].to_numpy())
            for start in range(0, len(keys), CHUNK_ITEMS):
                chunks.append(self._host.read_embeddings(keys[start : start + CHUNK_ITEMS]))
                yield False
        embedded = np.concatenate(chunks)
        del chunks
        self._keep(round_, embedded)
        round_.stored = "inputs"
        epochs = self._settings.sequence_epochs
        rng = np.random.default_rng([self._settings.seed, round_.end])
        signals = Signals(awaited=threading.Event(), cancelled=threading.Event())
        with ThreadPoolExecutor(1, "gyrec-rehearsal") as thread:
            job = thread.submit(
                rehearse, positives, embedded, self._dense(), epochs, rng, self._threads, signals
            )
            try:
                yield True
                signals.awaited.set()
                while not wait([job], WAIT_SECONDS).done:
                    yield True
            finally:
                signals.cancelled.set()
        rehearsed = job.result()
        self._keep(round_, rehearsed.changed)
        round_.stored = "results"
        self._section.put(NETWORK, rehearsed.dense.to_bytes())
        self.progress.targets += rehearsed.targets
        self.progress.loss = rehearsed.loss

    def _dense(self) -> DenseState:
        [stored] = self._section.get_many([NETWORK])
        return DenseState.from_bytes(stored) if stored else DenseState.initial(self._settings.seed)

    def _chunk(self, number: int) -> Embedded:
        [stored] = self._section.get_many([f"{EMBEDDINGS}{number}"])
        return np.frombuffer(stored or b"", EMBEDDED)

    def _keep(self, round_: RehearsalRound, embedded: Embedded) -> None:
        """Store these embeddings in place of those that the round has stored."""
        for number in range(round_.chunks):
            self._section.delete(f"{EMBEDDINGS}{number}")
        starts = range(0, len(embedded), CHUNK_ITEMS)
        for number, start in enumerate(starts):
            self._section.put(f"{EMBEDDINGS}{number}", embedded[start : start + CHUNK_ITEMS].tobytes())
        round_.chunks = len(starts)
