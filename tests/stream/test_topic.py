import json
import socket
import time

import pytest
from kafka import KafkaProducer, TopicPartition

from gyrec.config.stream import KafkaSettings
from gyrec.errors import InputError
from gyrec.stream.batch import EVENT_SCHEMA
from tests.stream.reading import START, Reader, events, save


def messages(first, last):
    return [dict(zip(EVENT_SCHEMA, row, strict=True)) for row in events(first, last)]


def test_every_partition_is_read_once_by_any_address(make_topic):
    topic, reader = make_topic(partitions=3), Reader()
    assert reader.read(topic.url) == []
    topic.produce(messages(0, 9000))
    alias = topic.url.replace("127.0.0.1", "localhost")
    seen = reader.read(topic.url, limit=1)
    assert 0 < len(seen) <= 8192
    assert sorted(seen + reader.read(alias, topic.url)) == sorted(events(0, 9000))
    assert reader.read(alias) == []


def test_every_codec(make_topic):
    topic = make_topic()
    for n, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        topic.produce(messages(50 * n, 50 * n + 50), compression_type=codec)
    assert Reader().read(topic.url) == events(0, 200)


def test_poison_is_rejected_and_record_time_stands_in(make_topic):
    topic, reader = make_topic(), Reader()
    odd = [
        {"user_id": 7, "item_id": "a"},
        {"userId": "u", "item_id": "b", "timestamp": "1970-01-02", "Label": 0},
    ]
    topic.produce([b"\xff{", None, b"", {"item_id": "a"}, *odd], timestamp_ms=START * 1000)
    assert reader.read(topic.url) == [("7", "a", START * 1000, True), ("u", "b", 86_400_000, False)]
    assert reader.reasons == ["broken JSON", "tombstone", "broken JSON", "missing user_id"]
    assert reader.rejects[3]["origin"] == f"{topic.name}/0@3"


def test_a_label_that_the_first_message_lacks_is_still_read(make_topic):
    topic, event = make_topic(), {"user_id": "u", "item_id": "a"}
    topic.produce([event, event | {"label": 0}])
    assert [row[3] for row in Reader().read(topic.url)] == [True, False]


def test_only_committed_transactions_are_read(make_topic):
    topic = make_topic()
    producer = KafkaProducer(bootstrap_servers=topic.broker, transactional_id=topic.name)
    producer.init_transactions()
    for first, end in ((0, producer.commit_transaction), (5, producer.abort_transaction)):
        producer.begin_transaction()
        for message in messages(first, first + 5):
            producer.send(topic.name, json.dumps(message).encode())
        producer.flush()
        end()
    producer.close()
    assert Reader().read(topic.url) == events(0, 5)


def test_a_topic_of_other_fields_is_refused_before_it_is_consumed(make_topic):
    topic, reader = make_topic(), Reader()
    topic.produce([{"who": "u", "item_id": "a"}] * 3)
    with pytest.raises(InputError, match=r"no usable record: missing user_id.*--column user_id="):
        reader.read(topic.url)
    assert reader.positions == {}
    assert len(Reader(columns={"user_id": "who"}).read(topic.url)) == 3


def test_a_missing_topic_is_not_created(make_topic):
    topic = make_topic()
    with pytest.raises(InputError, match="there is no topic"):
        Reader().read(f"{topic.url}-typo")
    assert f"{topic.name}-typo" not in topic.admin.list_topics()


def test_an_unreachable_broker_and_a_malformed_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot reach"):
            Reader(KafkaSettings(timeout=0.5)).read(f"kafka://127.0.0.1:{unused.getsockname()[1]}/events")
    with pytest.raises(InputError, match="kafka://HOST:PORT/TOPIC"):
        Reader().read("kafka://events")


def lose_records(topic):
    topic.produce(messages(5, 20))
    topic.admin.delete_records({TopicPartition(topic.name, 0): 10})


def make_again(topic):
    topic.admin.delete_topics([topic.name])
    topic.create(1)
    topic.produce(messages(10, 20))


@pytest.mark.parametrize(
    ("fault", "message"), [(lose_records, "lost offsets 5 to 9"), (make_again, "made again")]
)
def test_a_gap_is_never_silent(make_topic, caplog, fault, message):
    topic, reader = make_topic(), Reader()
    topic.produce(messages(0, 5))
    reader.read(topic.url)
    fault(topic)
    with pytest.raises(InputError, match=message):
        reader.read(topic.url)
    reader.kafka = KafkaSettings(on_gap="earliest")
    assert reader.read(topic.url) == events(10, 20)
    assert message in caplog.text


def test_following_files_then_a_topic_that_gains_partitions_and_is_deleted(make_topic, tmp_path):
    topic, reader = make_topic(), Reader()
    topic.produce(messages(5, 10))
    with reader.open(topic.url, save(tmp_path / "past.csv", events(0, 5)), follow=True) as source:
        batches = source.batches()
        assert reader.wait_for(batches, 10) == events(0, 10)
        topic.admin.create_partitions({topic.name: 2})
        time.sleep(0.3)
        topic.produce(messages(10, 15), partition=1)
        assert reader.wait_for(batches, 5) == events(10, 15)
        topic.admin.delete_topics([topic.name])
        with pytest.raises(InputError, match="deleted"):
            reader.wait_for(batches, 1)


def test_committed_offsets_reach_the_group(make_topic):
    topic = make_topic()
    topic.produce(messages(0, 5))
    with Reader(KafkaSettings(group=topic.name)).open(topic.url) as source:
        for batch in source.batches():
            source.committed(batch.positions)
    offsets = topic.admin.list_group_offsets(topic.name)[topic.name]
    assert offsets[TopicPartition(topic.name, 0)].offset == 5
