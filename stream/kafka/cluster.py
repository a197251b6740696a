"""A topic's identity, partitions and mirrored group offsets, kept current off the reading thread."""

import logging
import re
import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError, NoError, UnknownTopicOrPartitionError, for_code

from ...config.stream import KafkaSettings
from ...errors import InputError

_REFRESH_SECONDS = 1.0
_LAST_ATTEMPTS = 10
_URL = re.compile(r"kafka://((?:[^/@,\s]+:\d{1,5},?)+)/([\w.-]{1,249})/?", re.ASCII | re.IGNORECASE)
_log = logging.getLogger(__name__)
# The client logs each failed attempt; gyrec reports the outcome once.
logging.getLogger("kafka").setLevel(logging.CRITICAL)


class Layout(NamedTuple):
    topic_id: str
    partitions: frozenset[int]


class TopicAdmin:
    def __init__(self, url: str, settings: KafkaSettings) -> None:
        if not (match := _URL.fullmatch(url)):
            raise InputError("a topic is written kafka://HOST:PORT/TOPIC")
        self.servers, self.topic, self._group = match[1], match[2], settings.group
        self.client_options: dict[str, Any] = {
            "bootstrap_servers": self.servers.strip(",").split(","),
            "client_id": "gyrec",
            "bootstrap_timeout_ms": int(settings.timeout * 1000),
            "reconnect_backoff_max_ms": 1000,
        }
        try:
            self._admin = KafkaAdminClient(**self.client_options, request_timeout_ms=settings.timeout * 1000)
        except (KafkaError, OSError, ValueError, OverflowError) as error:
            raise InputError(f"cannot reach a Kafka broker at {self.servers}") from error
        try:
            self.cluster_id: str = self._admin.describe_cluster()["cluster_id"]
            self.layout = self.describe()
        except KafkaError as error:
            self._admin.close()
            raise InputError(f"cannot read topic {self.topic} at {self.servers}: {error}") from error
        if self.layout is None:
            self._admin.close()
            raise InputError(f"there is no topic {self.topic} at {self.servers}")
        self._offsets: dict[int, int] = {}
        self._mirrored: dict[int, int] = {}
        self._failures = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_current, name="gyrec-kafka-admin", daemon=True)
        self._thread.start()
        self._timeout = settings.timeout

    def describe(self) -> Layout | None:
        [topic] = self._admin.describe_topics([self.topic])
        if (error := for_code(topic["error_code"])) is UnknownTopicOrPartitionError:
            return None
        if error is not NoError:
            raise error()
        partitions = frozenset(partition["partition_index"] for partition in topic["partitions"])
        return Layout(str(topic.get("topic_id")), partitions)

    def mirror(self, offsets: Mapping[int, int]) -> None:
        self._offsets = {**self._offsets, **offsets}

    def close(self) -> None:
        self._closing.set()
        self._thread.join(self._timeout)
        self._admin.close()

    def _keep_current(self) -> None:
        while not self._closing.wait(_REFRESH_SECONDS):
            self._refresh()
        for _ in range(_LAST_ATTEMPTS):  # a cluster makes its offsets topic on first use
            if not self._unmirrored or self._refresh():
                return
            time.sleep(0.1)

    @property
    def _unmirrored(self) -> bool:
        return bool(self._group) and self._offsets != self._mirrored

    def _refresh(self) -> bool:
        try:
            self.layout = self.describe()
            if self._unmirrored:
                self._write_offsets()
            self._failures = 0
        except Exception as error:  # the store holds the offsets, so reading goes on regardless
            self._failures += 1
            if self._failures == _LAST_ATTEMPTS:
                _log.warning("Kafka at %s: %s", self.servers, error)
        return not self._failures

    def _write_offsets(self) -> None:
        offsets = self._offsets
        marks = {TopicPartition(self.topic, p): OffsetAndMetadata(o, "", -1) for p, o in offsets.items()}
        for error in self._admin.alter_group_offsets(self._group, marks).values():
            if error is not NoError:
                raise error(f"offsets were not mirrored to group {self._group}")
        self._mirrored = offsets
