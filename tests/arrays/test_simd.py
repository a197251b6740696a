import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gyrec.arrays.simd import multiply, transposed


@given(st.integers(0, 20), st.integers(0, 20), st.integers(0, 150), st.booleans())
def test_multiply_is_the_matrix_product_and_writes_no_further_row(height, depth, width, turned):
    rng = np.random.default_rng(height)
    left = rng.standard_normal((height, depth), np.float32)
    right = rng.standard_normal((depth, width), np.float32)
    product = np.full((height + 8, width), 7, np.float32)
    multiply(transposed(left).T if turned else left, right, product)
    assert product[:height] == pytest.approx(left @ right, abs=1e-4)
    assert (product[height:] == 7).all()


@given(st.integers(0, 20), st.integers(1, 10), st.integers(0, 70))
def test_pairs_of_short_integers_multiply_as_if_they_stood_apart(height, pairs, width):
    rng = np.random.default_rng(height)
    left, right = (rng.integers(-9000, 9000, (count, 2 * pairs), np.int16) for count in (height, width))
    product = np.empty((height, width), np.float32)
    multiply(left.view(np.int32), right.view(np.int32).T.copy(), product)
    assert (product == (left.astype(int) @ right.T).astype(np.float32)).all()
