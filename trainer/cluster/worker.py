"""A Ray actor that makes the pairs of its share of the users, and learns them."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np
import polars as pl
import ray

from ...arrays import Field
from ...config import Settings
from ...config.store import Limits
from ...embedstore.table import Table
from ...embedstore.worker import StepThread
from ...stream.watermark import Watermark
from ..spherical.kernel import one_core
from ..spherical.learner import STEP_GROWTH, SphericalLearner
from ..spherical.state import LearnerState
from .replica import Replica


class Round(NamedTuple):
    """A worker's share of some events, with where the whole cluster stood before it."""

    events: pl.DataFrame
    done: int
    watermark: Watermark
    now: int
    """Event time after it."""
    encoder: bytes
    workers: int = 1
    """How many share the round."""
    listing: bool = False
    """In place of events, it holds rows of the catalog."""


class Worker:
    """A learner on replicas of the shards' tables. To that learner, it stands in for the store.

    Only the first worker trains the rankers, on its own users, who are a fair sample.
    """

    def open(self, shards: list[Any], state: LearnerState, settings: Settings, *, ranks: bool) -> None:
        one_core()
        self._shards, self._kernel = shards, StepThread()
        self._limits = settings.store.limits
        self._replicas: dict[str, Replica] = {}
        device = settings.compute.device.partition(":")[0]  # Ray shows a worker only its own GPU
        compute = msgspec.structs.replace(settings.compute, threads=1, device=device)
        self._learner = SphericalLearner(
            self, msgspec.structs.replace(state, pairs=0), settings.model, compute
        )
        self._learner.ranks = ranks

    def table(self, name: str, fields: list[Field], share: float, usual: Limits | None = None) -> Table:
        limits = self._limits.get(name, usual or Limits())
        ray.get([shard.table.remote(name, fields, share, limits) for shard in self._shards])
        self._replicas[name] = Replica(name, fields, limits.admit_after, self._shards, self._kernel)
        return cast(Table, self._replicas[name])

    def end_step(self, work: Callable[[], None] | None = None) -> None:
        self._kernel.end_step(work)

    def wait_for_steps(self) -> None:
        self._kernel.wait()

    def begin(self, round_: Round, *_earlier: bool) -> None:
        """Pull the rows of the round's ids, once the `_earlier` calls have returned."""
        self._round = round_
        state = self._learner.state
        state.events, state.watermark = round_.done, round_.watermark
        state.ranking = msgspec.structs.replace(state.ranking, encoder=round_.encoder)
        for replica in self._replicas.values():
            replica.clock = round_.done
        if not round_.listing:
            self._replicas["users"].reserve(round_.events["user_id"], round_.now)
            self._replicas["items"].reserve(round_.events["item_id"], round_.now)
        for replica in self._replicas.values():
            replica.receive()

    def learn(self, _begun: None) -> bool:
        """Learn the round, and push the changes. Returns whether a shard needs a checkpoint."""
        round_ = self._round
        if round_.listing:
            self._learner.describe(round_.events)
        else:
            if self._learner.ranks:  # it has few of the users, and each step gives the rankers a sample
                self._learner.step_growth = STEP_GROWTH * round_.workers
            self._fetch_ahead()
            self._learner.learn(round_.events)
        self._kernel.wait()
        pushes = zip(*(replica.end_round() for replica in self._replicas.values()), strict=True)
        return any(ray.get([shard.push.remote(own) for shard, own in zip(self._shards, pushes, strict=True)]))

    def report(self) -> LearnerState:
        return self._learner.state

    def _fetch_ahead(self) -> None:
        """Pull the items that the round's steps will need, which saves each step a few requests."""
        items = self._replicas["items"]
        histories = self._replicas["users"].held("history")
        if not self._learner.ranks:
            items.find(histories)
            return
        items.find(np.r_[histories, self._learner.state.ranking.pool.keys])
        if len(items) < 2 * len(items.cache):  # the candidates cannot be many more
            items.find(items.held("neighbours"))
