"""The `gyrec` command: parse, call, print. Heavy libraries are imported inside commands."""

import atexit
import ctypes
import gc
import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from ..config.cores import usable_cores
from ..errors import GyrecError
from . import answer, demo, evaluate, inspect, learn, maintain, operate, search, serve
from .output import configure_logging, say

_M_ARENA_MAX = -8

app = typer.Typer(
    help="Recommendations that are seconds old, learned from a Kafka topic or a log file.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (inspect, learn, demo, evaluate, answer, search, serve, operate, maintain):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"gyrec {version('gyrec')}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Its parameters are the options that come before a command's name. Their callbacks do the work."""


def _keep_pandas_unloaded() -> None:
    """pyarrow imports pandas, if it is installed, when it first makes an array. No command needs it."""
    import pyarrow

    search_path = sys.path
    sys.path = []
    try:
        pyarrow.array([])  # the import fails, and pyarrow remembers that
    finally:
        sys.path = search_path


def _share_heaps() -> None:
    """glibc gives threads up to eight heaps a core, and each keeps about the most that it ever held."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, usable_cores())


def main() -> None:
    """Run the command line. A failure that the user can act on is one line, and exit status 1."""
    # Collecting while libraries load, and again at exit, would take a third of a short command's time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    configure_logging()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as on Ctrl-C: commit, then exit
    if sys.argv[1:] and {"--help", "--version"}.isdisjoint(sys.argv):
        _share_heaps()
        _keep_pandas_unloaded()
    try:
        app()
    except (GyrecError, OSError, UnicodeError) as error:
        say(f"error: {error}")
        sys.exit(1)
