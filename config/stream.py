"""How sources are read."""

from typing import Annotated, Literal

from msgspec import Meta, field

from .section import Section


class InputSettings(Section, frozen=True):
    columns: Annotated[dict[str, str], Meta(description="gyrec's column name to the source's")] = field(
        default_factory=dict
    )
    positive: Annotated[tuple[str, ...], Meta(description="Event names that count as positive")] = ()
    date_order: Annotated[
        Literal["auto", "day-first", "month-first"],
        Meta(description="How to read 01/02/2024; `auto` goes by the other dates in the file"),
    ] = "auto"
    on_overlap: Annotated[
        Literal["stop", "newer"],
        Meta(description="When a changed file repeats learned events: stop, or learn only its later events"),
    ] = "stop"


class KafkaSettings(Section, frozen=True):
    group: Annotated[
        str, Meta(description="Consumer group that mirrors the stored offsets; empty for none")
    ] = "gyrec"
    on_gap: Annotated[
        Literal["stop", "earliest"],
        Meta(description="When a stored offset is gone: stop, or go on from the earliest record"),
    ] = "stop"
    timeout: Annotated[float, Meta(gt=0, description="Seconds to wait for a broker's answer")] = 5.0
