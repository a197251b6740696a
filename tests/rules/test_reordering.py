import random
import weakref
from collections import Counter

import msgspec
import numpy as np
import polars as pl
import pytest

from gyrec.config.scenarios import RuleSettings
from gyrec.errors import InputError
from gyrec.rules.attributes import Attribute, Attributes, keys_of
from gyrec.rules.paging import ShownItems
from gyrec.rules.reordering import ListPlan
from gyrec.rules.rules import parse_rules

COUNT = 1500
"""The model likes item 0 best. Its first 1,200 are all of one brand."""
KEYS = keys_of(list(map(str, range(COUNT))))
NUMBERS = dict(zip(KEYS.tolist(), range(COUNT), strict=True))
TABLE = pl.DataFrame(
    {
        "key": KEYS,
        "n": np.arange(COUNT, dtype=float),
        "brand": ["big" if n < 1200 else f"small {n % 50}" for n in range(COUNT)],
        "title": [f"Product {n // 3}" if n % 10 else None for n in range(COUNT)],
        "tags": [[str(n % 7), str(n % 11)] for n in range(COUNT)],
    }
).sort("key")
ATTRIBUTES = Attributes(TABLE["key"].to_numpy(), TABLE.columns[1:], TABLE.get_column)


def rules_of(**settings):
    return parse_rules(msgspec.convert(settings, RuleSettings))


def retrieve(condition, depth):
    return (KEYS[ATTRIBUTES.passing(condition, KEYS, ATTRIBUTES.locate(KEYS))] if condition else KEYS)[:depth]


def listed(rules, length, shown=(), given=(), attributes=ATTRIBUTES):
    plan = ListPlan(rules, attributes, length)
    ranking = plan.describe(retrieve(plan.first_condition, plan.first_depth))
    keys = plan.build(ranking, retrieve, rules.pins, KEYS[list(shown)], KEYS[list(given)])
    return [NUMBERS[key] for key in keys]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"boost": [{"filter": "n in (8, 29)", "by": 10}]}, [8, 0, 1, 29, 2]),
        ({"boost": [{"filter": "n = 0", "by": 0.3}]}, [1, 2, 0, 3, 4]),
        ({"bury": [{"filter": "n < 1498"}]}, [1498, 1499, 0, 1, 2]),
        ({"pin": [{"item": 900, "position": 2}, {"item": 0, "position": 4}]}, [1, 900, 2, 0, 3]),
        ({"pin": [{"item": 8}, {"item": 9}]}, [8, 9, 0, 1, 2]),
        ({"variants": "title"}, [0, 1, 3, 6, 9, 10]),
        ({"at_most": {"brand": 2}}, [0, 1, 1200, 1201, 1202]),
        ({"at_most": {"brand": 2}, "pin": [{"item": 7, "position": 3}]}, [0, 1200, 7, 1201]),
        ({"at_most": {"tags": 1}}, [0, 1, 2, 3, 4, 5, 6]),
        ({"at_most": {"tags": 2}}, [0, 1, 2, 3, 4, 5, 6, 7]),  # item 0 has the tag 0 twice
    ],
)
def test_rules_give(settings, expected):
    assert listed(rules_of(**settings), len(expected)) == expected


def test_a_product_page_has_no_variant_of_its_own_product():
    assert listed(rules_of(variants="title", at_most={"brand": 3}), 3, given=[2]) == [0, 3, 6]


def test_a_list_ends_when_its_caps_are_full():
    assert len(listed(rules_of(at_most={"brand": 2}), 1000)) == 2 * 51


@pytest.mark.parametrize("seed", range(12))
def test_pages_are_the_slices_of_one_list_under_any_rules(seed):
    rng = random.Random(seed)
    choices = {
        "boost": [{"filter": f"'{rng.randrange(7)}' in tags", "by": rng.choice([0.1, 4, 50])}],
        "bury": [{"filter": f"n < {rng.choice([5, 1490])}"}],
        "pin": [{"item": rng.randrange(30), "position": rng.randint(1, 12)} for _ in range(3)],
        "at_most": {"brand": rng.randint(3, 20)},
        "variants": "title",
    }
    rules = rules_of(**dict(rng.sample(sorted(choices.items()), 3)))
    whole = listed(rules, 300)
    assert len(set(whole)) == len(whole) > 40
    for end in (1, 7, 40):
        assert listed(rules, end) == whole[:end]
        assert listed(rules, end + 7, whole[:end]) == whole[: end + 7]
    for cap in rules.caps:
        values = TABLE.filter(pl.col("n").is_in(list(map(float, whole))))[cap.attribute].drop_nulls()
        assert max(Counter(values).values()) <= max(cap.most, len(rules.pins))


def test_a_list_goes_on_from_what_another_ranking_showed():
    rules = rules_of(at_most={"brand": 4}, pin=[{"item": 9, "position": 3}])
    assert listed(rules, 6, shown=[1, 700]) == [1, 700, 9, 0, 1200, 1201]


def test_rules_hold_between_their_times():
    rules = rules_of(pin=[{"item": 9, "starts": "1970-01-02", "ends": "1970-01-02T02:00+01:00"}])
    assert [listed(rules.at(86_400 + seconds), 1) for seconds in (-1, 0, 3599, 3600)] == [[0], [9], [9], [0]]
    for bad in ({"starts": "soon"}, {"starts": "2030-01-02", "ends": "2030-01-01"}):
        with pytest.raises(InputError, match="bury 1: "):
            rules_of(bury=[{"filter": "n < 1", **bad}])


def test_processes_continue_each_others_lists_from_the_latest_first_page(tmp_path):
    one, other, list_id = ShownItems(tmp_path / "shown"), ShownItems(tmp_path / "shown"), 2**64 - 1
    one.remember([7, list_id], np.r_[KEYS[-3:], KEYS[:1000]], np.array([0, 3, 1003]))
    assert other.recall(list_id, 20).tolist() == KEYS[:20].tolist()
    other.remember([list_id], KEYS[5:10], np.array([0, 5]))
    assert one.recall(list_id, 20).tolist() == KEYS[5:10].tolist()
    assert not len(one.recall(list_id - 2**40, 20))


def test_a_caps_attribute_lives_while_its_list_is_built():
    """Of two threads that code an attribute at once, only one's is kept by the catalog."""
    coded = []

    class Unkept(Attributes):
        def __getitem__(self, name):
            attribute = Attribute(name, TABLE[name])
            coded.append(weakref.ref(attribute))
            return attribute

        def locate(self, keys):
            assert coded[0](), "the kernel would read freed memory"
            return super().locate(keys)

    attributes = Unkept(TABLE["key"].to_numpy(), TABLE.columns[1:], TABLE.get_column)
    assert listed(rules_of(at_most={"brand": 2}), 3, attributes=attributes) == [0, 1, 1200]
