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
WIDE_FANOUT, ENCODING_CHUNK = 16, 32_768
DIVERGED = "the search model diverged, and nothing of that was stored; lower the rates in [amcad]"
_log = logging.getLogger(__name__)


def hold_out(graph: Graph, rng: np.random.Generator) -> sp.csr_array:
    """Some of the click edges that no earlier model has met."""
    new = graph.clicks.multiply(graph.fresh > graph.clicks * np.float32(0.999)).tocoo()
    picked = rng.permutation(new.nnz)[: min(int(new.nnz * HELD_OUT_SHARE), MOST_HELD_OUT)]
    return sp.csr_array((new.data[picked], (new.row[picked], new.col[picked])), new.shape)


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
