"""RocksDB as the store uses it: one sorted map of bytes, written in atomic batches."""

import os
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from statistics import median_low
from typing import BinaryIO, NamedTuple

import rocksdict

from ..errors import StoreError
from ..migrations import FORMAT, OLDEST_FORMAT
from .folder import DATABASE, explained, sync
from .open_files import open_file_limit

Change = tuple[bytes, bytes | None]
"""A key and its new value; None deletes it."""
Chunk = tuple[list[bytes], list[bytes]]
"""Some keys in order, and their values."""
MB = 2**20
SCAN_BYTES = 4 * MB
OPEN_ATTEMPTS = 50
WRITER_FILE_SHARE = 1 / 8
"""The writer's share of the process's limit on open files. Readers and connections need the rest."""
MERGED_FILES = 12
"""The files of so many commits are merged into RocksDB's first level at once. Every read asks all of them."""
LEAST_LEVEL_BYTES = 32 * MB
COMMITS = b"commits"
FORMAT_KEY = b"format"
DATA_FILE = re.compile(r"CURRENT|IDENTITY|MANIFEST-\d+|\d+\.(sst|log)")


class Database:
    """What readers and the writer can both do. Every failure is a `StoreError`."""

    def __init__(self, store: Path, rocks: rocksdict.Rdict) -> None:
        self.store = store
        self._rocks = rocks

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        """The value of each key, or None, all as of one moment."""
        with explained(self.store):
            return self._rocks.get(keys)  # type: ignore[arg-type, return-value]

    def scan(self, prefix: bytes, first: bytes = b"") -> Iterator[Chunk]:
        """The records under `prefix`, from the key `first` on, in chunks and as of one moment."""
        with explained(self.store):
            # `items()` would end quietly at a damaged block; the raw cursor has a status.
            cursor = self._rocks.iter()
            cursor.seek(max(prefix, first))
            keys = []
            values = []
            size = 0
            while cursor.valid() and (key := cursor.key()).startswith(prefix):
                keys.append(key)
                values.append(value := cursor.value())
                size += len(value) + 100
                if size > SCAN_BYTES:
                    yield keys, values
                    keys = []
                    values = []
                    size = 0
                cursor.next()
            cursor.status()
            if keys:
                yield keys, values

    def items(self, prefix: bytes, first: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """As `scan`, one record at a time."""
        for keys, values in self.scan(prefix, first):
            yield from zip(keys, values, strict=True)

    def commits(self) -> int:
        """How many commits it holds."""
        return int(self.get([COMMITS])[0] or 0)

    def format(self) -> int:
        """The format of its records. The oldest that can be opened did not record its number."""
        return int(self.get([FORMAT_KEY])[0] or OLDEST_FORMAT)

    def close(self) -> None:
        del self._rocks


class Primary(Database):
    """The writer's handle."""

    def __init__(self, store: Path, memory: int, *, create: bool = False) -> None:
        """Open the database of a `store`, within `memory` bytes. `create` makes it if absent."""
        self._options = options = _options(memory, max_open_files=int(open_file_limit() * WRITER_FILE_SHARE))
        self._flush_bytes = _write_buffer_bytes(memory) * 3 // 4
        self._level_bytes = LEAST_LEVEL_BYTES
        self._file_bytes: deque[int] = deque(maxlen=MERGED_FILES)
        self._draft = store / DATABASE / "commit.draft"
        options.create_if_missing(create)
        with explained(store):
            self._draft.unlink(missing_ok=True)
            super().__init__(store, rocksdict.Rdict(str(store / DATABASE), options, {"default": options}))

    @classmethod
    def create(cls, store: Path, memory: int) -> "Primary":
        """An empty database of the current format."""
        database = cls(store, memory, create=True)
        database.write([(FORMAT_KEY, b"%d" % FORMAT)])
        return database

    def write(self, changes: Iterable[Change]) -> None:
        """Make all of the changes or none. They are durable on return."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        put = batch.put
        delete = batch.delete
        for key, value in changes:
            if value is None:
                delete(key)
            else:
                put(key, value)
        # RocksDB's own flush would go on beside later commits, and a reader would replay its whole log anew.
        if (self._rocks.property_int_value("rocksdb.cur-size-active-mem-table") or 0) > self._flush_bytes:
            self.flush()
        with explained(self.store):
            self._rocks.write(batch)
            self._rocks.flush_wal(sync=True)

    def ingest(self, changes: Iterable[Change]) -> None:
        """As `write`, for changes in key order. For many it is far quicker, and lets other threads run."""
        changes = iter(changes)
        if not (first := list(islice(changes, 1))):  # RocksDB has no empty file
            return
        try:
            self.stage(chain(first, changes), self._draft)
            self.take_in(self._draft)
        finally:
            self._draft.unlink(missing_ok=True)

    def stage(self, changes: Iterable[Change], path: Path) -> None:
        """Write changes that are in key order to a durable file, which is no part of the database yet."""
        with explained(self.store):
            file = rocksdict.SstFileWriter(self._options)
            file.open(str(path))
            for key, value in changes:
                if value is None:
                    del file[key]
                else:
                    file[key] = value
            sync(path)  # or `finish` would wait for the disk, with the GIL held
            file.finish()
            sync(path.parent)
            # RocksDB drops the file from the page cache, yet its rows are the likeliest to be asked for.
            shutil.copyfile(path, os.devnull)

    def take_in(self, staged: Path) -> None:
        """Atomically make a file that `stage` wrote part of the database."""
        self.flush()  # or ingesting would, with the GIL held
        moving = rocksdict.IngestExternalFileOptions()
        moving.set_move_files(True)
        with explained(self.store):
            self._fit_first_level(staged.stat().st_size)
            self._rocks.ingest_external_file([str(staged)], moving)

    def _fit_first_level(self, file_bytes: int) -> None:
        """Keep it about twice as large as the files that are merged into it, each of which spans every key.

        A larger level is rewritten for few new bytes. A smaller one passes them on, to be written again.
        """
        self._file_bytes.append(file_bytes)
        fitting = max(2 * MERGED_FILES * median_low(self._file_bytes), LEAST_LEVEL_BYTES)
        if not fitting / 2 < self._level_bytes < fitting * 2:
            self._level_bytes = fitting
            self._rocks.set_options({"max_bytes_for_level_base": str(fitting)})

    def flush(self) -> None:
        """Move what is in RocksDB's write-ahead log into its sorted files."""
        with explained(self.store):
            self._rocks.flush()

    def compact(self, first: bytes, last: bytes | None = None) -> None:
        """Wipe deleted values from the disk, under the prefix `first` or all prefixes up to `last`."""
        self.flush()
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force_optimized())
        with explained(self.store):
            self._rocks.compact_range(first, (last or first) + b"\xff" * 10, options)


