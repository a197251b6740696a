"""Exact nearest neighbours under the attention-weighted mixed-curvature distance.

In each subspace the distance is 2·sin_κ⁻¹(√c), and c = ‖x-y‖² / ((1+κ‖x‖²)(1+κ‖y‖²)) is an inner product of
two slightly longer vectors. So a block takes one GEMM for each subspace, then one pass that bounds the
distance from below without trigonometry. Only what the bound cannot rule out is measured.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ...arrays.compiling import jit
from ...config.compute import ComputeSettings
from ...geometry.points import Points

QUERY_BLOCK = 256
CANDIDATE_BLOCK = 512
FAR = np.float32(3e38)
_STRIP = 32
_FAST = {"reassoc", "contract", "arcp", "nsz", "nnan", "ninf", "afn"}


class Factors(NamedTuple):
    """Points as the longer vectors whose inner products give c."""

    vectors: np.ndarray
    """(subspace, point, dimension + 2)"""
    attention: np.ndarray
    """(subspace, point)"""
    curvature: np.ndarray
    ids: np.ndarray
    """What a search returns for each point."""


class Found(NamedTuple):
    """For each query, nearest first; id -1 fills a row that has too few."""

    ids: np.ndarray
    distances: np.ndarray


Nearest = Callable[[Points, Factors, int], Found]
"""An exact search: `nearest`, or its twin in torch."""


def factors(points: Points, *, query: bool = False) -> Factors:
    """`points` in a form whose inner products, of a `query` with a candidate, give their distances."""
    x = points.coordinates
    k = points.curvature.astype(np.float32)
    square = np.einsum("mnd,mnd->mn", x, x)[..., None]
    one = np.ones_like(square)
    vectors = np.concatenate([-2 * x, square, one] if query else [x, one, square], 2, dtype=np.float32)
    vectors /= 1 + k[:, None, None] * square
    attention = np.array(points.attention, np.float32, order="C")
    return Factors(np.ascontiguousarray(vectors), attention, k, np.arange(x.shape[1], dtype=np.int32))


def nearest(
    queries: Points,
    candidates: Factors,
    k: int,
    allowed: np.ndarray | None = None,
    threads: int | None = None,
) -> Found:
    """The `k` nearest of the candidates whose ids are `allowed`."""
    whole = np.array([0, len(candidates.ids)])
    return in_blocks(
        queries,
        QUERY_BLOCK,
        threads,
        lambda block: probe(
            block, candidates, whole, np.zeros((block.attention.shape[1], 1), int), k, allowed
        ),
    )


def in_blocks(queries: Points, size: int, threads: int | None, find: Callable[[Points], Found]) -> Found:
    """Run `find` on blocks of `size` of the `queries`, on several `threads`, and join the results."""
    blocks = [queries.take(slice(at, at + size)) for at in range(0, queries.attention.shape[1], size)]
    if len(blocks) <= 1:
        return find(queries)
    import_module("scipy.linalg.cython_blas")  # numba calls this BLAS, and only a loaded one can be limited
    with (
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(threads or ComputeSettings().cores, "gyrec-neighbours") as pool,
    ):
        return Found(*map(np.concatenate, zip(*pool.map(find, blocks), strict=True)))


def probe(
    queries: Points,
    candidates: Factors,
    cells: np.ndarray,
    visits: np.ndarray,
    k: int,
    allowed: np.ndarray | None,
) -> Found:
    """Search the cells in each query's row of `visits`. Cell c is candidates `cells[c]:cells[c+1]`."""
    # The nearest cell goes first: after it, the bound rules out most of the others' points.
    turns = (visits + (np.arange(visits.shape[1]) > 0) * len(cells)).ravel()
    order = np.argsort(turns, kind="stable")
    ids = np.full((len(visits), k), -1, np.int32)
    distances = np.full(ids.shape, FAR)
    allowed = np.zeros(0, bool) if allowed is None else allowed
    asking = factors(queries, query=True)
    plan = (visits.ravel()[order].astype(np.int64), order // visits.shape[1])
    frozen = Factors(*map(_frozen, candidates)), _frozen(cells.astype(np.int64)), _frozen(allowed)
    _scan(asking, *frozen, *plan, Found(ids, distances))
    order = np.argsort(distances, axis=1)
    return Found(np.take_along_axis(ids, order, 1), np.take_along_axis(distances, order, 1))


def _frozen(array: np.ndarray) -> np.ndarray:
    """numba would compile once more for arrays that are memory maps, and so read-only."""
    view = array.view()
    view.flags.writeable = False
    return view


@jit(nogil=True, fastmath=_FAST, error_model="numpy")
def _scan(
    asking: Factors,
    candidates: Factors,
    cells: np.ndarray,
    allowed: np.ndarray,
    visited: np.ndarray,
    visitors: np.ndarray,
    heaps: Found,
) -> None:
    """Measure the points of the cell `visited[i]` against the query `visitors[i]`, and keep the nearest."""
    queries = asking.vectors
    query_attention = asking.attention
    vectors, attention, curvature, names = candidates
    ids, distances = heaps
    spaces = len(curvature)
    end = 0
    scratch = np.empty((spaces, min(QUERY_BLOCK, len(ids)) * CANDIDATE_BLOCK), np.float32)
    bounds = np.empty(CANDIDATE_BLOCK, np.float32)
    passed = np.empty(CANDIDATE_BLOCK, np.int64)
    while end < len(visited):
        start = end
        cell = visited[end]
        while end < min(len(visited), start + min(QUERY_BLOCK, len(ids))) and visited[end] == cell:
            end += 1
        rows = visitors[start:end]
        block = np.ascontiguousarray(queries[:, rows])
        for first in range(cells[cell], cells[cell + 1], CANDIDATE_BLOCK):
            size = min(CANDIDATE_BLOCK, cells[cell + 1] - first)
            for m in range(spaces):
                chords = scratch[m, : len(rows) * size].reshape(len(rows), size)
                np.dot(block[m], vectors[m][first : first + size].T, chords)
            for at, row in enumerate(rows):
                offset = at * size
                bounds[:size] = 0
                for m in range(spaces):
                    _add_bounds(
                        bounds,
                        scratch[m, offset : offset + size],
                        query_attention[m, row],
                        attention[m, first : first + size],
                        curvature[m],
                    )
                # An empty heap takes the least bounds first, so that few of the rest need measuring.
                empty = distances[row, 0] == FAR
                for turn in range(1 + empty):
                    limit = _about_kth(bounds[:size], ids.shape[1]) if turn < empty else distances[row, 0]
                    for j in passed[: _list_below(bounds, size, limit, passed)]:
                        if bounds[j] < distances[row, 0] and (not len(allowed) or allowed[names[first + j]]):
                            total = np.float32(0)
                            bounds[j] = FAR
                            for m in range(spaces):
                                weight = query_attention[m, row] + attention[m, first + j]
                                total += weight * _arc(scratch[m, offset + j], curvature[m])
                            if total < distances[row, 0]:
                                _replace_farthest(ids, distances, row, names[first + j], total)


@jit(inline="always")
def _add_bounds(bounds: np.ndarray, chords: np.ndarray, ours: float, theirs: np.ndarray, k: float) -> None:
    """sin_κ⁻¹(√c)² ≥ c / (1 - κc/3) for every κ, and the two agree up to κ²c³/15."""
    third = k / np.float32(3)
    for j in range(len(chords)):
        c = max(chords[j], np.float32(0))
        bounds[j] += np.float32(1.9999) * (ours + theirs[j]) * np.sqrt(c / (np.float32(1) - third * c))


@jit(fastmath=_FAST)
def _about_kth(values: np.ndarray, k: int) -> np.float32:
    """About the `k`-th smallest of the values, by bisection, and at most their mean."""
    low = np.float32(0)
    high = np.float32(values.mean())
    for _ in range(7):
        middle = (low + high) / np.float32(2)
        low, high = (middle, high) if _count_below(values, middle) < k else (low, middle)
    return high


@jit()
def _list_below(values: np.ndarray, size: int, limit: np.float32, places: np.ndarray) -> int:
    """Write to `places` where the first `size` of `values` are below `limit`, and return how many are."""
    count = 0
    for strip in range(0, size, _STRIP):
        if _count_below(values[strip : min(strip + _STRIP, size)], limit):
            for j in range(strip, min(strip + _STRIP, size)):
                places[count] = j
                count += values[j] < limit
    return count


@jit(inline="always")
def _count_below(values: np.ndarray, limit: np.float32) -> np.int32:
    count = np.int32(0)
    for j in range(len(values)):
        count = np.int32(count + (values[j] < limit))
    return count


@jit(inline="always")
def _arc(chord: np.float32, k: np.float32) -> np.float32:
    """The distance at curvature `k` that belongs to this c."""
    half = np.sqrt(np.maximum(chord, np.float32(0)))
    root = np.sqrt(abs(k))
    if root < 1e-6:
        return half + half
    angle = np.arcsin(min(root * half, np.float32(1))) if k > 0 else np.arcsinh(root * half)
    return (angle + angle) / root


@jit()
def _replace_farthest(
    ids: np.ndarray, distances: np.ndarray, row: int, name: int, distance: np.float32
) -> None:
    """Each row is a heap with its farthest on top."""
    at = 0
    size = ids.shape[1]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += distances[row, min(child + 1, size - 1)] > distances[row, child]
        if distances[row, child] <= distance:
            break
        ids[row, at], distances[row, at], at = ids[row, child], distances[row, child], child
    ids[row, at] = name
    distances[row, at] = distance
