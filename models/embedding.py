"""From a table of edges to a table of node vectors."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from ..arrays import Ints
from ..config import Settings
from ..config.layers import Layer, merge, resolve
from ..config.model import ON_GPU
from ..errors import InputError
from ..monitoring.progress import Progress, or_silent
from ..stream.tables import read_table
from ..trainer.graph.adjacency import adjacency_matrix
from ..trainer.graph.curved import EPOCHS, CurvedEmbedding
from ..trainer.graph.vectors import MODEL_DEFAULTS, node_vectors
from ..trainer.spherical.kernel import one_core

CURVED_DEFAULTS = {"dim": 10, "learning_rate": 0.05}
"""With a space. Curvature pays in few dimensions."""


def embed(
    path: Path, layer: Layer, space: str | None, epochs: int | None, progress: Progress | None
) -> pl.DataFrame:
    """Embed the graph in the table at `path`. The arguments and the result are those of `api.embed`."""
    if epochs is not None and epochs < 1:
        raise InputError(f"epochs must be at least 1, not {epochs}")
    defaults = MODEL_DEFAULTS if space is None else CURVED_DEFAULTS
    on_gpu = ON_GPU if resolve(layer).compute.device != "cpu" else {}
    settings = resolve(merge({"model": defaults | on_gpu}, layer))
    settings.compute.check_device()
    if space is not None:
        _check_space(space, settings)
    nodes, edges = read_edges(path, settings.input.columns)
    report = partial(or_silent(progress), "learning")
    if space is None:
        with one_core():
            vectors = node_vectors(edges, len(nodes), epochs, settings.model, settings.compute, report)
        return pl.DataFrame({"node_id": nodes, "vector": vectors})

    graph = adjacency_matrix(edges, len(nodes))
    embedding = CurvedEmbedding(graph, space, settings.model)
    with one_core():
        for done in embedding.fit(epochs or EPOCHS):
            report(done, epochs or EPOCHS)
    curvature = np.tile(embedding.curvature, (len(nodes), 1))
    return pl.DataFrame(
        {"node_id": nodes, "vector": np.hstack(list(embedding.points)), "curvature": curvature}
    )


def read_edges(path: Path, columns: dict[str, str]) -> tuple[pl.Series, Ints]:
    """The sorted ids of the nodes, and a row of two positions among them for each edge.

    `columns` gives the table's own names for `source` and `target`, if it has others.
    """
    edges = read_table(path, ("source", "target"), columns=columns)
    if edges.is_empty():
        raise InputError(f"{path} has no edges")
    if len(halves := edges.with_row_index(offset=1).filter(pl.any_horizontal(pl.all().is_null()))):
        raise InputError(f"{path}: edge {halves['index'][0]} lacks its source or its target")
    nodes = pl.concat(edges.get_columns()).unique().sort()
    return nodes, edges.select(pl.all().cast(pl.Enum(nodes)).to_physical().cast(pl.Int64)).to_numpy(order="c")


def _check_space(space: str, settings: Settings) -> None:
    if not re.fullmatch("[UHES]{1,8}", space):
        raise InputError(f"the space must be 1 to 8 of the letters U, H, E and S, such as U, not {space!r}")
    if settings.model.dim % len(space):
        raise InputError(f"dim ({settings.model.dim}) must be a multiple of the {len(space)} subspaces")
    if settings.compute.device != "cpu":
        raise InputError("a space is learned on the CPU, so it cannot be combined with a device")
    if settings.model.preset == "paper":
        raise InputError("the preset `paper` learns unit vectors, so it cannot be combined with a space")
