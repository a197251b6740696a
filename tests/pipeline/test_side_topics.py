import json

from gyrec import api
from tests.running import client_of, eventually
from tests.stream.reading import START, messages

SMALL = {"dim": 8, "memory": "16MB"}


def test_dead_letters_say_why_and_can_be_fed_in_again(make_topic, tmp_path, kafka_client):
    topic, dead, store = make_topic(), make_topic(), tmp_path / "shop"
    options = {"settings": {"kafka": {"client": kafka_client, "dead_letters": dead.url}}, **SMALL}
    renamed = {"padding": "x" * 5000, "who": "newcomer", "item_id": "a"}
    topic.produce([*messages(0, 20), renamed, b"\xff{", None], timestamp_ms=START * 1000)
    assert api.train(topic.url, store, **options).events_rejected == 3
    letters = [(dict(record.headers), record.value, record.timestamp) for record in dead.records()]
    expected = [
        ("missing user_id", json.dumps(renamed).encode()),
        ("broken JSON", b"\xff{"),
        ("tombstone", None),
    ]
    assert letters == [
        (
            {"gyrec.reason": why.encode(), "gyrec.origin": f"{topic.name}/0@{20 + n}".encode()},
            value,
            START * 1000,
        )
        for n, (why, value) in enumerate(expected)
    ]
    assert api.train(dead.url, store, columns={"user_id": "who"}, **options).events_learned == 21
    assert len(dead.records()) == 3


def test_an_erased_user_is_never_a_dead_letter(make_topic, tmp_path):
    topic, dead, store = make_topic(), make_topic(), tmp_path / "shop"
    topic.produce(messages(0, 20))
    api.train(topic.url, store, **SMALL)
    api.forget(store, users=["u1"])
    hidden = [b'{"pad": "' + b"x" * 5000 + b'", "user_id": "u1"', b"\0\0\0\0\1\4u1", b'{"who": "\\u00751"}']
    topic.produce([{"user_id": "u1"}, *hidden, {"user_id": "u2"}])
    api.train(topic.url, store, settings={"kafka": {"dead_letters": dead.url}})
    assert [record.value for record in dead.records()] == [None, None, b'{"user_id": "u2"}']


def test_a_catalog_topic_lists_and_withdraws_items(make_topic, tmp_path, kafka_client, caplog):
    topic, items, store = make_topic(), make_topic(), tmp_path / "shop"
    options = {"settings": {"kafka": {"client": kafka_client, "catalog": items.url}}, **SMALL}
    topic.produce(messages(0, 6))
    items.produce(
        [("i1", {"title": "Old"}), ("i1", {"title": "Teapot"}), ("i2", {"title": "Cup"}), ("i2", None)]
    )
    items.produce([b"poison", ("i4", {"in_stock": "perhaps"})])
    api.train(topic.url, store, **options)
    assert "2 records of the catalog topic" in caplog.text

    def served():
        answer = client.get("/v1/recommend?user=new").json()
        return {
            item["item_id"]: item.get("title") for item in answer["items"] if item["item_id"] in ("i1", "i2")
        }

    with api.run(topic.url, store, **options) as url, client_of(url) as client:
        assert served() == {"i1": "Teapot"}
        items.produce([("i1", None), ("i2", {"title": "Mug"})])
        eventually(lambda: served() == {"i2": "Mug"})
