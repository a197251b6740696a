import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as some

from benchmarks.amcad_geoopt import gm
from gyrec.geometry import stereographic as st

OPERATIONS = {
    "exp0": (lambda x, y, k: st.exp0(x, k), lambda x, y, k: gm.expmap0(x, k=k)),
    "log0": (lambda x, y, k: st.log0(x, k), lambda x, y, k: gm.logmap0(x, k=k)),
    "exp": (st.exp, lambda x, y, k: gm.expmap(x, y, k=k)),
    "log": (st.log, lambda x, y, k: gm.logmap(x, y, k=k)),
    "add": (st.add, lambda x, y, k: gm.mobius_add(x, y, k=k)),
    "distance": (st.distance, lambda x, y, k: gm.dist(x, y, k=k, keepdim=True)),
}


def points(length, seed):
    x = torch.randn(7, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return length * x / x.norm(dim=1, keepdim=True)


def with_gradients(function, x, y, k):
    inputs = [value.clone().requires_grad_() for value in (x, y, torch.tensor(k, dtype=x.dtype))]
    result = function(*inputs)
    return result, *torch.autograd.grad(result.sin().sum(), inputs, materialize_grads=True)


@pytest.mark.parametrize("k", [-2, -0.3, -1e-3, 0, 1e-3, 0.3, 2])
@pytest.mark.parametrize("name", OPERATIONS)
def test_values_and_gradients_are_geoopts(name, k):
    ours, theirs = (with_gradients(f, points(0.4, 2), points(0.25, 3), k) for f in OPERATIONS[name])
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["log0", "add", "distance"])
def test_float32_at_the_boundary_is_geoopts_float64(name):
    x, y = points(1 - 1.01 * st.MARGIN, 2), points(1 - 1.01 * st.MARGIN, 3)
    ours = with_gradients(OPERATIONS[name][0], x.float(), y.float(), -1)
    for got, wanted in zip(ours, with_gradients(OPERATIONS[name][1], x, y, -1), strict=True):
        assert (got - wanted).norm() <= 2e-3 * wanted.norm()


def test_long_vectors_stop_where_geoopt_projects_them():
    v, k = points(30, 2).float(), torch.tensor(-1.0)
    torch.testing.assert_close(st.exp0(v, k), gm.project(gm.expmap0(v, k=k), k=k))


@pytest.mark.parametrize("k", [-50, -1, 0, 1, 50])
@pytest.mark.parametrize("length", [0, 1e-20, 1, math.pi / 2, 1e4])
def test_distances_and_gradients_stay_finite(length, k):
    v = points(length, 2).float()
    for w in (v, -v):
        found = with_gradients(lambda v, w, k: st.distance(st.exp0(v, k), st.exp0(w, k), k), v, w, k)
        assert all(value.isfinite().all() for value in found)


def test_the_gradient_of_curvature_is_smooth_through_zero_in_float32():
    x, y = points(0.4, 2).float(), points(0.25, 3).float()
    slopes = [with_gradients(st.distance, x, y, k)[3].item() for k in (-1e-4, -1e-9, 0, 1e-9, 1e-4)]
    assert abs(slopes[2]) > 0.01
    assert slopes == pytest.approx([slopes[2]] * 5, rel=1e-3)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(some.floats(-3, 3), some.integers(0, 999))
def test_identities_hold_on_numpy_arrays(k, seed):
    v, w, u = (points(0.3, seed + n).numpy() for n in range(3))
    x, y, z = st.exp0(v, k), st.exp0(w, k), st.exp0(u, k)
    np.testing.assert_allclose(st.log0(x, k), v, atol=1e-8)
    np.testing.assert_allclose(st.exp(x, st.log(x, y, k), k), y, atol=1e-8)
    np.testing.assert_allclose(
        st.distance(st.add(z, x, k), st.add(z, y, k), k), st.distance(x, y, k), atol=1e-7
    )
    assert (st.distance(x, z, k) <= st.distance(x, y, k) + st.distance(y, z, k) + 1e-9).all()
    a, b = st.translation(st.inner(v, v), st.inner(v, y), st.inner(y, y), k)
    np.testing.assert_allclose(a * v + b * y, st.log0(st.add(x, y, k), k), atol=1e-8)


@pytest.mark.parametrize("function", [st.exp_scale, st.log_scale, st.distance_from_chord])
def test_spelled_out_derivatives_are_the_numerical_ones_on_both_sides_of_each_margin(function):
    products = [-30, -9.7, -9.6, -1, -0.99, -0.011, -0.009, 0, 1e-6, 0.009, 0.011, 0.99, 1.01, 2.45, 2.46, 30]
    k = torch.tensor(products, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(function, (torch.ones_like(k, requires_grad=True), k), rtol=1e-4)
