"""Commands that run until they are stopped."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, cast

import typer

from . import options as o
from .output import configure_logging, say

app = typer.Typer()
Host = Annotated[str | None, typer.Option(help="Address to listen on.  [default: 127.0.0.1]")]
Port = Annotated[int | None, typer.Option(help="0 takes a free one.  [default: 8000]")]
Workers = Annotated[int | None, typer.Option(help="Processes that answer.  [default: 1]")]
KeyFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Holds the key that requests need; or set GYREC_API_KEY.")
]
Unauthenticated = Annotated[
    bool, typer.Option("--allow-unauthenticated", help="Listen beyond loopback with no API key.")
]


@app.command()
def run(
    context: typer.Context,
    store: o.Store,
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="[SOURCE]...", help="Files, folders or topics to follow.")
    ] = None,
    host: Host = None,
    port: Port = None,
    workers: Workers = None,
    api_key_file: KeyFile = None,
    allow_unauthenticated: Unauthenticated = False,
    standby: Annotated[
        bool, typer.Option("--standby", help="If the store has a trainer: serve, and take over when it ends.")
    ] = False,
    catalog: o.Catalog = None,
    config: o.Config = None,
    column: o.Column = None,
    catalog_column: o.CatalogColumn = None,
    schema: o.Schema = None,
    event: o.Event = None,
    positive: o.Positive = None,
    date_order: o.DateOrder = None,
    on_overlap: o.OnOverlap = None,
    feature: o.Feature = None,
    repeats: o.Repeats = None,
    goal: o.Goal = None,
    preset: o.Preset = None,
    dim: o.Dim = None,
    seed: o.Seed = None,
    memory: o.Memory = None,
    threads: o.Threads = None,
    device: o.Device = None,
    engine: o.Engine = None,
) -> None:
    """Consume, learn, re-index and serve until stopped."""
    # A live batch is small, and on busy cores it takes six times as long if polars' threads share it out.
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    from ..api.options import Options, layer_of
    from ..operations.status import describe_store
    from ..pipeline.running.live import Live
    from ..serving.scenarios import ScenarioConfig

    options = cast(Options, o.learning_options(context))
    layer = layer_of(options, http=_http(host, port, workers, api_key_file, allow_unauthenticated))
    with (
        suppress(KeyboardInterrupt),
        Live(
            sources or [],
            store,
            layer,
            catalog,
            describe_store,
            standby=standby,
            scenarios=ScenarioConfig.read(config),
            prepare_worker=configure_logging,
        ) as live,
    ):
        say(f"serving on {live.url}")
        live.consume()


@app.command()
def serve(
    store: o.Store,
    host: Host = None,
    port: Port = None,
    workers: Workers = None,
    api_key_file: KeyFile = None,
    allow_unauthenticated: Unauthenticated = False,
    config: o.Config = None,
) -> None:
    """Serve a store, read-only, and follow what others write to it."""
    from ..config.layers import gather, resolve
    from ..operations.status import describe_store
    from ..pipeline.running.serve import serve
    from ..serving.scenarios import ScenarioConfig

    layer = gather(config, http=_http(host, port, workers, api_key_file, allow_unauthenticated))
    with suppress(KeyboardInterrupt):
        serve(
            store,
            resolve(layer).http,
            describe_store,
            lambda url: say(f"serving on {url}"),
            configure_logging,
            ScenarioConfig.read(config),
        )


def _http(
    host: str | None, port: int | None, workers: int | None, key_file: Path | None, anyone: bool
) -> dict[str, object]:
    """The `http` section of the settings, as the options give it."""
    key = key_file and str(key_file)
    return {
        "host": host,
        "port": port,
        "workers": workers,
        "api_key_file": key,
        "allow_unauthenticated": anyone or None,
    }
