import signal
from contextlib import closing

import pytest

from gyrec.config.stream import KafkaSettings
from gyrec.stream.kafka.clients import connect
from gyrec.stream.kafka.clients.contract import KafkaFailure
from tests.running import eventually


def test_confluent_outlives_a_commit_that_times_out(own_broker, make_topic):
    topic = make_topic()

    def stored():
        try:
            client.set_group_offsets(topic.name, {0: 2})
            return client.group_offsets(topic.name)
        except KafkaFailure:
            return None

    with closing(connect(topic.url, KafkaSettings(client="confluent", timeout=0.5))) as client:
        own_broker._process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(KafkaFailure):
                client.set_group_offsets(topic.name, {0: 2})
        finally:
            own_broker._process.send_signal(signal.SIGCONT)
        assert eventually(stored) == {0: 2}
