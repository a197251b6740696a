"""What is asked of a store and what it answers, whether over HTTP, on the command line or in Python."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from .stock import Filter

Kind = Literal["recommend", "similar", "together", "rank", "search"]


class Request(Struct, frozen=True):
    """What differs between the requests of a batch."""

    user: str | None = None
    items: Sequence[str] = ()
    """The item for `similar`, the cart for `together`, or the list for `rank`."""
    recent: Sequence[str] = ()
    """What the visitor has just looked at, oldest first."""
    query: str = ""


class AnswerOptions(Struct, frozen=True):
    """What the requests of a batch share."""

    kind: Kind
    k: int = 10
    offset: int = 0
    filter: Filter = Filter()
    scenario: str | None = None
    arm: str | None = None
    """An arm of the scenario to preview, whichever the user is in."""
    preview: bool = False
    """If so, nothing is recorded."""
    features: Mapping[str, str] | None = None
    explain: bool = False
    titles: bool = True
    target: Literal["items", "ads"] = "items"


class Reason(Struct, kw_only=True, omit_defaults=True):
    kind: Annotated[str, Meta(description="Such as `item`, `query`, `taste`, `popularity` or `pin`")]
    key: Annotated[str | None, Meta(description="The item, query or word")] = None
    title: Annotated[str | None, Meta(description="Of an item")] = None
    share: Annotated[float, Meta(description="Search: its share of the score. Otherwise: what it adds")]


class Result(Struct, omit_defaults=True, gc=False):
    item_id: str
    score: Annotated[float, Meta(description="The model's, before any rule; 0 for a pin or another's list")]
    title: Annotated[str | None, Meta(description="If the catalog has one")] = None
    why: Annotated[list[Reason] | None, Meta(description="With `explain`")] = None


class Answer(Struct, omit_defaults=True):
    items: list[Result]
    request_id: Annotated[str, Meta(description="Put it in the events that this answer leads to")]
    generation: Annotated[int, Meta(description="Of the index that answered")]
    fallback: Annotated[
        bool, Meta(description="Nothing is known of the user, who gets what is trending, or of the item")
    ] = False
    arm: Annotated[str | None, Meta(description="Of the scenario's experiment")] = None


def new_request_ids(count: int) -> list[str]:
    """A random id for each of so many answers, by which later events are credited to it."""
    return os.urandom(16 * count).hex(" ", 16).split()
