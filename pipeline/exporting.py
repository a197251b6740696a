"""A store's contents and answers as tables, a chunk at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from ..embedstore.reader import StoreReader
from ..serving.recommender import Answers, Recommender
from ..serving.stock import Filter
from . import rejects
from .progress import Progress, or_silent

What = Literal["items", "users", "rejects"]
ANSWERS_PER_CHUNK = 40_000


def export(store: Path, what: What) -> Iterator[pl.DataFrame]:
    """Unit vectors by id, or the rejected records."""
    with StoreReader(store) as reader:
        if what == "rejects":
            yield from rejects.read(reader.section(rejects.SECTION), reader.erasures)
        elif table := reader.table(what):
            for rows in table.scan():
                rows = rows.take(~reader.erasures.covers_names(what, rows.names))
                vectors = rows.fields["vector"] / np.linalg.norm(rows.fields["vector"], axis=1, keepdims=True)
                yield pl.DataFrame({f"{what[:-1]}_id": rows.ids, "vector": vectors})


def recommendations(
    recommender: Recommender, users: pl.Series, k: int, filter_: Filter, progress: Progress | None = None
) -> Iterator[pl.DataFrame]:
    """`user_id`, `rank`, `item_id`, `score`."""
    users, size = users.drop_nulls().unique(maintain_order=True), ANSWERS_PER_CHUNK // max(k, 20)
    for start in range(0, max(len(users), 1), max(size, 1)):
        chunk = users.slice(start, size)
        answers = recommender.recommend(chunk.to_list(), k, filter_)
        yield as_frame(answers).insert_column(0, chunk.gather(answers.requests).alias("user_id"))
        or_silent(progress)("recommending", start + len(chunk), len(users))


def as_frame(answers: Answers) -> pl.DataFrame:
    """`rank`, `item_id`, `score`."""
    ids = pl.Series(answers.ids.tolist(), dtype=pl.String)
    return pl.DataFrame({"rank": answers.ranks, "item_id": ids, "score": answers.scores})
