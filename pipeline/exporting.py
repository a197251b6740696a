"""A store's contents and answers as tables, a chunk at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

import polars as pl

from ..embedstore.reader import StoreReader
from ..errors import InputError
from ..ranking.score import directions
from ..serving.recommender import Answers, Recommender
from ..serving.stock import Filter
from . import rejects
from .progress import Progress, or_silent

What = Literal["items", "users", "rejects"]
ANSWERS_PER_CHUNK = 40_000


def export(store: Path, what: What) -> Iterator[pl.DataFrame]:
    """Unit vectors by id, or the rejected records. A row that has learned nothing yet is all zeros."""
    if what not in get_args(What):
        raise InputError(f"cannot export {what!r}; there are: {', '.join(get_args(What))}")
    with StoreReader(store) as reader:
        if what == "rejects":
            yield from rejects.read(reader.section(rejects.SECTION), reader.erasures)
            return
        table, column = reader.table(what), f"{what[:-1]}_id"
        yield pl.DataFrame(
            schema={
                column: pl.String,
                "vector": pl.Array(pl.Float32, table.dtype["vector"].shape if table else 1),
            }
        )
        for rows in table.scan() if table else ():
            rows = rows.take(~reader.erasures.covers_names(what, rows.names))
            vectors = directions(rows.fields["vector"].copy(), rows.fields["adagrad"].copy())
            yield pl.DataFrame({column: rows.ids, "vector": vectors})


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
