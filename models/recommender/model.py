"""The recommender under the model contract."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from ...arrays import Mask
from ...config import Settings
from ...config.layers import Layer, resolve
from ...embedstore import sharding
from ...embedstore.generation import Generation
from ...embedstore.reader import StoreReader
from ...embedstore.records import hash_ids, names_of
from ...embedstore.store import Store
from ...errors import StoreError
from ...indexer.items import ITEM_INDEX
from ...indexer.items.metadata import ItemIndexMetadata
from ...ranking.rows import HALF_LIVES
from ...stream.events.columns import feature_columns
from ...stream.events.features import FeatureWatch
from ...trainer.sequence import state as sequence_state
from ...trainer.sequence.embeddings import erase_copies
from ...trainer.sequence.rehearsal import Rehearsal
from ...trainer.spherical import erasing, state
from ...trainer.spherical.kernel import one_core
from ...trainer.spherical.learner import HISTORY_ONLY
from ..contract import Learner, LearningContext, Model, ModelStatus, Task
from . import describing
from .engines import TABLES, Engine, open_engine, spread_for
from .goal import GoalWatch
from .publishing import Publisher


class RecommenderModel(Model):
    """The recommender's tables and index. It is learned anew by a replay, and can be sharded."""

    name = "recommender"
    tables = TABLES
    sections = (state.SECTION, describing.SECTION, sequence_state.SECTION)
    indices = (ITEM_INDEX,)
    is_sharded = True
    is_replayed = True

    def columns(self, settings: Settings) -> Sequence[str]:
        return feature_columns(settings.model.features)

    def settings_to_remember(self, store: Path, remembered: Layer, layer: Layer) -> Layer:
        dim = resolve(layer).model.dim
        if "model" in remembered and (stored_dim := remembered["model"]["dim"]) != dim:
            raise StoreError(f"the store {store} has dimension {stored_dim}, not {dim}; use a new store")
        return {"model": layer.get("model", {}) | {"dim": dim}}

    @contextmanager
    def open(self, context: LearningContext) -> Iterator[Learner]:
        backlog = _Backlog()
        opening = open_engine(context.store, context.settings, lambda: backlog.records)
        with one_core(), opening as engine, closing(RecommenderLearner(context, engine, backlog)) as learner:
            yield learner

    def erase(self, store: Store, table: str, hashes: list[int]) -> None:
        for part in sharding.every_part(store):
            erasing.erase(part, table, hashes)
        if table == "items":
            erase_copies(store, hashes)

    def remembers(self, reader: StoreReader, events: pl.DataFrame) -> Mask:
        """Those that a user's latest history holds with their time."""
        remembered = np.zeros(events.height, bool)
        if users := reader.table("users"):
            found, rows = users.find(names_of(events["user_id"]))
            items = hash_ids(events["item_id"])[found, None]
            seconds = events["timestamp"].to_numpy()[found, None] // 1000
            remembered[found] = (
                (rows.fields["history"] == items) & (rows.fields["taken_at"] == seconds)
            ).any(1)
        return remembered

    def publish(self, store: Path, settings: Settings, *, always: bool = False, force: bool = False) -> bool:
        publisher = Publisher(store, settings.index, spread_for(settings))
        return publisher.publish(always=always, force=force) is not None

    def status(self, reader: StoreReader) -> ModelStatus:
        learned = state.load_state(reader.section(state.SECTION))
        weights = learned.ranking.served.retrieval
        quality = learned.ranking.quality
        figures = {
            "positives": learned.positives,
            "pairs": learned.pairs,
            "users": _count_rows(reader, "users"),
            "items": _count_rows(reader, "items"),
            "half_life": HALF_LIVES[quality.half_life],
            "popularity_weight": sum(weights.signals) / max(sum(weights.directions), 1e-3),
            "alignment": learned.alignment,
            "uniformity": learned.uniformity,
            "quality": quality.figures(),
        }
        return ModelStatus(learned.events, learned.watermark.now, figures=figures)

    def index_figures(self, generation: Generation) -> Mapping[str, object]:
        return {"recall": generation.metadata(ItemIndexMetadata).recall}


class _Backlog:
    """How many records follow the batch being learned. A cluster sizes its rounds by it."""

    records = 0


class RecommenderLearner(Learner):
    """Joins the engine that learns, the catalog that describes items to it, the encoder and the publisher."""

    def __init__(self, context: LearningContext, engine: Engine, backlog: _Backlog) -> None:
        store = context.store
        settings = context.settings
        self.engine = engine
        self.publisher = Publisher(store.path, settings.index, spread_for(settings))
        self._store = store
        self._log = context.log
        self._backlog = backlog
        self._rehearsal = Rehearsal(store, engine, context.log, settings.model, settings.compute.cores)
        self._describer = describing.Describer(store)
        self._features = FeatureWatch(settings.model.features)
        self._goal = GoalWatch(settings.model.goal)

    def learn(self, events: pl.DataFrame, backlog: int) -> bool:
        described = self._describer.catch_up(self.engine)
        self._features.see(events)
        self._goal.see(events)
        self._backlog.records = backlog
        self.engine.learn(self._describer.described(events))
        return bool(len(events) or (described and self.engine.state.events))

    def join_histories(self, events: pl.DataFrame) -> None:
        self.engine.learn(events.with_columns(pl.lit(True).alias(HISTORY_ONLY)))

    def keep_pace(self, offset: int) -> bool:
        return self._rehearsal.keep_pace(offset)

    def use_idle_time(self) -> bool:
        has_described = self._describer.catch_up(self.engine) and bool(self.engine.state.events)
        return has_described or self._rehearsal.use_idle_time(self._log.end)

    @property
    def needs_commit(self) -> bool:
        return self.engine.needs_commit

    def save(self) -> Callable[[], None]:
        changed_items = self.engine.save()
        self._describer.save()
        return lambda: self.publisher.note(changed_items(), self._store.commits)

    def erase(self, table: str, hashes: list[int]) -> None:
        self._rehearsal.cancel()
        self.engine.erase(table, hashes)
        if table == "items":
            erase_copies(self._store, hashes)

    def evict(self) -> None:
        if "items" in self.engine.overfull():
            self._describer.note_tried()
        self.engine.evict()

    def lookups(self) -> dict[tuple[str, str], int]:
        return self.engine.lookups()

    def resume_publishing(self) -> None:
        self.publisher.resume()

    def background_tasks(self) -> Mapping[str, Task]:
        return {"publisher": self.publisher.keep_publishing}

    def finish_publishing(self) -> None:
        self.publisher.finish()

    def close(self) -> None:
        self._rehearsal.cancel()


def recommender_among(learners: Mapping[str, Learner]) -> RecommenderLearner:
    """The recommender's learner, out of a writer's `learners`."""
    learner = learners[RecommenderModel.name]
    assert isinstance(learner, RecommenderLearner)
    return learner


def _count_rows(reader: StoreReader, name: str) -> int:
    table = reader.table(name)
    return table.info.rows if table else 0
