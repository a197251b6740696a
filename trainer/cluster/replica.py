"""A worker's copy of the rows that one round of events needs. To the learner it is a table."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
import ray
from numpy.typing import NDArray

from ...arrays import Field, Ints, Keys, distinct
from ...embedstore.cache import RowCache, Slots, stamp
from ...embedstore.records import MAX_PAGES, Rows, as_bytes, hash_names, names_of
from ...embedstore.shards import shard_of
from ...embedstore.table import Admitted
from ...embedstore.worker import StepThread
from ...ranking import sequence
from .shard import Change, Loan, Push

ROOM = 2**26
"""Bytes, to begin with."""
READ_ONLY = {name for name, *_ in sequence.ITEM_FIELDS}


class _Borrowed(NamedTuple):
    shard: int
    loan: int
    slots: Slots
    """For each of the loan's rows; -1 if an earlier loan brought it."""


class Replica:
    """A worker's copy of some rows of one table. Its methods mean what those of `Table` do."""

    _absent: Keys
    """Asked for in this round, and not there. So is 0, which fills empty places."""
    _fresh: Slots
    """The rows that shards have made, and that the learner has not admitted yet."""
    _reserved: list[tuple[int, NDArray[np.object_], Any]]
    """For each request that is under way: its shard, its ids, and the answer to come."""

    def __init__(
        self, name: str, fields: list[Field], admit_after: int, shards: list[Any], kernel: StepThread
    ) -> None:
        self._name = name
        self._admit_after = admit_after
        self._shards = shards
        self._kernel = kernel
        self.cache = RowCache(np.dtype(fields), ROOM)
        self.lent: set[str] = set()
        self.clock = 0
        """The events of the whole cluster so far."""
        self._sizes = [0] * len(shards)
        self._begin_round()

    def __len__(self) -> int:
        """The rows of the whole table, as the shards last told."""
        return sum(self._sizes)

    def __getitem__(self, field: str) -> NDArray[Any]:
        return self.cache.columns[field]

    def reserve(self, ids: pl.Series, now: int) -> None:
        """Ask the shards to admit these ids, without waiting. One request a round serves all of its steps."""
        if self._admit_after == 1:  # otherwise each occurrence counts
            ids = ids.filter(ids.is_last_distinct())
        names = names_of(ids)
        owners = shard_of(hash_names(names), len(self._shards))
        for shard in np.unique(owners).tolist():
            own = owners == shard
            asked = self._shards[shard].admit.remote(self._name, ids.filter(own), now, self.clock)
            self._reserved.append((shard, names[own], asked))

    def receive(self) -> None:
        """Wait for the rows that were reserved."""
        for shard, names, asked in self._reserved:
            keys, loan, fresh = ray.get(asked)
            self._keys.update(zip(names.tolist(), keys.tolist(), strict=True))
            self._add(shard, loan)
            self._fresh = np.r_[self._fresh, self.cache.lookup(fresh)]
        self._reserved = []

    def admit(self, ids: pl.Series, now: int) -> Admitted:
        self.receive()
        names = names_of(ids).tolist()
        try:
            keys = np.fromiter(map(self._keys.__getitem__, names), np.uint64, len(names))
        except KeyError:
            self.reserve(ids.filter([name not in self._keys for name in names]), now)
            return self.admit(ids, now)
        slots = self.cache.lookup(keys)
        is_admitted = np.isin(self._fresh, slots)
        fresh = self._fresh[is_admitted]
        self._fresh = self._fresh[~is_admitted]
        self.mark_changed(slots)
        return Admitted(keys, slots, fresh)

    def find(self, keys: Keys) -> Slots:
        self.receive()
        slots = self.cache.lookup(keys)
        if not len(missed := np.setdiff1d(distinct(keys[slots < 0]), self._absent, True)):
            return slots
        owners = shard_of(missed, len(self._shards))
        shards = np.unique(owners).tolist()
        asked = [self._shards[shard].find.remote(self._name, missed[owners == shard]) for shard in shards]
        for shard, loan in zip(shards, asked, strict=True):
            self._add(shard, ray.get(loan))
        self._absent = np.r_[self._absent, missed[self.cache.lookup(missed) < 0]]
        return self.cache.lookup(keys)

    def held(self, field: str) -> Keys:
        """The keys in one `field` of all the rows that are here."""
        keys = self[field][self.cache.occupied()]
        return keys[keys > 0]

    def mark_changed(self, slots: Slots) -> None:
        stamp(self.cache.commit, slots, 1)

    def attach(self, slots: Slots, numbers: Ints, pages: NDArray[Any]) -> None:
        if len(slots):
            keys = self.cache.keys[slots]
            self._attached.append((keys, numbers, pages))
            self._pages.update(zip(_page_names(keys, numbers), as_bytes(pages), strict=True))

    def read_pages(self, slots: Slots, numbers: Ints) -> list[bytes | None]:
        keys = self.cache.keys[slots]
        names = _page_names(keys, numbers)
        owners = np.where([name in self._pages for name in names], -1, shard_of(keys, len(self._shards)))
        asked = [
            (own, self._shards[shard].read_pages.remote(self._name, keys[own], numbers[own]))
            for shard in np.unique(owners[owners >= 0])
            for own in [owners == shard]
        ]
        for own, answer in asked:
            self._pages.update(zip(_page_names(keys[own], numbers[own]), ray.get(answer), strict=True))
        return [self._pages[name] for name in names]

    def end_round(self) -> list[Push]:
        """Give up all rows. Returns the changes for each shard."""
        self.receive()
        cache = self.cache
        pushes = [Push(self._name, [], []) for _ in self._shards]
        written = cache.columns.keys() - READ_ONLY
        for shard, loan, slots in self._borrowed:
            places = np.flatnonzero((slots >= 0) & (cache.commit[slots] > 0))
            after = {name: self[name].take(slots[places], axis=0) for name in written if len(places)}
            pushes[shard].changes.append(Change(loan, places, after))
        if self._attached:
            keys, numbers, pages = map(np.concatenate, zip(*self._attached, strict=True))
            owners = shard_of(keys, len(pushes))
            for shard, push in enumerate(pushes):
                push.pages.append((keys[owners == shard], numbers[owners == shard], pages[owners == shard]))
        cache.drop(cache.occupied())
        self._begin_round()
        return pushes

    def _begin_round(self) -> None:
        self._reserved = []
        self._keys: dict[bytes, int] = {}
        self._absent = np.zeros(1, np.uint64)
        self._fresh = np.empty(0, np.int64)
        self._borrowed: list[_Borrowed] = []
        self._attached: list[tuple[Keys, Ints, NDArray[Any]]] = []
        self._pages: dict[tuple[int, int], bytes | None] = {}

    def _add(self, shard: int, loan: Loan) -> None:
        slots = np.full(len(loan.keys), -1)
        is_new = self.cache.lookup(loan.keys) < 0
        keys = loan.keys[is_new]
        if len(self.cache) + len(keys) > len(self.cache.keys):
            self._kernel.wait()  # the arrays are about to move
        bare = Rows(keys, np.empty(len(keys), object), np.empty(len(keys), []))
        slots[is_new] = self.cache.add(bare, 1)
        for name, values in loan.columns.items():
            self[name][slots[is_new]] = values if len(keys) == len(slots) else values[is_new]
        self._sizes[shard] = loan.size
        self._borrowed.append(_Borrowed(shard, loan.number, slots))


def _page_names(keys: Keys, numbers: Ints) -> list[tuple[int, int]]:
    return list(zip(keys.tolist(), (numbers % MAX_PAGES).tolist(), strict=True))
