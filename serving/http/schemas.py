"""What requests and answers hold, with their limits. OpenAPI is made from these."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ...config.model import MAX_FEATURES
from ..recommender import MAX_K
from ..search.retrieval import Target
from ..search.searcher import MAX_CLICKED
from ..stock import Filter

MAX_BATCH, MAX_RESULTS, MAX_LISTED, MAX_EVENTS, MAX_QUERY = 1000, 100_000, 100_000, 50_000, 1000
MAX_URL = 65_535
Id = Annotated[str, Field(max_length=MAX_URL)]
Text = Annotated[str, Field(max_length=MAX_QUERY)]
Feature = Annotated[str, Field(max_length=MAX_QUERY, pattern=":")]
Visit = Annotated[list[Id], Field(max_length=MAX_CLICKED, fail_fast=True)]
Listed = Annotated[list[Id], Field(max_length=MAX_LISTED, fail_fast=True)]
Batch = Field(max_length=MAX_BATCH, fail_fast=True)


class Options(BaseModel):
    # A mistyped filter must not be ignored: it would serve what was meant to be left out.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    k: int = Field(10, ge=1, le=MAX_K, description="Results for each request")
    category: Listed = Field([], description="Only items of any of these categories")
    allow: Listed | None = Field(None, description="Only these items")
    deny: Listed = Field([], description="Never these items")
    explain: bool = Field(False, description="Say `why` for each result")

    @property
    def filter(self) -> Filter:
        return Filter(self.category, self.allow, self.deny)


class Personal(Options):
    repeats: bool | None = Field(None, description="Also items that they have had; if absent, as the store")
    feature: Annotated[list[Feature], Field(max_length=MAX_FEATURES)] = Field(
        [], description="Of this visit, as NAME:VALUE, such as device:phone"
    )

    @property
    def filter(self) -> Filter:
        return super().filter._replace(repeats=self.repeats)

    @property
    def features(self) -> dict[str, str]:
        return {name: value for name, _, value in (text.partition(":") for text in self.feature)}


class Recommend(Personal):
    user: Id | None = Field(None, description="An unknown user gets what is trending")
    recent: Visit = Field([], description="In place of `user`: a visitor's recent items, oldest first")


class RecommendMany(Personal):
    users: Annotated[list[Id], Batch] = []
    visits: Annotated[list[Visit], Batch] = Field([], description="In place of `users`: each `recent` list")


class Similar(Options):
    item: Id = Field(description="404 if it is unknown")


class SimilarMany(Options):
    items: Annotated[list[Id], Batch]


class Search(Options):
    q: Text = Field(description="The query, known or new")
    clicked: Visit = Field([], description="Items that the visitor has just clicked")
    target: Target = Field("items", description="What to find")


class SearchMany(Options):
    queries: Annotated[list[Text], Batch]
    clicked: Annotated[list[Visit], Batch] = Field([], description="One list for each query")
    target: Target = Field("items", description="What to find")


class Reason(BaseModel):
    kind: Literal["item", "query", "taste", "popularity"]
    key: str | None = Field(None, description="The item or query")
    title: str | None = None
    share: float = Field(description="Search: its share of the score. Otherwise: what it adds to the score")


class Result(BaseModel):
    item_id: str
    score: float
    title: str | None = Field(None, description="If the catalog has one")
    why: list[Reason] | None = Field(None, description="With `explain`")


class Results(BaseModel):
    items: list[Result]


class Answer(Results):
    generation: int = Field(description="Of the index that answered")


class BatchAnswer(BaseModel):
    results: list[Results] = Field(description="In the order of the requests")
    generation: int


class Event(BaseModel):
    user_id: str
    item_id: str
    timestamp: str | int | None = Field(None, description="ISO 8601 or since 1970; if absent, its arrival")
    label: int = Field(1, description="1 for a positive, 0 for an item that was only shown")


class Rejection(BaseModel):
    index: int = Field(description="The event's place in the array, from 0")
    reason: str


class Receipt(BaseModel):
    accepted: int
    rejected: list[Rejection]


class Problem(BaseModel):
    error: str
