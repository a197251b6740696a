"""Finding gyrec's columns among a source's."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...errors import InputError

FEATURE = "feature:"
"""An event feature's column has this before its name, so that it can clash with no other."""


def feature_columns(features: Iterable[str]) -> list[str]:
    return [FEATURE + name for name in features]


def fold(name: str) -> str:
    """`User ID`, `userId` and `user_id` are one name."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


@dataclass(frozen=True)
class Columns:
    required: Sequence[str]
    optional: Sequence[str]
    mapping: Mapping[str, str]
    lenient: bool = False
    """gyrec's own name will do where a mapped one is absent: one mapping serves a log and its catalog."""
    dispensable: Sequence[str] = ()
    """In these, a list or an object counts as empty."""

    @property
    def names(self) -> list[str]:
        return [*self.required, *self.optional]

    def spelling(self, name: str) -> str:
        return self.mapping.get(name, name)

    def find(self, header: Iterable[str]) -> dict[str, str]:
        """The source's name for each column that it has. An exact spelling wins."""
        header = list(header)
        folded = {fold(theirs): theirs for theirs in reversed(header)}
        found = {}
        for name in self.names:
            spelling = self.spelling(name)
            if self.lenient and fold(spelling) not in folded:
                spelling = name
            if spelling in header:
                found[name] = spelling
            elif fold(spelling) in folded:
                found[name] = folded[fold(spelling)]
        return found

    def require(self, header: Sequence[str], source: object) -> dict[str, str]:
        found = self.find(header)
        missing = [n for n in self.names if n not in found and (n in self.required or n in self.mapping)]
        if missing:
            present = ", ".join(repr(name[:40])[1:-1] for name in header[:40])
            fix = " ".join(f"--column {name}=NAME" for name in missing)
            raise InputError(
                f"{source} has no column {', '.join(map(self.spelling, missing))}; "
                f"its columns are: {present}. Name yours with {fix}"
            )
        for theirs in found.values():
            if header.count(theirs) > 1:
                raise InputError(f"{source} has more than one column named {theirs}; rename the others")
        return found
