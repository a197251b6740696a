"""Updating the search model inside a running pipeline."""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path

from ..config.layers import Layer, resolve
from ..config.units import parse_duration
from ..errors import InputError
from .writer import Writer

_log = logging.getLogger(__name__)


def keep_search_fresh(
    writer: Writer, sources: Sequence[str], layer: Layer, catalog: str | Path | None, stop: threading.Event
) -> None:
    """Update at once and then at each `amcad.every`, until `stop`. The stream waits only for the commits."""
    settings = resolve(layer)
    if settings.amcad.every is None:
        return
    from .amcad import StoppedError, update_search  # torch is slow to import
    from .amcad_input import read_catalog

    changes = None
    while not stop.is_set():
        try:
            if catalog and changes is None:
                # Its titles and categories are in the store, and may change there.
                changes = read_catalog(Path(catalog), settings.input.columns).drop("title", "category")
            update_search(writer.borrow, sources, layer, changes, stop=stop)
        except StoppedError:
            return
        except InputError as error:
            _log.warning("the search model was not updated: %s", error)
        stop.wait(parse_duration(settings.amcad.every) / 1000)
