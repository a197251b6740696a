"""What the pipeline stores of itself: counts, and the settings that later runs keep to."""

import shutil
from pathlib import Path

import msgspec

from ..config import Settings
from ..config.layers import Layer, merge, resolve
from ..embedstore.folder import is_vacant
from ..embedstore.reader import StoreReader
from ..embedstore.section import StoredSection
from ..errors import StoreError
from .rejects import Kept

SECTION, KEY, POSITIONS = "pipeline", "totals", "positions"
SCRATCH, WORK = "scratch", "amcad-work"
"""The store's folders for the passing files of its writer, and of an update of search. They name users."""


class Totals(msgspec.Struct):
    events_read: int = 0
    events_erased: int = 0
    """Events of forgotten users and withdrawn items, which were read but not learned."""
    rejected: dict[str, int] = {}
    """By reason."""
    rejects: Kept = msgspec.field(default_factory=Kept)
    erasures_applied: int = 0
    studied_bytes: int = 0
    studied_rows: int = 0
    """The size of the catalog that the learner last went through, and how far it is in a larger one."""
    studied_sample: list[int] = []
    remembered: Layer = {}
    reading: Layer = {}
    """How the last trainer read its sources. Only a replay starts from it."""


def clear_scratch(store: Path) -> None:
    """Of what a killed process has left. Call it holding the writer's lock."""
    for name in (SCRATCH, WORK):
        shutil.rmtree(store / name, ignore_errors=True)


def load_totals(section: StoredSection) -> Totals:
    return section.load(KEY, Totals)


def reading_of(settings: Settings) -> Layer:
    """It holds no secret."""
    kafka = {"topics": settings.kafka.topics, "dead_letters": settings.kafka.dead_letters}
    return msgspec.json.decode(msgspec.json.encode({"input": settings.input, "kafka": kafka}))


def kept_by(store: Path, *, with_reading: bool = False) -> Layer:
    if is_vacant(store):
        return {}
    with StoreReader(store) as reader:
        totals, engine = load_totals(reader.section(SECTION)), {"compute": {"engine": "ray"}}
        return (
            (totals.reading if with_reading else {}) | totals.remembered | (engine if reader.shards else {})
        )


def settings_for(store: Path, layer: Layer) -> tuple[Settings, Layer]:
    """The settings, and the part of them to remember.

    A store keeps its model, its limits and its shards until told otherwise, so a run without the usual
    options neither changes the objective, nor evicts, nor copies every row.
    """
    remembered = kept_by(store)
    settings = resolve(layer := merge(remembered, layer))
    if "model" in remembered and (dim := remembered["model"]["dim"]) != settings.model.dim:
        raise StoreError(f"the store {store} has dimension {dim}, not {settings.model.dim}; use a new store")
    model = layer.get("model", {}) | {"dim": settings.model.dim}
    return settings, {"model": model, "store": {"limits": layer.get("store", {}).get("limits", {})}}
