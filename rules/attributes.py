"""The catalog's columns as typed attributes, and which items pass a filter over them.

An attribute is dictionary-coded, so a comparison is made once for each distinct value and then looked up for
each item. Text is compared without regard to letter case. A missing value satisfies no comparison.
"""

import difflib
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial, reduce
from itertools import chain
from pathlib import Path
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import polars as pl
from msgspec.structs import replace
from numpy.typing import NDArray

from ..arrays import Ints, Keys, Mask
from ..arrays.compiling import jit
from ..arrays.hashes import places_of
from ..catalog.attributes import FLAGS
from ..catalog.catalog import Catalog
from ..embedstore.records import hash_names
from ..errors import InputError
from ..geometry.encoder.categories import normal_path
from .expression import And, Expression, FilterError, Not, Predicate, comparisons

REMEMBERED_COMPARISONS = 128
"""Each takes a byte for every item."""
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_FLAGS = FLAGS | {"1": True, "0": False}


class Attribute:
    """One column. Row r has the values `codes[starts[r] : starts[r + 1]]`; a last row stands for no item."""

    def __init__(self, name: str, column: pl.Series) -> None:
        self.name = name
        self.is_text = column.dtype in (pl.String, pl.List(pl.String))
        entries = pl.DataFrame({"value": column}).with_row_index("row")
        if column.dtype == pl.List:
            entries = entries.explode("value")
        entries = entries.drop_nulls()
        values = self._fold(entries["value"])
        self.values = values.unique().sort()
        """Distinct and sorted; text is in lower case."""
        self.codes = (values.rank("dense").to_numpy() - 1).astype(np.int32)
        self._rows = entries["row"].to_numpy(writable=True)
        self.starts = self._rows.searchsorted(np.arange(len(column) + 2)).astype(np.int32)
        self.addresses = self.starts.ctypes.data, self.codes.ctypes.data
        """Of `starts` and `codes`, for a kernel that takes several attributes."""

    def satisfying(self, comparison: Predicate) -> Mask:
        """For each row, whether any of its values satisfies the comparison."""
        return _any_value(self._test(comparison), self._rows, self.codes, len(self.starts) - 1)

    def is_full(self, rows: Ints, most: int) -> Predicate:
        """The comparison that holds for the items with a value that `most` of these rows have."""
        own = (set(self.codes[self.starts[row] : self.starts[row + 1]].tolist()) for row in rows[rows >= 0])
        full = sorted(code for code, count in Counter(chain.from_iterable(own)).items() if count >= most)
        values = self.values.gather(pl.Series(full, dtype=pl.UInt32))
        return Predicate(self.name, "exactly", tuple(map(str, values)))

    def absent_texts(self, comparison: Predicate) -> list[str]:
        """The texts that the comparison looks for and no item has."""
        if not self.is_text or comparison.operator not in ("in", "contains"):
            return []
        is_value = self._constants(comparison).is_in(self.values.implode())
        others = [text for text, found in zip(comparison.values, is_value, strict=True) if not found]
        if comparison.operator == "in" and self.name != "category":
            return others
        return [text for text in others if not self._test(replace(comparison, values=(text,))).any()]

    def _test(self, comparison: Predicate) -> Mask:
        """For each distinct value."""
        how = comparison.operator
        values = self.values
        if how == "present":
            return np.ones(len(values), bool)
        self._check_operator(comparison)
        if how == "flag":
            return np.array(values)
        constants = self._constants(comparison)
        if how in _ORDERINGS:
            return np.array(_ORDERINGS[how](values, constants[0]))
        if how == "contains":
            return np.array(values.str.contains(constants[0], literal=True))
        matching = values.is_in(constants.implode())
        if how == "in" and self.name == "category":
            parents = tuple(f"{path}/" for path in constants)
            matching |= pl.Series([path.startswith(parents) for path in values], dtype=pl.Boolean)
        return np.array(matching)

    def _check_operator(self, comparison: Predicate) -> None:
        how = comparison.operator
        is_flag = self.values.dtype == pl.Boolean
        problem = None
        if how == "flag" and not is_flag:
            problem = "is not a flag, so compare it with something"
        elif how == "contains" and not self.is_text:
            problem = "is not text, so `contains` does not apply"
        elif how in _ORDERINGS and is_flag:
            problem = f"is a flag, so `{how}` does not apply"
        elif how in _ORDERINGS and self.is_text and _number(comparison.values[0]) is not None:
            problem = "holds text in the catalog, which cannot be ordered as numbers"
        if problem:
            raise FilterError(f"{self.name} {problem}", comparison.position)

    def _constants(self, comparison: Predicate) -> pl.Series:
        """The comparison's constants, in the attribute's type."""
        if self.is_text:
            return self._fold(pl.Series(comparison.values, dtype=pl.String).str.normalize("NFC"))
        is_flag = self.values.dtype == pl.Boolean
        constants = [_FLAGS.get(text.lower()) if is_flag else _number(text) for text in comparison.values]
        if None in constants:
            wanted = "true or false" if is_flag else "a number"
            given = comparison.values[constants.index(None)]
            raise FilterError(f"{self.name} is {wanted}, which {given[:40]!r} is not", comparison.position)
        return pl.Series(constants, dtype=self.values.dtype)

    def _fold(self, values: pl.Series) -> pl.Series:
        if self.name == "category":
            paths = values.unique()
            return values.replace(paths, pl.Series(map(normal_path, paths), dtype=pl.String))
        return values.str.to_lowercase() if self.is_text else values


