"""How sources are read."""

from typing import Annotated

from msgspec import Meta, field

from .section import Section


class InputSettings(Section):
    columns: Annotated[dict[str, str], Meta(description="gyrec's column name to the source's")] = field(
        default_factory=dict
    )
    positive: Annotated[tuple[str, ...], Meta(description="Event names that count as positive")] = ()


class KafkaSettings(Section):
    pass
