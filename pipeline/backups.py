"""Backing up and restoring a store with its indices."""

from pathlib import Path
from typing import get_args

from ..config.store import StoreSettings
from ..embedstore import backup as records
from ..embedstore.store import Store
from ..indexer.generations import Generations, Kind
from .forgetting import apply_erasures
from .totals import SECTION, load_totals


def backup(store: Path, out: Path) -> None:
    def add_indices(draft: Path) -> None:
        for kind in get_args(Kind):
            Generations(store, kind).copy_current(draft)

    records.backup(store, out, add_indices)


def restore(source: Path, store: Path, *, replace: bool = False) -> None:
    def renumber(draft: Path) -> None:
        for kind in get_args(Kind):
            Generations(draft, kind).follow(Generations(store, kind))

    records.restore(source, store, renumber, replace=replace)
    with Store(store, StoreSettings()) as restored:
        totals = load_totals(restored.section(SECTION))
        totals.erasures_applied = 0  # the list is now that of two stores
        apply_erasures(restored, totals)
