from gyrec import api
from tests.running import eventually, refusal, serving
from tests.stream.reading import START, messages

EVENT = [{"user_id": "u", "item_id": "a"}]


def test_a_standby_serves_then_takes_over_from_a_killed_trainer(make_topic, tmp_path):
    topic = make_topic(partitions=2)
    command = ["run", topic.url, "--store", tmp_path / "shop", "--dim", 8]
    topic.produce(messages(0, 100))
    with serving(*command, "--standby") as (first, active), serving(*command, "--standby") as (_, waiting):
        eventually(lambda: waiting.get("/readyz").is_success)
        assert "--standby" in refusal(*command, "--port", 0)
        assert "gyrec_trainer_active 1.0" in active.get("/metrics").text
        assert "gyrec_trainer_active 0.0" in waiting.get("/metrics").text
        assert waiting.post("/v1/events", json=EVENT).status_code == 503
        topic.produce(messages(100, 200))
        first.kill()
        topic.produce(messages(200, 300))
        eventually(lambda: waiting.get("/v1/status").json()["events_learned"] == 300)
        assert waiting.post("/v1/events", json=EVENT).is_success
        assert waiting.get("/v1/status").json()["events_learned"] == 301


def test_late_and_far_future_events_are_learned_and_do_not_move_now(make_topic, tmp_path):
    topic = make_topic()
    strays = [{"user_id": "u", "item_id": "a", "timestamp": time} for time in (4_000_000_000, 900_000_000)]
    topic.produce(messages(0, 300) + strays)
    status = api.train(topic.url, tmp_path / "shop", dim=8)
    assert (status.events_learned, status.now[:10]) == (302, "2023-11-14")


def test_a_bot_with_a_million_events_is_counted_and_sets_no_trend(make_topic, tmp_path):
    topic, store = make_topic(), tmp_path / "shop"
    burst = {"user_id": "bot", "item_id": ["spam"] * 999 + ["eggs"], "timestamp": START}
    crowd = [{"user_id": f"u{n}", "item_id": "loved", "timestamp": START} for n in range(50)]
    topic.produce([*crowd, *[burst] * 1000], codec="zstd")
    status = api.train(topic.url, store, dim=8, settings={"model": {"replay": 0}})
    assert (status.events_learned, status.users) == (1_000_050, 51)
    with api.Recommender(store) as shop:
        assert shop.recommend("new", 1)["item_id"].to_list() == ["loved"]
