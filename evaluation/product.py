"""The trainer, the indexer and the recommender as they run, on a store of their own."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..catalog.updating import update_catalog
from ..config.layers import Layer, merge
from ..embedstore.generations import UnfitError
from ..errors import InputError
from ..models.recommender.model import recommender_among
from ..models.recommender.publishing import Publisher
from ..pipeline.writer import Writer
from ..rules.attributes import keys_of
from ..serving.answers import Answers
from ..serving.recommender import StoreRecommender
from ..serving.stock import Filter
from ..stream.batch import BATCH_EVENTS, Batch, empty_batch
from .split import EVER, during, positions_of


class Product:
    """gyrec as a ranker for every test. It knows only the events before the time it was advanced to."""

    def __init__(
        self, writer: Writer, publisher: Publisher, recommender: StoreRecommender, events: pl.DataFrame
    ) -> None:
        self._writer = writer
        self._recommender = recommender
        self._events = events
        self._publisher = publisher
        self._now = -EVER
        self._published = False
        self.learned = 0
        """The number of events so far."""
        self.held_back = 0
        """The number of generations that were unfit to serve."""

    def advance(self, time: int) -> Iterator[None]:
        """Learn the events before `time` as `gyrec train` would, and publish. Yields after each batch."""
        events = during(self._events, self._now, time)
        self._now = time
        if events.is_empty():
            return
        rejects = empty_batch().rejects
        for batch in events.iter_slices(BATCH_EVENTS):
            self._writer.absorb(Batch(batch, rejects, {}, 0))
            self.learned += len(batch)
            yield
        while self._writer.use_idle_time():
            yield
        self._writer.commit()
        try:
            self._published |= self._publisher.publish() is not None
        except UnfitError as error:
            if not self._published:
                raise InputError(f"with these settings the log gives no usable model: {error}") from error
            self.held_back += 1
        self._recommender.refresh()

    def recommend(self, users: pl.Series, k: int, filter_: Filter = Filter()) -> pl.DataFrame:
        return _as_ranked(self._recommender.recommend(users.to_list(), k, filter_))

    def recommend_after(self, given: pl.Series, k: int) -> pl.DataFrame:
        return _as_ranked(self._recommender.recommend_after(given.to_list(), k))

    def together(self, given: pl.Series, k: int) -> pl.DataFrame:
        return _as_ranked(self._recommender.together(given.to_list(), k))

    def rank(self, users: pl.Series, lists: pl.Series) -> pl.DataFrame:
        """Each user's list of items in gyrec's order, as `request`, `rank` and `item_id`."""
        return _as_ranked(self._recommender.rank(users.to_list(), lists.to_list()))

    def scores(self, users: pl.Series, items: pl.Series) -> NDArray:
        answers = self._recommender.recommend(users.to_list(), len(items), Filter(allow=items.to_list()))
        return _as_matrix(answers, np.arange(len(users)), len(users), items)

    def likeness(self, queries: pl.Series, items: pl.Series) -> NDArray:
        [known] = np.nonzero(self._recommender.view.index.locate(keys_of(queries.to_list())) >= 0)
        asked = queries.gather(known).to_list()
        answers = self._recommender.similar(asked, len(items), Filter(allow=items.to_list()))
        return _as_matrix(answers, known, len(queries), items)


@contextmanager
def open_product(
    store: Path, layer: Layer, events: pl.DataFrame, catalog: pl.DataFrame | None
) -> Iterator[Product]:
    """A new `store` with the settings of `layer`, ready to learn `events`, which are in time order."""
    offline = {name: section for name, section in layer.items() if name != "kafka"}  # no side topics
    with Writer(store, [], merge(offline, {"compute": {"engine": "local"}}), follow=False) as writer:
        if catalog is not None:
            # Today's stock says nothing of what could be had at the time of a cut.
            update_catalog(store, catalog.with_columns(in_stock=True))
        writer.commit()
        publisher = recommender_among(writer.learners).publisher
        with publisher.one_reader(), closing(StoreRecommender(store)) as recommender:
            yield Product(writer, publisher, recommender, events)


def _as_ranked(answers: Answers) -> pl.DataFrame:
    return pl.DataFrame({"rank": answers.ranks, "item_id": _ids(answers), "request": answers.requests})


def _as_matrix(answers: Answers, rows: NDArray, height: int, items: pl.Series) -> NDArray:
    scores = np.full((height, len(items)), -np.inf, np.float32)
    scores[rows[answers.requests], positions_of(_ids(answers), items)] = answers.scores
    return scores


def _ids(answers: Answers) -> pl.Series:
    return pl.Series(answers.ids.tolist(), dtype=pl.String)
