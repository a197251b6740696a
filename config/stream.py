"""How sources are read."""

import difflib
from typing import Annotated, Literal

from msgspec import Meta, field

from ..errors import InputError
from .section import SettingsSection

OnOverlap = Literal["stop", "newer"]
DateOrder = Literal["auto", "day-first", "month-first", "year-first"]
Schema = Literal["segment", "ga4", "snowplow"]
IdColumn = Literal["user_id", "item_id"]
WholeIds = Literal["plain", "with-point", "as-written"]
WHOLE_NUMBER = r"-?(?:0|[1-9]\d*)"
MAX_ID_BYTES = 256

EVENT_COLUMNS = (
    *("user_id", "item_id", "timestamp", "label", "clicked", "event", "value", "quantity"),
    *("basket_id", "event_id", "request_id", "anonymous_id", "query", "session_id", "ad_id"),
)
CATALOG_COLUMNS = (
    *("item_id", "title", "description", "category", "in_stock"),
    *("brand", "shop", "kind", "bid_words"),
)
EDGE_COLUMNS = ("source", "target")
MISSING = ("NULL", "null", "\\N", "NA", "N/A", "#N/A", "<NA>", "nan", "NaN", "None", "undefined", "(not set)")

_SECRET = "A secret: itself, `${env:NAME}` or `${file:PATH}`"


def _check_names(columns: dict[str, str], known: tuple[str, ...]) -> None:
    """A mistyped name would leave its column unread: without `label`, every event would be positive."""
    for name in columns:
        if name not in known and not name.startswith("feature:"):
            close = difflib.get_close_matches(name.lower(), known, 1)
            hint = f"did you mean {close[0]}?" if close else f"there are: {', '.join(dict.fromkeys(known))}"
            raise InputError(f"gyrec has no column {name!r} to map yours to; {hint}")


class EventSettings(SettingsSection, frozen=True):
    kind: Annotated[str, Meta(description="gyrec's name for it, such as `view`; by default its own")] = ""
    columns: Annotated[
        dict[str, str], Meta(description="Where this kind of event differs from `columns`")
    ] = field(default_factory=dict)
    skip: Annotated[bool, Meta(description="Leave this kind out")] = False

    def __post_init__(self) -> None:
        _check_names(self.columns, tuple(name for name in EVENT_COLUMNS if name != "event"))


class InputSettings(SettingsSection, frozen=True):
    columns: Annotated[dict[str, str], Meta(description="gyrec's column name to the source's")] = field(
        default_factory=dict
    )
    catalog_columns: Annotated[
        dict[str, str], Meta(description="The same for the catalog, where it differs from `columns`")
    ] = field(default_factory=dict)
    schema: Annotated[Schema | None, Meta(description="The tracker whose events the sources hold")] = None
    events: Annotated[
        dict[str, EventSettings],
        Meta(description="Kinds of event, by the source's name. If any is to be read, others are skipped"),
    ] = field(default_factory=dict)
    missing: Annotated[tuple[str, ...], Meta(description="Texts that stand for no value")] = MISSING
    whole_ids: Annotated[
        dict[IdColumn, WholeIds],
        Meta(description="How 17850 and 17850.0 are spelled: `plain`, unless the store has them otherwise"),
    ] = field(default_factory=dict)
    positive: Annotated[tuple[str, ...], Meta(description="Event names that count as positive")] = ()
    date_order: Annotated[
        DateOrder,
        Meta(description="How to read 01/02/2024; `auto` goes by the other dates in the file"),
    ] = "auto"
    allow_1970: Annotated[
        bool, Meta(description="Learn times that land in 1970, and so only order the events")
    ] = False
    on_overlap: Annotated[
        OnOverlap,
        Meta(description="When a file repeats events in altered form: stop, or learn its later ones"),
    ] = "stop"

    def __post_init__(self) -> None:
        _check_names(self.columns, (*EVENT_COLUMNS, *CATALOG_COLUMNS, *EDGE_COLUMNS))


class TopicSettings(SettingsSection, frozen=True):
    columns: Annotated[dict[str, str], Meta(description="Added to `input.columns` for this topic")] = field(
        default_factory=dict
    )
    label: Annotated[bool | None, Meta(description="The label of its messages that have none")] = None

    def __post_init__(self) -> None:
        _check_names(self.columns, (*EVENT_COLUMNS, *CATALOG_COLUMNS))


class RegistrySettings(SettingsSection, frozen=True):
    url: Annotated[str, Meta(description="Of the Schema Registry, for Avro and Protobuf")] = ""
    username: Annotated[str, Meta(description="For basic authentication")] = ""
    password: Annotated[str, Meta(description=_SECRET)] = ""
    ca_file: Annotated[str, Meta(description="PEM file of the authority that signed its certificate")] = ""


class OAuthSettings(SettingsSection, frozen=True):
    token_url: Annotated[
        str, Meta(description="The token endpoint, for which `username` and `password` are the client's")
    ] = ""
    scope: Annotated[str, Meta(description="The scope to ask the token endpoint for")] = ""
    token: Annotated[str, Meta(description=f"In place of an endpoint. {_SECRET}")] = ""
    extensions: Annotated[
        dict[str, str], Meta(description="SASL extensions, such as Confluent Cloud's `logicalCluster`")
    ] = field(default_factory=dict)

    def __post_init__(self) -> None:
        url = self.token_url
        if url and (not url.startswith(("http://", "https://")) or "@" in url):
            raise InputError("kafka.oauth.token_url is written https://HOST/PATH, with the login set apart")


class KafkaSettings(SettingsSection, frozen=True):
    client: Annotated[
        Literal["auto", "confluent", "kafka-python"],
        Meta(description="`auto` is `confluent`, the faster, unless it does not take the `options`"),
    ] = "auto"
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
        Literal["", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"],
        Meta(description="The SASL mechanism"),
    ] = ""
    username: Annotated[str, Meta(description="For SASL")] = ""
    password: Annotated[str, Meta(description=_SECRET)] = ""
    oauth: OAuthSettings = field(default_factory=OAuthSettings)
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
        if bool(self.oauth.token_url) + bool(self.oauth.token) != (self.sasl == "OAUTHBEARER"):
            raise InputError('kafka.sasl = "OAUTHBEARER" goes with one of kafka.oauth.token_url and .token')
        if not self.oauth.token and len({bool(self.sasl), bool(self.username), bool(self.password)}) > 1:
            raise InputError("kafka.sasl, kafka.username and kafka.password go together; set all three")
        if self.key_file and not self.cert_file:
            raise InputError("kafka.key_file needs kafka.cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise InputError("kafka.tls is false, so kafka.ca_file and kafka.cert_file would not be used")

    @property
    def protocol(self) -> str:
        tls = bool(self.sasl or self.ca_file or self.cert_file) if self.tls is None else self.tls
        return ("SASL_" if self.sasl else "") + ("SSL" if tls else "PLAINTEXT")
