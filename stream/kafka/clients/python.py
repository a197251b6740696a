"""The client on kafka-python. It parses each record in Python, and so is the slower one."""

import difflib
import logging
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
from kafka import (
    IsolationLevel,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.structs import MemberState

from ....config.stream import KafkaSettings
from ....errors import InputError
from .contract import (
    Fields,
    KafkaFailure,
    OffsetGoneError,
    Offsets,
    Outgoing,
    TooLargeError,
    TopicLayout,
)
from .oauth import TokenSource
from .options import SecurityOptions, raw_options, security, take_member_options

_SECURITY = SecurityOptions(
    protocol="security_protocol",
    mechanism="sasl_mechanism",
    username="sasl_plain_username",
    password="sasl_plain_password",
    ca_file="ssl_cafile",
    cert_file="ssl_certfile",
    key_file="ssl_keyfile",
    key_password="ssl_password",
)
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_KNOWN = {*KafkaAdminClient.DEFAULT_CONFIG, *KafkaConsumer.DEFAULT_CONFIG, *KafkaProducer.DEFAULT_CONFIG}
_STUCK_SECONDS = 30
_READING = {"enable_auto_commit": False, "allow_auto_create_topics": False, "metrics_enabled": False}


class _LastRefusal(logging.Handler):
    """The library only logs why a connection failed, such as a wrong password, and then times out."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        for cause in record.args if isinstance(record.args, tuple) else ():
            if isinstance(cause, errors.KafkaTimeoutError):
                continue
            if isinstance(cause, Exception) and not (self.cause and getattr(cause, "retriable", False)):
                self.cause = f": {cause}"


logging.getLogger("kafka").setLevel(logging.CRITICAL)  # it logs each attempt; gyrec reports the outcome
_connections = logging.getLogger("kafka.net.manager")
_connections.setLevel(logging.WARNING)
_connections.addHandler(_refusal := _LastRefusal())
_connections.propagate = False


class _TokenProvider(AbstractTokenProvider):
    def __init__(self, settings: KafkaSettings) -> None:
        self._tokens = TokenSource(settings)
        self._extensions = settings.oauth.extensions

    def token(self) -> str:
        return self._tokens.token().text

    def extensions(self) -> dict[str, str]:
        return self._extensions


class PythonClient:
    """A `Client`."""

    def __init__(self, servers: str, topic: str, settings: KafkaSettings) -> None:
        self.servers = servers
        self.topic = topic
        self.timeout_ms = int(settings.timeout * 1000)
        given = raw_options(settings, "_")
        self._member_options = take_member_options(given)
        self._options = {
            "bootstrap_servers": servers.split(","),
            "client_id": "gyrec",
            "bootstrap_timeout_ms": self.timeout_ms,
            "reconnect_backoff_max_ms": 1000,
            **security(settings, _SECURITY),
            **{name: _checked(name, value) for name, value in given.items()},
        }
        if settings.sasl == "OAUTHBEARER":
            self._options["sasl_oauth_token_provider"] = _TokenProvider(settings)
        _refusal.cause = ""
        try:
            self._admin = self.make(KafkaAdminClient, request_timeout_ms=self.timeout_ms)
        except (errors.KafkaError, OSError, ValueError, OverflowError) as error:
            # A broker hangs up right behind its refusal, and the client may notice that first.
            hung_up = settings.sasl and "disconnected" in _refusal.cause
            cause = _refusal.cause + (", as when authentication fails" if hung_up else "")
            raise KafkaFailure(f"cannot reach a Kafka broker at {servers}{cause}") from error
        with self.explained():
            self.cluster_id: str = self._admin.describe_cluster()["cluster_id"]

    def make(self, kind: Any, **defaults: Any) -> Any:
        """One of the library's clients, with those of the options that it knows."""
        try:
            return kind(**{k: v for k, v in (defaults | self._options).items() if k in kind.DEFAULT_CONFIG})
        except (errors.KafkaConfigurationError, TypeError, AssertionError) as error:
            raise InputError(f"bad kafka.options: {error}") from error

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the library's errors into gyrec's."""
        try:
            yield
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
            raise OffsetGoneError(str(error)) from error
        except errors.KafkaError as error:
            raise KafkaFailure(f"cannot use topic {self.topic} at {self.servers}: {error}") from error

    def describe(self) -> TopicLayout | None:
        with self.explained():
            [topic] = self._admin.describe_topics([self.topic])
            if (error := errors.for_code(topic["error_code"])) is errors.UnknownTopicOrPartitionError:
                return None
            if error is not errors.NoError:
                raise error()
        partitions = frozenset(partition["partition_index"] for partition in topic["partitions"])
        return TopicLayout(str(topic.get("topic_id")), partitions)

    def offsets_at(self, time: int, partitions: Collection[int]) -> Offsets:
        wanted = {TopicPartition(self.topic, partition): time for partition in partitions}
        with self.explained():
            found = self._admin.list_partition_offsets(wanted, IsolationLevel.READ_COMMITTED)
        return {tp.partition: answer.offset for tp, answer in found.items()}

    def group_offsets(self, group: str) -> Offsets:
        with self.explained():
            found = self._admin.list_group_offsets(group)[group]
        return {
            tp.partition: at.offset for tp, at in found.items() if tp.topic == self.topic and at.offset >= 0
        }

    def set_group_offsets(self, group: str, offsets: Mapping[int, int]) -> None:
        with self.explained():
            for error in self._admin.alter_group_offsets(group, self.commits(offsets)).values():
                if error is not errors.NoError:
                    raise error(f"offsets were not mirrored to group {group}")

    def commits(self, offsets: Mapping[int, int]) -> dict[TopicPartition, OffsetAndMetadata]:
        return {TopicPartition(self.topic, p): OffsetAndMetadata(at, "", -1) for p, at in offsets.items()}

    def consumer(self) -> "_Consumer":
        sizes = {"fetch_max_wait_ms": 100, "fetch_max_bytes": 16 << 20, "max_partition_fetch_bytes": 2 << 20}
        exact = {"auto_offset_reset": "none", "isolation_level": "read_committed"}
        with self.explained():
            return _Consumer(self, self.make(KafkaConsumer, **_READING, **sizes, **exact))

    def producer(self) -> "_Producer":
        exact = {"acks": "all", "enable_idempotence": True, "allow_auto_create_topics": False}
        with self.explained():
            return _Producer(self, self.make(KafkaProducer, compression_type="lz4", linger_ms=5, **exact))

    def member(self, group: str) -> "_Member":
        if self._member_options.get("group_protocol", "classic") != "classic":
            raise InputError(
                'kafka-python has only the classic group.protocol; set kafka.client = "confluent"'
            )
        options = {"session_timeout_ms": 10_000, "heartbeat_interval_ms": 1000, **self._member_options}
        with self.explained():
            member = self.make(KafkaConsumer, **_READING, **options, group_id=group, metadata_max_age_ms=5000)
            member.subscribe([self.topic])
            member.partitions_for_topic(self.topic)  # or it would join once without them, and then again
        return _Member(self, member)

    def close(self) -> None:
        self._admin.close()


class _Consumer:
    fields = Fields(*map(attrgetter, ("value", "key", "headers", "partition", "offset", "timestamp")))

    def __init__(self, client: PythonClient, consumer: KafkaConsumer) -> None:
        self._client = client
        self._consumer = consumer
        self._assigned: dict[int, TopicPartition] = {}

    def assign(self, starts: Offsets) -> None:
        self._assigned = {partition: TopicPartition(self._client.topic, partition) for partition in starts}
        self._consumer.assign(list(self._assigned.values()))
        for partition, start in starts.items():
            self._consumer.seek(self._assigned[partition], start)

    def fetch(self, wait: float, limit: int) -> list[Any]:
        with self._client.explained():
            return list(chain.from_iterable(self._consumer.poll(wait * 1000, limit).values()))

    def position(self, partition: int) -> int | None:
        with self._client.explained():
            return self._consumer.position(self._assigned[partition], timeout_ms=0)

    def end(self, partition: int) -> int:
        return self._consumer.highwater(self._assigned[partition]) or 0

    def pause(self, partition: int, paused: bool) -> None:
        (self._consumer.pause if paused else self._consumer.resume)(self._assigned[partition])

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=self._client.timeout_ms)


class _Member:
    """It polls without a break, on a thread: the library joins again if a join ends between two polls."""

    def __init__(self, client: PythonClient, consumer: KafkaConsumer) -> None:
        self._client = client
        self._consumer = consumer
        self._closing = False
        self._assignment: frozenset[int] = frozenset()
        self._offsets: Offsets = {}
        self._thread = ThreadPoolExecutor(1, "gyrec-kafka-group")
        self._polling = self._thread.submit(self._keep_polling)

    def partitions(self) -> frozenset[int]:
        if self._polling.done():
            with self._client.explained():
                self._polling.result()
        return self._assignment

    def commit(self, offsets: Offsets) -> None:
        self._offsets = dict(offsets)

    def close(self) -> None:
        self._closing = True
        self._thread.shutdown()
        self._consumer.close(autocommit=False, timeout_ms=self._client.timeout_ms)

    def _keep_polling(self) -> None:
        consumer = self._consumer
        committed = self._offsets
        stable_at = time.monotonic()
        while not self._closing:
            try:
                consumer.pause(*consumer.assignment())
                consumer.poll(100, 1)
                self._assignment = frozenset(tp.partition for tp in consumer.assignment())
                if consumer.group_metadata().state == MemberState.STABLE:
                    stable_at = time.monotonic()
                elif time.monotonic() > stable_at + _STUCK_SECONDS:
                    # The library never finishes a join that new metadata began, if that outlasts its poll.
                    with suppress(errors.KafkaError):  # a broker that is away cannot be told
                        consumer.unsubscribe()
                    consumer.subscribe([self._client.topic])
                    stable_at = time.monotonic()
                if (offsets := self._offsets) is not committed:
                    committed, own = offsets, {p: at for p, at in offsets.items() if p in self._assignment}
                    consumer.commit_async(self._client.commits(own))
            except errors.KafkaError as error:
                if not (error.retriable or isinstance(error, errors.CommitFailedError)):
                    raise


class _Producer:
    def __init__(self, client: PythonClient, producer: KafkaProducer) -> None:
        self._client = client
        self._producer = producer
        self._sent: list[tuple[Outgoing, Any]] = []
        """Each record with its future, or with None if the library itself found it too large."""

    def send(self, messages: Sequence[Outgoing]) -> None:
        for message in messages:
            future = None
            headers = [(name, value or b"") for name, value in message.headers]  # the library takes no null
            with self._client.explained(), suppress(*_TOO_LARGE):
                future = self._producer.send(
                    self._client.topic, message.value, message.key, headers, message.partition
                )
            self._sent.append((message, future))

    def delivered(self, wait: float) -> bool:
        with self._client.explained():
            deadline = time.monotonic() + wait
            # The library's own flush fails or ends early when it splits a batch that was too large.
            for _, future in self._sent:
                while future is not None and not future.is_done:
                    if time.monotonic() >= deadline:
                        return False
                    time.sleep(0.002)
            sent = self._sent
            self._sent = []
            failed = [(message, future) for message, future in sent if future is None or future.failed()]
            if any(future is None or isinstance(future.exception, _TOO_LARGE) for _, future in failed):
                raise TooLargeError(self._client.topic, [message for message, _ in failed])
            for _, future in failed:
                raise future.exception
        return True

    def close(self) -> None:
        with suppress(errors.KafkaError):  # it flushes first, and complains of what is left
            self._producer.close(timeout=0)


def _checked(name: str, value: Any) -> Any:
    if name not in _KNOWN:
        hints = [f"; did you mean {close}?" for close in difflib.get_close_matches(name, _KNOWN, 1)]
        raise InputError(f"kafka.options: kafka-python has no option {name}{''.join(hints)}")
    default = (KafkaProducer.DEFAULT_CONFIG | KafkaConsumer.DEFAULT_CONFIG).get(name)
    if not isinstance(default, int):
        return value
    try:  # the environment gives only text
        return msgspec.convert(value, type(default), strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"bad kafka.options.{name}: {error}") from error