class _Files(NamedTuple):
    """The files whose growth shows what the writer has done."""

    manifests: frozenset[tuple[str, int, int]] = frozenset()
    """The name, inode and size of each list of sorted files. It grows at a flush, ingestion or compaction."""
    logs: frozenset[tuple[str, int]] = frozenset()
    """The name and size of each write-ahead log."""
    sorted_files: frozenset[str] = frozenset()
    """A compaction deletes its inputs only after it has written the list. A reader must then let them go."""

    @classmethod
    def of(cls, store: Path) -> "_Files":
        """None of them if one goes meanwhile."""
        try:
            with os.scandir(store / DATABASE) as entries:
                files = list(entries)
            manifests = (file for file in files if file.name.startswith("MANIFEST"))
            return cls(
                frozenset((file.name, file.inode(), file.stat().st_size) for file in manifests),
                frozenset((file.name, file.stat().st_size) for file in files if file.name.endswith(".log")),
                frozenset(file.name for file in files if file.name.endswith(".sst")),
            )
        except OSError:
            return cls()

    def only_logged_since(self, earlier: "_Files") -> bool:
        """Whether at most the log has grown. A flush begins a new log, which stays empty until it ends."""
        written = {name for name, size in self.logs if size}
        return self.manifests == earlier.manifests and written <= {name for name, _ in earlier.logs}

    def only_ingested_since(self, earlier: "_Files") -> bool:
        """Whether all that is new is in sorted files, with no log that could hide them."""
        same_manifests = {file[:2] for file in self.manifests} == {file[:2] for file in earlier.manifests}
        return same_manifests and self.logs == earlier.logs and not any(size for _, size in self.logs)


