import json
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.running import eventually

settings.register_profile(
    "gyrec", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("gyrec")

FIRST = (
    "tests/test_first_run",
    "tests/stream/test_",
    "tests/stream/",
    "tests/trainer/cluster/",
    "tests/test_docs",
)
"""One worker compiles the kernels while the other reads streams, which needs few. Long files follow."""


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(prefix) for prefix in FIRST])


@pytest.fixture(scope="session")
def cluster():
    from tests.broker import running_cluster

    with running_cluster() as running:
        yield running


@pytest.fixture(scope="session")
def broker(cluster):
    """HOST:PORT of a real broker."""
    return cluster.address


@pytest.fixture
def own_broker(cluster):
    """The same broker, for its secure listeners or to kill it."""
    if not hasattr(cluster, "listeners"):
        pytest.skip("it needs Java 17 and Maven")
    return cluster


@pytest.fixture(params=["kafka-python", "confluent"])
def kafka_client(request):
    """Every test that takes it is a contract that both Kafka clients keep."""
    return request.param


class Topic:
    def __init__(self, broker, admin, partitions, configs=None):
        self.broker, self.admin, self.name = broker, admin, f"events-{uuid.uuid4().hex[:8]}"
        self.url = f"kafka://{broker}/{self.name}"
        self.configs = configs or {}
        self.create(partitions)

    def create(self, partitions):
        layout = {"num_partitions": partitions, "replication_factor": 1, "configs": self.configs}
        self.admin.create_topics({self.name: layout})
        self._await_leaders(partitions)

    def grow(self, partitions):
        self.admin.create_partitions({self.name: partitions})
        self._await_leaders(partitions)

    def delete(self):
        self.admin.delete_topics([self.name])
        eventually(lambda: self.name not in self.admin.list_topics())

    def _await_leaders(self, partitions):
        """The controller answers before the broker has heard of the change."""
        from kafka import TopicPartition
        from kafka.errors import KafkaError

        ends = {TopicPartition(self.name, partition): -1 for partition in range(partitions)}
        eventually(lambda: len(self.admin.describe_topics([self.name])[0]["partitions"]) == partitions)
        eventually(lambda: self.admin.list_partition_offsets(ends), despite=KafkaError)

    def produce(self, messages, partition=None, timestamp_ms=None, codec="none", headers=None):
        """Dicts go as JSON; bytes and None as they are; a tuple is a key and one of those."""
        from confluent_kafka import Producer

        failures = []
        options = {"compression.type": codec, "enable.idempotence": True, "queue.buffering.max.messages": 0}
        producer = Producer({"bootstrap.servers": self.broker, "log_level": 0, **options})
        producer.list_topics(self.name)
        for message in messages:
            key, value = message if isinstance(message, tuple) else (None, message)
            producer.produce(
                self.name,
                json.dumps(value).encode() if isinstance(value, dict) else value,
                key,
                partition=-1 if partition is None else partition,
                timestamp=timestamp_ms or 0,
                headers=headers or [],
                on_delivery=lambda error, _: error and failures.append(error),
            )
        assert producer.flush(60) == 0 and not failures

    def records(self):
        """All that it holds, as kafka-python's records."""
        from kafka import KafkaConsumer, TopicPartition

        with KafkaConsumer(bootstrap_servers=self.broker, auto_offset_reset="earliest") as consumer:
            partitions = [TopicPartition(self.name, p) for p in consumer.partitions_for_topic(self.name)]
            consumer.assign(partitions)
            records, ends = [], consumer.end_offsets(partitions)
            while any(consumer.position(tp) < end for tp, end in ends.items()):
                records += [record for part in consumer.poll(100).values() for record in part]
        return records

    def group_offsets(self, group):
        found = self.admin.list_group_offsets(group)[group]
        return {tp.partition: at.offset for tp, at in found.items() if tp.topic == self.name}


@pytest.fixture
def make_topic(broker):
    """`make_topic(partitions=1)` gives a new topic with `.name`, `.url` and `.produce(messages)`."""
    from kafka import KafkaAdminClient

    admin = KafkaAdminClient(bootstrap_servers=broker)
    yield lambda partitions=1, configs=None: Topic(broker, admin, partitions, configs)
    admin.close()
