import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gyrec.trainer.spherical.kernel import CAUTION, Objective, Side, fit, shuffled
from gyrec.trainer.spherical.torch_kernel import loss_terms


def spherical_loss(anchors, partners, alpha, beta, sharpness):
    distances, partitions = loss_terms(anchors, partners, sharpness)
    return alpha * sharpness * distances + beta * partitions


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    pairs=st.integers(1, 70),
    dim=st.sampled_from([2, 17, 128]),
    alpha=st.floats(0.1, 2),
    beta=st.floats(0, 2),
    sharpness=st.floats(0.2, 10),
)
def test_update_is_adagrad_on_the_autograd_gradient(seed, pairs, dim, alpha, beta, sharpness):
    rng = np.random.default_rng(seed)
    vectors = (rng.normal(size=(2 * pairs, dim)) * rng.uniform(0.5, 3, (2 * pairs, 1))).astype(np.float32)
    sums = rng.uniform(0, 5, 2 * pairs).astype(np.float32)
    left, right = rng.permutation(2 * pairs).reshape(2, pairs)
    table = torch.tensor(vectors, dtype=torch.float64, requires_grad=True)
    spherical_loss(table[left], table[right], alpha, beta, sharpness).backward()
    gradient, before = table.grad.numpy(), vectors.copy()
    expected_sums = 0.9 * sums + (gradient**2).sum(axis=1)

    objective = Objective(alpha, beta, sharpness, 0.7, 0.9, 128)
    alignment, uniformity = fit(Side(vectors, sums, left), Side(vectors, sums, right), objective)

    np.testing.assert_allclose(sums, expected_sums, rtol=2e-3, atol=1e-4)
    step = 0.7 * gradient / np.sqrt(expected_sums + CAUTION)[:, None]
    np.testing.assert_allclose(before - vectors, step, rtol=2e-3, atol=1e-4)
    sides = table[left].detach(), table[right].detach()
    np.testing.assert_allclose(alignment, spherical_loss(*sides, 1, 0, 1), rtol=1e-4, atol=1e-4)
    log_mean = spherical_loss(*sides, 0, 1, sharpness) - pairs * np.log(pairs)
    np.testing.assert_allclose(uniformity, log_mean, rtol=1e-3, atol=1e-2)


def test_a_row_that_is_twice_in_a_batch_gets_both_gradients():
    vectors = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    left, right, before = np.array([0, 0, 1]), np.array([2, 3, 3]), vectors.copy()
    table = torch.tensor(vectors, requires_grad=True)
    spherical_loss(table[left], table[right], 1, 1, 2).backward()
    sums = np.full(4, 1e6, np.float32)  # so large that every step has the same rate, 1
    fit(Side(vectors, sums, left), Side(vectors, sums, right), Objective(1.0, 1.0, 2.0, 1000.0, 1.0, 128))
    np.testing.assert_allclose(before - vectors, table.grad, atol=1e-4)


def test_a_long_list_is_learned_batch_by_batch():
    rng = np.random.default_rng(1)
    start, (left, right) = rng.normal(size=(50, 16)).astype(np.float32), rng.integers(50, size=(2, 21))
    results = []
    for spans in ([(0, 21)], [(0, 8), (8, 16), (16, 21)]):
        vectors, sums = start.copy(), np.zeros(50, np.float32)
        for a, b in spans:
            fit(
                Side(vectors, sums, left[a:b]),
                Side(vectors, sums, right[a:b]),
                Objective(1.0, 1.0, 2.0, 1.0, 1.0, 8),
            )
        results.append(vectors)
    assert (results[0] == results[1]).all() and (results[0] != start).any()


def test_whole_pairs_are_shuffled_into_every_order_equally_often():
    pairs = np.array([[0, 10], [-1, 11], [1, 11], [2, -1], [2, 12]])
    orders = np.array([shuffled(pairs, seed) for seed in range(1200)])
    assert (orders[:, 1] == orders[:, 0] + 10).all()
    kinds, counts = np.unique(orders[:, 0], axis=0, return_counts=True)
    assert (np.sort(kinds) == [0, 1, 2]).all() and counts == pytest.approx([200] * 6, abs=50)
