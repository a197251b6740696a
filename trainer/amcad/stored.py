"""The search model in a store: feature rows in a table, and the rest in sections, under one commit."""

import io
from collections.abc import Mapping

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...config.amcad import AmcadSettings
from ...config.store import Limits
from ...embedstore.store import Store
from ...embedstore.table import Table
from .clicks import DAY
from .graph import Graph
from .model import Parameters, initial_parameters
from .state import KEY, SECTION, State

POSITIONS = f"{SECTION}.positions"
DEFAULT_LIMITS = Limits(idle="7d")  # counted from when a feature's last node left the graph
CACHE_SHARE = 0.25
FRAME_ROWS = 1_000_000


def load_state(store: Store) -> State:
    return store.section(SECTION).load(KEY, State)


def load_positions(store: Store) -> dict[str, bytes]:
    return dict(store.section(POSITIONS).items())


def load_frame(store: Store, name: str) -> list[bytes]:
    return [part for _, part in store.section(f"{SECTION}.{name}").items()]


def unpack(parts: list[bytes], schema: pl.Schema) -> pl.DataFrame:
    return pl.concat([schema.to_frame(), *map(pl.read_ipc, parts)])


def pack(frame: pl.DataFrame) -> list[bytes]:
    parts = frame.iter_slices(FRAME_ROWS)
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
        self.settings, self.state, self.now = settings, state, state.now
        seen = _latest(graph.features.parts, _latest(graph.features.tokens, graph.nodes["seen"].to_numpy()))
        self._order = np.argsort(seen, kind="stable")  # so that the store's LRU sees them as they were used
        self._names = graph.features.names.gather(self._order)

    def load(self, store: Store, elapsed: int) -> Parameters:
        """Adagrad forgets over the `elapsed` event time as clicks do, or the model would stop moving."""
        parameters = initial_parameters(len(self._order), self.settings)
        memory = np.float32(max(0.5 ** (elapsed / (self.settings.half_life_days * DAY)), 0.1))
        table, rows, slots = self._admit(store)
        held = table["vector"][slots].any(1)
        parameters.vectors[rows[held]] = table["vector"][slots[held]]
        parameters.vector_energy[rows] = memory * table["energy"][slots]
        if stored := store.section(SECTION).get("weights"):
            for name, (value, energy) in np.load(io.BytesIO(stored)).items():
                parameters.weights[name], parameters.energy[name] = value, memory * energy
        return parameters

    def commit(self, store: Store, parameters: Parameters) -> None:
        table, rows, slots = self._admit(store)
        table["vector"][slots], table["energy"][slots] = (
            parameters.vectors[rows],
            parameters.vector_energy[rows],
        )
        arrays = io.BytesIO()
        stacked = {name: np.stack([w, parameters.energy[name]]) for name, w in parameters.weights.items()}
        np.savez(arrays, allow_pickle=False, **stacked)
        store.section(SECTION).put("weights", arrays.getvalue())
        commit_state(store, self.state)

    def table(self, store: Store) -> Table:
        fields = [("vector", "<f4", (self.settings.dim,)), ("energy", "<f4", ())]
        return store.table("features", fields, CACHE_SHARE, DEFAULT_LIMITS)

    def _admit(self, store: Store) -> tuple[Table, np.ndarray, np.ndarray]:
        """The table, the features that it has room for, and their slots."""
        table = self.table(store)
        slots = table.admit(self._names, self.now).slots
        return table, self._order[slots >= 0], slots[slots >= 0]


def commit_state(store: Store, state: State) -> None:
    store.section(SECTION).save(KEY, state)
    store.end_step()
    store.commit()


def _latest(members: sp.csr_array, times: np.ndarray) -> np.ndarray:
    """For each column, the latest time of a row that holds it."""
    latest = np.zeros(members.shape[1], np.int64)
    np.maximum.at(latest, members.indices, np.repeat(times, np.diff(members.indptr)))
    return latest
