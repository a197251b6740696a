"""Copying the encoder's part of the items' rows out of their table, and back."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ...arrays import Keys
from ...embedstore.store import Store
from ...embedstore.table import Table
from ...ranking.sequence import ITEM_FIELDS
from .state import EMBEDDINGS, SECTION

EMBEDDED = np.dtype([("key", "<u8"), *ITEM_FIELDS])
Embedded = NDArray[np.void]
"""Records of the type `EMBEDDED`."""


class EncoderHost(Protocol):
    """Where the items' rows lie, and where the network is put to use."""

    def read_embeddings(self, keys: Keys) -> Embedded:
        """As `read`, after all that has been learned so far. `keys` are sorted."""

    def write_embeddings(self, embedded: Embedded) -> None: ...

    def adopt_encoder(self, encoder: bytes) -> None:
        """Describe candidates by these parameters from now on."""


def read(items: Table, keys: Keys) -> Embedded:
    """The records of those `keys` that have a row."""
    with items.visiting(keys) as slots:
        embedded = np.empty((slots >= 0).sum(), EMBEDDED)
        embedded["key"] = keys[slots >= 0]
        for name, *_ in ITEM_FIELDS:
            embedded[name] = items[name][slots[slots >= 0]]
    return embedded


def write(items: Table, embedded: Embedded) -> None:
    """Put the records into their rows. An item that has been evicted or erased since is passed over."""
    with items.visiting(embedded["key"].copy()) as slots:
        items.mark_changed(slots)
        for name, *_ in ITEM_FIELDS:
            items[name][slots[slots >= 0]] = embedded[name][slots >= 0]


def erase_copies(store: Store, hashes: list[int]) -> None:
    """Wipe these items from the copy of the round that is under way, and from what earlier ones have left."""
    section = store.section(SECTION)
    for key, stored in list(section.items()):
        if key.startswith(EMBEDDINGS):
            embedded = np.frombuffer(stored, EMBEDDED)
            section.put(key, embedded[~np.isin(embedded["key"], np.array(hashes, np.uint64))].tobytes())
    store.scrub(SECTION)
