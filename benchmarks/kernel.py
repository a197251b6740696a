"""The fused kernel

Generated pairs over 100,000 rows, d 128, batch 128, one core, best of three. The torch loop learns the same
loss with a sparse embedding and sparse Adagrad. Peak is sgemm on 2048² matrices in OpenBLAS; the kernel
is credited only with its three matrix products.
"""

import numpy as np
import torch
from scipy.linalg.blas import sgemm
from threadpoolctl import threadpool_info

from benchmarks.measuring import plot, table, timed
from gyrec.config.model import ModelSettings
from gyrec.trainer.spherical import kernel
from gyrec.trainer.spherical.torch_kernel import loss_terms

ROWS, DIM, BATCH = 100_000, 128, 128


def main():
    kernel.one_core()
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()
    rng, settings = np.random.default_rng(0), ModelSettings(batch_size=BATCH)
    vectors, sums = kernel.first_vectors(np.arange(ROWS, dtype=np.uint64), DIM, 0), np.zeros(ROWS, np.float32)
    pairs = rng.integers(ROWS, size=(2, 8000 * BATCH))
    sides = [kernel.Side(vectors, sums, rows) for rows in pairs]

    embedding = torch.nn.Embedding.from_pretrained(torch.tensor(vectors), freeze=False, sparse=True)
    optimizer = torch.optim.Adagrad(embedding.parameters(), settings.learning_rate)
    batches = torch.from_numpy(pairs[:, : 1000 * BATCH]).split(BATCH, dim=1)

    def torch_loop():
        for batch in batches:
            optimizer.zero_grad()
            distances, partitions = loss_terms(*embedding(batch), settings.sharpness)
            (settings.sharpness * distances + partitions).backward()
            optimizer.step()

    square = np.asfortranarray(rng.random((2048, 2048), np.float32))
    jobs = (
        lambda: kernel.fit(*sides, kernel.objective(settings)),
        torch_loop,
        lambda: sgemm(1, square, square),
    )
    fused, plain, gemm = np.min([[timed(job) for job in jobs] for _ in range(3)], axis=0)
    fused, plain = pairs.shape[1] / fused, len(batches) * BATCH / plain
    share = fused * 6 * BATCH * DIM / (2 * 2048**3 / gemm)
    blas = next(pool["architecture"] for pool in threadpool_info() if "scipy.libs" in pool["filepath"])
    table(
        ["BLAS kernels", "kernel, pairs/s", "torch, pairs/s", "ratio", "share of sgemm peak"],
        [blas, f"{fused:,.0f}", f"{plain:,.0f}", f"{fused / plain:.1f}x", f"{share:.0%}"],
    )
    plot("Pairs a second", {"fused kernel": fused, "sparse torch": plain})


if __name__ == "__main__":
    main()
