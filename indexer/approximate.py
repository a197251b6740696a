"""Approximate search of one segment with faiss: cells of like directions, scanned as 8-bit codes.

An item's prior rides along as one more coordinate, so the scan ranks by the whole score.
"""

from typing import NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from ..ranking.score import Floats
from .top import Ints

LANES = 16
"""faiss scans ten times faster when the length of a code is a multiple of this."""
SAMPLES_PER_CELL, ADD_CHUNK = 40, 32_768
MEASURED_K, SPARE = 20, 20
"""Codes are rough, so `SPARE` more items than asked for are scored exactly."""


class Tuned(NamedTuple):
    serialized: NDArray[np.uint8]
    probes: int
    recall: float


class Cells:
    def __init__(self, serialized: NDArray[np.uint8], probes: int) -> None:
        self._serialized = serialized  # faiss reads it in place
        self._index = faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(serialized), serialized.size))
        self._index.nprobe = probes

    def search(self, tastes: Floats, prior_weight: float, k: int) -> Ints:
        faiss.omp_set_num_threads(1)  # waking a team of threads costs more than one scan
        return self._index.search(_extended(tastes, prior_weight), k + SPARE)[1]


def build(vectors: Floats, prior: Floats, head: Ints, tastes: Floats, target: float) -> Tuned:
    """Probe as few cells as reach the `target` recall, for these users and for a sample of the items."""
    cells = int(np.sqrt(len(vectors)))
    # Rows are in the order of their hashes, so the first ones are a fair sample.
    means = faiss.Kmeans(vectors.shape[1], cells, niter=6, spherical=True, min_points_per_centroid=1)
    means.train(vectors[: cells * SAMPLES_PER_CELL])
    centres = _extended(means.centroids, 0)
    quantizer = faiss.IndexFlatIP(centres.shape[1])
    quantizer.add(centres)
    index = faiss.IndexIVFScalarQuantizer(
        quantizer, quantizer.d, cells, faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT, False
    )
    index.train(_extended(np.stack([vectors.min(0), vectors.max(0)]), np.array([prior.min(), prior.max()])))
    for start in range(0, len(vectors), ADD_CHUNK):
        index.add(_extended(vectors[start : start + ADD_CHUNK], prior[start : start + ADD_CHUNK]))

    items = vectors[:1024][vectors[:1024].any(axis=1)][: len(tastes) or 1]
    weights = np.repeat(np.float32([1, 0]), [len(tastes), len(items)])
    queries = np.concatenate([tastes, items])
    truth = [_best(vectors @ query + weight * prior) for query, weight in zip(queries, weights, strict=True)]
    while True:
        found = index.search(_extended(queries, weights), MEASURED_K + SPARE)[1]
        hits = [np.isin(best, np.r_[some, head]).mean() for best, some in zip(truth, found, strict=True)]
        recall = float(np.mean(hits)) if hits else 1.0
        if recall >= target or index.nprobe == cells:
            return Tuned(faiss.serialize_index(index), index.nprobe, recall)
        index.nprobe = min(cells, index.nprobe + index.nprobe // 2 + 1)


def _best(scores: Floats) -> Ints:
    return np.argpartition(-scores, MEASURED_K)[:MEASURED_K]


def _extended(vectors: Floats, last: Floats | float) -> Floats:
    dim = vectors.shape[1]
    extended = np.zeros((len(vectors), (dim // LANES + 1) * LANES), np.float32)
    extended[:, :dim], extended[:, dim] = vectors, last
    return extended
