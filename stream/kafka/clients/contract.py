"""What gyrec asks of a Kafka library, for one topic. Any method may raise `KafkaFailure`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ....errors import InputError

Offsets = dict[int, int]
"""An offset for each partition."""
Headers = Sequence[tuple[str, bytes | None]]
"""The names and values of a record's headers. A name may come more than once."""
EARLIEST = -2
"""Kafka's special time that stands for the start of a partition."""
LATEST = -1
"""The one that stands for its end."""


class TopicLayout(NamedTuple):
    """A topic's metadata. A topic that is deleted and made again gets another `topic_id`."""

    topic_id: str
    partitions: frozenset[int]


class Fields(NamedTuple):
    """Functions that read a library's own record objects, so that only the fields in use are copied."""

    value: Callable[[Any], bytes | None]
    key: Callable[[Any], bytes | None]
    headers: Callable[[Any], Headers | None]
    partition: Callable[[Any], int]
    offset: Callable[[Any], int]
    time: Callable[[Any], int]
    """In epoch milliseconds."""


class Outgoing(NamedTuple):
    """A record to produce. It gets the present time, and without a `partition` one that its key decides."""

    value: bytes | None
    key: bytes | None = None
    headers: Headers = ()
    partition: int | None = None


class KafkaFailure(InputError):
    """A broker cannot be reached, or refuses a request."""


class BadOptionsError(InputError):
    """A library does not take the `kafka.options`."""


class OffsetGoneError(KafkaFailure):
    """The partition no longer holds a consumer's position."""


class TooLargeError(KafkaFailure):
    """A record, or the batch that it travelled in, is larger than the topic takes."""

    def __init__(self, topic: str, undelivered: list[Outgoing]) -> None:
        super().__init__(f"a record is too large for topic {topic}; raise its max.message.bytes")
        self.undelivered = undelivered


class Consumer(Protocol):
    """Reads the partitions that it is assigned. It joins no group, and sees only committed transactions."""

    fields: Fields

    def assign(self, starts: Offsets) -> None:
        """Read these partitions and no others, from these offsets."""

    def fetch(self, wait: float, limit: int) -> list[Any]:
        """At most `limit` records, waiting up to `wait` seconds for them."""

    def position(self, partition: int) -> int | None:
        """The next offset to read, if it is known. It also passes transaction markers and compacted gaps."""

    def end(self, partition: int) -> int:
        """The high watermark as of the last fetch. It counts the records of open transactions too."""

    def pause(self, partition: int, paused: bool) -> None:
        """Stop fetching a partition, or resume."""

    def close(self) -> None: ...


class Producer(Protocol):
    def send(self, messages: Sequence[Outgoing]) -> None:
        """Queue records. `delivered` tells what became of them."""

    def delivered(self, wait: float) -> bool:
        """Whether every in-sync replica has all that was sent, after waiting up to `wait` seconds.

        Raises `KafkaFailure`, or more precisely `TooLargeError`, if anything was refused. The producer is
        of no further use then.
        """

    def close(self) -> None:
        """Drop whatever is still undelivered."""


class Member(Protocol):
    """A member of a consumer group. It reads no records, so no backlog can make it miss a rebalance."""

    def partitions(self) -> frozenset[int]:
        """Its present assignment. It must be asked regularly, or the group drops the member."""

    def commit(self, offsets: Offsets) -> None:
        """Commit offsets in the background. During a rebalance the commit may be lost."""

    def close(self) -> None: ...


class Client(Protocol):
    """A connection to the cluster, for one topic."""

    servers: str
    topic: str
    cluster_id: str

    def describe(self) -> TopicLayout | None:
        """The topic's metadata, or None if there is no such topic."""

    def offsets_at(self, time: int, partitions: Collection[int]) -> Offsets:
        """The offset of each partition's first record from `time` on, or -1 if there is none.

        `time` may be `EARLIEST`, or `LATEST` for the last stable offset, where open transactions begin.
        """

    def group_offsets(self, group: str) -> Offsets:
        """The offsets that a consumer group has committed."""

    def set_group_offsets(self, group: str, offsets: Mapping[int, int]) -> None:
        """Commit offsets for a consumer group that has no members."""

    def consumer(self) -> Consumer: ...

    def producer(self) -> Producer: ...

    def member(self, group: str) -> Member:
        """Join a consumer group that subscribes to the topic."""

    def close(self) -> None: ...


def header(headers: Headers | None, name: str) -> bytes | None:
    """The value of the last header that has this name."""
    return dict(headers).get(name) if headers else None
