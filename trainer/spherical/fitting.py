"""Running the kernel over pairs: on one core, on several, or on a GPU."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ...arrays import Floats
from ...config.compute import ComputeSettings
from ...config.model import ModelSettings
from . import kernel
from .tournament import Dealer, Job

LEAST_MATCH_BATCHES = 4
"""With fewer batches, handing them to a thread costs about as much as learning them."""


class Fitter:
    def __init__(self, model: ModelSettings, compute: ComputeSettings) -> None:
        compute.check_device()
        self._objective, self._device, self._cores = kernel.objective(model), compute.device, compute.cores
        self._threads = ThreadPoolExecutor(self._cores, "gyrec-kernel")  # they end when it is collected
        self._dealer = Dealer()

    def fit(self, jobs: Sequence[Job]) -> Floats:
        """Learn pairs that are in random order. Returns the two sums of `kernel.fit`."""
        batches = sum(len(anchors.rows) for anchors, _ in jobs) // self._objective.batch_size
        # n lanes play n·(2n - 1) matches.
        lanes = min(self._cores, (1 + math.isqrt(1 + 8 * (batches // LEAST_MATCH_BATCHES))) // 4)
        if lanes < 2 or self._device != "cpu":
            return self._play(jobs)
        matches, sums = self._dealer.deal(jobs, lanes), []
        for start in range(0, len(matches), lanes):
            others = self._threads.map(self._play, matches[start + 1 : start + lanes])
            sums += [self._play(matches[start]), *others]
        return np.sum(sums, 0)

    def _play(self, jobs: Sequence[Job]) -> Floats:
        if self._device == "cpu":
            return np.sum([kernel.fit(*job, self._objective) for job in jobs], 0)
        from . import torch_kernel

        return np.sum([torch_kernel.fit(*job, self._objective, self._device) for job in jobs], 0)
