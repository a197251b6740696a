"""How sources are read."""

from typing import Annotated, Literal

from msgspec import Meta, field

from ..errors import InputError
from .section import Section

DateOrder = Literal["auto", "day-first", "month-first"]
OnOverlap = Literal["stop", "newer"]
MAX_ID_BYTES = 256

_SECRET = "A secret: itself, `${env:NAME}` or `${file:PATH}`"


class InputSettings(Section, frozen=True):
    columns: Annotated[dict[str, str], Meta(description="gyrec's column name to the source's")] = field(
        default_factory=dict
    )
    positive: Annotated[tuple[str, ...], Meta(description="Event names that count as positive")] = ()
    date_order: Annotated[
        DateOrder,
        Meta(description="How to read 01/02/2024; `auto` goes by the other dates in the file"),
    ] = "auto"
    on_overlap: Annotated[
        OnOverlap,
        Meta(description="When a changed file repeats learned events: stop, or learn only its later events"),
    ] = "stop"


class TopicSettings(Section, frozen=True):
    columns: Annotated[dict[str, str], Meta(description="Added to `input.columns` for this topic")] = field(
        default_factory=dict
    )
    label: Annotated[bool | None, Meta(description="The label of its messages that have none")] = None


class RegistrySettings(Section, frozen=True):
    url: Annotated[str, Meta(description="Of the Schema Registry, for Avro and Protobuf")] = ""
    username: Annotated[str, Meta(description="For basic authentication")] = ""
    password: Annotated[str, Meta(description=_SECRET)] = ""
    ca_file: Annotated[str, Meta(description="PEM file of the authority that signed its certificate")] = ""


class KafkaSettings(Section, frozen=True):
    client: Annotated[
        Literal["kafka-python", "confluent"],
        Meta(description="`confluent` is faster, and an extra to install"),
    ] = "kafka-python"
    group: Annotated[
        str, Meta(description="Consumer group that mirrors the stored offsets; empty for none")
    ] = "gyrec"
    on_gap: Annotated[
        Literal["stop", "earliest"],
        Meta(description="When a stored offset is gone: stop, or go on from the earliest record"),
    ] = "stop"
    timeout: Annotated[float, Meta(gt=0, description="Seconds to wait for a broker's answer")] = 5.0
    tls: Annotated[
        bool | None, Meta(description="Unless set, on when `sasl`, `ca_file` or `cert_file` is given")
    ] = None
    ca_file: Annotated[str, Meta(description="PEM file of the authority that signed the brokers")] = ""
    cert_file: Annotated[str, Meta(description="PEM file of gyrec's certificate, for mutual TLS")] = ""
    key_file: Annotated[str, Meta(description="PEM file of that certificate's key")] = ""
    key_password: Annotated[str, Meta(description=_SECRET)] = ""
    sasl: Annotated[
        Literal["", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], Meta(description="The SASL mechanism")
    ] = ""
    username: Annotated[str, Meta(description="For SASL")] = ""
    password: Annotated[str, Meta(description=_SECRET)] = ""
    options: Annotated[
        dict[str, str | int | float | bool], Meta(description="Any option of the client, by its own name")
    ] = field(default_factory=dict)
    topics: Annotated[dict[str, TopicSettings], Meta(description="What differs for a topic, by name")] = (
        field(default_factory=dict)
    )
    registry: RegistrySettings = field(default_factory=RegistrySettings)
    catalog: Annotated[str, Meta(description="A compacted topic of items, as kafka://HOST:PORT/TOPIC")] = ""
    dead_letters: Annotated[
        str, Meta(description="A topic for rejected records, as kafka://HOST:PORT/TOPIC")
    ] = ""

    def __post_init__(self) -> None:
        if len({bool(self.sasl), bool(self.username), bool(self.password)}) > 1:
            raise InputError("kafka.sasl, kafka.username and kafka.password go together; set all three")
        if self.key_file and not self.cert_file:
            raise InputError("kafka.key_file needs kafka.cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise InputError("kafka.tls is false, so kafka.ca_file and kafka.cert_file would not be used")

    @property
    def protocol(self) -> str:
        tls = bool(self.sasl or self.ca_file or self.cert_file) if self.tls is None else self.tls
        return ("SASL_" if self.sasl else "") + ("SSL" if tls else "PLAINTEXT")