class Attributes:
    """One catalog's attributes, each coded when it is first used. Any number of threads may call it."""

    def __init__(self, keys: Keys, names: Sequence[str], load: Callable[[str], pl.Series]) -> None:
        """`keys` are the rows' items, sorted. `load` gives the column that has one of the `names`."""
        self._keys = keys
        self.names = sorted(names, key=str.lower)
        self._named = _coder(names, load)
        # Not a method, as that cycle would keep a replaced catalog in memory until a full collection.
        self._satisfying = lru_cache(REMEMBERED_COMPARISONS)(partial(_evaluate, self._named))

    def __getitem__(self, name: str) -> Attribute:
        """By its name, in any letter case. Raises `InputError` if the catalog has no such column."""
        return self._named(name)

    def locate(self, keys: Keys) -> Ints:
        """Each item's row, or -1 if the catalog lacks it."""
        return places_of(self._keys, keys)

    def check(self, expression: Expression) -> None:
        """Raises `FilterError` if the filter does not fit the attributes' names and types."""
        for comparison in comparisons(expression):
            self.passing(comparison, np.empty(0, np.uint64), np.empty(0, np.int64))

    def passing(self, expression: Expression, keys: Keys, rows: Ints) -> Mask:
        """Which of some items pass. `rows` are what `locate` gives for their `keys`."""
        if isinstance(expression, Not):
            return ~self.passing(expression.operand, keys, rows)
        if not isinstance(expression, Predicate):
            combine = np.logical_and if isinstance(expression, And) else np.logical_or
            return reduce(combine, (self.passing(operand, keys, rows) for operand in expression.operands))
        if expression.attribute.lower() != "item_id":
            return self._satisfying(expression).take(rows)
        if expression.operator != "in":
            raise FilterError("item_id can only be compared with `=`, `!=` and `in`", expression.position)
        return among(keys, np.sort(keys_of(expression.values)))


def _coder(names: Sequence[str], load: Callable[[str], pl.Series]) -> Callable[[str], Attribute]:
    by_folded_name = {name.lower(): name for name in names}
    coded = cache(lambda name: Attribute(name, load(name)))

    def attribute_named(name: str) -> Attribute:
        if name.lower() in by_folded_name:
            return coded(by_folded_name[name.lower()])
        close = difflib.get_close_matches(name.lower()[:100], by_folded_name, 1)
        hint = f"did you mean {close[0]}?" if close else f"there are: {', '.join(['item_id', *names])[:400]}"
        raise InputError(f"the catalog has no attribute {name[:100]!r}; {hint}")

    return attribute_named


def _evaluate(attribute_named: Callable[[str], Attribute], comparison: Predicate) -> Mask:
    try:
        attribute = attribute_named(comparison.attribute)
    except InputError as error:
        raise FilterError(str(error), comparison.position) from error
    return attribute.satisfying(comparison)


_NO_CATALOG = Attributes(np.empty(0, np.uint64), ["category"], lambda _: pl.Series(dtype=pl.List(pl.String)))
_OF_CATALOGS: WeakKeyDictionary[Catalog, Attributes] = WeakKeyDictionary()
_OF_GENERATIONS: WeakValueDictionary[tuple[Path, float], Attributes] = WeakValueDictionary()


def attributes_of(catalog: Catalog | None) -> Attributes:
    """All who have the same generation of a catalog open share one, which goes with the last of them."""
    if catalog is None:
        return _NO_CATALOG
    if (attributes := _OF_CATALOGS.get(catalog)) is None:
        own = Catalog(generation := catalog.generation)  # a reference to the key would keep it for ever
        identity = generation.path, generation.manifest.published_at
        attributes = Attributes(own.keys, own.attribute_names, own.attribute)
        attributes = _OF_CATALOGS[catalog] = _OF_GENERATIONS.setdefault(identity, attributes)
    return attributes


def keys_of(ids: Sequence[str]) -> Keys:
    """The hashes by which the store, the indices and the catalog know these ids."""
    return hash_names(np.array([id_.encode(errors="replace") for id_ in ids], object))


@jit(nogil=True)
def among(keys: Keys, ordered: Keys) -> Mask:
    """`np.isin` for sorted hashes, many times faster as a table of their top bits rules out most keys."""
    possible = np.zeros(2**16, np.bool_)
    found = np.zeros(len(keys), np.bool_)
    for key in ordered:
        possible[key >> 48] = True
    for row, key in enumerate(keys):
        if possible[key >> 48]:
            found[row] = ordered[min(np.searchsorted(ordered, key), len(ordered) - 1)] == key
    return found


@jit(nogil=True)
def _any_value(satisfied: Mask, rows: NDArray[np.uint32], codes: NDArray[np.int32], count: int) -> Mask:
    found = np.zeros(count, np.bool_)
    for entry in range(len(codes)):
        found[rows[entry]] |= satisfied[np.uint32(codes[entry])]
    return found


def _number(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None
