"""The client on confluent-kafka, whose librdkafka fetches and decompresses on threads of its own."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import UUID

import confluent_kafka as rd
from confluent_kafka.admin import AdminClient, OffsetSpec

from ....config.stream import KafkaSettings
from .contract import (
    EARLIEST,
    LATEST,
    BadOptionsError,
    Fields,
    KafkaFailure,
    OffsetGoneError,
    Offsets,
    Outgoing,
    TooLargeError,
    TopicLayout,
)
from .oauth import TokenSource
from .options import MAX_MESSAGE_BYTES, SecurityOptions, raw_options, security, take_member_options

_SECURITY = SecurityOptions(
    protocol="security.protocol",
    mechanism="sasl.mechanism",
    username="sasl.username",
    password="sasl.password",
    ca_file="ssl.ca.location",
    cert_file="ssl.certificate.location",
    key_file="ssl.key.location",
    key_password="ssl.key.password",
)
_Error: Any = rd.KafkaError
_GONE = {_Error._AUTO_OFFSET_RESET, _Error.OFFSET_OUT_OF_RANGE, _Error._LOG_TRUNCATION}
# The library retries these, a deleted topic is told by its layout, and reading needs no group.
_PASSING = {_Error._TRANSPORT, _Error._UNKNOWN_PARTITION, _Error._UNKNOWN_TOPIC}
_PASSING |= {_Error.UNKNOWN_TOPIC_OR_PART, _Error.UNKNOWN_TOPIC_ID, _Error.GROUP_AUTHORIZATION_FAILED}
_CANNOT_JOIN = {_Error.GROUP_AUTHORIZATION_FAILED, _Error.INCONSISTENT_GROUP_PROTOCOL, _Error._FATAL}
_TOO_LARGE = {_Error.MSG_SIZE_TOO_LARGE, _Error.RECORD_LIST_TOO_LARGE}
_CLASSIC_HEARTBEATS = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 1000}
_quiet = logging.getLogger("confluent_kafka")
_quiet.setLevel(logging.CRITICAL + 1)


class ConfluentClient:
    """A `Client`."""

    def __init__(self, servers: str, topic: str, settings: KafkaSettings) -> None:
        self.servers = servers
        self.topic = topic
        self._timeout = settings.timeout
        self._own_group = settings.group or "gyrec"
        self._refusal = ""
        self._groups: dict[str, Any] = {}
        self._options = {
            "bootstrap.servers": servers,
            "client.id": "gyrec",
            "reconnect.backoff.max.ms": 1000,
            "allow.auto.create.topics": False,
            "logger": _quiet,
            # The library's own copy of OpenSSL ignores these.
            "ssl.ca.location": os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"),
            **security(settings, _SECURITY),
            **raw_options(settings, "."),
        }
        self._member_options = take_member_options(self._options)
        if settings.sasl == "OAUTHBEARER":
            tokens = TokenSource(settings)
            extensions = settings.oauth.extensions
            self._options["oauth_cb"] = lambda _: (*tokens.token(), "", extensions)
        if settings.options:  # only a consumer checks those that are its own
            self.consumer().close()
        self._admin = self._make(AdminClient, {"error_cb": self._note})
        try:
            self.cluster_id: str = self._admin.list_topics(topic, timeout=self._timeout).cluster_id
        except rd.KafkaException as error:
            self._admin.poll(0)
            raise KafkaFailure(f"cannot reach a Kafka broker at {servers}{self._refusal}") from error

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the library's errors into gyrec's."""
        try:
            yield
        except rd.KafkaException as error:
            kind = OffsetGoneError if error.args[0].code() in _GONE else KafkaFailure
            raise kind(f"cannot use topic {self.topic} at {self.servers}: {error.args[0].str()}") from error

    def describe(self) -> TopicLayout | None:
        self._admin.poll(0)  # it runs callbacks, such as the one that renews the token
        with self.explained():
            answer = self._ask(self._admin.describe_topics, rd.TopicCollection([self.topic]))[self.topic]
            if answer.exception() and answer.exception().args[0].code() == _Error.UNKNOWN_TOPIC_OR_PART:
                return None
            topic = answer.result()
        high = topic.topic_id.get_most_significant_bits()
        low = topic.topic_id.get_least_significant_bits()
        topic_id = UUID(int=(high % 2**64) << 64 | low % 2**64)
        return TopicLayout(str(topic_id if topic_id.int else None), frozenset(p.id for p in topic.partitions))

    def offsets_at(self, time: int, partitions: Collection[int]) -> Offsets:
        ends = {EARLIEST: OffsetSpec.earliest(), LATEST: OffsetSpec.latest()}
        spec = ends[time] if time in ends else OffsetSpec.for_timestamp(time)
        wanted = {rd.TopicPartition(self.topic, partition): spec for partition in partitions}
        with self.explained():
            found = self._ask(
                self._admin.list_offsets, wanted, isolation_level=rd.IsolationLevel.READ_COMMITTED
            )
            return {tp.partition: answer.result().offset for tp, answer in found.items()}

    def group_offsets(self, group: str) -> Offsets:
        layout = self.describe()
        asked = self.topic_partitions(dict.fromkeys(layout.partitions if layout else (), 0))
        with self.explained():
            found = _checked(self._group(group).committed(asked, self._timeout))
        return {tp.partition: tp.offset for tp in found if tp.offset >= 0}

    def set_group_offsets(self, group: str, offsets: Mapping[int, int]) -> None:
        with self.explained():
            _checked(self._group(group).commit(offsets=self.topic_partitions(offsets), asynchronous=False))

    def topic_partitions(self, offsets: Mapping[int, int]) -> list[rd.TopicPartition]:
        return [rd.TopicPartition(self.topic, partition, offset) for partition, offset in offsets.items()]

    def consumer(self) -> "_Consumer":
        options = {
            "group.id": self._own_group,  # the library insists on one; it is never joined or written
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "check.crcs": True,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,
            "fetch.max.bytes": 16 << 20,
        }
        return _Consumer(self, self._make(rd.Consumer, options))

    def producer(self) -> "_Producer":
        options = {"enable.idempotence": True, "compression.type": "lz4"}
        return _Producer(
            self, self._make(rd.Producer, options | {"message.max.bytes": MAX_MESSAGE_BYTES + 40_000})
        )

    def member(self, group: str) -> "_Member":
        options = {"group.id": group, "enable.auto.commit": False, "topic.metadata.refresh.interval.ms": 5000}
        if self._member_options.get("group.protocol") != "consumer":  # there the broker sets these
            options |= _CLASSIC_HEARTBEATS
        member = self._make(rd.Consumer, options | self._member_options)
        member.subscribe([self.topic])
        return _Member(self, member)

    def close(self) -> None:
        self.__dict__.pop("_admin", None)
        self._groups = {}

    def _make(self, kind: Any, defaults: dict[str, Any]) -> Any:
        try:
            return kind(defaults | self._options)
        except rd.KafkaException as error:
            raise BadOptionsError(f"bad kafka.options: {error.args[0].str()}") from error

    def _note(self, error: rd.KafkaError) -> None:
        if error.code() != _Error._ALL_BROKERS_DOWN:
            self._refusal = f": {error.str()}"

    def _ask(self, request: Any, *arguments: Any, **options: Any) -> Any:
        return request(*arguments, request_timeout=self._timeout, **options)

    def _group(self, group: str) -> Any:
        """A consumer that never subscribes: librdkafka aborts when the admin calls for offsets time out."""
        if group not in self._groups:
            patience = {"session.timeout.ms": int(min(self._timeout, 300) * 1000)}  # it bounds a commit
            options = {"group.id": group, "enable.auto.commit": False}
            self._groups[group] = self._make(rd.Consumer, options | patience)
        self._groups[group].poll(0)
        return self._groups[group]


