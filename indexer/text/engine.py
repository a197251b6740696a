"""BM25 retrieval on tantivy. It sees only the numbers of terms, so no text can become query syntax."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from operator import itemgetter

import numpy as np
import polars as pl
import tantivy

from ...arrays import Ints
from ...embedstore.temporary import temporary_folder
from ...errors import StoreError

FIELD_BOOSTS = {"title": 1.0, "labels": 0.6, "description": 0.25}
TARGETS = ("items", "ads")
"""Each has fields of its own, so that a search for one never wades through the other."""
WRITER_BYTES = 64_000_000
Clause = tuple[tantivy.Occur, tantivy.Query]
"""One of the things that a document may match."""


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder().add_integer_field("row", indexed=True, fast=True)
    for target in TARGETS:
        for field in FIELD_BOOSTS:
            builder.add_text_field(f"{target}_{field}", tokenizer_name="whitespace", index_option="freq")
    return builder.build()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # tantivy raises the latter for whatever fails
        raise StoreError(f"search cannot keep its text index in the temporary folder: {error}") from error


class TextEngine:
    """A private copy of a tantivy index, which one thread may change while others search its snapshots."""

    def __init__(self, files: Mapping[str, np.ndarray]) -> None:
        """`files` are what `files` of an earlier engine gave, or none for an empty index."""
        owned = ExitStack()
        weakref.finalize(self, owned.close)
        with _explained():
            self._folder = owned.enter_context(temporary_folder())
            for name, content in files.items():
                content.tofile(self._folder / name)
            self._index = tantivy.Index(_schema(), str(self._folder))
        self._index.config_reader("manual")

    @_explained()
    def replace(self, documents: pl.DataFrame) -> None:
        """Index `documents`: `row`, `target`, and for each field its terms as numbers between spaces."""
        writer = self._index.writer(WRITER_BYTES, num_threads=1)
        if self._index.searcher().num_docs:
            rows = tantivy.Query.term_set_query(self._index.schema, "row", documents["row"].to_list())
            writer.delete_documents_by_query(rows)
        for (target,), some in documents.group_by("target", maintain_order=True):
            fields = some.select("row", pl.col(*FIELD_BOOSTS).name.prefix(f"{target}_"))
            for document in fields.select(pl.struct(pl.all()).struct.json_encode()).to_series():
                writer.add_json(document)
        writer.commit()
        writer.wait_merging_threads()
        self._index.reload()

    def files(self) -> Iterable[tuple[str, np.ndarray]]:
        """The name and the bytes of each file of the index."""
        for path in sorted(self._folder.iterdir()):
            if path.suffix != ".lock":
                yield path.name, np.fromfile(path, np.uint8)

    def snapshot(self) -> "Snapshot":
        return Snapshot(self._index)


class Snapshot:
    """The index as it was when this was made."""

    def __init__(self, index: tantivy.Index) -> None:
        self._index = index
        self._searcher = index.searcher()

    def clause(self, expression: str) -> Clause:
        """From an expression in tantivy's syntax."""
        return tantivy.Occur.Should, self._index.parse_query(expression, [])

    def top(self, clauses: list[Clause], limit: int) -> Ints:
        """The rows of the best `limit` documents that match any of the `clauses`, best first."""
        hits = self._searcher.search(tantivy.Query.boolean_query(clauses), limit, count=False).hits
        rows = self._searcher.fast_field_values("row", list(map(itemgetter(1), hits)))
        return np.fromiter(rows, np.int64, len(rows))