class _Links:
    """A folder of links to a database's files, since rocksdict writes into whichever folder it opens.

    It also holds the files open. Closing a deleted file for the last time frees its blocks, which takes tens
    of milliseconds, and RocksDB would do that with the GIL held.
    """

    def __init__(self, store: Path) -> None:
        self._store = store
        self._folder = tempfile.TemporaryDirectory(prefix="gyrec-reader-")
        self.path = Path(self._folder.name)
        self._held: dict[str, BinaryIO] = {}

    @contextmanager
    def updated(self) -> Iterator[None]:
        """Link the files that there are now. Those that have gone are closed after the block."""
        source = (self._store / DATABASE).resolve()
        wanted = {file.name for file in source.iterdir() if DATA_FILE.fullmatch(file.name)}
        for name in wanted - self._held.keys():
            with suppress(FileNotFoundError):
                self._held[name] = (source / name).open("rb", buffering=0)
                (self.path / name).symlink_to(source / name)
        with ExitStack() as gone:
            for name in self._held.keys() - wanted:
                gone.enter_context(self._held.pop(name))
                (self.path / name).unlink()
            yield

    def close(self) -> None:
        self._folder.cleanup()
        for file in self._held.values():
            file.close()


class Follower(Database):
    """A reader's handle. It shows one commit, whatever the writer does, until `refresh`."""

    _shown: _Files
    _links: _Links

    def __init__(self, store: Path, memory: int) -> None:
        self.store = store
        self._memory = memory
        self._open()

    def refresh(self) -> None:
        """Move on to the latest commit."""
        # All of this holds the GIL, and a new handle takes longest. But catching up across a flush can skip
        # a log or leave stale values on top.
        if (files := _Files.of(self.store)) == self._shown:
            return
        if files.only_logged_since(self._shown) or files.only_ingested_since(self._shown):
            with explained(self.store), self._links.updated():
                self._rocks.try_catch_up_with_primary()
                if _Files.of(self.store).only_logged_since(files):
                    self._shown = files
                    return
        earlier = self._links
        self._open()
        earlier.close()

    def close(self) -> None:
        super().close()
        self.retire()

    def retire(self) -> None:
        """Give up a handle that other threads may still be reading from. It closes when they let go."""
        self._links.close()

    def _open(self) -> None:
        open_file_limit()
        # A reader holds every file open, to keep those that the writer compacts away.
        options = _options(self._memory, max_open_files=-1)
        options.set_max_file_opening_threads(1)  # starting them takes longer than opening the files
        for _ in range(OPEN_ATTEMPTS):
            before = _Files.of(self.store)
            links = _Links(self.store)
            try:
                with explained(self.store), links.updated():
                    access = rocksdict.AccessType.secondary(f"{links.path}/logs")
                    rocks = rocksdict.Rdict(str(links.path), options, {"default": options}, access)
                if _Files.of(self.store).only_logged_since(before):
                    self._rocks = rocks
                    self._shown = before
                    self._links = links
                    return
            except StoreError:
                if _Files.of(self.store).only_logged_since(before):
                    links.close()
                    raise
            links.close()
        raise StoreError(f"the store {self.store} changes faster than it can be opened; try again")


def _write_buffer_bytes(memory: int) -> int:
    return min(max(memory // 32, 4 * MB), 32 * MB)


def _options(memory: int, max_open_files: int) -> rocksdict.Options:
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_bloom_filter(10, False)
    blocks.set_block_cache(rocksdict.Cache(max(memory // 8, 8 * MB)))
    # Indexes and filters grow with the store, so they are paged through the cache as well.
    blocks.set_cache_index_and_filter_blocks(True)
    blocks.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    blocks.set_partition_filters(True)
    blocks.set_pin_top_level_index_and_filter(True)
    blocks.set_pin_l0_filter_and_index_blocks_in_cache(True)  # every read asks each of these files

    options = rocksdict.Options(raw_mode=True)  # any other mode unpickles
    options.create_if_missing(False)
    options.set_block_based_table_factory(blocks)
    options.set_compression_type(rocksdict.DBCompressionType.none())  # vectors do not compress
    options.set_level_zero_file_num_compaction_trigger(MERGED_FILES)
    options.set_max_bytes_for_level_base(LEAST_LEVEL_BYTES)
    options.set_max_bytes_for_level_multiplier(5)
    options.set_write_buffer_size(_write_buffer_bytes(memory))
    options.set_max_write_buffer_number(2)
    options.set_max_open_files(max_open_files)
    # With larger files in the larger levels, their number grows far slower than the store.
    options.set_target_file_size_multiplier(2)
    options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.tolerate_corrupted_tail_records())
    options.set_max_log_file_size(MB)
    options.set_keep_log_file_num(2)
    options.set_max_manifest_file_size(16 * MB)
    return options
