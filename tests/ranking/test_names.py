import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from gyrec.ranking.rows import DESCRIPTION
from gyrec.ranking.traits import traits_of

texts = st.none() | st.text(max_size=40)


def traits(*items):
    return traits_of(pl.DataFrame(items, dict.fromkeys(DESCRIPTION, pl.String), orient="row"))


def test_an_item_has_its_words_each_level_of_its_category_and_its_brand():
    found = traits((None, "", " "), ("Café TABLE, café", "Home > Garden", "Acme Ltd "))
    names = ["title:cafe", "title:table", "category:home", "category:garden", "brand:acme ltd"]
    assert found.rows() == [(1, name) for name in names]


def test_titles_without_spaces_share_their_parts():
    assert "title:茶壶" in set(traits(("红色茶壶", None, None))["name"]) & set(
        traits(("茶壶套装", None, None))["name"]
    )


@given(st.lists(st.tuples(texts, texts, texts), max_size=4))
def test_traits_do_not_depend_on_the_other_items(items):
    alone = [(row, name) for row, item in enumerate(items) for name in traits(item)["name"]]
    assert traits(*items).rows() == alone
