"""Rounds of training, until held-out clicks stop gaining."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.sparse as sp

from ...errors import InputError
from ...geometry.encoder.network import Encoding
from .graph import Graph
from .model import Model
from .sampler import Batch, Sampler
from .state import Progress

HELD_OUT_SHARE, MOST_HELD_OUT, RIVALS = 0.1, 2000, 48
PATIENCE, LEAST_GAIN = 2, 0.002
LEAST_STEPS, LEAST_FIRST_STEPS = 10, 100
FITNESS_EDGES, FITNESS_RIVALS, MOST_DROP = 2000, 6, 0.1
WIDE_FANOUT, ENCODING_CHUNK = 16, 32_768
ADVICE = "lower the rates in [amcad]"
DIVERGED = f"the search model diverged, and nothing of that was stored; {ADVICE}"
_log = logging.getLogger(__name__)


def hold_out(graph: Graph, rng: np.random.Generator) -> sp.csr_array:
    """Some of the click edges that no earlier model has met."""
    new = graph.clicks.multiply(graph.fresh > graph.clicks * np.float32(0.999)).tocoo()
    picked = rng.permutation(new.nnz)[: min(int(new.nnz * HELD_OUT_SHARE), MOST_HELD_OUT)]
    return sp.csr_array((new.data[picked], (new.row[picked], new.col[picked])), new.shape)


class Fitness:
    """The AUC of a fixed sample of click edges against rivals, which an update must not ruin."""

    def __init__(self, model: Model, sampler: Sampler, progress: Progress) -> None:
        rng = np.random.default_rng(model.settings.seed)
        edges = np.stack(sampler.graph.clicks.nonzero(), 1).astype(np.int32)
        pairs = edges[rng.choice(len(edges), min(len(edges), FITNESS_EDGES), replace=False)]
        self._model = model
        self._trial = sampler.gather(sampler.negatives(pairs, FITNESS_RIVALS, rng), 0, WIDE_FANOUT, rng)
        self._tolerance = MOST_DROP + len(pairs) ** -0.5  # a few edges say little
        self._before = progress.fitness = max(progress.fitness, self._score())

    def fault(self) -> str | None:
        if (score := self._score()) >= self._before - self._tolerance:
            return None
        return f"its AUC on known clicks fell from {self._before:.2f} to {score:.2f}; {ADVICE}"

    def _score(self) -> float:
        distances = self._model.distances(self._trial)
        return float(np.nan_to_num(np.sign(distances[:, 1:] - distances[:, :1]), nan=-1).mean() + 1) / 2


def train(model: Model, sampler: Sampler, progress: Progress) -> Iterator[None]:
    """Yield after each step. A round draws about as many pairs as there are fresh edges.

    A last round, with falling rates, takes in the held-out clicks as well.
    """
    graph, settings = sampler.graph, model.settings
    steps = max(graph.fresh.nnz // settings.batch_size, LEAST_FIRST_STEPS if progress.first else LEAST_STEPS)
    rng = np.random.default_rng(settings.seed)
    held_out = hold_out(graph, rng)
    if held_out.nnz:
        partial = Sampler(graph, settings, held_out)
        pairs = np.stack(held_out.nonzero(), 1).astype(np.int32)
        trial = partial.gather(partial.negatives(pairs, RIVALS, rng), 0, WIDE_FANOUT, rng)
        progress.best = max(progress.best, _reciprocal_rank(model, trial))
        while progress.stale < PATIENCE and progress.rounds < settings.max_rounds - 1:
            yield from _round(model, partial, np.ones(steps), progress)
            score = _reciprocal_rank(model, trial)
            progress.stale = 0 if score > progress.best + LEAST_GAIN else progress.stale + 1
            progress.best = max(progress.best, score)
            _log.info("search model: round %d, held-out reciprocal rank %.3f", progress.rounds, score)
    yield from _round(model, sampler, np.linspace(1, 0, steps, endpoint=False), progress)
    progress.done = True


def _reciprocal_rank(model: Model, trial: Batch) -> float:
    distances = model.distances(trial)
    return float(np.mean(1 / (1 + (distances[:, 1:] <= distances[:, :1]).sum(1))))


def _round(model: Model, sampler: Sampler, paces: np.ndarray, progress: Progress) -> Iterator[None]:
    rng = np.random.default_rng([model.settings.seed, progress.rounds, len(sampler.links.neighbours)])
    skipped = 0
    with ThreadPoolExecutor(1, "gyrec-sampler") as ahead:
        coming = ahead.submit(sampler.batch, rng)
        for pace in paces.tolist():
            batch, coming = coming.result(), ahead.submit(sampler.batch, rng)
            if len(batch.samples) and np.isnan(model.step(batch, pace)):
                skipped, progress.skipped_steps = skipped + 1, progress.skipped_steps + 1
                if skipped > len(paces) / 2:
                    raise InputError(DIVERGED)
            progress.steps += 1
            yield
    progress.rounds += 1


def encode_all(model: Model, sampler: Sampler) -> Encoding:
    rng = np.random.default_rng(model.settings.seed)
    nodes = np.arange(len(sampler.graph.nodes), dtype=np.int32)
    chunks = np.array_split(nodes, len(nodes) // ENCODING_CHUNK + 1)
    return Encoding.join(
        [model.encode(sampler.block(chunk, nodes[:0], WIDE_FANOUT, rng)) for chunk in chunks]
    )
