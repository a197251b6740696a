"""Training speed on the generated marketplace, on one thread.

python benchmarks/amcad_speed.py steps [DIM]      beside geoopt and the Euclidean form, on the same batches
python benchmarks/amcad_speed.py scale SESSIONS   one size of graph: building it, and steps on it
"""

import json
import resource
import sys
import time

import numpy as np
import polars as pl
import torch
from threadpoolctl import threadpool_limits

from gyrec.config.amcad import AmcadSettings
from gyrec.synthetic.marketplace import marketplace
from gyrec.trainer.amcad import clicks
from gyrec.trainer.amcad.graph import build_graph
from gyrec.trainer.amcad.model import Model, initial_parameters
from gyrec.trainer.amcad.sampler import Sampler

SETTINGS = AmcadSettings()


def sampler_of(events, catalog):
    now, ads = events["timestamp"].max(), catalog.filter(kind="ad")["item_id"]
    edges = clicks.edges_of(clicks.clicks_of(events, ads), SETTINGS.session_minutes)
    return Sampler(build_graph(clicks.merge(edges, now, SETTINGS), catalog, now, SETTINGS), SETTINGS)


def milliseconds(steps, sampler, count, warm_up=8):
    """The median of each kind of step, taken in turns on the same batches."""
    rng, times = np.random.default_rng(0), {name: [] for name in ("sampler", *steps)}
    for _ in range(warm_up + count):
        start = time.perf_counter()
        batch = sampler.batch(rng)
        times["sampler"].append(time.perf_counter() - start)
        for name, step in steps.items():
            start = time.perf_counter()
            step(batch)
            times[name].append(time.perf_counter() - start)
    return {f"{name}_ms": 1000 * float(np.median(each[warm_up:])) for name, each in times.items()}


def model_for(sampler, settings, kind=Model):
    return kind(initial_parameters(len(sampler.graph.features.names), settings), settings)


def steps(dim=SETTINGS.dim):
    from amcad_geoopt import PlainModel

    sampler, mixed = sampler_of(*marketplace()), AmcadSettings(dim=dim)
    models = {
        "mixed": model_for(sampler, mixed),
        "euclidean": model_for(sampler, AmcadSettings(spaces="EE", dim=dim)),
    }
    for name in ("node_curvature", "edge_curvature"):  # a ball and a sphere, as training tends to find
        models["mixed"].parameters.weights[name].reshape(-1)[:] = np.resize(
            [-1, 1], models["mixed"].weights[name].numel()
        )
    models["geoopt"] = PlainModel(models["mixed"].parameters, mixed)
    figures = milliseconds({name: model.step for name, model in models.items()}, sampler, 30)
    return figures | {
        "times_faster_than_geoopt": figures["geoopt_ms"] / figures["mixed_ms"],
        "time_over_euclidean": figures["mixed_ms"] / figures["euclidean_ms"],
    }


def scale(sessions):
    sampler_of(*marketplace(200, 500))
    events, catalog = marketplace(sessions // 15, sessions)
    start = time.perf_counter()
    sampler = sampler_of(events, catalog)
    seconds, edges = time.perf_counter() - start, len(sampler.links.neighbours) // 2
    figures = milliseconds({"step": model_for(sampler, SETTINGS).step}, sampler, 100)
    one_pass = seconds + edges / SETTINGS.batch_size * (figures["step_ms"] + figures["sampler_ms"]) / 1000
    return figures | {
        "nodes": len(sampler.graph.nodes),
        "edges": edges,
        "build_seconds": seconds,
        "microseconds_per_edge": 1e6 * one_pass / edges,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        figures = {"steps": steps, "scale": scale}[sys.argv[1]](*map(int, sys.argv[2:]))
    print(
        json.dumps(
            {name: round(value, 2) for name, value in figures.items()}
            | {"polars_threads": pl.thread_pool_size()}
        )
    )
