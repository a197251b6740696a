"""Unit vectors that are close for nodes which short random walks connect, by the spherical objective."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy

from ...arrays import Floats, Ints
from ...arrays.prefetching import prefetch
from ...config.compute import ComputeSettings
from ...config.model import ModelSettings
from ..spherical import kernel
from ..spherical.fitting import PairFitter
from .adjacency import degrees, random_walks

CHUNK = 2**17
MAX_LENGTH = 12


def fit_walks(
    vectors: Floats,
    graph: scipy.sparse.csr_array,
    reach: float | None,
    pairs: int,
    settings: ModelSettings,
    compute: ComputeSettings,
) -> Iterator[int]:
    """Fill `vectors` with a unit vector for each node, learned from `pairs` pairs. Yields how many are done.

    A pair is the two ends of a walk. Every node starts equally many, so that hubs do not take all of the
    training. After each step, a walk from a node with d edges goes on with the chance reach / (reach + d),
    so that a node with few edges learns from further away. Without a `reach`, the pairs are the edges
    themselves, as in the paper.
    """
    fitter = PairFitter(settings, compute)
    vectors[:] = kernel.first_vectors(np.arange(len(vectors), dtype=np.uint64), settings.dim, settings.seed)
    adagrad_sums = np.zeros(len(vectors), np.float32)
    degree = degrees(graph)
    sources = np.repeat(np.arange(len(vectors)), degree) if reach is None else np.flatnonzero(degree)

    def draw(done: int) -> tuple[Ints, Ints]:
        rng = np.random.default_rng([settings.seed, done])
        drawn = rng.integers(len(sources), size=min(CHUNK, pairs - done))
        starts = sources[drawn]
        if reach is None:
            return starts, graph.indices[drawn].astype(np.int64)
        lengths = rng.geometric(degree[starts] / (reach + degree[starts])).clip(max=MAX_LENGTH)
        return starts, random_walks(graph, starts, lengths, rng)

    for number, (starts, ends) in enumerate(prefetch(draw, range(0, pairs, CHUNK), 1, "gyrec-walks"), 1):
        fitter.fit([(kernel.Side(vectors, adagrad_sums, starts), kernel.Side(vectors, adagrad_sums, ends))])
        yield min(number * CHUNK, pairs)
    vectors[:] = unit_rows(vectors)


def unit_rows(vectors: Floats) -> Floats:
    """Each row scaled to length one. A row of zeros stays as it is."""
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)[:, None]
