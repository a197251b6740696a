import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gyrec.ranking.maths import best_first, largest, log


def test_the_logarithm_is_exact_at_one_and_close_elsewhere():
    values = np.exp(np.linspace(-20, 20, 501)).astype(np.float32)
    assert log(np.float32(1)) == 0
    assert [log(value) for value in values] == pytest.approx(np.log(values), abs=2e-5)


@given(st.integers(0, 999), st.integers(0, 300), st.integers(1, 50))
def test_largest_takes_as_many_positive_values_as_it_may_and_none_much_too_small(seed, length, count):
    rng = np.random.default_rng(seed)
    values = (rng.lognormal(size=length) * (rng.random(length) < 0.7)).astype(np.float32)
    places = largest(values, count)
    assert len(set(places)) == len(places) == min(count, np.count_nonzero(values))
    assert values[places].min(initial=np.inf) * 1.07 >= np.delete(values, places).max(initial=0)


@given(st.lists(st.sampled_from([-np.inf, -2, -0.5, -0.0, 0, 1, 3]), max_size=150), st.integers(1, 10))
def test_best_first_is_a_stable_sort(scores, k):
    scores = np.array(scores, np.float32)
    assert best_first(scores, k).tolist() == np.argsort(-scores, kind="stable")[:k].tolist()
