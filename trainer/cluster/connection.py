"""Joining a Ray cluster, or starting a private one. The connection lasts as long as the process."""

import logging
import os
import secrets
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from ...config.compute import MAX_SHARDS, ComputeSettings
from ...errors import InputError

REACH_SECONDS = 10
PRIVATE = {
    # Whoever reaches a cluster can run code on it, so it listens on loopback and wants a token.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    # Even with its statistics off, Ray's head would ask the cloud's metadata service where it runs.
    "RAY_USAGE_STATS_ENABLED": "0",
    "http_proxy": "none://",
    "no_proxy": "localhost,127.0.0.1",
}
"""The environment in which a private cluster starts."""
DIRECT = {"RAY_max_direct_call_object_size": str(2**26), "RAY_task_rpc_inlined_bytes_limit": str(2**27)}
"""Events and rows go straight to an actor. Each is read once, so Ray's object store would only add copies."""


def connect(compute: ComputeSettings) -> int:
    """Returns the number of nodes that can work."""
    if not find_spec("ray"):
        raise InputError("this needs Ray: pip install '.[ray]' in gyrec's folder, or give --engine local")
    address = compute.address or os.environ.get("RAY_ADDRESS", "")
    if "://" in address or not (":" in address or address in ("", "auto")):
        raise InputError(f"give Ray's head as HOST:PORT, not {address}, and run gyrec on one of its nodes")
    with _environment(DIRECT | ({} if address else {**PRIVATE, "RAY_AUTH_TOKEN": secrets.token_hex()})):
        import ray

        if not ray.is_initialized():
            _join(address, compute)
    kind = "CPU" if compute.device == "cpu" else "GPU"
    if not (nodes := sum(node["Alive"] and kind in node["Resources"] for node in ray.nodes())):
        raise InputError(f"no node of the Ray cluster has a {kind}")
    return min(nodes, MAX_SHARDS)


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Set these variables, and afterwards put the whole environment back as it was."""
    earlier = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - earlier.keys():
            del os.environ[name]
        os.environ.update(earlier)


def _join(address: str, compute: ComputeSettings) -> None:
    import ray

    on_sigterm = signal.getsignal(signal.SIGTERM)
    own: dict[str, Any] = {} if address else {"num_cpus": compute.cores, "include_dashboard": False}
    try:
        if ":" in address:  # Ray would keep trying for a quarter of an hour
            head = urlsplit(f"//{address}")
            socket.create_connection((head.hostname, head.port or 0), REACH_SECONDS).close()
        ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **own)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        wanted = f"join the Ray cluster at {address}" if address else "start Ray"
        raise InputError(f"cannot {wanted}: {str(error).strip().splitlines()[0]}") from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's handler would exit without a commit
