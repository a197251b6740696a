"""The driver's side: rounds of events go out to workers by user, and are kept until a checkpoint."""

import copy
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import numpy as np
import polars as pl
import ray
from ray.exceptions import RayError

from ...arrays import Keys
from ...config import Settings
from ...embedstore.shards import shard_of
from ...embedstore.store import Store
from ...errors import GyrecError, StoreError
from ...stream.batch import BATCH_EVENTS
from ..sequence.embeddings import Embedded
from ..spherical.erasing import erase
from ..spherical.learner import HISTORY_ONLY
from ..spherical.state import KEY, SECTION, load_state
from .actor_pool import ActorPool
from .shard import ShardReport
from .tasks import passing_cause
from .worker import Round

T = TypeVar("T")
LEAST_SHARE = 2048
"""The fewest events that a round holds for each of its workers. So a small round is one worker's alone."""
LARGEST_SHARE = 4 * BATCH_EVENTS
"""The most that it holds for each."""
RAMP_DOWN = 3 / 4
"""A round holds at most this share of the events to come."""
QUEUED = 3
"""How many rounds or writes of embeddings may be unfinished while the driver reads on."""
ATTEMPTS = 5
_log = logging.getLogger(__name__)


class RayEngine:
    """The recommender's engine on a Ray cluster. `backlog` counts the events that are still to come."""

    def __init__(self, store: Store, settings: Settings, backlog: Callable[[], int]) -> None:
        self._store = store
        self._settings = settings
        self._layout = store.layout
        self.state = load_state(store.section(SECTION))
        self._backlog = backlog
        self._shards_are_full = False
        self._actors = ActorPool()
        self._pairs = self.state.pairs
        """Those that were learned before the present actors started."""
        self._waiting: list[pl.DataFrame] = []
        self._unsaved: list[Round | Embedded] = []
        """All that the shards were given since the last checkpoint."""
        self._running: deque[list[Any]] = deque()
        self._begun: list[Any] = []
        """The calls by which workers pull the rows of the last round."""
        self._overfull: set[str] = set()
        self._lookups: dict[tuple[str, str], int] = {}
        try:
            self._with_retries(lambda: None)
        except BaseException:
            self._actors.stop()
            raise

    @property
    def needs_commit(self) -> bool:
        return self._shards_are_full or self._store.needs_commit

    def learn(self, events: pl.DataFrame) -> None:
        if len(events):
            self._waiting.append(events)
            self._send(partly=False)

    def describe(self, listed: pl.DataFrame) -> None:
        self._send(partly=True)
        self._store.wait()
        watermark = copy.copy(self.state.watermark)
        state = self.state
        self._give(
            Round(
                listed,
                state.events,
                watermark,
                watermark.now,
                state.ranking.encoder,
                listing=True,
            )
        )

    def read_embeddings(self, keys: Keys) -> Embedded:
        self._send(partly=True)
        self._store.wait()

        def read() -> Embedded:
            ray.get(self._begun)  # the rows have then been made
            shards = self._actors.shards
            owners = shard_of(keys, len(shards))
            asked = [shard.read_embeddings.remote(keys[owners == n]) for n, shard in enumerate(shards)]
            return np.concatenate(ray.get(asked))

        return self._with_retries(read)

    def write_embeddings(self, embedded: Embedded) -> None:
        self._store.wait()
        self._give(embedded)

    def adopt_encoder(self, encoder: bytes) -> None:
        self.state.ranking = msgspec.structs.replace(self.state.ranking, encoder=encoder)

    def save(self) -> Callable[[], Keys]:
        """Stage a checkpoint and name it in the open commit. Once that is durable, call the result."""
        self._send(partly=True)
        layout = msgspec.structs.replace(self._layout, checkpoint=self._layout.checkpoint + 1)
        changed = self._with_retries(lambda: self._stage(layout.checkpoint))
        self._store.set_layout(layout)
        self._store.section(SECTION).save(KEY, self.state)

        def finish() -> Keys:
            self._layout = layout
            self._unsaved = []
            self._shards_are_full = False
            self._with_retries(self._take_in)
            return changed

        return finish

    def erase(self, name: str, hashes: list[int]) -> None:
        erase(self._store, name, hashes)  # it begins with a checkpoint
        self._with_retries(
            lambda: ray.get([shard.erase.remote(name, hashes) for shard in self._actors.shards])
        )

    def overfull(self) -> set[str]:
        """As of the last checkpoint."""
        self._store.wait()
        return self._overfull

    def evict(self) -> None:
        """Right after a checkpoint, when no worker holds a row and the shards know of every use."""
        if due := self.overfull():
            self._store.commit_now()
            now = self.state.watermark.now
            self._overfull = set()
            self._with_retries(
                lambda: ray.get([shard.evict.remote(due, now) for shard in self._actors.shards])
            )

    def lookups(self) -> dict[tuple[str, str], int]:
        return self._store.lookups() | self._lookups

    def close(self) -> None:
        with suppress(GyrecError, RayError):  # a shard that is not closed is as after a crash
            self._store.wait()
            ray.get([shard.close.remote() for shard in self._actors.shards], timeout=60)
        self._actors.stop()

    def _send(self, *, partly: bool) -> None:
        """Send the full rounds that are waiting and, if `partly`, the rest."""
        state = self.state
        while waiting := sum(map(len, self._waiting)):
            self._store.wait()  # for the shards to take in the last checkpoint
            if waiting < (size := self._round_size(waiting)) and not partly:
                return
            events = pl.concat(self._waiting, how="diagonal")
            events, self._waiting = events.head(size), [events.slice(size)]
            before = copy.copy(state.watermark)
            new = events.filter(pl.col(HISTORY_ONLY).is_null()) if HISTORY_ONLY in events else events
            now = state.watermark.advance(new["timestamp"].to_numpy(), new["user_id"])
            self._give(Round(events, state.events, before, now, state.ranking.encoder))
            state.events += len(new)
            state.positives += int(new["label"].sum())

    def _round_size(self, waiting: int) -> int:
        """Large rounds move each row less often, and in small ones workers drift apart less.

        That matters at the start, when vectors move fast, and towards the end of a backlog, which is served.
        """
        workers = len(self._actors.workers)
        size = min(self.state.events, int((self._backlog() + waiting) * RAMP_DOWN), LARGEST_SHARE * workers)
        return max(size, LEAST_SHARE * workers)

    def _give(self, work: Round | Embedded) -> None:
        self._with_retries(lambda: self._start(work))
        self._unsaved.append(work)

    def _start(self, work: Round | Embedded) -> None:
        """Queue the `work`. Ray starts it once the calls before it, its arguments, have returned."""
        earlier = self._running[-1] if self._running else []
        if isinstance(work, Round):
            calls = self._start_round(work, earlier)
        else:
            shards = self._actors.shards
            owners = shard_of(work["key"], len(shards))
            calls = [
                shard.write_embeddings.remote(work[owners == n], *earlier) for n, shard in enumerate(shards)
            ]
        self._running.append(calls)
        self._await_rounds(QUEUED)

    def _start_round(self, round_: Round, earlier: list[Any]) -> list[Any]:
        """The first worker also trains the rankers, so it gets two parts of the users, and others three.

        It still ends last, but with a smaller share the rankers meet too few users and recall falls.
        """
        events = round_.events
        workers = self._actors.workers[: None if round_.listing else max(len(events) // LEAST_SHARE, 1)]
        done = round_.done
        # Each round draws the parts anew, so that the rankers meet all users.
        parts = events["item_id" if round_.listing else "user_id"].hash(done) % (3 * len(workers) - 1)
        owners = (parts + 1) // 3
        self._begun = []
        calls = []
        for number, worker in enumerate(workers):
            if len(own := events.filter(owners == number)):
                part = round_._replace(events=own, done=done, workers=len(workers))
                self._begun.append(worker.begin.remote(part, *earlier))
                calls.append(worker.learn.remote(self._begun[-1]))
                done += len(own)
        return calls

    def _await_rounds(self, left: int) -> None:
        while len(self._running) > left:
            self._shards_are_full |= any(ray.get(self._running.popleft()))

    def _stage(self, checkpoint: int) -> Keys:
        self._await_rounds(0)
        states = ray.get([worker.report.remote() for worker in self._actors.workers])
        changed = np.concatenate(ray.get([shard.stage.remote(checkpoint) for shard in self._actors.shards]))
        first = states[0]
        self.state = msgspec.structs.replace(
            first,
            ranking=msgspec.structs.replace(first.ranking, encoder=self.state.ranking.encoder),
            **{name: getattr(self.state, name) for name in ("events", "positives", "watermark")},
            pairs=self._pairs + sum(state.pairs for state in states),
        )
        return changed

    def _take_in(self) -> None:
        checkpoint = self._layout.checkpoint
        now = self.state.watermark.now
        asked = [shard.take_in.remote(checkpoint, now) for shard in self._actors.shards]
        reports: list[ShardReport] = ray.get(asked)
        self._overfull = set().union(*(report.overfull for report in reports))
        self._lookups = _summed([report.lookups for report in reports])

    def _with_retries(self, action: Callable[[], T]) -> T:
        """After a loss, new actors open the last checkpoint, learn all since, and do the action again."""
        for attempt in range(1, ATTEMPTS + 1):
            try:
                if not self._actors.shards:
                    self._restart()
                return action()
            except RayError as error:
                self._actors.stop(keep_workers=attempt == 1)
                cause = passing_cause(error)
                if attempt == ATTEMPTS:
                    outcome = f"failed {ATTEMPTS} times in a row; the last checkpoint is intact"
                    raise StoreError(f"the Ray cluster {outcome}: {cause}") from error
                _log.warning("going back to the last checkpoint: %s", cause)
                time.sleep(2**attempt - 2)  # Ray may place actors on a dead node until it has noticed
        raise AssertionError

    def _restart(self) -> None:
        self._running.clear()
        self._begun = []
        self._pairs = self.state.pairs
        self._actors.start(self._store.path, self._layout, self.state, self._settings)
        self._take_in()
        for work in self._unsaved:
            self._start(work)


def _summed(counts: list[dict[T, int]]) -> dict[T, int]:
    return {key: sum(each[key] for each in counts) for key in counts[0]}
