"""From a table of edges to a table of node vectors."""

from pathlib import Path

import numpy as np
import polars as pl

from ..config import Settings
from ..errors import InputError
from ..stream.tables import read_table
from ..trainer.spherical.graph import fit_graph
from ..trainer.spherical.kernel import one_core
from .progress import Progress, or_silent


def embed(path: Path, settings: Settings, epochs: int | None, progress: Progress | None) -> pl.DataFrame:
    """`node_id` and a unit `vector` for each node, in order of id."""
    edges = read_table(path, ("source", "target"), columns=settings.input.columns)
    if len(halves := edges.with_row_index(offset=1).filter(pl.any_horizontal(pl.all().is_null()))):
        raise InputError(f"{path}: edge {halves['index'][0]} lacks its source or its target")
    nodes = pl.concat(edges.get_columns()).unique().sort()
    ends = edges.select(pl.all().cast(pl.Enum(nodes)).to_physical().cast(pl.Int64)).to_numpy(order="c")
    vectors, pairs = np.empty((len(nodes), settings.model.dim), np.float32), (epochs or 100) * len(ends)
    with one_core():
        for done in fit_graph(vectors, ends, pairs, settings.model):
            or_silent(progress)("learning", done, pairs)
    return pl.DataFrame({"node_id": nodes, "vector": vectors})
