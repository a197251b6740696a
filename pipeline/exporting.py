"""A store's contents and answers as tables, a chunk at a time."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, get_args

import polars as pl
from threadpoolctl import threadpool_limits

from ..config.compute import ComputeSettings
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
    recommender: Recommender,
    users: pl.Series,
    k: int,
    filter_: Filter,
    progress: Progress | None = None,
    compute: ComputeSettings | None = None,
    features: Mapping[str, str] | None = None,
) -> Generator[pl.DataFrame, None, None]:
    """`user_id`, `rank`, `item_id`, `score`."""
    users, size = users.drop_nulls().unique(maintain_order=True), max(ANSWERS_PER_CHUNK // max(k, 20), 1)

    def answer(start: int) -> pl.DataFrame:
        chunk = users.slice(start, size)
        answers = recommender.recommend(chunk.to_list(), k, filter_, features=features)
        return as_frame(answers).insert_column(0, chunk.gather(answers.requests).alias("user_id"))

    starts = range(0, len(users), size)
    cores = (compute or ComputeSettings()).cores
    for number, frame in enumerate(_in_order(answer, starts, cores) if len(starts) > 1 else [answer(0)], 1):
        yield frame
        or_silent(progress)("recommending", min(number * size, len(users)), len(users))


def as_frame(answers: Answers) -> pl.DataFrame:
    """`rank`, `item_id`, `score`."""
    ids = pl.Series(answers.ids.tolist(), dtype=pl.String)
    return pl.DataFrame({"rank": answers.ranks, "item_id": ids, "score": answers.scores})


def _in_order(work: Callable[[int], pl.DataFrame], jobs: Sequence[int], cores: int) -> Iterator[pl.DataFrame]:
    """Unlike the pool's own `map`, it keeps only a few results waiting."""
    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        waiting = deque(pool.submit(work, job) for job in jobs[:cores])
        for job in jobs[cores:]:
            waiting.append(pool.submit(work, job))
            yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
