"""Where the recommender learns: in this process, or on a Ray cluster. The writer drives both alike."""

import copy
import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from ..arrays import Keys
from ..config import Settings
from ..embedstore.eviction import is_due
from ..embedstore.sharding import reshard
from ..embedstore.store import Store
from ..trainer.spherical.erasing import erase
from ..trainer.spherical.learner import Learner
from ..trainer.spherical.state import KEY, SECTION, load_state

if TYPE_CHECKING:
    from ..trainer.cluster.engine import RayEngine

_log = logging.getLogger(__name__)


def open_engine(store: Store, settings: Settings) -> "LocalEngine | RayEngine":
    """It first gives the store the shards that the engine needs."""
    shards = store.layout.count
    if settings.compute.engine == "local":
        settings.compute.check_device()
        if shards:
            _log.info("merging the %d shards of %s", shards, store.path)
        reshard(store, 1)
        return LocalEngine(store, settings)
    from ..trainer.cluster.connection import connect

    nodes = connect(settings.compute)
    from ..trainer.cluster.engine import RayEngine

    reshard(store, shards or max(nodes, 2))
    return RayEngine(store, settings)


class LocalEngine(Learner):
    """The learner on the store's own tables."""

    needs_commit, spread, backlog = False, None, 0

    def __init__(self, store: Store, settings: Settings) -> None:
        super().__init__(store, load_state(store.section(SECTION)), settings.model, settings.compute)
        self.store, self.erase = store, partial(erase, store)

    def save(self) -> Callable[[], Keys]:
        """Put the state into the open commit. Once that is durable, call the result for the changed items."""
        names = ("events", "positives", "watermark", "pool")
        own = {name: copy.copy(getattr(self.state, name)) for name in names}
        # The rest of the state is the kernel's, and may be some steps behind.
        self.store.section(SECTION).save_later(KEY, lambda: msgspec.structs.replace(self.state, **own))
        changed = self.items.changed_keys()
        return lambda: changed

    def overfull(self) -> set[str]:
        """The tables that `evict` would cut back."""
        return {table.stored.name for table in self.tables if is_due(table, self.now)}

    def evict(self) -> None:
        for table in self.tables:
            self.store.evict(table, self.now)

    def shard_lookups(self) -> dict[tuple[str, str], int]:
        return {}

    def close(self) -> None:
        """The store holds all that there is to close."""
