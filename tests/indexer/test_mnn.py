import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as some

from benchmarks.amcad_mnn import generated, overlap
from gyrec.geometry import stereographic as st
from gyrec.geometry.points import Points
from gyrec.indexer.search import mnn, mnn_cells, mnn_torch
from tests.devices import OneDevice


def cloud(count, curvature, length, rng):
    k = np.array(curvature, np.float32)
    tangents = rng.normal(0, length / 2, (len(k), count, 4)).astype(np.float32)
    return Points(st.exp0(tangents, k[:, None, None]), rng.dirichlet(np.ones(len(k)), count).T, k)


def all_distances(queries, points):
    rows, columns = np.indices((queries.attention.shape[1], points.attention.shape[1]))
    ours, theirs = (side._replace(coordinates=side.coordinates.astype(float)) for side in (queries, points))
    return ours.take(rows.ravel()).distance(theirs.take(columns.ravel())).reshape(rows.shape)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    some.lists(some.sampled_from([-4, -1, -1e-5, 0, 1e-5, 1, 4]), min_size=1, max_size=3),
    some.sampled_from([0.1, 0.7]),
    some.sampled_from([1, 33, 700]),
    some.sampled_from([1, 20]),
    some.sampled_from([0.02, 1]),
)
def test_it_finds_what_measuring_every_pair_finds(curvature, length, count, k, share_allowed):
    rng = np.random.default_rng(count)
    queries, points = cloud(9, curvature, length, rng), cloud(count, curvature, length, rng)
    allowed, truth = rng.random(count) < share_allowed, all_distances(queries, points)
    found = mnn.nearest(queries, mnn.factors(points), k, allowed)
    filled = min(k, allowed.sum())
    assert (found.ids[:, filled:] == -1).all()
    assert allowed[found.ids[:, :filled]].all()
    wanted = np.sort(truth[:, allowed])[:, :filled]
    np.testing.assert_allclose(np.take_along_axis(truth, found.ids[:, :filled], 1), wanted, atol=2e-3)
    np.testing.assert_allclose(found.distances[:, :filled], wanted, atol=2e-3)


@pytest.mark.parametrize("curvature", [[-1, 1], [0], [4, -1e-5, -4]], ids=str)
@pytest.mark.parametrize("count", [0, 7, 700])
def test_the_search_for_a_gpu_finds_what_the_compiled_one_finds(curvature, count, monkeypatch):
    monkeypatch.setattr(mnn_torch, "QUERY_BLOCK", 16)
    monkeypatch.setattr(mnn_torch, "CANDIDATE_BLOCK", 100)
    rng = np.random.default_rng(0)
    queries, points = cloud(40, curvature, 0.5, rng), mnn.factors(cloud(count, curvature, 0.5, rng))
    points = points._replace(ids=rng.permutation(points.ids))
    wanted, found = mnn.nearest(queries, points, 20), mnn_torch.nearest(queries, points, 20, "cpu")
    assert (found.ids == wanted.ids).mean() > 0.99
    np.testing.assert_allclose(found.distances, wanted.distances, atol=1e-3)


def test_the_search_for_a_gpu_leaves_no_tensor_behind_on_the_cpu():
    points = [torch.as_tensor(array, device="meta") for array in mnn.factors(generated(50, 1))]
    with OneDevice():
        ids, distances = mnn_torch.scan(*points[:2], points, 5)
    assert ids.is_meta and distances.shape == (50, 5)


def test_threads_and_blocks_do_not_change_the_answer():
    queries, points = generated(600, 1), generated(300, 2)
    together = mnn.nearest(queries, mnn.factors(points), 5, threads=2)
    last = mnn.nearest(queries.take(slice(590, None)), mnn.factors(points), 5)
    assert (together.ids[590:] == last.ids).all()


def test_cells_reach_the_recall_that_they_report_and_fill_a_narrow_filter():
    points, queries = generated(20_000, 1), generated(200, 2)
    cells = mnn_cells.make_cells(points, generated(256, 3), 100, exact_below=1000)
    found, exact = cells.nearest(queries, 100), mnn.nearest(queries, mnn.factors(points), 100)
    assert cells.probes < len(cells.centroids.ids) / 3
    assert overlap(found.ids, exact.ids) == pytest.approx(cells.recall, abs=0.02)
    assert cells.recall >= 0.95
    np.testing.assert_allclose(
        found.distances[:, 0], queries.distance(points.take(found.ids[:, 0])), atol=1e-3
    )
    assert (np.sort(cells.nearest(queries, 5, np.arange(20_000) < 5).ids) == np.arange(5)).all()
