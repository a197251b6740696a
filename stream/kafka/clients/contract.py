"""What gyrec asks of a Kafka library, for one topic. Its failures are `KafkaFailure`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ....errors import InputError

Offsets = dict[int, int]
"""By partition."""
EARLIEST, LATEST = -2, -1


class KafkaFailure(InputError):
    """A broker is away, or refuses."""


class OffsetGoneError(KafkaFailure):
    """The log no longer holds a consumer's position."""


class Layout(NamedTuple):
    topic_id: str
    partitions: frozenset[int]


class Fields(NamedTuple):
    """How to read a library's record, so that only the columns in use are ever taken out."""

    value: Callable[[Any], bytes | None]
    key: Callable[[Any], bytes | None]
    partition: Callable[[Any], int]
    offset: Callable[[Any], int]
    time: Callable[[Any], int]


class Outgoing(NamedTuple):
    value: bytes | None
    key: bytes | None
    headers: list[tuple[str, bytes]]
    partition: int | None = None
    time: int | None = None


class Consumer(Protocol):
    """It is in no group, and reads only committed transactions."""

    fields: Fields

    def assign(self, starts: Offsets) -> None: ...

    def fetch(self, wait: float, limit: int) -> list[Any]: ...

    def position(self, partition: int) -> int | None:
        """It also passes transaction markers and compacted gaps."""

    def end(self, partition: int) -> int:
        """As of the last fetch."""

    def pause(self, partition: int, paused: bool) -> None: ...

    def close(self) -> None: ...


class Producer(Protocol):
    def send(self, messages: Sequence[Outgoing]) -> None: ...

    def delivered(self, wait: float) -> bool:
        """Whether every replica in sync has all that was sent. It raises if anything was refused."""

    def close(self) -> None: ...


class Member(Protocol):
    """A seat in a consumer group. It reads nothing, so no backlog can make it miss a rebalance."""

    def partitions(self) -> frozenset[int]:
        """Its share. Asking keeps the seat."""

    def commit(self, offsets: Offsets) -> None:
        """In the background. In a rebalance it may come to nothing."""

    def close(self) -> None: ...


class Client(Protocol):
    servers: str
    topic: str
    cluster_id: str

    def describe(self) -> Layout | None: ...

    def offsets_at(self, time: int, partitions: Collection[int]) -> Offsets:
        """Of the first record from a time on (-1 for none), or `EARLIEST` or `LATEST`."""

    def group_offsets(self, group: str) -> Offsets: ...

    def set_group_offsets(self, group: str, offsets: Mapping[int, int]) -> None: ...

    def consumer(self) -> Consumer: ...

    def producer(self) -> Producer: ...

    def member(self, group: str) -> Member: ...

    def close(self) -> None: ...
