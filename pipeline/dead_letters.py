"""A topic's rejected records, written on as they came, so that they can be fed in again."""

import polars as pl

from ..config.stream import KafkaSettings
from ..embedstore.erasures import Erasures
from ..stream.kafka.clients.contract import Outgoing
from ..stream.kafka.clients.options import MAX_MESSAGE_BYTES
from ..stream.kafka.topic import Topic
from .rejects import without_erased


class DeadLetters:
    def __init__(self, settings: KafkaSettings, erasures: Erasures) -> None:
        self._erasures, self._topic = erasures, Topic(settings.dead_letters, settings)
        try:
            self.producer = self._topic.client.producer()
        except BaseException:
            self._topic.close()
            raise

    def send(self, originals: pl.DataFrame) -> None:
        self._erasures.refresh()
        letters = originals.filter(~pl.col("origin").str.starts_with(f"{self._topic.name}/"))
        if len(self._erasures.hashes("users")):
            # Where the user is unknown the whole record is searched, and one that is no text is left out.
            texts = pl.Series(map(_searchable, letters["value"]), dtype=pl.String)
            known = pl.col("user_id").is_not_null() | pl.col("record").is_not_null()
            letters = letters.with_columns(record=texts).with_columns(value=pl.when(known).then("value"))
            letters = without_erased(letters, self._erasures)
        self.producer.send([_letter(*row) for row in letters["origin", "reason", "value", "sent_at"].rows()])

    def close(self) -> None:
        self.producer.close()
        self._topic.close()


def _searchable(value: bytes | None) -> str | None:
    text = (value or b"").decode(errors="replace")
    return None if any(sign in text for sign in ("\0", "\ufffd", "\\")) else text


def _letter(origin: str, reason: str, value: bytes | None, sent_at: int) -> Outgoing:
    headers = [("gyrec.reason", reason.encode()), ("gyrec.origin", origin.encode())]
    kept = value if len(value or b"") <= MAX_MESSAGE_BYTES else None
    return Outgoing(kept, origin.encode(), headers, None, sent_at if sent_at > 0 else None)
