"""The search model in a store: feature rows in a table, and the rest in sections, under one commit."""

import io
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...config.amcad import AmcadSettings
from ...config.store import Limits
from ...embedstore.store import Store
from ...embedstore.table import Table
from .clicks import DAY
from .graph import Graph
from .parameters import Parameters, initial_parameters
from .state import KEY, SECTION, State

POSITIONS = f"{SECTION}.positions"
DEFAULT_LIMITS = Limits(idle="7d")  # counted from when a feature's last node left the graph
CACHE_SHARE = 0.25
FRAME_ROWS, CHUNK_ROWS = 1_000_000, 65_536
Borrow = Callable[[], AbstractContextManager[Store]]
"""Lends the store for a moment, so that another trainer can use it in between."""


def load_state(store: Store) -> State:
    return store.section(SECTION).load(KEY, State)


def load_positions(store: Store) -> dict[str, bytes]:
    return dict(store.section(POSITIONS).items())


def load_frame(store: Store, name: str) -> list[bytes]:
    return [part for _, part in store.section(f"{SECTION}.{name}").items()]


def unpack(parts: list[bytes], schema: pl.Schema) -> pl.DataFrame:
    return pl.concat([schema.to_frame(), *(pl.read_ipc(part).cast(schema) for part in parts)])


def pack(frame: pl.DataFrame) -> list[bytes]:
    parts = (part.cast({pl.Categorical: pl.String}) for part in frame.iter_slices(FRAME_ROWS))
    return [part.write_ipc(None, compression="zstd").getvalue() for part in parts]


def put_inputs(store: Store, frames: Mapping[str, list[bytes]], positions: Mapping[str, bytes]) -> None:
    for name, parts in frames.items():
        section = store.section(f"{SECTION}.{name}")
        for key, _ in list(section.items()):
            section.delete(key)
        for number, part in enumerate(parts):
            section.put(f"{number:06}", part)
    for key, position in positions.items():
        store.section(POSITIONS).put(key, position)


class StoredModel:
    """Moves one graph's parameters between RAM and the store."""

    def __init__(self, graph: Graph, settings: AmcadSettings, state: State) -> None:
        self.settings, self.state = settings, state
        seen = _latest(graph.features.parts, _latest(graph.features.tokens, graph.nodes["seen"].to_numpy()))
        self._order = np.argsort(seen, kind="stable")  # so that the store's LRU sees them as they were used
        self._keys = np.empty(len(seen), np.uint64)

    def load(self, borrow: Borrow, names: pl.Series, elapsed: int) -> Parameters:
        """Give each of the graph's features a row, a chunk at a time, so that the store keeps to its memory.

        Adagrad forgets over the `elapsed` event time as clicks do, or the model would stop moving.
        """
        parameters = initial_parameters(len(names), self.settings)
        memory = np.float32(max(0.5 ** (elapsed / (self.settings.half_life_days * DAY)), 0.1))
        for chunk in _chunks(self._order):
            with borrow() as store:
                if store.needs_commit:
                    store.commit()
                table = self.table(store)
                self._keys[chunk], slots, _ = table.admit(names.gather(chunk), self.state.now)
                rows, slots = chunk[slots >= 0], slots[slots >= 0]
                held = table["vector"][slots].any(1)
                parameters.vectors[rows[held]] = table["vector"][slots[held]]
                parameters.vector_energy[rows] = memory * table["energy"][slots]
                _write(table, slots, parameters, rows)
                store.end_step()
        with borrow() as store:
            if stored := store.section(SECTION).get("weights"):
                for name, (value, energy) in np.load(io.BytesIO(stored)).items():
                    parameters.weights[name], parameters.energy[name] = value, memory * energy
        return parameters

    def write_rows(self, store: Store, parameters: Parameters, rows: np.ndarray) -> None:
        """For the next `commit`, which the store must be lent for as well."""
        table = self.table(store)
        for chunk in _chunks(rows):
            slots = table.find(self._keys[chunk])
            _write(table, slots[slots >= 0], parameters, chunk[slots >= 0])

    def commit(self, store: Store, parameters: Parameters) -> None:
        arrays = io.BytesIO()
        stacked = {name: np.stack([w, parameters.energy[name]]) for name, w in parameters.weights.items()}
        np.savez(arrays, allow_pickle=False, **stacked)
        store.section(SECTION).put("weights", arrays.getvalue())
        commit_state(store, self.state)

    def table(self, store: Store) -> Table:
        fields = [("vector", "<f4", (self.settings.dim,)), ("energy", "<f4", ())]
        return store.table("features", fields, CACHE_SHARE, DEFAULT_LIMITS)


def commit_state(store: Store, state: State) -> None:
    store.section(SECTION).save(KEY, state)
    store.end_step()
    store.commit()


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + CHUNK_ROWS] for start in range(0, len(rows), CHUNK_ROWS)]


def _write(table: Table, slots: np.ndarray, parameters: Parameters, rows: np.ndarray) -> None:
    table["vector"][slots], table["energy"][slots] = parameters.vectors[rows], parameters.vector_energy[rows]
    table.mark_changed(slots)


def _latest(members: sp.csr_array, times: np.ndarray) -> np.ndarray:
    """For each column, the latest time of a row that holds it."""
    latest = np.zeros(members.shape[1], np.int64)
    np.maximum.at(latest, members.indices, np.repeat(times, np.diff(members.indptr)))
    return latest
