"""All that the search model keeps beside its weights and edges. It is read without torch."""

import time
from typing import Any

import msgspec
import polars as pl

from ...config import Settings
from ...config.layers import Layer, merge, resolve
from ...errors import InputError, StoreError
from ...stream.watermark import FUTURE_MS, Watermark

FORMAT = 1
SECTION, KEY = "amcad", "state"
SHAPE = ("spaces", "dim", "layers", "fusion", "edge_spaces", "attention")
Span = tuple[int, int]
"""From one event time up to, but not including, another."""


class Progress(msgspec.Struct):
    """Of one update. It is stored with the weights, so that a restart goes on from here."""

    first: bool = True
    """Whether the model started this update from nothing."""
    rounds: int = 0
    steps: int = 0
    skipped_steps: int = 0
    best: float = 0
    """Mean reciprocal rank of the held-out clicks among their rivals."""
    stale: int = 0
    done: bool = False


class State(msgspec.Struct):
    format: int = FORMAT
    remembered: dict[str, Any] = {}
    """The settings that were given, which hold until others are."""
    watermark: Watermark = msgspec.field(default_factory=Watermark)
    now: int = 0
    spans: list[Span] = []
    """The times that were learned by asking for them."""
    followed_to: int = 0
    """The end of the time that was learned by following positions."""
    events_read: int = 0
    events_rejected: int = 0
    progress: Progress = msgspec.field(default_factory=Progress)
    published: bool = False

    def adopt(self, layer: Layer) -> Settings:
        """The settings for an update: these, over those of the earlier ones."""
        if self.format != FORMAT:
            raise StoreError(f"the store's search model has format {self.format}: upgrade gyrec")
        earlier = {"amcad": self.remembered}
        before, settings = resolve(earlier).amcad, resolve(layer := merge(earlier, layer))
        for name in SHAPE if self.remembered else ():
            if (old := getattr(before, name)) != (new := getattr(settings.amcad, name)):
                raise InputError(
                    f"the store's search model has amcad.{name} = {old}, not {new}; use a new store"
                )
        self.remembered = layer["amcad"] | {name: getattr(settings.amcad, name) for name in SHAPE}
        return settings

    def unlearned(self, span: Span | None) -> pl.Expr:
        """Which events to take, so that none counts twice. A span is read without positions."""
        moment = pl.col("timestamp")
        first, end = (max(span[0], self.followed_to), span[1]) if span else (0, 2**63 - 1)
        learned = (moment.is_between(*earlier, closed="left") for earlier in self.spans)
        return moment.is_between(first, end, closed="left") & ~pl.any_horizontal(False, *learned)

    def advance(self, clicks: pl.DataFrame, span: Span | None, *, learns: bool) -> int:
        """Take note of these clicks, and return how far event time moved."""
        before = self.now
        if learns:
            self.progress = Progress(first=self.progress.first and not self.progress.done)
            self.published = False
        sane = (
            clicks.select("timestamp", "person")
            .filter(pl.col("timestamp") <= time.time() * 1000 + FUTURE_MS)
            .sort("timestamp")
        )
        if len(past := sane["timestamp"]):
            self.now = max(before, self.watermark.advance(past.to_numpy(), sane["person"].cast(pl.String)))
            end = min(past[-1], self.now + FUTURE_MS) + 1
            if span:
                self.spans.append((span[0], min(span[1], end)))
            else:
                self.followed_to = max(self.followed_to, end)
        return self.now - (before or self.now)
