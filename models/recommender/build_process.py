"""A large build in a process of its own, so that it takes neither the trainer's interpreter nor its cores."""

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import msgspec

from ...config.serving import IndexSettings
from ...embedstore.folder import SCRATCH, explained
from ...embedstore.generation import Draft, Generation
from ...embedstore.generations import UnfitError
from ...errors import GyrecError, StoreError
from ...indexer.items.metadata import ItemIndexMetadata, ModelSnapshot

NICENESS = 10
GIVEN_UP = "stopped before the index was up to date; `gyrec publish` or the next trainer builds it"
_ORDER = "order.msgpack"
_POLL_SECONDS = 0.05
_UNFIT = 3
"""The exit status for an `UnfitError`."""


class BuildOrder(msgspec.Struct):
    """What the other process is to build."""

    store: str
    settings: IndexSettings
    snapshot: ModelSnapshot
    earlier: str = ""
    """The folder of a generation to build upon, if any."""
    changed: bytes = b""
    """The sorted keys of the items that have changed since that one."""


def build_in_process(order: BuildOrder, draft: Draft, stop: threading.Event) -> ItemIndexMetadata:
    """Fill `draft` from the store's latest commit. The process ends on `stop`, or if this one dies."""
    with tempfile.TemporaryDirectory(dir=Path(order.store, SCRATCH)) as folder:
        Path(folder, _ORDER).write_bytes(msgspec.msgpack.encode(order))
        # In a group of its own, since Ctrl-C is for this process to handle.
        with subprocess.Popen(
            [sys.executable, "-Pm", __name__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,
            env=os.environ | {"TMPDIR": folder},  # so that nothing is left of it if it is killed
        ) as process:
            assert process.stdout
            while process.poll() is None:
                if stop.wait(_POLL_SECONDS):
                    process.kill()
                    raise StoreError(GIVEN_UP)
            if status := process.returncode:
                kind = UnfitError if status == _UNFIT else StoreError
                failure = process.stdout.read().strip()
                raise kind(failure or f"the build of the index ended with status {status}")
        built = Generation(Path(folder), 0)
        draft.share(built, "")
        return built.metadata(ItemIndexMetadata)


def _main(folder: Path) -> int:
    from .publishing import Publisher  # it imports this module

    threading.Thread(target=_end_with_parent, name="gyrec-parent-watch", daemon=True).start()
    order = msgspec.msgpack.decode((folder / _ORDER).read_bytes(), type=BuildOrder)
    store = Path(order.store)
    try:
        with explained(store):
            draft = Draft(folder, 0)
            draft.seal(Publisher(store, order.settings).build(order, draft))
    except GyrecError as error:
        sys.stdout.write(str(error))
        return _UNFIT if isinstance(error, UnfitError) else 1
    return 0


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    os.nice(NICENESS)
    sys.exit(_main(Path(sys.argv[1])))