def _checked(partitions: list[Any]) -> list[Any]:
    for tp in partitions:
        if tp.error:
            raise rd.KafkaException(tp.error)
    return partitions


class _Consumer:
    fields = Fields(
        value=rd.Message.value,
        key=rd.Message.key,
        headers=rd.Message.headers,  # type: ignore[arg-type]
        partition=rd.Message.partition,  # type: ignore[arg-type]
        offset=rd.Message.offset,  # type: ignore[arg-type]
        time=lambda message: message.timestamp()[1],
    )

    def __init__(self, client: ConfluentClient, consumer: Any) -> None:
        self._client = client
        self._consumer = consumer

    def assign(self, starts: Offsets) -> None:
        with self._client.explained():
            self._consumer.assign(self._client.topic_partitions(starts))

    def fetch(self, wait: float, limit: int) -> list[Any]:
        with self._client.explained():
            messages = self._consumer.consume(limit, wait)
            if not any(map(rd.Message.error, messages)):
                return messages
            for error in filter(None, map(rd.Message.error, messages)):
                if error.code() not in _PASSING:
                    raise rd.KafkaException(error)
        return [message for message in messages if not message.error()]

    def position(self, partition: int) -> int | None:
        [tp] = self._consumer.position(self._client.topic_partitions({partition: 0}))
        return tp.offset if tp.offset >= 0 else None

    def end(self, partition: int) -> int:
        return self._consumer.get_watermark_offsets(
            *self._client.topic_partitions({partition: 0}), cached=True
        )[1]

    def pause(self, partition: int, paused: bool) -> None:
        (self._consumer.pause if paused else self._consumer.resume)(
            self._client.topic_partitions({partition: 0})
        )

    def close(self) -> None:
        self._consumer.close()


class _Member(_Consumer):
    def partitions(self) -> frozenset[int]:
        if (
            (message := self._consumer.poll(0))
            and (error := message.error())
            and error.code() in _CANNOT_JOIN
        ):
            raise KafkaFailure(f"cannot join the consumer group: {error.str()}")
        self._consumer.pause(assigned := self._consumer.assignment())
        return frozenset(tp.partition for tp in assigned)

    def commit(self, offsets: Offsets) -> None:
        with self._client.explained():
            self._consumer.commit(offsets=self._client.topic_partitions(offsets), asynchronous=True)


class _Producer:
    def __init__(self, client: ConfluentClient, producer: Any) -> None:
        self._client = client
        self._producer = producer
        self._errors: list[rd.KafkaError] = []
        self._undelivered: list[Outgoing] = []

    def send(self, messages: Sequence[Outgoing]) -> None:
        for message in messages:
            try:
                self._producer.produce(
                    self._client.topic,
                    message.value,
                    message.key,
                    headers=list(message.headers),
                    partition=-1 if message.partition is None else message.partition,
                    callback=partial(self._note_outcome, message),
                )
            except rd.KafkaException as error:
                self._note_outcome(message, error.args[0], None)

    def delivered(self, wait: float) -> bool:
        with self._client.explained():
            if self._producer.flush(wait):
                return False
            errors = self._errors
            self._errors = []
            undelivered = self._undelivered
            self._undelivered = []
            if any(error.code() in _TOO_LARGE for error in errors):
                raise TooLargeError(self._client.topic, undelivered)
            if errors:
                raise rd.KafkaException(errors[0])
        return True

    def close(self) -> None:
        self._producer.purge()
        self._producer.poll(0)

    def _note_outcome(self, message: Outgoing, error: rd.KafkaError | None, _: object) -> None:
        if error:
            self._errors.append(error)
            self._undelivered.append(message)
