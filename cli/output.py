"""Results go to standard output; progress and messages go to standard error."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from ..monitoring import logs

if TYPE_CHECKING:
    import polars as pl

LOG_SECONDS = 3


def say(message: str) -> None:
    """Tell the user something on standard error, or as a log record if logs are JSON."""
    if logs.wants_json():
        logging.getLogger("gyrec").log(
            logging.ERROR if message.startswith("error:") else logging.INFO, message
        )
    else:
        print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """`text` with its control characters escaped, so that users' text cannot steer the terminal."""
    if text.isprintable():
        return text
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def configure_logging() -> None:
    """Send gyrec's own logs, and the HTTP server's errors, to standard error."""
    logging.getLogger().addHandler(logging.NullHandler())  # libraries' own logs would bury the one clear line
    logger = logging.getLogger("gyrec")
    logger.addHandler(logs.handler())
    logger.setLevel(logging.INFO)
    logging.getLogger("asyncio").addHandler(errors := logs.handler())
    errors.setLevel(logging.ERROR)


def show(frames: Iterable["pl.DataFrame"], out: Path | None, store: Path | None = None) -> None:
    """Write `frames` to the file `out`, or without one print them as aligned columns.

    Give the `store` if the frames may hold its users, so that `forget` can find an unfinished file.
    """
    if out:
        from ..embedstore.drafts import draft_in
        from ..stream.tables import check_writable, write_table

        check_writable(out)
        with draft_in(out.expanduser().parent, store) if store else nullcontext() as draft:
            write_table(frames, out, draft)
        return
    for number, frame in enumerate(frames):
        columns = [[column.name] * (number == 0) + list(map(_cell, column.to_list())) for column in frame]
        line = "  ".join(f"%-{max(map(len, cells), default=0)}s" for cells in columns)
        sys.stdout.write("".join((line % row).rstrip() + "\n" for row in zip(*columns, strict=True)))


@contextmanager
def progress() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a function to report progress to. It draws a bar on a terminal, and elsewhere says a line."""
    if not sys.stderr.isatty():
        said_at = time.monotonic()

        def log(stage: str, done: int, total: int | None) -> None:
            nonlocal said_at
            if time.monotonic() - said_at >= LOG_SECONDS:
                say(f"{stage}: {done:,} of {total:,}" if total else stage)
                said_at = time.monotonic()

        yield log
        return
    from rich.console import Console
    from rich.progress import Progress, TaskID

    with Progress(console=Console(stderr=True), transient=True) as bar:
        tasks: dict[str, TaskID] = {}

        def draw(stage: str, done: int, total: int | None) -> None:
            if stage not in tasks:
                for earlier in tasks.values():
                    bar.update(earlier, visible=False)
                tasks[stage] = bar.add_task(stage, total=total)
            bar.update(tasks[stage], completed=done, total=total)

        yield draw


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.4f}" if isinstance(value, float) else printable(str(value))
