"""The actors of one attempt. When any is lost, all shards are replaced, and all workers start over."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from ...config import Settings
from ...config.compute import ComputeSettings
from ...embedstore.shards import ShardLayout
from ...errors import InputError
from ..spherical.state import LearnerState
from .connection import DIRECT
from .shard import Shard
from .worker import Worker

PLACING_SECONDS = 20
"""Workers that find no free core in this time are done without."""
RESERVED = 0.5
"""The share of its core that a worker reserves, so that a replay finds room beside the live trainer.

A GPU is reserved whole: Ray would put two workers that ask for half on the same one.
"""
SPREAD: dict[str, Any] = {"scheduling_strategy": "SPREAD"}
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_ARENA_MAX": "1"}
"""Each round's buffers reuse the last one's memory. New pages would cost more than the copies into them."""
ONE_THREAD = {"POLARS_MAX_THREADS": "1"}
PLACING = SPREAD | {"runtime_env": {"env_vars": DIRECT | KEEP_HEAP | ONE_THREAD}, "enable_task_events": False}


def new_workers(compute: ComputeSettings, held: int = 0) -> list[Any]:
    """With those `held`, one for each core of the cluster or each GPU, unless `compute` says how many."""
    gpus = int(compute.device != "cpu")
    wanted = compute.workers or max(int(ray.cluster_resources().get("GPU" if gpus else "CPU", 0)), 1)
    worker = ray.remote(Worker).options(num_cpus=RESERVED, num_gpus=gpus, **PLACING)
    return [worker.remote() for _ in range(wanted - held)]


class ActorPool:
    """The Ray actors that hold the shards, and those that learn."""

    def __init__(self) -> None:
        self.shards: list[Any] = []
        self.workers: list[Any] = []

    def start(self, store: Path, layout: ShardLayout, state: LearnerState, settings: Settings) -> None:
        """Start an actor for each shard of the `layout`, and workers that begin from `state`."""
        self.shards = [ray.remote(Shard).options(num_cpus=0, **PLACING).remote() for _ in range(layout.count)]
        self.workers = list(filter(_is_alive, self.workers))  # they have loaded their kernels
        self.workers += new_workers(settings.compute, len(self.workers))
        opening = [
            shard.open.remote(path, layout.count, layout.checkpoint, settings)
            for shard, path in zip(self.shards, layout.paths(store.resolve()), strict=True)
        ]
        self._keep_placed()
        ray.get(opening)
        ray.get(
            [
                worker.open.remote(self.shards, state, settings, ranks=number == 0)
                for number, worker in enumerate(self.workers)
            ]
        )

    def stop(self, *, keep_workers: bool = False) -> None:
        """Workers that are kept can do no harm, since the shards that they know are gone."""
        for actor in self.shards + ([] if keep_workers else self.workers):
            with suppress(ray.exceptions.RayError):
                ray.kill(actor)
        self.shards = []
        self.workers = self.workers if keep_workers else []

    def _keep_placed(self) -> None:
        asked = {worker.__ray_ready__.remote(): worker for worker in self.workers}
        if not ray.wait(list(asked), timeout=6 * PLACING_SECONDS)[0]:
            raise InputError(
                "the Ray cluster has no room for a worker; give other jobs fewer compute.workers"
            )
        placed, waiting = ray.wait(list(asked), num_returns=len(asked), timeout=PLACING_SECONDS)
        for ready in waiting:
            ray.kill(asked[ready])
        self.workers = [asked[ready] for ready in placed]


def _is_alive(worker: Any) -> bool:
    try:
        return bool(ray.get(worker.__ray_ready__.remote()))
    except ray.exceptions.RayError:
        return False
