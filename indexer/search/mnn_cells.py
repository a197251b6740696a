"""Approximate neighbours for large catalogs: centroids pick cells, whose points are ranked exactly."""

from typing import NamedTuple

import numpy as np
import scipy

from ...geometry.points import Points
from . import mnn
from .mnn import Factors, Found, Nearest

WANTED_RECALL = 0.97
_QUERY_BLOCK = 2048  # queries that visit a cell together share its GEMM
_TRIAL_QUERIES = 256
_POINTS_PER_CENTROID = 40
_ITERATIONS = 6


class Cells(NamedTuple):
    """Points in cells, of which a query visits the nearest `probes`. With one cell, search is exact."""

    points: Factors
    """Ordered by cell."""
    starts: np.ndarray
    centroids: Factors
    probes: int
    recall: float
    """As measured when the cells were made."""

    def nearest(
        self, queries: Points, k: int, allowed: np.ndarray | None = None, threads: int | None = None
    ) -> Found:
        """The `k` nearest points to each of the `queries`, among those that are `allowed`."""
        if len(self.starts) == 2:
            return mnn.nearest(queries, self.points, k, allowed, threads)

        def find(block: Points) -> Found:
            visits = mnn.nearest(block, self.centroids, self.probes, threads=1).ids
            found = mnn.probe(block, self.points, self.starts, visits, k, allowed)
            if (short := found.ids[:, -1] < 0).any():  # a narrow filter can empty the nearest cells
                found.ids[short], found.distances[short] = mnn.nearest(
                    block.take(short), self.points, k, allowed, 1
                )
            return found

        return mnn.in_blocks(queries, _QUERY_BLOCK, threads, find)


def make_cells(
    points: Points, queries: Points, k: int, exact_below: int, nearest: Nearest = mnn.nearest
) -> Cells:
    """Cluster `points` if they are many, and probe as few cells as give the wanted recall for `queries`."""
    count = points.attention.shape[1]
    asked = queries.attention.shape[1]
    everything = mnn.factors(points)
    if count < exact_below or not asked:
        return Cells(everything, np.array([0, count]), mnn.factors(points.take(slice(0))), 1, 1.0)
    rng = np.random.default_rng(0)
    centroids = mnn.factors(_centroids(points, int(count**0.5), rng, nearest))
    cell = nearest(points, centroids, 1).ids[:, 0]

    trial = queries.take(rng.permutation(asked)[:_TRIAL_QUERIES])
    wanted = cell[nearest(trial, everything, k).ids]
    ranks = np.argsort(nearest(trial, centroids, len(centroids.ids)).ids, axis=1)
    needed = np.take_along_axis(ranks, wanted, 1)
    probes = int(np.quantile(needed, WANTED_RECALL, method="higher")) + 1

    order = np.argsort(cell, kind="stable").astype(np.int32)
    for array in (*everything.vectors, *everything.attention):  # a subspace at a time needs less memory
        array[:] = array[order]
    starts = np.searchsorted(cell[order], np.arange(len(centroids.ids) + 1))
    return Cells(everything._replace(ids=order), starts, centroids, probes, float((needed < probes).mean()))


def _centroids(points: Points, count: int, rng: np.random.Generator, nearest: Nearest) -> Points:
    """k-means on a sample, under the real distance. A mean of coordinates stays inside the ball."""
    sample = points.take(rng.permutation(points.attention.shape[1])[: count * _POINTS_PER_CENTROID])
    centroids = sample.take(slice(count))
    for _ in range(_ITERATIONS):
        closest = nearest(sample, mnn.factors(centroids), 1).ids[:, 0]
        _, cell, sizes = np.unique(closest, return_inverse=True, return_counts=True)
        mean = scipy.sparse.csr_array((1 / sizes[cell], (cell, np.arange(len(cell)))), dtype=np.float32)
        coordinates = np.stack([mean @ x for x in sample.coordinates])
        centroids = Points(coordinates, (mean @ sample.attention.T).T, points.curvature)
    return centroids
