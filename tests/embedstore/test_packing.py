import numpy as np
import pytest

from gyrec.embedstore.packing import pack, unpack
from gyrec.ranking.rows import item_fields


@pytest.mark.parametrize("width", [1, 7, 8, 9, 511, 512, 513, 520, 3056])
def test_rows_and_what_follows_them_come_back_as_they_were(width):
    rng = np.random.default_rng(width)
    filled = rng.random((40, width)) < np.linspace(0, 1, 40)[:, None] ** 4
    rows = (rng.integers(1, 256, (40, width), np.uint8) * filled).view(f"V{width}").ravel()
    rests = [rng.bytes(rng.integers(20)) for _ in rows]
    found, found_rests = unpack(list(map(bytes.__add__, pack(rows), rests)), rows.dtype)
    assert found.tobytes() == rows.tobytes() and found_rests == rests
    assert pack(rows[:0]) == [] and not len(unpack([], rows.dtype)[0])


@pytest.mark.parametrize("dim", [7, 64])
def test_a_neighbour_takes_its_own_bytes_and_an_empty_place_two_bits(dim):
    rows = np.zeros(2, item_fields(dim))
    rows["neighbours"][1, ::32] = 2**64 - 1
    rows["neighbour_weights"][1, ::32] = 1
    empty, with_four = map(len, pack(rows))
    assert empty < 64 and with_four - empty == 4 * 16


def test_a_value_that_is_cut_short_is_not_read_past_its_end():
    rows = np.ones(1, [("vector", "<f4", (201,))])
    [value] = pack(rows)
    for length in range(len(value)):
        with pytest.raises(ValueError, match="cut short"):
            unpack([value[:length], value], rows.dtype)
