from contextlib import closing

import pytest

from gyrec.config.stream import KafkaSettings
from gyrec.stream.kafka.clients import connect
from gyrec.stream.kafka.clients.contract import KafkaFailure
from tests.running import eventually


def test_confluent_outlives_a_commit_that_times_out(own_broker, make_topic):
    topic, hasty = make_topic(), KafkaSettings(client="confluent", timeout=0.5)

    def stored():
        client.set_group_offsets(topic.name, {0: 2})
        return client.group_offsets(topic.name)

    with closing(eventually(lambda: connect(topic.url, hasty), despite=KafkaFailure)) as client:
        with own_broker.frozen(), pytest.raises(KafkaFailure):
            client.set_group_offsets(topic.name, {0: 2})
        assert eventually(stored, despite=KafkaFailure) == {0: 2}
