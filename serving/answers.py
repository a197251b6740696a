"""The ranked items of a batch of requests, as columns. Every source of lists gives these."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints, Keys, Mask
from ..ranking.history import starts_of
from ..rules.attributes import keys_of


class Answers(NamedTuple):
    """The results of request `i` are those from `starts[i]` up to `starts[i + 1]`, best first."""

    generation: int
    starts: Ints
    keys: Keys
    ids: NDArray[np.object_]
    scores: Floats
    why: Sequence[Sequence[Any]] | None
    known: Mask
    """For each request, whether anything was known of its user or its items."""

    @classmethod
    def unscored(
        cls, generation: int, ids: Sequence[str], reason: str, explain: bool, known: bool
    ) -> "Answers":
        """One request's list that no model has made. `reason` is the kind that explains its items."""
        return cls(
            generation=generation,
            starts=np.array([0, len(ids)]),
            keys=keys_of(ids),
            ids=np.array(ids, object),
            scores=np.zeros(len(ids), np.float32),
            why=[[{"kind": reason, "share": 0.0}]] * len(ids) if explain else None,
            known=np.array([known]),
        )

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> "Answers":
        """The requests of one or more `parts`, in turn."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            generation=parts[0].generation,
            starts=starts_of(np.concatenate([part.counts for part in parts])),
            keys=np.concatenate([part.keys for part in parts]),
            ids=np.concatenate([part.ids for part in parts]),
            scores=np.concatenate([part.scores for part in parts]),
            why=None if parts[0].why is None else list(chain.from_iterable(part.why or () for part in parts)),
            known=np.concatenate([part.known for part in parts]),
        )

    @property
    def counts(self) -> Ints:
        """For each request, the number of its results."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def requests(self) -> Ints:
        """For each result, the number of its request."""
        return np.repeat(np.arange(len(self.known)), self.counts)

    @property
    def ranks(self) -> Ints:
        """For each result, its rank, from 1."""
        return np.arange(1, len(self.keys) + 1) - self.starts[self.requests]

    def take(self, places: Ints, starts: Ints, known: Mask) -> "Answers":
        """The results at these `places`, divided among requests anew."""
        why = self.why and [self.why[place] for place in places.tolist()]
        return Answers(
            self.generation, starts, self.keys[places], self.ids[places], self.scores[places], why, known
        )

    def first(self, wanted: Mask, depth: int) -> "Answers":
        """For each request, the first `depth` of its results that are `wanted`."""
        [places] = wanted.nonzero()
        starts = places.searchsorted(self.starts)
        kept = self.take(places, starts, self.known)
        return kept.first(kept.ranks <= depth, depth) if kept.counts.max(initial=0) > depth else kept
