"""Bad records, kept with their reasons in the same commit as the positions that passed them."""

from collections.abc import Iterator

import msgspec
import numpy as np
import polars as pl

from ..embedstore.erasures import Erasures
from ..embedstore.section import StoredSection
from ..embedstore.store import Store
from ..stream.batch import REJECT_SCHEMA

SECTION = "rejects"
MAX_BYTES = 64 * 2**20
WORDS = (r"""[^\s,;|"'{}\[\]:=]+""", r"""[^\t\r\n,;|"]+""")
"""What could be an id in a record that is too broken to parse: a bare word, or a whole field."""
LEAST_MISPLACED_ID = 5


class Kept(msgspec.Struct):
    first: int = 0
    next: int = 0
    size: int = 0
    dropped: int = 0
    """Records that made room for newer ones, or were erased with their user."""


def keep(store: Store, kept: Kept, rejects: pl.DataFrame) -> None:
    section = store.section(SECTION)
    if len(rejects := without_erased(rejects, store.erasures)):
        section.put(_key(kept.next), chunk := _pack(rejects))
        kept.next, kept.size = kept.next + 1, kept.size + len(chunk)
    while kept.size > MAX_BYTES and kept.first < kept.next:
        if chunk := section.get(_key(kept.first)) or b"":
            section.delete(_key(kept.first))
            kept.size, kept.dropped = kept.size - len(chunk), kept.dropped + len(_unpack(chunk))
        kept.first += 1


def read(section: StoredSection, erasures: Erasures) -> Iterator[pl.DataFrame]:
    yield pl.DataFrame(schema=REJECT_SCHEMA)
    for _, chunk in section.items():
        yield without_erased(_unpack(chunk), erasures)


def purge(store: Store, kept: Kept) -> None:
    """Take the records of erased users out of the store and off the disk."""
    section = store.section(SECTION)
    for key, chunk in section.items():
        rejects = _unpack(chunk)
        if len(left := without_erased(rejects, store.erasures)) < len(rejects):
            section.put(key, smaller := _pack(left))
            kept.size -= len(chunk) - len(smaller)
            kept.dropped += len(rejects) - len(left)
    store.scrub(SECTION)


def without_erased(rejects: pl.DataFrame, erasures: Erasures) -> pl.DataFrame:
    """A record goes if it is an erased user's or, where its user is unknown, if it holds such an id."""
    if not len(erasures.hashes("users")) or rejects.is_empty():
        return rejects
    user, record = pl.col("user_id"), pl.col("record")
    words = pl.concat_list(record.str.extract_all(pattern) for pattern in WORDS)
    suspects = rejects.select(id=pl.when(user.is_null()).then(words).otherwise(pl.concat_list(user)))
    # A guest's row was parsed, and a short word in it is a quantity rather than a misplaced id.
    least = (rejects["reason"] == "missing user_id").cast(pl.Int8) * LEAST_MISPLACED_ID
    suspects = suspects.with_columns(least=least).with_row_index().explode("id")
    suspects = suspects.filter(pl.col("id").str.len_chars() >= pl.col("least"))
    erased = suspects["index"].filter(erasures.covers("users", suspects["id"]))
    return rejects.filter(~np.isin(np.arange(len(rejects)), erased))


def _key(number: int) -> str:
    return f"{number:012}"


def _pack(rejects: pl.DataFrame) -> bytes:
    return msgspec.msgpack.encode(rejects.to_dict(as_series=False))


def _unpack(chunk: bytes) -> pl.DataFrame:
    return pl.DataFrame(msgspec.msgpack.decode(chunk), REJECT_SCHEMA)
