"""What the pipeline stores of itself: counts, and the settings that later runs keep to."""

from pathlib import Path

import msgspec

from ..config import Settings
from ..config.layers import Layer, merge, resolve
from ..embedstore.folder import is_vacant
from ..embedstore.reader import StoreReader
from ..embedstore.section import StoredSection
from .rejects import Kept

SECTION, KEY, POSITIONS = "pipeline", "totals", "positions"


class Totals(msgspec.Struct):
    events_read: int = 0
    events_erased: int = 0
    """Events of forgotten users and withdrawn items, which were read but not learned."""
    rejected: dict[str, int] = {}
    """By reason."""
    rejects: Kept = msgspec.field(default_factory=Kept)
    erasures_applied: int = 0
    remembered: Layer = {}


def load_totals(section: StoredSection) -> Totals:
    return section.load(KEY, Totals)


def settings_for(store: Path, layer: Layer) -> tuple[Settings, Layer]:
    """The settings, and the part of them to remember.

    A store keeps its model and its limits until told otherwise, so a run without the usual options neither
    changes the objective nor evicts.
    """
    if not is_vacant(store):
        with StoreReader(store) as reader:
            layer = merge(load_totals(reader.section(SECTION)).remembered, layer)
    settings = resolve(layer)
    model = layer.get("model", {}) | {"dim": settings.model.dim}
    return settings, {"model": model, "store": {"limits": layer.get("store", {}).get("limits", {})}}
