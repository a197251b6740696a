"""Embedding any graph: its edges are the pairs."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ...config.model import ModelSettings
from ...ranking.score import Floats
from . import kernel

CHUNK = 2**18


def fit_graph(
    vectors: Floats, edges: NDArray[np.int64], pairs: int, settings: ModelSettings
) -> Iterator[int]:
    """Learn `pairs` edges, drawn at random in either direction. Yields how many are done."""
    rng = np.random.default_rng(settings.seed)
    vectors[:] = kernel.random_vectors(len(vectors), settings.dim, rng)
    sums, ends = np.zeros(len(vectors), np.float32), edges.ravel()
    for start in range(0, pairs, CHUNK):
        drawn = rng.integers(len(ends), size=min(CHUNK, pairs - start))
        anchors, partners = (kernel.Side(vectors, sums, ends[places]) for places in (drawn, drawn ^ 1))
        kernel.fit(anchors, partners, kernel.objective(settings))
        yield start + len(drawn)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
