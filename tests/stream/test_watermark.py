import time

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from gyrec.stream.watermark import Watermark

START, YEAR = 1_700_000_000_000, 365 * 86_400_000


def advance(watermark, times, user="u"):
    return watermark.advance(np.array(times, np.int64), pl.Series([user] * len(times)))


@given(st.integers(0, 2**47), st.integers(0, 199))
def test_one_stray_timestamp_does_not_move_now(stray, place):
    times, watermark = START + np.arange(200), Watermark()
    times[place] = stray
    seen = [advance(watermark, [moment]) for moment in times]
    assert all(START <= now <= START + 199 for now in seen[2:]) and seen[-1] >= START + 140


def test_a_leap_needs_several_users():
    watermark = Watermark()
    advance(watermark, [START] * 200)
    seen = [advance(watermark, [START + YEAR] * 200, user) for user in "aabcde"]
    assert seen == [START] * 5 + [START + YEAR]


def test_times_to_come_count_only_in_a_log_that_is_set_in_the_future():
    watermark, future = Watermark(), int(time.time() * 1000) + YEAR
    assert advance(watermark, [future, future, START]) == START
    assert advance(watermark, [future] * 9000) == START
    assert advance(Watermark(), [future] * 64) == future
