import json
import time
import uuid

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "gyrec", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("gyrec")


@pytest.fixture(scope="session")
def broker():
    """HOST:PORT of a real broker."""
    from tests.broker import running_broker

    with running_broker() as address:
        yield address


class Topic:
    def __init__(self, broker, admin, partitions):
        self.broker, self.admin, self.name = broker, admin, f"events-{uuid.uuid4().hex[:8]}"
        self.url = f"kafka://{broker}/{self.name}"
        self.create(partitions)

    def create(self, partitions):
        self.admin.create_topics({self.name: {"num_partitions": partitions, "replication_factor": 1}})
        while len(self.admin.describe_topics([self.name])[0]["partitions"]) < partitions:
            time.sleep(0.02)

    def produce(self, messages, partition=None, timestamp_ms=None, **options):
        """Dicts go as JSON; bytes and None as they are. `options` are the producer's."""
        from kafka import KafkaProducer

        producer = KafkaProducer(bootstrap_servers=self.broker, linger_ms=5, **options)
        sent = [
            producer.send(
                self.name,
                json.dumps(message).encode() if isinstance(message, dict) else message,
                key=b"gone" if message is None else None,
                partition=partition,
                timestamp_ms=timestamp_ms,
            )
            for message in messages
        ]
        producer.close()
        assert all(future.succeeded() for future in sent)


@pytest.fixture
def make_topic(broker):
    """`make_topic(partitions=1)` gives a new topic with `.name`, `.url` and `.produce(messages)`."""
    from kafka import KafkaAdminClient

    admin = KafkaAdminClient(bootstrap_servers=broker)
    yield lambda partitions=1: Topic(broker, admin, partitions)
    admin.close()
