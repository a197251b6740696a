"""Backups: a folder with every record of one commit, the files beside them, and their SHA-256 checksums."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import pyarrow as pa

from ..errors import InputError, StoreError
from . import folder
from .database import MB, Primary
from .reader import StoreReader

MANIFEST, RECORDS = "backup.json", "records.arrow"
SCHEMA = pa.schema({"key": pa.binary(), "value": pa.binary()})
RESTORE_MEMORY = 512 * MB


class Manifest(msgspec.Struct):
    format: int
    checksums: dict[str, str]


def backup(store: Path, out: Path, add_files: Callable[[Path], None]) -> None:
    """It only reads the store. `add_files` copies in whatever else belongs to it."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} already exists; a backup goes into a new folder")
    if out.resolve().is_relative_to(store.resolve()):
        raise InputError(f"{out} lies inside the store; keep a backup elsewhere")
    with StoreReader(store) as reader, _drafted(out) as draft:
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(draft / RECORDS, SCHEMA, options=options) as records:
            for keys, values in reader.database.scan(b""):
                records.write_batch(pa.record_batch([keys, values], SCHEMA))
        add_files(draft)
        (draft / folder.ERASURES).write_bytes(_erasures(store))
        (draft / MANIFEST).write_bytes(msgspec.json.encode(Manifest(folder.FORMAT, _checksums(draft))))
        _sync_all(draft)
        draft.replace(out)


def restore(source: Path, store: Path, *, replace: bool) -> None:
    """Whoever was erased from a store that is replaced stays erased."""
    files = _verified(source)
    if replacing := not folder.is_vacant(store):
        if not (store / folder.MARKER).exists():
            folder.check_format(store)
        if not replace:
            raise InputError(f"there is a store at {store}; --replace puts the backup in its place")
        if source.resolve().is_relative_to(store.resolve()):
            raise InputError(f"{source} lies inside the store that it would replace; move it out first")
    store = store.resolve()
    with _drafted(store) as draft:
        store.mkdir(exist_ok=True)
        with folder.lock(store):
            for name in files - {RECORDS}:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, draft / name)
            with closing(Primary(draft, RESTORE_MEMORY, create=True)) as database:
                for batch in pa.ipc.open_stream(source / RECORDS):
                    database.write(zip(*batch.to_pydict().values(), strict=True))
                database.flush()
            (draft / folder.ERASURES).write_bytes(
                _erasures(source) + (_erasures(store) if replacing else b"")
            )
            folder.mark(draft)
            _sync_all(draft)
            # The old store is deleted only once the new one is in its place.
            old = store.with_name(f".{store.name}.replaced")
            shutil.rmtree(old, ignore_errors=True)
            store.rename(old)
            draft.rename(store)
            shutil.rmtree(old)


def _verified(source: Path) -> set[str]:
    try:
        manifest = msgspec.json.decode((source / MANIFEST).read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{source} is not a whole gyrec backup: cannot read its {MANIFEST}") from error
    if manifest.format != folder.FORMAT:
        raise StoreError(f"the backup {source} has format {manifest.format}: upgrade gyrec")
    found = _checksums(source)
    for name in sorted({*manifest.checksums, RECORDS}):
        if name not in found or found[name] != manifest.checksums.get(name):
            problem = "does not match its checksum" if name in found else "is missing"
            raise StoreError(f"the backup {source} is damaged: {name} {problem}")
    return set(manifest.checksums)


def _checksums(root: Path) -> dict[str, str]:
    checksums = {}
    for path in filter(Path.is_file, root.rglob("*")):
        with path.open("rb") as file:
            checksums[path.relative_to(root).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums


def _erasures(root: Path) -> bytes:
    return (root / folder.ERASURES).read_bytes() if (root / folder.ERASURES).exists() else b""


def _sync_all(root: Path) -> None:
    for path in [*root.rglob("*"), root]:
        folder.sync(path)


@contextmanager
def _drafted(goal: Path) -> Iterator[Path]:
    """A hidden folder beside the goal, which is removed unless it has been renamed."""
    draft = goal.resolve().with_name(f".{goal.resolve().name}.draft")
    try:
        with folder.explained(goal):
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)
