"""Turning the store's latest commit into a generation. It needs no writer, and stops none."""

import logging
import threading
from pathlib import Path

import numpy as np

from ..config.serving import IndexSettings
from ..embedstore.reader import StoreReader
from ..embedstore.records import Keys
from ..errors import GyrecError, StoreError
from ..indexer.generation import Draft, Generation
from ..indexer.generations import Generations
from ..indexer.item_builder import ItemBuilder, check
from ..indexer.item_index import Basis, Facts
from ..trainer.spherical.state import SECTION, load_state

MAX_TRACKED = 2_000_000
"""Changed keys that are worth remembering; past this, a full build follows."""
_log = logging.getLogger(__name__)


class Publisher:
    """After its first generation it builds only what it has been told has changed."""

    def __init__(self, store: Path, settings: IndexSettings) -> None:
        self._store, self._settings, self._generations = store, settings, Generations(store, "recommend")
        self._last: Generation | None = None
        self._changed: list[Keys] | None = []
        self._lock, self._complaint = threading.Lock(), ""

    def note(self, changed: Keys) -> None:
        """Hear of the items in a durable commit."""
        with self._lock:
            if self._changed is not None and len(changed):
                self._changed.append(changed)
                if sum(map(len, self._changed)) > MAX_TRACKED:
                    self._changed = None

    def publish(self, *, always: bool = False, force: bool = False) -> Generation | None:
        """Unless `always`, only if something has changed. `force` holds nothing back."""
        with self._lock:  # before the store is read, so that it holds all of these changes
            noted, self._changed = self._changed, []
        earlier, self._last = self._last, None  # if this build fails, the next one is full
        changed = None if noted is None else np.unique(np.concatenate([np.empty(0, np.uint64), *noted]))
        with StoreReader(self._store) as reader:
            users, items = reader.table("users"), reader.table("items")
            if not users or not items:
                return None
            state, info = load_state(reader.section(SECTION)), items.info
            quality = state.judge.quality()
            lift = quality["mrr"] / quality["trending_mrr"] if quality else None
            removed = info.evicted + info.expired + info.erased
            dim = items.dtype["vector"].shape[0]
            basis = Basis(dim, state.judge.blend, state.watermark.now, state.events, removed, lift)
            pointer = self._generations.pointer()
            latest = self._facts(pointer.latest)
            if not state.events or (latest and latest.basis == basis and not (always or noted)):
                self._last = earlier
                return None
            builder = ItemBuilder(items, users, basis, self._settings)

            def build(draft: Draft) -> Facts:
                # Someone else may have published, and pruned the files that would be shared.
                return builder.build(draft, earlier if earlier and earlier.path.exists() else None, changed)

            self._last = self._generations.publish(
                build, lambda built: None if force else check(built.facts(Facts), latest)
            )
            return self._last

    def try_publishing(self) -> None:
        """A failure is logged, once, and the last generation goes on being served."""
        try:
            self.publish()
            self._complaint = ""
        except GyrecError as error:
            if self._complaint != str(error):
                _log.warning("%s", error)
            self._complaint = str(error)

    def keep_publishing(self, stop: threading.Event) -> None:
        self.try_publishing()
        # Until there is a first generation, nothing is served at all.
        while not stop.wait(self._settings.interval if self._generations.pointer().current else 0.1):
            self.try_publishing()

    def _facts(self, number: int) -> Facts | None:
        try:
            return self._generations.open(number).facts(Facts) if number else None
        except StoreError:
            return None  # a damaged generation is simply replaced
