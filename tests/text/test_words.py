from itertools import product

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gyrec.text.words import normalize, split_all, split_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("C, C++ and C# (A+)", "c c++ and c# a+"),
        ("salt+pepper, item#12", "salt pepper item 12"),
        ("Nova™ Acme®", "nova acme"),
        ("1.5l 1,5 L .5 2.0 1,000", "1.5 l 1.5 l 0.5 2 1000"),
        ("2x4 2 × 4 1-1/2 1½", "2 x 4 2 x 4 1 1/2 1 1/2"),
        ("24\" by 8' 80's", "24 in by 8 ft 80 s"),
        ("v2.0.1 10.05", "v 2.0.1 10.05"),
        ("Nike新款鞋", "nike 新 新款 款 款鞋 鞋"),
    ],
)
def test_signs_numbers_and_scripts_keep_their_meaning(text, words):
    assert split_words(text) == words.split()


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.text() | st.none(), max_size=5))
@example(list(map("".join, product("aZ01 &(:%_,./-+#'*\"", repeat=3))))
@example(["1,000", "1 ,5", "2.0", "a b " * 100, ""])
def test_a_column_is_split_as_each_of_its_texts_is(texts):
    wanted = [None if text is None else " ".join(split_words(text)) for text in texts]
    assert split_all(pl.Series(texts, dtype=pl.String)).to_list() == wanted


def test_half_a_character_is_no_error():
    assert normalize("a\udc80").encode() == b"a?"
